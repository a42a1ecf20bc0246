"""The points on which libraries differ, each on an input small enough to work out by eye."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffcheck

INF, NAN = np.inf, np.nan
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


def run(name, *args):
    """Call a spec with lists as arrays: int32 if they hold integers, otherwise float64."""
    arrays = [np.array(arg) if isinstance(arg, list) else arg for arg in args]
    narrowed = [a.astype(np.int32) if getattr(a, "dtype", None) == np.int64 else a for a in arrays]
    return diffcheck.get_operator(name)(*narrowed)


def mean_of_visible(values, q_len, causal=True):
    """Attention with equal scores, in which each query averages the values that it sees."""
    v = np.reshape(values, (1, 1, -1, 1))
    return run("attention", np.zeros((1, 1, q_len, 1)), np.zeros_like(v), v, 1.0, causal).ravel()


def test_a_masked_logit_has_probability_zero():
    assert_array_equal(run("softmax", [[-INF, 3.0, 3.0]]), [[0, 0.5, 0.5]])
    assert_array_equal(run("log_softmax", [[-INF, 3.0]]), [[-INF, 0]])


@pytest.mark.parametrize("row", [[-INF, -INF], [NAN, 0.0], [INF, 0.0]])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_an_undefined_row_is_nan_and_spares_the_others(name, row):
    result = run(name, [row, [1.0, 1.0]])
    assert np.isnan(result[0]).all()
    assert np.isfinite(result[1]).all()


@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning")
def test_logsumexp_keeps_infinities():
    assert_array_equal(run("logsumexp", [[-INF, -INF], [INF, 0.0]]), [-INF, INF])


def test_huge_logits_do_not_overflow():
    assert_array_equal(run("softmax", [[1e37, 1e37], [-1e37, -2e37]]), [[0.5, 0.5], [1, 0]])
    assert_array_equal(run("logsumexp", [[1e37, 0.0]]), [1e37])


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "cumsum", "gelu"])
@pytest.mark.parametrize("shape", [(0, 3), (3,), (2, 0, 3), (2, 4, 3)])
def test_leading_axes_may_be_absent_empty_or_several(name, shape):
    x = np.broadcast_to([1.0, -2.0, 4.0], shape)
    row = run(name, [[1.0, -2.0, 4.0]])[0]
    assert_allclose(run(name, x), np.broadcast_to(row, shape), strict=True)


def test_a_masked_tile_leaves_the_initial_state_alone():
    weights, *state = run("online_softmax_step", [[-INF, -INF]], [-INF], [0.0], 0.5)
    assert_array_equal(weights, [[0, 0]])
    assert_array_equal(state, [[-INF], [0], [1]])


def test_the_running_max_is_in_scaled_units():
    _, new_max, *_ = run("online_softmax_step", [[8.0], [8.0]], [3.0, 1.0], [1.0, 1.0], 0.25)
    assert_array_equal(new_max, [3, 2])


@pytest.mark.parametrize(
    ("q_len", "expected"), [(1, [3]), (2, [1.5, 3]), (3, [1, 1.5, 3]), (5, [0, 0, 1, 1.5, 3])]
)
def test_causal_is_aligned_bottom_right_and_blind_queries_give_zeros(q_len, expected):
    assert_allclose(mean_of_visible([1.0, 2.0, 6.0], q_len), expected)


def test_without_causal_each_query_sees_each_key():
    assert_allclose(mean_of_visible([1.0, 2.0, 6.0], 5, causal=False), [3] * 5)


@pytest.mark.parametrize("scale", [0.0, -1.0])
def test_the_mask_survives_a_nonpositive_scale(scale):
    ones, v = np.ones((1, 1, 3, 1)), np.reshape([1.0, 2.0, 6.0], (1, 1, 3, 1))
    assert_allclose(run("attention", ones, ones, v, scale, True).ravel(), [1, 1.5, 3])


def test_neighbouring_query_heads_share_a_kv_head():
    v = np.reshape([10.0, 20.0], (1, 2, 1, 1))
    out = run("attention", np.ones((1, 6, 1, 1)), v, v, 1.0, False)
    assert_array_equal(out.ravel(), [10, 10, 10, 20, 20, 20])


@pytest.mark.parametrize(
    ("mask", "q_len", "seen"),
    [
        ("none", 2, ["11111", "11111"]),
        ("causal", 2, ["11110", "11111"]),
        ("sliding", 4, ["11000", "11100", "01110", "00111"]),
        ("chunked", 4, ["11000", "11100", "00010", "00011"]),
        ("chunked", 6, ["00000", "10000", "11000", "11100", "00010", "00011"]),
    ],
)
def test_windows_of_three_are_placed_by_position_among_the_keys(mask, q_len, seen):
    q, identity = np.zeros((1, 1, q_len, 5)), np.eye(5)[None, None]
    out, lse = run("masked_attention", q, identity, identity, 1.0, mask, 3, 30.0)
    assert ["".join(str(int(weight > 0)) for weight in row) for row in out[0, 0]] == seen
    assert_allclose(np.exp(lse.ravel()), [row.count("1") for row in seen])


def test_paged_attention_reads_only_used_slots_in_table_order():
    v = np.reshape([6.0, NAN, INF, NAN, 1.0, 2.0], (3, 2, 1, 1))
    # The sequences: three queries on three keys, no query, and one query with no key.
    table, kv_lens = [[2, 0], [2, 1], [1, 1]], [3, 2, 0]
    out = run("paged_attention", np.zeros((4, 1, 1)), [0, 3, 3, 4], v, v, table, kv_lens, 1.0, True)
    assert_allclose(out.ravel(), [1, 1.5, 3, 0])


def test_empty_csr_rows_give_zeros_wherever_they_stand():
    out = run("csr_attention", [0, 0, 1, 1, 2, 2], [1, 0], [7.0, -7.0], [[3.0], [5.0]])
    assert_array_equal(out.ravel(), [0, 5, 0, 3, 0])


def test_a_graph_may_have_no_edges():
    out = run("csr_attention", [0, 0, 0], np.zeros(0, np.int32), [], [[3.0, 4.0]])
    assert_array_equal(out, np.zeros((2, 2)), strict=True)


def test_each_repeated_csr_edge_counts_alone():
    assert_allclose(run("csr_attention", [0, 3], [1, 0, 1], [2.0] * 3, [[0.0], [9.0]]), [[6]])


def test_a_wholly_masked_csr_row_is_nan():
    out = run("csr_attention", [0, 1, 3], [0, 0, 1], [-INF, -INF, 0.0], [[3.0], [5.0]])
    assert_array_equal(out.ravel(), [NAN, 5])


def test_the_pasa_reference_point():
    c = np.arange(576)
    x = (37 * c % 101 / 128 + c // 100 / 64).astype(np.float16).astype(np.float64)
    dst, *state = run("pasa_step", x[None], [1.5], [20.0], [0.5], 0.9375, 2, True, "lanes")
    assert_allclose(dst[0, [0, 100, 575]], [0.046619, 0.084967, 0.191476], rtol=0, atol=1e-6)
    assert_allclose(np.ravel(state), [2.037516, 92.97564, 0.464166, 1], rtol=1e-6)
