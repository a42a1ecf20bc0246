"""At a kink or a tie any subgradient is right.

The subgradients are spanned by the gradients just beside the point, so the reference is replayed
on inputs that are nudged in several directions. That needs no list of operations with kinks.
"""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...dtypes import limits
from ..agreement import Expected
from ..contract import Arithmetic, Contract
from .arrays import Arrays
from .noise import Noise
from .recording import Recording
from .rules import MULTIPLY, Step, Way
from .values import Function, InDoubt, Sample, Value

_NUDGE = 2.0**-30  # relative; less than the gap between two float32 numbers
_BESIDE_ZERO, _NEARLY_ZERO = 1e-100, 1e-60
_SMOOTH = 2.0**-20  # a relative change that the nudge may cause without any kink
_LEAST_SLACK, _MOST_SLACK = 2.0**-10, 0.25  # of the distance between the subgradients
_RANDOM_DIRECTIONS = 6


class _Direction(NamedTuple):
    signs: tuple[int, int, int] | None = (1, 1, 1)  # for negative, zero and positive values
    pattern: str = "even"  # over the elements: "even", "rising", "falling" or "random"
    seed: int = 0  # with `signs` of None, each input and each step draws its own


_ORDERED = [_Direction(pattern="rising"), _Direction((-1, -1, -1), "rising")]
_PROBES = [_Direction(), _Direction((-1, -1, -1)), *_ORDERED]
_OTHERS = [
    *(_Direction((a, b, c)) for a, b, c in itertools.product((1, -1), repeat=3) if not a == b == c),
    _Direction(pattern="falling"),
    _Direction((-1, -1, -1), "falling"),
    *(_Direction(None, how, n) for how in ("even", "random") for n in range(_RANDOM_DIRECTIONS)),
]


class _Nudged(Noise):
    """One sample beside the exact one, with no rounding."""

    def __init__(
        self, arrays: Arrays, contract: Contract, inputs: Sequence[Any], direction: _Direction
    ) -> None:
        super().__init__(arrays, Arithmetic(contract), (Sample.INDEPENDENT,), 0)
        self._inputs, self._direction = inputs, direction
        self._rng = np.random.default_rng(direction.seed)

    def _signs(self) -> Sequence[int]:
        return self._direction.signs or self._rng.choice([-1, 1], 3).tolist()

    def given(self, array: np.ndarray, mask: bool = False) -> Value:
        x, pattern = self.arrays.wide(array), self._direction.pattern
        place = next((n for n, each in enumerate(self._inputs) if each is array), None)
        if place is None:
            return Value([x, x])
        below, at, above = self._signs()
        nudge = abs(x) * _NUDGE * ((x < 0) * below + (x > 0) * above)
        nudge = nudge + (1 - self.arrays.nonzero(x)) * (at * _BESIDE_ZERO)
        if pattern == "random":
            nudge = nudge * self.arrays.beside(self._rng.uniform(-1, 1, array.shape), x)
        elif pattern != "even":
            first, last = (0.5, 1.0) if pattern == "rising" else (1.0, 0.5)
            ramp = np.linspace(first, last, array.size)
            nudge = nudge * self.arrays.beside(ramp.reshape(array.shape), x)
        nudged = x + nudge / (1 + place)  # unequally, which parts a tie of two inputs
        return Value([x, self.arrays.library.where(abs(x) < np.inf, nudged, x)])

    def apply(self, step: Step, function: Function, operands: Sequence[Value]) -> list[Value]:
        exact = function(*[operand.samples[0] for operand in operands])
        (nudged,) = self._in_each_sample(function, operands, exact)
        combines = step.rule is MULTIPLY or step.rule.way in (Way.ADD, Way.MATRIX)
        is_real = step.dtype and not self.arrays.is_complex(exact[0])
        if combines and is_real and nudged is not exact and self._direction.pattern == "even":
            # A kernel takes one side at all zeros of a layer, which no nudge of its inputs gives.
            y = nudged[0]
            beside = (exact[0] == 0) & (abs(y) < _NEARLY_ZERO)
            nudged = [self.arrays.library.where(beside, abs(y) * self._signs()[1], y), *nudged[1:]]
        return [Value(list(samples)) for samples in zip(exact, nudged, strict=True)]


