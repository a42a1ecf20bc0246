"""Whether results agree with what is expected. Reproducers carry a copy of this file."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..generate.layouts import bits
from ..generate.packing import unpacked

ANY_FINITE = 1e300  # as a tolerance: rounding could give any number here, but no NaN or infinity
OF_ANY_WIDTH = ("int64", "uint64")  # numpy's defaults, which no spec chose
_RUN, _IN_BULK = 512, 0.45  # elements, and the root mean square of their errors in tolerances
_STANDARD_ERRORS = 4
_FEWEST_FOR_A_MEAN, _FEWEST_FOR_A_MODE = 32, 256  # distinct values


class Ranking(NamedTuple):
    """Rows of keys, each somewhere between `low` and `high`, and their order, best first."""

    low: np.ndarray
    high: np.ndarray
    order: np.ndarray
    ranks: np.ndarray  # the places in that order that an output shows
    places: np.ndarray  # for each row and rank, the output's flat position
    ordered: bool  # whether the order of those matters


class Excerpt(NamedTuple):
    shape: tuple[int, ...]  # of the whole output
    positions: np.ndarray  # flat


class Bias(NamedTuple):
    """How large the mean of the relative errors at some positions may be."""

    positions: np.ndarray  # flat
    weights: np.ndarray
    scale: float  # with errors counted away from 0
    offset: float  # with errors counted upward
    nearest: bool  # the output has to be rounded to nearest


class Expected(NamedTuple):
    name: str
    dtype: str
    value: np.ndarray
    tolerance: np.ndarray  # infinite where the element is not judged
    largest: float  # of the output type
    ranking: Ranking | None = None  # of indices that may fall either way at a tie
    in_bulk: bool = False  # the tolerance is for the rare element, and most must be well inside it
    # Narrower than the tolerance on one side, as at a tie of two codes. NaN is outside neither.
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    # Of an argument that is written into: where it is left alone, and what it held.
    untouched: tuple[np.ndarray, np.ndarray] | None = None
    storage: str | None = None  # the type that the kernel gives, where that is of four bits
    excerpt: Excerpt | None = None  # the arrays above hold only these elements of a large output
    bias: Bias | None = None
    other: Any = None  # a second Expected, for a random output each element of which meets one

    @property
    def shape(self) -> tuple[int, ...]:
        return self.excerpt.shape if self.excerpt else self.value.shape


def unjudged(expected: Expected) -> Expected:
    tolerance = np.full(expected.value.shape, np.inf)
    return expected._replace(tolerance=tolerance, bounds=None, untouched=None, bias=None)


def is_nearer_the_other(expected: Expected, got: np.ndarray) -> np.ndarray:
    """Where `got` has to be the second of two possible values, if it is either."""
    pair, wide = (expected, expected.other), got.astype(np.float64)
    with np.errstate(all="ignore"):
        errors = [np.abs(wide - each.value) for each in pair]
    first, second = (
        ~(error <= each.tolerance)
        if each.value.dtype.kind == "f" and np.isfinite(error).all()
        else _beyond_tolerance(each._replace(in_bulk=False), got)
        for each, error in zip(pair, errors, strict=True)
    )
    return np.asarray((first & ~second) | ((first == second) & (errors[1] < errors[0])))


def nearest_of(expected: Expected, got: np.ndarray) -> Expected:
    """Of two possible values, for each element the one that `got` is to be held to."""
    if (other := expected.other) is None:
        return expected
    is_other = is_nearer_the_other(expected, got)
    value = np.where(is_other, other.value, expected.value)
    tolerance = np.where(is_other, other.tolerance, expected.tolerance)
    bounds = None
    if expected.bounds or other.bounds:
        theirs, own = (each.bounds or (-np.inf, np.inf) for each in (other, expected))
        bounds = np.where(is_other, theirs[0], own[0]), np.where(is_other, theirs[1], own[1])
    return expected._replace(value=value, tolerance=tolerance, bounds=bounds, other=None)


def disagreeing(expected: Expected, got: np.ndarray) -> np.ndarray:
    """Where `got` is wrong. An expected infinity, overflow or judged NaN must appear."""
    return compared(expected, got)[0]


def compared(expected: Expected, got: np.ndarray) -> tuple[np.ndarray, str | None]:
    """`disagreeing`, and the description of a bias if that alone makes `got` wrong."""
    expected = nearest_of(expected, got)
    wrong = _beyond_tolerance(expected, got)
    if expected.bounds is not None:
        wide = got.astype(np.float64)
        wrong = wrong | (wide < expected.bounds[0]) | (wide > expected.bounds[1])
    if (ranking := expected.ranking) is not None:
        judged = ~np.isnan(ranking.low).any(axis=1, keepdims=True)
        wrong = np.array(wrong, order="C")
        picks = got.reshape(-1)[ranking.places]
        wrong.reshape(-1)[ranking.places] = completed(ranking, picks)[1] & judged
    if expected.untouched is not None:
        alone, before = expected.untouched
        wrong = np.where(alone, bits(got) != bits(before), wrong)
    bias = None if expected.bias is None or wrong.any() else bias_of(expected, got)
    if bias:
        wrong = np.isfinite(expected.tolerance + expected.value + got.astype(np.float64))
    return np.asarray(wrong), bias


def bias_of(expected: Expected, got: np.ndarray) -> str | None:
    """Says how the errors lean one way, if they do so more than rounding can."""
    if expected.bias is None:
        return None
    positions, weights, scale, offset, nearest = expected.bias
    values, got = expected.value.take(positions), got.take(positions).astype(np.float64)
    if not (kept := np.isfinite(got)).any():
        return None
    values, got, weights = values[kept], got[kept], weights[kept]
    if nearest and (way := directed_rounding(values, got, expected.dtype)):
        return f"{expected.name} is always rounded {way}, not to the nearest {expected.dtype}"
    words = ("too small in magnitude", "too large in magnitude"), ("too low", "too high")
    means = mean_errors(values, got - values, weights)
    found = [
        (abs(mean) - spread, limit, f"{100 * abs(mean):.3g}% {ways[mean > 0]}")
        for (mean, spread), limit, ways in zip(means, (scale, offset), words, strict=True)
        if abs(mean) - _STANDARD_ERRORS * spread > limit
    ]
    if not found or len(np.unique(values)) < _FEWEST_FOR_A_MEAN:
        return None
    _, limit, how = max(found)
    return (
        f"{expected.name} is {how} on average over {len(values):,} elements, where rounding "
        f"explains {100 * limit:.2g}%"
    )


def mean_errors(
    values: np.ndarray, errors: np.ndarray, weights: np.ndarray
) -> list[tuple[float, float]]:
    """The mean relative error and its standard error: counted away from 0, and upward."""
    weights, means = weights / weights.sum(), []
    for relative in (errors / values, errors / np.abs(values)):
        mean = float(weights @ relative)
        means.append((mean, float(np.linalg.norm(weights * (relative - mean)))))
    return means


def directed_rounding(values: np.ndarray, got: np.ndarray, dtype: str) -> str | None:
    """The direction in which `got` is `values` rounded, if it is one and the same throughout."""
    if len(values) < _FEWEST_FOR_A_MODE:
        return None
    fraction, exponent = np.frexp(np.abs(values))
    ulps = np.ldexp(got - values, (8 if dtype == "bfloat16" else 11) - exponent)
    sign = np.sign(values)
    ways = {"toward zero (truncated)": -sign, "away from zero": sign, "down": -1, "up": 1}
    for way, direction in ways.items():
        moved = ulps * direction
        if np.mean(np.abs(moved - 0.5) < 0.51) < 0.995:
            continue
        # A rounded factor looks the same on part of a binade, but not at both of its ends.
        ends = (fraction < 0.625) & (moved > 0.7), (fraction > 0.8) & (moved < 0.7)
        counts = [len(np.unique(values[end])) for end in ends]
        if min(counts) >= 8 and len(np.unique(values)) >= _FEWEST_FOR_A_MODE:
            return way
    return None


def completed(ranking: Ranking, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's whole order with `picks` at the ranks, and which of them no tie could excuse."""
    low, high, nominal, ranks = ranking[:4]
    rows, length = np.arange(len(nominal))[:, None], nominal.shape[1]
    wrong = (picks < 0) | (picks >= length)
    picks = np.where(wrong, nominal[:, ranks], picks).astype(np.int64)
    counts = np.bincount((rows * length + picks).ravel(), minlength=nominal.size)
    wrong |= counts.reshape(nominal.shape)[rows, picks] > 1
    picks = np.where(wrong.any(axis=1, keepdims=True), nominal[:, ranks], picks)
    chosen, order = np.zeros(nominal.shape, bool), np.empty_like(nominal)
    chosen[rows, picks] = True
    others = np.delete(np.arange(length), ranks)
    order[:, others] = nominal[~chosen[rows, nominal]].reshape(len(nominal), len(others))
    order[:, ranks] = picks
    tested = order
    if not ranking.ordered:
        tested = order.copy()
        tested[:, np.sort(ranks)] = picks[rows, np.argsort(-low[rows, picks], axis=1)]
    low, high = low[rows, tested], high[rows, tested]
    beaten = high < np.maximum.accumulate(low[:, ::-1], axis=1)[:, ::-1]
    beaten |= low > np.minimum.accumulate(high, axis=1)
    misplaced = np.zeros(nominal.shape, bool)
    misplaced[rows, tested] = beaten
    return order, wrong | misplaced[rows, picks]


