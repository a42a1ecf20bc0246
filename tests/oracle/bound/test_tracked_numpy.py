"""The numpy that references are written in: each gives numpy's value and bounds its float32."""

import itertools
import math

import numpy as np
import pytest
import scipy.special
from hypothesis import strategies as st

import diffcheck
from tests.kernels import check, rejects, unnoticed

INDEX = np.array([4, 0, 0, 2])


def in_a_loop(x):
    out = np.zeros_like(x)
    for i in range(x.shape[0]):
        total = 0.0
        for j in range(x.shape[1]):
            total = 0.9 * total + x[i, j]
            out[i, j] = total
    return out


def through_a_view(x):
    out = x.copy()
    row = out[1]
    row *= np.exp(x[0])
    return out


def scattered(ufunc):
    def spec(x):
        out = np.full_like(x, 0.5, shape=(5, x.shape[1]))
        ufunc.at(out, INDEX, x)
        return out

    return spec


def masked_store(x):
    y = x - x.mean()
    y[y < 0] = 0
    return y


def running_totals(x):
    total, totals = 0.0, []
    for value in x[0]:
        total += value
        totals.append(total)
    return np.stack(totals)


def centred_in_place(x):
    for row in x:
        row -= row.mean()
    return np.exp(x, out=x)


def on_the_argument(x):
    x -= x.max()
    return np.exp(x)


SPECS = {
    "ufuncs": lambda x: np.tanh(x) * np.log1p(x * x) - np.sqrt(np.abs(x)) / (2 + np.sin(x)),
    "powers": lambda x: x**3 + np.abs(x) ** 0.3 + 2.0**x + (x * x + 1) ** -0.5,
    "logaddexp": lambda x: np.logaddexp(x, 0) + np.logaddexp.reduce(x, axis=0),
    "reduce": lambda x: np.add.reduce(x) + np.multiply.reduce(x) + np.minimum.reduce(x),
    "accumulate": lambda x: np.maximum.accumulate(x * 3.3, axis=1) + np.cumprod(x, axis=1),
    "reduceat": lambda x: np.add.reduceat(x, [0, 1, 3]),
    "add.at": scattered(np.add),
    "maximum.at": scattered(np.maximum),
    "outer": lambda x: np.subtract.outer(x[0], x[1]) + np.outer(x[2], x[3]),
    "methods": lambda x: x.sum(1, keepdims=True) + x.mean(axis=(0, 1)) + x.std(0) + x.min(),
    "where=": lambda x: np.sum(x, axis=1, where=x > 0) + np.max(x, 1, initial=0, where=x < 1),
    "var": lambda x: np.var(x, axis=-1, ddof=1) + np.linalg.norm(x, axis=1),
    "matmul": lambda x: x @ x.T + np.dot(x[0], x[1]) + (x @ x[0]),
    "einsum": lambda x: np.einsum("ij,kj,k->i", x, x, x[:, 0]) + np.tensordot(x, x),
    "convolve": lambda x: np.convolve(x[0], x[1, :3], mode="same"),
    "clip": lambda x: np.clip(x * 1.1, -0.5, 0.5) + x.clip(min=0) + np.where(x > 0, x, 0.1 * x),
    "pad": lambda x: np.pad(x * 0.3, 1, constant_values=2) + np.pad(x, 1, "edge"),
    "gather": lambda x: np.take_along_axis(x / 3, np.argsort(x, axis=1)[:, :2], axis=1),
    "reshape": lambda x: (x / 7).T.reshape(2, -1).swapaxes(0, 1).ravel()[::-2],
    "join": lambda x: np.concatenate([np.stack(np.split(x / 3, 2)), np.ones((1, 2, 6), "f4")]),
    "triangle": lambda x: np.tril(x / 3) + np.roll(x, 1, 0) + np.diff(x, prepend=np.float32(0)),
    "sort": lambda x: np.sort(x / 3, axis=1) + np.median(x / 3, axis=0),
    "erf": lambda x: scipy.special.erf(x) + scipy.special.expit(x),
    "rounding": lambda x: np.floor(x * 3.3) + np.round(x, 1) + np.sign(x),
    "cast": lambda x: (x.astype(np.float64) / 3).astype(np.float16).astype(np.float32),
    "array exponent": lambda x: (x[..., None] ** np.arange(4, dtype="f4")).sum(-1),
    "scalar +=": running_totals,
    "rows in place": centred_in_place,
    "loop": in_a_loop,
    "view": through_a_view,
    "masked store": masked_store,
    "in place": on_the_argument,
    "apply": lambda x: np.apply_along_axis(lambda row: row / np.abs(row).sum(), 0, x),
}