class Kinks:
    """`places` are those of the gradients among the outputs, and `inputs` names their arguments."""

    def __init__(
        self,
        recording: Recording,
        arrays: Arrays,
        contract: Contract,
        places: Iterable[int],
        inputs: Iterable[str],
        masks: Collection[str],
    ) -> None:
        self._recording, self._arrays, self._contract = recording, arrays, contract
        self._inputs = [recording.arguments[name] for name in inputs]
        self._places, self._masks = list(places), masks
        self._explored = False
        # The rest is over the elements of all gradients, end to end.
        nothing: np.ndarray = np.zeros(0)
        self._low = self._high = self._slack = self._admitted = self._refuted = nothing
        self._groups = nothing  # numbers the elements by their input's value
        self._totals = nothing  # for each group, how far the sum of its gradients may be off

    def _parts(self, expected: Sequence[Expected]) -> Iterator[tuple[int, slice]]:
        ends = itertools.accumulate((expected[p].value.size for p in self._places), initial=0)
        return zip(self._places, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)

    def refuting(
        self, expected: list[Expected], plain: Callable[[], list[Expected]]
    ) -> list[Expected]:
        """Judges again what a tie has left open, if its parts do not add up."""
        if not self._refuted.any():
            return expected
        narrowed, own = list(expected), plain()
        for place, part in self._parts(expected):
            if self._refuted[part].any() and np.isinf(expected[place].tolerance).any():
                refuted = self._refuted[part].reshape(own[place].value.shape)
                tolerance = np.where(refuted, own[place].tolerance, np.inf)
                narrowed[place] = own[place]._replace(tolerance=tolerance, in_bulk=False)
        return narrowed

    @property
    def admits_any(self) -> bool:
        return bool(self._admitted.any())

    def admitting(self, expected: list[Expected]) -> list[Expected]:
        if not self.admits_any:
            return expected
        widened = list(expected)
        for place, own in self._parts(expected):
            want = expected[place]
            admitted, low, high, slack = (
                x[own].reshape(want.value.shape)
                for x in (self._admitted, self._low, self._high, self._slack)
            )
            if not admitted.any():
                continue
            admitted = admitted & np.isfinite(want.tolerance)
            low = np.where(admitted, np.fmin(low, want.value) - slack - want.tolerance, -np.inf)
            high = np.where(admitted, np.fmax(high, want.value) + slack + want.tolerance, np.inf)
            reach = np.maximum(high - want.value, want.value - low)
            tolerance = np.where(admitted, reach, want.tolerance)
            widened[place] = want._replace(tolerance=tolerance, bounds=(low, high), in_bulk=False)
        return widened

    def has_any(self, expected: Sequence[Expected]) -> bool:
        value = self._joined([e.value for e in expected])
        return any(self._jumps(_PROBES, value, self._joined([e.tolerance for e in expected])))

    def consider(self, expected: Sequence[Expected], got: Sequence[np.ndarray]) -> None:
        """Decides what to admit of these outputs. `expected` is without any such admission."""
        value = self._joined([e.value for e in expected])
        tolerance = self._joined([e.tolerance for e in expected])
        if not self._explored:
            self._explored = True
            self._explore(value, tolerance)
        self._admitted = self._high > self._low
        if self._groups.size:
            # Equal maxima share one gradient: each may have any part, but the parts add up.
            error = np.where(np.isfinite(tolerance), self._joined(got) - value, 0.0)
            off = (np.abs(np.bincount(self._groups, error)) > self._totals)[self._groups]
            # A near tie may have taken a part elsewhere.
            stays = not (~self._admitted & (np.abs(error) > tolerance)).any()
            self._refuted = self._admitted & off & stays
            self._admitted &= ~off

    def _joined(self, outputs: Sequence[Any]) -> np.ndarray:
        return np.concatenate([np.ravel(outputs[p]).astype(np.float64) for p in self._places])

    def _beside(self, directions: Sequence[_Direction]) -> Iterator[tuple[_Direction, np.ndarray]]:
        for direction in directions:
            with contextlib.suppress(InDoubt):
                noise = _Nudged(self._arrays, self._contract, self._inputs, direction)
                values = self._recording.replay(noise, self._masks)
                yield direction, self._joined([self._arrays.to_numpy(v.samples[1]) for v in values])

    def _jumps(
        self, directions: Sequence[_Direction], value: np.ndarray, tolerance: np.ndarray
    ) -> Iterator[tuple[_Direction, np.ndarray]]:
        for direction, other in self._beside(directions):
            jump = other - value
            is_jump = np.isfinite(jump) & (np.abs(jump) > tolerance + _SMOOTH * np.abs(value))
            if is_jump.any():
                yield direction, np.where(is_jump, jump, 0.0)

    def _explore(self, value: np.ndarray, tolerance: np.ndarray) -> None:
        if not (found := list(self._jumps(_PROBES, value, tolerance))):
            return
        found += self._jumps(_OTHERS, value, tolerance)
        low, high = _hull([jump for _, jump in found], value)
        width, moved = high - low, high > low
        judged = np.isfinite(tolerance) & (np.abs(value) > tolerance)
        usual = np.median(tolerance[judged] / np.abs(value[judged])) if judged.any() else 0.0
        unit = limits(self._contract.dtype).unit
        share = min(max(_LEAST_SLACK, 8 * unit, 2 * usual), _MOST_SLACK)
        slack = share * (width + np.median(width[moved]))
        low, high = value + low, value + high
        # Where it matters which of the equal elements is nudged furthest, they compete.
        least, most = _hull([jump for how, jump in found if how.pattern == "even"], value)
        competing = (low < value + least - slack) | (high > value + most + slack)
        on_host = all(isinstance(array, np.ndarray) for array in self._inputs)
        if on_host and sum(array.size for array in self._inputs) == value.size:
            inputs = np.concatenate([x.reshape(-1).astype(np.float64) for x in self._inputs])
            groups = self._groups = np.unique(inputs, return_inverse=True)[1]
            rounding = np.where(np.isfinite(tolerance), tolerance, 0.0)
            total = np.bincount(groups, rounding + moved * (slack + share * np.abs(value)))
            drift = np.max([np.abs(np.bincount(groups, jump)) for _, jump in found], axis=0)
            is_whole = np.bincount(groups, ~np.isfinite(tolerance)) == 0
            self._totals = np.where((drift <= total) & is_whole, total, np.inf)
            # A few directions let only a few of them win, so each gets the range of all.
            pooled = (np.bincount(groups, competing) > 0)[groups] & np.isfinite(value)
            for ends, extreme in ((low, np.minimum), (high, np.maximum)):
                furthest = np.zeros(len(total))
                extreme.at(furthest, groups[pooled], ends[pooled])
                ends[pooled] = furthest[groups[pooled]]
            slack = np.where(pooled, share * (high - low), slack)
        self._low, self._high, self._slack = low, high, slack


def _hull(jumps: Sequence[np.ndarray], like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    every = [np.zeros_like(like), *jumps]
    return np.min(every, axis=0), np.max(every, axis=0)