def _beyond_tolerance(expected: Expected, got: np.ndarray) -> np.ndarray:
    if expected.value.dtype.kind in "biu":  # float64 would round large integers together
        distance = np.abs(got.astype(np.float64) - expected.value)
        near = (expected.tolerance > 0) & (distance <= expected.tolerance)
        return np.asarray((got != expected.value) & ~near)
    with np.errstate(all="ignore"):
        error = got.astype(np.float64)
        error -= expected.value
        wrong = np.asarray(~(np.abs(error, out=error) <= expected.tolerance))
        if not wrong.any():
            return _wrong_in_bulk(expected, error, wrong) if expected.in_bulk else wrong
        got, value, tolerance = (x[wrong].astype(np.float64) for x in (got, *expected[2:4]))
        overflows = np.isinf(got) & (np.sign(got) * value + tolerance > expected.largest)
        overflows &= tolerance != ANY_FINITE
        both_nan = np.isnan(got) & np.isnan(value)
        wrong[wrong.copy()] = ~(np.isinf(tolerance) | overflows | both_nan)
    return wrong


def _wrong_in_bulk(expected: Expected, error: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Marks each run of elements whose typical error is a large share of the tolerance."""
    whole = error.size // _RUN * _RUN
    shares = np.asarray(error / expected.tolerance).reshape(-1)[:whole].reshape(-1, _RUN)
    for run in np.flatnonzero(np.einsum("ij,ij->i", shares, shares) > _RUN * _IN_BULK**2):
        inside = slice(run * _RUN, (run + 1) * _RUN)
        values = expected.value.reshape(-1)[inside]
        # Equal values err alike, and a bare rounding to the output type may use all its tolerance.
        rounding = np.abs(values.astype(expected.dtype).astype(np.float64) - values)
        beyond = (error.reshape(-1)[inside] - rounding) / expected.tolerance.reshape(-1)[inside]
        if np.mean(beyond**2) > _IN_BULK**2 and len(np.unique(values)) > _RUN // 2:
            wrong.reshape(-1)[inside] = shares[run] > _IN_BULK
    return wrong


def stored_form(expected: Expected) -> tuple[tuple[int, ...], str]:
    """The shape and dtype in which a kernel gives it."""
    shape, storage = expected.shape, expected.storage or expected.dtype
    return ((*shape[:-1], shape[-1] // 2), "uint8") if storage.endswith("x2") else (shape, storage)


def as_held(expected: Sequence[Expected], outputs: list[np.ndarray]) -> list[np.ndarray]:
    """A kernel's outputs, with four bits unpacked. Raises ValueError if they are not stored so."""
    held = list(outputs)
    for place, (want, got) in enumerate(zip(expected, outputs, strict=False)):
        try:
            held[place] = unpacked(got, want.storage, want.dtype)
        except ValueError as error:
            raise ValueError(f"{want.name} {error}") from None
    return held


def same_type(expected: str, got: np.ndarray) -> bool:
    return expected == got.dtype.name or (expected in OF_ANY_WIDTH and got.dtype.kind in "iu")


def for_laws(
    got: np.ndarray, relative: float, absolute: float, ceiling: float
) -> tuple[np.ndarray, np.ndarray]:
    """An output as a law sees it, with infinities counted as `ceiling`, and its slack."""
    result = got.astype(np.float64).clip(-ceiling, ceiling) if relative else got
    slack = np.where(np.isfinite(result), np.abs(result * relative), 0.0) + absolute
    return np.asarray(result), np.asarray(slack)