@pytest.mark.parametrize("name", SPECS)
def test_float32_stays_inside_and_no_element_that_is_one_percent_off(name):
    operator = diffcheck.operator(x="4 6", name="idiom")(SPECS[name])
    for seed in range(10):
        x = np.random.default_rng(seed).standard_normal((4, 6)).astype(np.float32)
        result = np.asarray(SPECS[name](x.copy()), np.float32)
        diffcheck.assert_matches(operator, [x], result)
        # Of an element that has all but cancelled, 1% is within the rounding of its terms.
        sizeable = np.flatnonzero(np.abs(result) > (0.1 if name == "cast" else 0.01))
        assert sizeable.size
        assert unnoticed(operator, [x], result, 1.01, sizeable[:: 1 if seed < 2 else 7]) == []


def test_integer_and_boolean_arguments_and_outputs():
    @diffcheck.operator(
        x="m n", keep=diffcheck.Array("m n", dtype=bool), base=diffcheck.Array("m", dtype="int32")
    )
    def choose(x, keep, base):
        return np.argmax(np.where(keep, x, -np.inf), axis=1) + base, x > 0

    def off_by_one(x, keep, base):
        return choose(x, keep, base)[0] + 1, x > 0

    assert check(choose, choose.spec).passed
    assert check(choose, off_by_one).failures[0].shapes == {
        "x": [1, 1],
        "keep": [1, 1],
        "base": [1],
    }


def test_a_table_of_positions_may_be_computed_in_float32():
    def rotated(x, dtype):
        rates = dtype(10_000) ** (-np.arange(x.shape[1], dtype=dtype) / x.shape[1])
        return x * np.cos(np.arange(len(x), dtype=dtype)[:, None] * rates)

    operator = diffcheck.operator(x="tokens width", name="rotary")(lambda x: rotated(x, np.float64))
    assert check(operator, lambda x: rotated(x, np.float32), max_abs=1e4).passed
    assert check(operator, lambda x: rotated(x, np.float32) * np.float32(1.001)).failures


def test_a_scalar_keeps_its_error_through_functions():
    @diffcheck.operator(x="n", beta=st.just(0.999))
    def corrected(x, beta):
        return x / (1 - beta**1) + x / (1 - np.sqrt(beta))

    x = np.array([1.5, -3.1], np.float32)
    diffcheck.assert_matches(corrected, [x, 0.999], corrected(x, np.float32(0.999)))


def test_doubtful_integers_stay_integers():
    @diffcheck.operator(x="n")
    def packed(x):
        return np.rint(x / 0.2).astype(np.int32) & 15, np.argsort(x), (x / 3 > 1 / 6).sum()

    x = np.tile(np.array([0.5, 1, 1.4], np.float32), 20)
    x[0] = 1.2
    nibbles, order, count = packed(x)
    diffcheck.assert_matches(packed, [x], (nibbles, order, count))
    with pytest.raises(AssertionError):
        diffcheck.assert_matches(packed, [x], (nibbles + 1, order, count))


def test_a_spec_that_disagrees_with_itself_blames_no_kernel():
    calls = itertools.count()
    operator = diffcheck.operator(x="n", name="counting")(lambda x: x + next(calls))
    with pytest.raises(diffcheck.DiffcheckError, match="plain arrays"):
        check(operator, lambda x: x)


def into_a_plain_array(x):
    out = np.zeros(x.shape)
    out[0] = x[0]
    return out


@pytest.mark.parametrize(
    ("spec", "line", "way_out"),
    [
        (into_a_plain_array, "out[0] = x[0]", "np.zeros_like"),
        (lambda x: np.fft.fft(x).real, "np.fft.fft(x)", "no error rule"),
        (lambda x: math.exp(x[0]), "math.exp(x[0])", "np.exp"),
        (lambda x: np.asarray(x), "np.asarray(x)", "not needed"),
    ],
)
def test_a_lost_radius_is_an_error_that_names_the_line(spec, line, way_out):
    operator = diffcheck.operator(x="n", name="untrackable")(spec)
    x = np.ones(3, np.float32)
    with pytest.raises(diffcheck.SpecError) as error:
        diffcheck.assert_matches(operator, [x], x)
    assert line in str(error.value) and way_out in str(error.value)
    assert "tolerance=" in str(error.value)


