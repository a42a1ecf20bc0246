"""Real float32 arithmetic stays inside the radius, and wrong answers fall outside it."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import diffcheck
from diffcheck import assert_matches, strategies
from tests.kernels import rejects, unnoticed

F32 = np.float32
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sequential(x):
    return np.cumsum(x, axis=-1)[..., -1]


def in_lanes(x):
    padded = np.pad(x, [(0, 0), (0, -x.shape[-1] % 32)])
    return sequential(np.cumsum(padded.reshape(len(x), -1, 32), axis=1)[:, -1])


ORDERS = {
    "sequential": sequential,
    "backward": lambda x: sequential(x[..., ::-1]),
    "pairwise": lambda x: np.ascontiguousarray(x).sum(axis=-1),
    "largest first": lambda x: sequential(np.sort(x)[..., ::-1]),
    "32 lanes": in_lanes,
}
SHAPES = (st.integers(1, 3), strategies.sizes())


@diffcheck.operator(x="rows n")
def row_sum(x):
    return x.sum(axis=-1)


@settings(max_examples=60)
@given(strategies.arrays(SHAPES))
def test_a_sum_in_any_order_stays_inside(x):
    for order in ORDERS.values():
        assert_matches(row_sum, [x], order(x))


def by_builtin_sum(x):
    return sum(x[:, i] for i in range(x.shape[1]))


def by_stores(x):
    out = np.zeros_like(x, shape=len(x))
    for i, row in itertools.product(range(x.shape[1]), range(len(x))):
        out[row] += x[row, i]
    return out


def by_recurrence(x):
    state = np.zeros_like(x[:, 0])
    for i in range(x.shape[1]):
        state = 1.0 * state + x[:, i]
    return state


@pytest.mark.parametrize("spec", [by_builtin_sum, by_stores, by_recurrence])
def test_a_sum_written_as_a_loop_admits_any_order_and_stays_sharp(spec):
    operator = diffcheck.operator(x="rows n")(spec)
    noise = np.random.default_rng(0).random((2, 256))
    # In the spec's own order these cancel at every other step, and in any other they pile up.
    alternating = ((-1.0) ** np.arange(256) * 1000 + noise).astype(F32)
    for order in ORDERS.values():
        assert_matches(operator, [alternating], order(alternating))
    x = noise.astype(F32)
    assert unnoticed(operator, [x], sequential(x), 1.001) == []


@pytest.mark.parametrize("first", [0, 3])
def test_an_infinite_factor_of_a_difference_may_be_multiplied_out(first):
    x, weight, bias = (np.array(a, F32) for a in ([[first, 1]], [np.inf, 1], [0, 0]))
    scale = weight / np.sqrt(x.var() + F32(1e-5))
    assert_matches("layer_norm", [x, weight, bias, 1e-5], x * scale + (bias - x.mean() * scale))
    assert rejects("gelu", [weight], np.array([np.nan, 0.8413447], F32))


@pytest.mark.parametrize("height", [1, 1000])
def test_welfords_updates_after_an_outlier_stay_inside(height):
    x, mean, squares = np.eye(1, 20_000, dtype=F32) * height, F32(0), F32(0)
    for count, value in enumerate(x[0], start=1):
        delta = value - mean
        mean += delta / F32(count)
        squares += delta * (value - mean)
    moments = diffcheck.operator(x="rows n")(lambda x: (x.mean(axis=-1), x.var(axis=-1)))
    result = np.array([mean]), np.array([squares / F32(x.size)])
    assert_matches(moments, [x], result)
    assert rejects(moments, [x], (result[0], result[1] * F32(1.01)))


def test_a_result_below_the_normal_range_may_come_from_flushed_terms():
    y, dy = np.array([[1, 1e-38]], F32), np.array([[1, 1.5]], F32)
    assert_matches("softmax_backward", [y, dy], np.array([[0, 1.5e-38]], F32))


@settings(max_examples=60)
@given(strategies.arrays(SHAPES, role="logits"))
def test_softmax_in_any_order_and_base_stays_inside(x):
    folded = x * F32(np.log2(np.e))
    top = x.max(axis=-1, keepdims=True)
    for weights in (np.exp(x - top), np.exp2(folded - folded.max(axis=-1, keepdims=True))):
        for order in ORDERS.values():
            assert_matches("softmax", [x], weights * (1 / order(weights))[:, None])


@settings(max_examples=40)
@given(strategies.cases("matmul", dtypes=["float32"], dims={"m": [1, 3], "n": [1, 5]}))
def test_a_product_in_any_order_stays_inside(case):
    a, b = case.args
    terms = (a[:, None, :] * b.T).reshape(-1, a.shape[1])
    for order in ORDERS.values():
        assert_matches("matmul", case.args, order(terms).reshape(len(a), -1))


@pytest.mark.parametrize("operator", ["softmax", "cumsum", "log_softmax", "logsumexp", "gelu"])
@settings(max_examples=20)
@given(n=strategies.sizes(2), seed=st.integers(0, 99))
def test_one_element_at_zero_or_one_percent_off_falls_outside(operator, n, seed):
    rng = np.random.default_rng(seed)
    # Sums that do not cancel, and no tail of gelu: there 1% is rightly within the tolerance.
    x = (rng.standard_normal((3, n)).clip(-2) + 3 * (operator == "cumsum")).astype(F32)
    right = diffcheck.get_operator(operator)(x.astype(float)).astype(F32)
    assert_matches(operator, [x], right)
    places = np.flatnonzero(np.abs(right) > (1e-3 if operator.startswith("log") else 0))
    places = [places[0], places[-1], *rng.choice(places, 4)]
    assert unnoticed(operator, [x], right, 0, places) == []
    assert unnoticed(operator, [x], right, 1.01, places) == []


def test_whole_numbers_add_exactly():
    x = np.ones((1, 60_000), F32)
    dropped = np.cumsum(x, axis=-1)
    dropped[0, -1] -= 1
    assert rejects("cumsum", [x], dropped)


def test_a_scale_may_move_in_front_of_an_exact_sum():
    @diffcheck.operator(x="n")
    def third(x):
        return x.sum() / 3

    x = np.array([7, -6, -1], F32)
    moved = np.cumsum(x * F32(1 / 3))[-1]
    assert moved != 0
    assert_matches(third, [x], moved)


def test_nan_rows_are_judged_only_when_strict():
    x = np.array([[np.nan, 0], [0, 0]], F32)
    swallowed = np.full((2, 2), 0.5, F32)
    assert_matches("softmax", [x], swallowed)
    assert rejects("softmax", [x], swallowed, nonfinite="strict")
    assert rejects("softmax", [x], np.array([[np.nan] * 2, [1, 0]], F32))
    assert_matches("softmax", [x], np.array([[np.nan] * 2, [0.5] * 2], F32), nonfinite="strict")


def test_an_overflow_of_the_output_must_appear():
    x = np.full((1, 2), 60_000, np.float16)
    assert_matches("cumsum", [x], np.array([[60_000, np.inf]], np.float16))
    assert rejects("cumsum", [x], np.array([[60_000, 65_504]], np.float16))


def test_an_overflow_on_the_way_is_not_judged():
    x = np.array([[3e38, 3e38, -3e38]], F32)
    assert_matches("cumsum", [x], np.cumsum(x, axis=-1))


def test_only_the_accumulator_may_flush_subnormals():
    assert rejects("softmax", [np.zeros((1, 20_000), np.float16)], np.zeros((1, 20_000), "f2"))
    assert_matches("softmax", [np.array([[0, -90]], F32)], np.array([[1, 0]], F32))


def test_a_mask_of_the_lowest_float_leaves_the_row_judged():
    x = np.array([[0, np.finfo(F32).min, 1]], F32)
    assert rejects("softmax", [x], np.array([[0.3, 0, 0.7]], F32))


def test_laws_hold_where_the_radius_says_nothing():
    x = np.array([[3e38, 3e38]], F32)
    assert_matches("softmax", [x], np.array([[0.5, 0.5]], F32))
    for broken in ([[np.nan, 0]], [[1, 1]], [[2, -1]]):
        with pytest.raises(AssertionError, match="law"):
            assert_matches("softmax", [x], np.array(broken, F32))


def test_rounding_over_the_top_of_the_type_breaks_no_law():
    q, k = np.ones((1, 1, 1, 1), np.float16), np.array([0, 0.3], np.float16).reshape(1, 1, 2, 1)
    infinite = np.full(q.shape, np.inf, np.float16)
    assert_matches("attention", [q, k, np.full_like(k, 65_504), 1.0, False], infinite)
    assert rejects("attention", [q, k, np.full_like(k, 60_000), 1.0, False], infinite)


def test_a_sum_may_begin_from_what_is_added_to_it():
    scores, top, carried = np.zeros((1, 9000), F32), np.array([10], F32), np.array([4e4], F32)
    weights, _, _, rescale = diffcheck.get_operator("online_softmax_step")(
        scores, top, carried, 1.0
    )
    total = sequential(np.append(carried, weights)[None])
    result = (weights, top, total, rescale.astype(F32))
    assert_matches("online_softmax_step", [scores, top, carried, 1.0], result)


def test_tensor_cores_round_more_beside_a_subnormal_operand():
    a = np.array([[-1024, 0.232055664, 0.209838867]], np.float16)
    b = np.array([[-12], [18], [-39]], np.float16) * np.float16(2**-24)
    from_an_h100 = np.array([[0.00073242188]], np.float16)
    assert_matches("matmul", [a, b], from_an_h100)
    assert rejects("matmul", [a, b], np.nextafter(from_an_h100, np.float16(1)))
    assert rejects("matmul", [a, b * np.float16(1024)], from_an_h100 * np.float16(1024))


def test_a_doubtful_comparison_admits_both_branches():
    @diffcheck.operator(x="n")
    def sign_of_sum(x):
        return np.where(x.sum() > 0, 1.0, -1.0)

    close = np.array([0.1, 0.2, -0.3], F32)
    assert_matches(sign_of_sum, [close], F32(1))
    assert_matches(sign_of_sum, [close], F32(-1))
    assert rejects(sign_of_sum, [np.abs(close)], F32(-1))


def test_the_contract_decides_what_rounding_is_allowed():
    x = np.random.default_rng(0).standard_normal((8, 50)).astype(ml_dtypes.bfloat16)
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    composed = weights / weights.astype(F32).sum(axis=-1, keepdims=True).astype(x.dtype)
    assert rejects("softmax", [x], composed)
    assert_matches("softmax", [x], composed, allow=["intermediates"])
    assert_matches("softmax", [x], composed, tolerance=(0.05, 0))


def test_float64_is_held_to_float64():
    x = np.random.default_rng(0).standard_normal((2, 9))
    spec = diffcheck.get_operator("softmax")
    assert_matches("softmax", [x], spec(x))
    assert rejects("softmax", [x], spec(x.astype(F32)).astype(float))


def test_a_large_case_is_judged_in_every_chunk():
    x = np.random.default_rng(0).standard_normal((300, 1000)).astype(F32)
    result = diffcheck.get_operator("softmax")(x)
    assert_matches("softmax", [x], result)
    result[-1, -1] *= 1.01
    with pytest.raises(AssertionError, match=r"out\[299, 999\]"):
        assert_matches("softmax", [x], result)


@pytest.mark.parametrize("garbage", [np.nan, np.inf])
def test_garbage_fails_where_the_tolerance_is_lost(garbage):
    x = F32(1000 + np.random.default_rng(0).standard_normal((1, 6145)))
    args = [x, np.ones(6145, F32), np.zeros(6145, F32), 1e-5]
    result = np.full_like(x, 7)
    with pytest.warns(UserWarning, match="no element of out was judged"):
        assert_matches("layer_norm", args, result)
    result[0, 99] = garbage
    assert rejects("layer_norm", args, result)


@pytest.mark.filterwarnings("ignore:.*was judged")
def test_nan_is_fair_where_the_spec_itself_may_cancel_to_it():
    @diffcheck.operator(x="n")
    def deviation(x):
        return np.sqrt((x * x).mean() - x.mean() ** 2)

    assert_matches(deviation, [F32([1000, 1000.1])], F32(np.nan))
    assert rejects(deviation, [F32([1, 2])], F32(np.nan))


@pytest.mark.filterwarnings("ignore:.*was judged")
def test_an_overflow_in_one_row_waives_no_law_in_another():
    x = np.array([[np.finfo(F32).min] * 2, [1e30, 1e30]], F32)
    assert_matches("softmax", [x], F32([[np.nan] * 2, [0.5, 0.5]]))
    assert rejects("softmax", [x], F32([[np.nan] * 2, [1, 1]]))


def test_an_allowance_excuses_no_overflow():
    x, ones = np.float16([[300, 1]]), np.ones(2, np.float16)
    squared_in_half = x / np.sqrt((x * x).mean()) * ones
    assert rejects("rms_norm", [x, ones, 1e-5], squared_in_half, allow=["intermediates"])
    q = np.full((1, 1, 1, 1), 300, np.float16)
    assert rejects("attention", [q, q, q, 1.0, False], q * np.nan, allow=["scores"])


def test_a_reciprocal_may_flush():
    quotient = diffcheck.operator(a="n", b="n", name="quotient")(lambda a, b: a / b)
    assert_matches(quotient, [F32([88]), F32([1.6e38])], F32([0]))
    assert rejects(quotient, [F32([88]), F32([1.6e37])], F32([0]))
