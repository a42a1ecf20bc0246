"""Judges one result of a random operator by the values that are possible.

It asks another oracle twice: with every draw at its lowest, and at its highest. After a dropout or
a stochastic rounding each element is one of those two. An output that has more possible values is
open: only its distribution can be judged, which takes many calls.
"""

import copy
import dataclasses
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from ..errors import SpecError
from ..faults import Fault
from ..generate.arguments import Sizes
from ..generate.case import Case
from ..generate.domain import Domain
from ..generate.operator import Operator
from ..generate.ordinary import ordinary_case
from ..generate.seeds import Randomness, may_be_a_seed, named_seeds
from ..run.series import SEEDS, Series, next_seeds
from . import numpy_draws
from .agreement import Expected, is_nearer_the_other, unjudged
from .contract import Contract
from .expectation import Expectation, Judgement, Positions, Standalone
from .judge import malformed
from .oracle import Oracle
from .plain import plain_outputs

_SAMPLED, _FEWEST, _MOST = 2**20, 8, 2048  # elements of the reference's samples; and their number
_LOOSER = 8  # times the tolerance, which a third value is beyond and the reference's rounding not
_SIZE = 12  # of each axis, to learn from where there is no example
_Pins = tuple[Expectation, Expectation]


def is_random(operator: Operator) -> bool:
    """An operator from a reference knows. A spec is asked once."""
    if operator.randomness is None and operator.convention is None:
        operator.randomness = False
        if numpy_draws.may_draw(operator.spec, {}) and (case := _small_case(operator)):

            def call(spec: object) -> None:
                plain_outputs(operator.with_spec(spec), case)

            draws = numpy_draws.is_random(operator.spec, call, case.arguments)
            operator.randomness = draws and Randomness()
    return bool(operator.randomness)


def _small_case(operator: Operator) -> Case | None:
    domain = Domain(operator)
    sizes = domain.spaces[0].nearest(dict.fromkeys(domain.spaces[0].axes, _SIZE))
    sizes = sizes or domain.smallest(domain.spaces[0])
    return ordinary_case(domain, operator.dtypes[0], sizes, 0, None)