def test_an_explicit_tolerance_needs_no_tracking_and_is_reported():
    operator = diffcheck.operator(x="n", name="plain")(into_a_plain_array)
    report = check(operator, lambda x: into_a_plain_array(x).astype(x.dtype), tolerance=(1e-6, 0))
    assert report.passed
    assert "explicit tolerance" in str(report)


def top_two(x):
    return np.take_along_axis(x, np.argsort(-x, axis=-1)[:, :2], -1)


def by_index(x):
    return x[np.arange(len(x))[:, None], np.argsort(-x, axis=-1)[:, :2]]


def scattering(x):
    out = np.zeros_like(x)
    np.put_along_axis(out, np.argsort(-x, axis=-1)[:, :1], 1.0, -1)
    return out + x


def branching(x):
    return np.stack([row if row[0] / 3 > row[1] / 3 else -row for row in x])


@pytest.mark.parametrize("spec", [top_two, by_index, scattering])
def test_a_tie_with_few_ways_is_judged(spec):
    x = np.float32([[9, 8, 1, 2], [5, 5, 1, 2]])
    assert unnoticed(diffcheck.operator(x="m n")(spec), [x], spec(x), 2) == []


@pytest.mark.parametrize("spec", [top_two, by_index, scattering, branching])
def test_a_wide_tie_in_one_row_leaves_the_others_judged(spec):
    independent = "m" if spec is branching else None
    operator = diffcheck.operator(x="m n", independent=independent)(spec)
    x = np.float32([range(13, 0, -1), [5] * 13])
    right = spec(x)
    width = right.shape[1]
    assert unnoticed(operator, [x], right, 2) == list(range(width, 2 * width))


def test_a_mask_in_a_table_does_not_widen_its_other_entries():
    @diffcheck.operator(x="n")
    def biased(x):
        at = np.arange(len(x))
        return np.exp(x + np.where(at < 4, -0.1 * at, -1e30))

    x = np.ones(8, np.float32)
    assert unnoticed(biased, [x], biased(x).astype(np.float32), 1.001) == []


def test_only_a_square_has_a_mean_without_welfords_allowance():
    x = np.eye(1, 20_000, dtype=np.float32)[0]
    for power, is_square in ((2, True), (3, False)):
        operator = diffcheck.operator(x="n", name="moment")(lambda x, p=power: (x**p).mean())
        assert rejects(operator, [x], np.float32(1.001 / x.size)) == is_square


def test_a_cast_to_the_cases_own_type_is_a_rounding():
    @diffcheck.operator(x="n")
    def residue(x):
        return (x * x).astype(np.float16) - x * x

    x = np.float16([1.001, 3.3])
    square = np.float32(x) ** 2
    diffcheck.assert_matches(residue, [x], np.float16(np.float16(square) - square))
    assert rejects(residue, [x], np.float16([0.01, 0]))


def test_integers_compare_exactly_and_in_the_width_that_the_spec_chose():
    @diffcheck.operator(x=diffcheck.Array("n", dtype="int64"))
    def mix(x):
        return x * 6364136223846793005 + 1442695040888963407

    @diffcheck.operator(x="n")
    def codes(x):
        return np.rint(x).astype(np.int8), np.argmax(x)

    whole, x = np.arange(1, 9), np.float32([1, 84.7])
    assert not rejects(mix, [whole], mix(whole)) and rejects(mix, [whole], mix(whole) ^ 1)
    assert not rejects(codes, [x], (np.int8([1, 85]), np.int32(1)))
    assert rejects(codes, [x], (np.int64([1, 85]), np.int32(1)))
    with pytest.raises(AssertionError, match="value: out0.1. is 84, expected 85"):  # noqa: RUF043
        diffcheck.assert_matches(codes, [x], (np.int8([1, 84]), np.int32(1)))


def test_an_integer_output_can_be_left_open():
    @diffcheck.operator(x=diffcheck.Array("n", finite=True))
    def largest(x):
        return x.max(), diffcheck.unjudged(np.argmax(x)).astype(np.int32)

    report = check(largest, lambda x: (x.max(), np.int32(-1)))
    assert (
        report.passed
        and "out1, which the spec leaves open" in report.results[0].coverage["left_out"]
    )
    assert check(largest, lambda x: (x.min(), np.int32(0))).failures
