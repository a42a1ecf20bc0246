import numpy as np
import pytest

import diffcheck
from diffcheck.implementations.tiled.chips import GPU
from diffcheck.implementations.tiled.declare_attention import UNCANCELLED_MAX, depth512_step
from diffcheck.implementations.tiled.depth512_attention import (
    dense_attention,
    masked_attention,
    paged_attention,
    tile_plan,
)
from diffcheck.implementations.tiled.depth512_masks import Chunked, Sliding
from diffcheck.implementations.tiled.depth512_softmax import FusedLazySoftmax, LazySoftmax
from diffcheck.implementations.tiled.machine import Machine, poisoned
from diffcheck.implementations.tiled.tiling import LOG2_E


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float16)


def test_the_max_moves_past_a_weight_of_256_and_then_in_the_whole_warp():
    softmax = LazySoftmax(rows=40, threads=1, scale=1 / LOG2_E, dtype=np.float32)
    softmax.advance(np.zeros((40, 1), np.float32))
    scores = np.full((40, 1), 8, np.float32)
    scores[:2, 0] = 9, -1
    weights, rescale = softmax.advance(scores)
    assert weights.ravel().tolist() == [1, 0.5] + [1] * 30 + [256] * 8
    assert rescale.ravel().tolist() == [2**-9, 1] + [2**-8] * 30 + [1] * 8


def test_weights_stay_within_256_when_scores_are_one_ulp_apart():
    first = np.linspace(2e7, 2e8, 4096, dtype=np.float32)[:, None]
    softmax = LazySoftmax(rows=len(first), threads=1, scale=1.0, dtype=np.float32)
    softmax.advance(first)
    weights, _ = softmax.advance(np.nextafter(first, np.inf))
    assert weights.max() == 256


def test_split_threads_share_the_max_and_add_their_sums():
    assert (tile_plan(256), tile_plan(257), tile_plan(512)) == ((128, 1), (64, 2), (64, 2))
    softmax = LazySoftmax(rows=1, threads=2, scale=1 / LOG2_E, dtype=np.float32)
    weights, _ = softmax.advance(np.array([[0, 0, 1, 2]], np.float32))
    assert weights.tolist() == [[0.25, 0.25, 0.5, 1]]
    assert softmax.reciprocal().item() == 0.5


def test_the_product_takes_rounded_weights_and_the_sum_unrounded_ones():
    # The second weight is 0 in float16, so its value is lost although it would show in the output.
    q = np.ones((1, 1, 1, 1), np.float16)
    k, v = np.array([[0, -18], [0, 60000]], np.float16).reshape(2, 1, 1, 2, 1)
    options = {"scale": 1.0, "causal": False, "tile_keys": 16}
    assert dense_attention(Machine(1, GPU), q, k, v, **options).item() == 0

    # Here all weights but the first round down by nearly half an ulp, and the sum does not.
    k = np.full((1, 1, 16, 1), -1, np.float16)
    k[0, 0, 0] = 0
    options["scale"] = -np.log(0.5 + 0.99 * 2**-12)
    assert dense_attention(Machine(1, GPU), q, k, np.ones_like(k), **options).item() < 1


@pytest.mark.parametrize(("head_dim", "query_tiles"), [(256, 1), (512, 2)])
def test_a_fused_group_reads_its_keys_once_for_each_query_tile(head_dim, query_tiles):
    q, k, v = normal(1, 3, 42, head_dim), normal(1, 1, 50, head_dim), normal(1, 1, 50, head_dim)
    machine = Machine(1, GPU)
    out = dense_attention(machine, q, k, v, scale=0.05, causal=False, tile_keys=16)
    diffcheck.assert_matches("attention", (q, k, v, 0.05, False), out)
    indices = 4 * (2 + 1 + query_tiles)
    assert machine.bytes_in == q.nbytes + query_tiles * (k.nbytes + v.nbytes) + indices
    assert machine.bytes_out == q.nbytes


@pytest.mark.parametrize("causal", [False, True])
def test_a_ragged_batch_ignores_page_tails_and_stores_valid_rows_only(causal):
    q, k, v = normal(7, 4, 512), normal(4, 16, 2, 512), -normal(4, 16, 2, 512)[::-1]
    k[0, 3:] = v[0, 3:] = k[2] = v[2] = np.nan
    q_offsets, kv_lens = np.int32([0, 5, 5, 7]), np.int32([19, 0, 32])
    arrays = (q, q_offsets, k, v, np.int32([[3, 0], [2, 2], [3, 1]]), kv_lens)
    machine, out = Machine(3, GPU), poisoned(q.shape, q.dtype)
    machine.launch(paged_attention, *arrays, out, scale=0.05, causal=causal, tile_keys=32)
    diffcheck.assert_matches("paged_attention", (*arrays, 0.05, causal), out)
    assert machine.bytes_out == out.nbytes


@pytest.mark.parametrize(
    ("name", "mask", "first_key"), [("sliding", Sliding(40), 48), ("chunked", Chunked(40), 80)]
)
def test_key_tiles_that_are_wholly_masked_are_not_fetched(name, mask, first_key):
    q, k, v = normal(1, 2, 4, 256), normal(1, 1, 100, 256), -normal(1, 1, 100, 256)[:, :, ::-1]
    machine = Machine(1, GPU)
    outputs = masked_attention(machine, q, k, v, scale=0.05, mask=mask, tile_keys=16)
    diffcheck.assert_matches("masked_attention", (q, k, v, 0.05, name, 40, 0.0), outputs)
    indices = 4 * (2 + 1 + 1)
    assert machine.bytes_in == q.nbytes + 2 * k[:, :, first_key:].nbytes + indices


# The weight overflows where the max's product rounds down, and vanishes where it rounds up.
@pytest.mark.parametrize(("head_dim", "shipped"), [(256, np.nan), (512, 0)])
def test_only_the_fused_multiply_add_fails_at_the_largest_float16(head_dim, shipped):
    x, scale = np.full((1, 1, 1, head_dim), 65504, np.float16), head_dim**-0.5
    args = Machine(1, GPU), x, x, np.ones_like(x)
    options = {"scale": scale, "causal": False, "tile_keys": 16}
    assert (dense_attention(*args, **options) == 1).all()
    fused = dense_attention(*args, **options, softmax_type=FusedLazySoftmax)
    np.testing.assert_array_equal(fused, shipped)
    assert UNCANCELLED_MAX.where(x, x, scale, "float16")


@pytest.mark.parametrize(("inputs", "output"), [("float16", "float32"), ("float32", "float16")])
def test_the_output_is_rounded_once_to_a_type_of_its_own(inputs, output):
    q, k = np.zeros((1, 1, 1), inputs), np.zeros((1, 3, 1, 1), inputs)
    v = np.array([1, 0, 0], inputs).reshape(k.shape)
    arrays = (q, np.int32([0, 1]), k, v, np.int32([[0]]), np.int32([3]))
    out = poisoned(q.shape, output)
    Machine(1, GPU).launch(paged_attention, *arrays, out, scale=1.0, causal=False, tile_keys=16)
    assert out.item() == np.array(1 / 3, output).item()


def test_a_float64_step_rounds_its_float32_state_only_once():
    args = (np.array([[2.5]]), np.float32([-0.5]), np.float32([6]), 0.3)
    out = (poisoned((1, 1), np.float64), *poisoned((3, 1), np.float32))
    depth512_step(*args, out=out, cores=1, depth=256, tile_cols=64)
    diffcheck.assert_matches("online_softmax_step", args, out)
