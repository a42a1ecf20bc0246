"""Arguments that a kernel writes into, its own output types, and allowances by output."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import diffcheck
from diffcheck import Array
from tests.infer import calls
from tests.infer.calls import normal
from tests.kernels import check, failure, rejects


@diffcheck.operator(state=Array("n", finite=True), x=Array("n", finite=True), mutates="state")
def decay(state, x):
    state *= 0.5
    state += x
    return state.sum()


def stores(state, x):
    state[...] = state / 2 + x
    return state.sum()


def test_a_mutated_argument_is_judged_after_the_call():
    assert check(decay, stores).passed
    assert check(decay, lambda state, x: (stores(state, x), state), examples=10).passed
    found = failure(decay, lambda state, x: stores(state.copy(), x))
    assert found.message.startswith("state[") and "leaves state as it was" in found.hints[0]


def test_assert_matches_takes_the_mutated_arguments_after_the_results():
    args = np.ones(2, "float32"), np.ones(2, "float32")
    assert not rejects(decay, args, (np.float32(3), args[0] * 1.5))
    assert rejects(decay, args, (np.float32(3), args[0]))


def appending(touch):
    def kernel(k_cache, v_cache, k, v, slot_ids):
        real = slot_ids >= 0
        touch(k_cache)
        k_cache[slot_ids[real]], v_cache[slot_ids[real]] = k[real], v[real]

    return kernel


def adds_zero(cache):
    cache += 0  # which changes only -0


def test_what_is_untouched_keeps_its_bits():
    assert check("cache_append", appending(len), examples=40).passed
    assert (
        "in other bits" in failure("cache_append", appending(adds_zero), shrink_seconds=1).message
    )


def test_what_a_reference_leaves_untouched_keeps_its_bits():
    example = normal(9, 4), normal(9, 4), normal(3, 4), normal(3, 4), torch.tensor([7, -1, 2])
    calls.passed(appending(len), appending(len), example)
    assert "in other bits" in calls.failure(appending(len), appending(adds_zero), example).message


def paged(cache, k, slots):
    cache[slots // cache.shape[1], slots % cache.shape[1]] = k


def paged_in_a_loop(cache, k, slots):
    for token, slot in enumerate(slots.tolist()):
        cache[divmod(slot, cache.shape[1])] = k[token]


def paged_in_jax(cache, k, slots):
    return cache.at[slots // cache.shape[1], slots % cache.shape[1]].set(k)


@pytest.mark.slow
@pytest.mark.parametrize("reference", [paged, paged_in_a_loop, paged_in_jax])
def test_slots_of_a_paged_cache_are_distinct_and_span_its_pages(reference):
    example = normal(6, 16, 4), normal(5, 4), torch.tensor([17, 3, 40, 22, 9])
    if reference is paged_in_jax:
        example = tuple(jnp.asarray(array.numpy()) for array in example)
    declared = calls.declaration(reference, example)
    assert "unique=True" in declared and "cache_0 * cache_1" in declared


def test_a_written_argument_that_mutates_leaves_out_gets_a_hint():
    @diffcheck.operator(state="n", x="n", mutates="state")
    def both(state, x):
        state += x
        x *= 2

    found = failure(both, both.spec, shrink_seconds=0.5)
    assert found.kind == "input-mutated" and "operator's mutates=" in found.hints[0]


def test_a_computed_zero_may_have_either_sign():
    def scaled(x, y):
        x.mul_(1.0).sub_(0 * y)

    calls.passed(scaled, lambda x, y: x.add_(0.0), (normal(9), normal(9)), examples=60)


def test_a_named_output_in_place_has_to_be_stored():
    ema = diffcheck.operator(v="n", g="n", outputs={"v1": None}, name="ema")(lambda v, g: v / 2 + g)

    def right(v, g):
        v[...] = v / 2 + g

    assert check(ema, right, inplace={"v1": "v"}, examples=30).passed
    assert "leaves v as it was" in failure(ema, ema.spec, inplace={"v1": "v"}).hints[0]
    assert check(ema, ema.spec, inplace="v", examples=30).passed


def test_a_jax_kernel_returns_what_it_would_write():
    options = {"backend": "jax", "examples": 12, "dims": {"n": [5]}, "in_process": True}
    assert check(decay, lambda s, x: ((s / 2 + x).sum(), s / 2 + x), **options).passed
    assert failure(decay, lambda s, x: (s / 2 + x).sum(), **options).message.startswith("state[")


@diffcheck.operator(x=Array("n", finite=True), outputs={"cube": None, "fifth": None})
def powers(x):
    return x * x * x * 0.3, x * x * x * x * x * 0.3


def stepwise(x):
    return tuple(y * x.dtype.type(0.3) for y in (x * x * x, x * x * x * x * x))


@pytest.mark.slow
def test_an_allowance_for_one_output_excuses_no_other():
    options = {"dtypes": ["bfloat16"], "max_abs": 100, "shrink_seconds": 0.5}
    found = failure(powers, stepwise, allow={"cube": "intermediates"}, **options)
    assert found.message.startswith("fifth[")
    assert 'allow={"*": ["intermediates"], "cube": ["intermediates"]}' in found.hints[1]
    both = dict.fromkeys(powers.outputs, "intermediates")
    assert check(powers, stepwise, allow=both, **options).passed
    with pytest.raises(diffcheck.UsageError, match="Did you mean 'cube'"):
        check(powers, stepwise, allow={"cub": "tf32"})


@pytest.mark.slow
def test_scoped_allowances_and_output_types_against_a_reference():
    def reference(a, b):
        return a @ b, a @ b

    def kernel(a, b):
        return (a.view(torch.int32) & -8192).view(a.dtype) @ b, (a @ b).bfloat16()

    example = normal(4, 8, grad=False), normal(8, 5)
    options = {"outputs": {"out1": "bfloat16"}, "layouts": ["contiguous"], "examples": 6}
    options["dims"] = {"a_0": 4, "a_1": 8, "b_1": 5}
    calls.passed(reference, kernel, example, allow={"out0": ["tf32"]}, **options)
    found = calls.failure(reference, kernel, example, allow={"out1": ["tf32"]}, **options)
    assert found.message.startswith("out0[")


@pytest.mark.slow
def test_an_output_of_a_wider_type_is_held_to_that_type():
    def gelu(x):
        return diffcheck.get_operator("gelu")(x.astype(float)).astype("float32")

    options = {"dtypes": ["bfloat16"], "outputs": {"out": "float32"}, "examples": 30}
    assert check("gelu", gelu, **options).passed
    assert failure("gelu", lambda x: gelu(x).astype("bfloat16").astype("float32"), **options)