class RandomOracle(Oracle):
    def __init__(self, inner: Oracle) -> None:
        super().__init__(inner.operator)
        self.is_remote, self.is_on_device = inner.is_remote, inner.is_on_device
        self._inner, self._pinned = inner, (inner.pinned(0), inner.pinned(1))
        self._known: Randomness = inner.operator.randomness
        self._pins = weakref.WeakKeyDictionary[Expectation, _Pins]()
        self._side = 0
        # By scalars, the open outputs where the draws move no other one. One pin is enough there.
        self._only_open: dict[str, set[int]] = {}

    def expect(
        self, case: Case, contract: Contract, positions: Positions | None = None
    ) -> Expectation:
        self.learnt(case, contract)
        if left_open := self._only_open.get(self._key(case)):
            low = self._pinned[0].expect(case, contract)
            return self._joined((low, low), left_open)
        pins = self.pins(case, contract)
        left_open, pairs = self._open_in(pins), zip(*(pin.outputs for pin in pins), strict=True)
        moved = {n for n, (a, b) in enumerate(pairs) if not np.array_equal(a.value, b.value)}
        if moved and moved <= left_open <= self._known.open:
            self._only_open[self._key(case)] = left_open
        return self._joined(pins, left_open)

    def _key(self, case: Case) -> str:
        return repr(
            [value for name, value in case.scalars.items() if name not in self._known.seeds]
        )

    def judge(
        self, expectation: Expectation, outputs: Sequence[np.ndarray], provisional: bool = False
    ) -> Judgement:
        if fault := malformed(expectation, outputs):
            return Judgement(fault, expectation, list(outputs))
        pins = self._pins.get(expectation)
        if pins and pins[0] is pins[1]:
            is_open, pairs = (
                expectation.arithmetic.left_open,
                zip(pins[0].outputs, outputs, strict=True),
            )
            closed = [_stored(e, got) if e.name in is_open else got for e, got in pairs]
            if not self._pinned[0].judge(pins[0], closed, provisional).fault:
                return Judgement(None, expectation, list(outputs))
            pins = None
        pins = pins or self.pins(expectation.case, expectation.contract)
        left_open = self._open_in(pins)
        judgements = self._judged(pins, left_open, outputs, provisional)
        if not provisional and any(each.fault for each in judgements):
            # Only the reference's own samples show that there is no third value on this case.
            further = self._beyond(pins, self._samples(expectation.case)) - left_open
            if further:
                left_open |= further
                judgements = self._judged(pins, left_open, outputs, provisional)
        pins = judgements[0].expectation, judgements[1].expectation
        faults = [(j.fault, pins[n], pins[1 - n]) for n, j in enumerate(judgements) if j.fault]
        fault = _with_both_values(*faults[0]) if faults else None
        return Judgement(fault, self._joined(pins, left_open), list(outputs))

    def standalone(self, expectation: Expectation, outputs: Sequence[np.ndarray]) -> Standalone:
        return Standalone(expectation.outputs)

    def prepare(self, case: Case, contract: Contract, plain: bool) -> None:
        needed = self._pinned[: 1 if self._key(case) in self._only_open else 2]
        for oracle in needed if self._known.outputs else ():
            oracle.prepare(case, contract, False)

    def plain(self, case: Case) -> list[np.ndarray]:
        pairs = zip(*self.plain_pins(case), strict=True)
        return [sorted(pair, key=lambda x: -_magnitude(x))[self._side] for pair in pairs]

    def other_side(self) -> Oracle:
        other = copy.copy(self)
        other._side = 1
        return other

    def plain_bytes(self, sizes: Sizes) -> int | None:
        own = self._inner.plain_bytes(sizes)
        return own and 2 * own

    def bytes_to_judge(self, sizes: Sizes, inputs: int, outputs: int) -> int:
        return 2 * self._inner.bytes_to_judge(sizes, inputs, outputs)

    def free_memory(self) -> None:
        self._inner.free_memory()

    def series(self, case: Case, seed: int, series: Series) -> Callable[[], list[np.ndarray]]:
        return self._inner.series(case, seed, series)

    def pins(self, case: Case, contract: Contract) -> _Pins:
        low, high = (oracle.expect(case, contract) for oracle in self._pinned)
        if [e.shape for e in low.outputs] != [e.shape for e in high.outputs]:
            raise SpecError(f"the shape of a result of {self.operator.name} depends on its draws")
        return low, high

    def plain_pins(self, case: Case) -> list[list[np.ndarray]]:
        return [oracle.plain(case) for oracle in self._pinned]

    def typical(self, case: Case, contract: Contract) -> Expectation:
        """For one ordinary set of draws."""
        return self._inner.pinned(None).expect(case, contract)

    def open_among(self, low: Sequence[np.ndarray], high: Sequence[np.ndarray]) -> set[int]:
        """The places of the open outputs, from their values under the two pins."""
        pairs = enumerate(zip(low, high, strict=True))
        tokens = {n for n, (a, b) in pairs if a.dtype.kind in "iu" and (abs(a * 1.0 - b) > 1).any()}
        return self._known.open | tokens

    def _open_in(self, pins: _Pins) -> set[int]:
        low, high = ([expected.value for expected in pin.outputs] for pin in pins)
        if pins[0].arithmetic.selects:  # a sampler, whose kernel may also break a tie otherwise
            return set(range(len(low)))
        # A mask that changes nothing, as at a dropout of 0, leaves all to be judged in full.
        is_fixed = self._known.has_masks and all(map(np.array_equal, low, high))
        return set() if is_fixed else self.open_among(low, high)

    def learnt(self, case: Case, contract: Contract) -> Randomness:
        """From the first case, which is the example if there is one."""
        if (known := self._known).outputs:
            return known
        if self.operator.convention is None:  # its first case is the smallest, and shows nothing
            case = _small_case(self.operator) or case
            contract = dataclasses.replace(contract, dtype=case.dtype)
        pins = self.pins(case, contract)
        known.seeds = named_seeds(case.arguments) or self._unnamed_seeds(case, pins)
        known.open = self._beyond(pins, self._samples(case)) | self._open_in(pins)
        pairs = ([each.outputs[place].value for each in pins] for place in known.open)
        known.has_masks = any(a.dtype.kind == "f" and (a != b).any() for a, b in pairs)
        known.outputs = tuple(expected.name for expected in pins[0].outputs)
        return known

    def _unnamed_seeds(self, case: Case, pins: _Pins) -> tuple[str, ...]:
        """Nothing, if the results vary without one."""
        if self._varies(case, ()):
            return ()
        for name in (name for name, value in case.arguments.items() if may_be_a_seed(value)):
            seeds = next_seeds(case.arguments, (name,), SEEDS // 3, 0)
            other = dataclasses.replace(case, arguments={**case.arguments, **seeds})
            try:
                pinned = zip(self._pinned[0].plain(case), self._pinned[0].plain(other), strict=True)
                if all(np.array_equal(a, b) for a, b in pinned) and self._varies(case, (name,)):
                    return (name,)
            except SpecError:
                continue
        if any((a.value != b.value).any() for a, b in zip(*(p.outputs for p in pins), strict=True)):
            raise SpecError(
                f"{self.operator.name} draws random numbers, but gives the same result in every "
                "call. Leave the seeding to its caller, or pass the seed as an argument"
            )
        return ()

    def _varies(self, case: Case, seeds: tuple[str, ...]) -> bool:
        counts = (_FEWEST, _count_for(case))
        drawn = (self.series(case, 1, Series(count, seeds))() for count in counts)
        return any((x != x[0]).any() for outputs in drawn for x in outputs)

    def _samples(self, case: Case) -> list[np.ndarray]:
        return self.series(case, 1, Series(_count_for(case), self._known.seeds, 1.0))()

    def _beyond(self, pins: _Pins, samples: list[np.ndarray]) -> set[int]:
        """The outputs in which some sample has neither value."""
        found = set()
        for place, drawn in enumerate(samples):
            is_possible = np.zeros(drawn.shape, bool)
            for expected in (each.outputs[place] for each in pins):
                values, reach = drawn.astype(np.float64), _LOOSER * expected.tolerance
                is_possible |= ~(np.abs(values - expected.value) > reach) & (values == values)
                is_possible |= np.isinf(reach) | (values == expected.value)
            found |= set() if is_possible.all() else {place}
        return found

    def _judged(
        self, pins: _Pins, left_open: set[int], outputs: Sequence[np.ndarray], provisional: bool
    ) -> list[Judgement]:
        """Each oracle gets the elements that are nearer to its value, and its own for the rest."""
        sides: tuple[list[np.ndarray], list[np.ndarray]] = [], []
        for place, got in enumerate(outputs):
            low, high = (each.outputs[place] for each in pins)
            is_high = is_nearer_the_other(low._replace(other=high), got)
            for side, own, is_own in ((sides[0], low, ~is_high), (sides[1], high, is_high)):
                side.append(np.where(is_own & (place not in left_open), got, _stored(own, got)))
        each = zip(self._pinned, pins, sides, strict=True)
        return [oracle.judge(pin, side, provisional) for oracle, pin, side in each]

    def _joined(self, pins: _Pins, left_open: set[int]) -> Expectation:
        outputs = []
        for place, pair in enumerate(zip(pins[0].outputs, pins[1].outputs, strict=True)):
            # Sharpness is measured on the first, which must not be the zeros of a dropout.
            first, second = sorted(pair, key=lambda expected: -_magnitude(expected.value))
            both = first._replace(other=second._replace(in_bulk=False, bias=None))
            outputs.append(unjudged(first)._replace(ranking=None) if place in left_open else both)
        arithmetic = copy.copy(pins[0].arithmetic)
        arithmetic.left_open = arithmetic.left_open | {outputs[place].name for place in left_open}
        joined = dataclasses.replace(pins[0], outputs=tuple(outputs), arithmetic=arithmetic)
        self._pins[joined] = pins
        return joined


def _count_for(case: Case) -> int:
    return min(max(_SAMPLED // max(case.elements, 1), _FEWEST), _MOST)


def _magnitude(values: np.ndarray) -> float:
    wide = np.abs(values.astype(np.float64))
    return float(wide.sum(where=np.isfinite(wide)))


def _stored(expected: Expected, like: np.ndarray) -> np.ndarray:
    value = expected.value.astype(like.dtype)
    return value if expected.untouched is None else np.where(*expected.untouched, value)


def _with_both_values(fault: Fault, own: Expectation, other: Expectation) -> Fault:
    if fault.index is None or fault.cause:
        return fault
    outputs = (*own.outputs, *other.outputs)
    values = [each.value[fault.index] for each in outputs if each.name == fault.output]
    if len(set(values)) < 2:
        return fault
    message = f"{fault.message}; its only other possible value is {values[1]:.8g}"
    return dataclasses.replace(fault, message=message)
