"""One part of a large case, judged by the usual oracle, and told in the whole's coordinates."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from ...dtypes import FLOATS
from ...faults import Fault
from ...generate.case import Case
from ...generate.domain import Domain
from ..agreement import Excerpt, Expected
from ..contract import Contract
from ..judge import element
from ..oracle import Oracle
from .plain import Plain
from .split_axes import Picks, output_keys, part_of_case, part_of_output
from .suspects import Suspects, departing, suspects_in

_LEAVES_WHOLE = 2**18  # elements of a replayed output; of a larger one only an excerpt does
_SPREAD = 2**14
_ASTRAY, _RARE = 30, 0.01  # tolerances, and the share of the elements that may be so far off
_RUN, _KEPT_RUNS = 512, 256  # of elements, for a report; an error in bulk shows in whole runs


class Inseparable(Exception):
    """At these sizes a part does not give what it gives within the whole."""


class JudgedPart:
    """It speaks for the outputs at `places`. `whole` is the kernel's, and `plain` the screen's."""

    def __init__(
        self,
        oracle: Oracle,
        domain: Domain,
        contract: Contract,
        case: Case,
        picks: Picks,
        places: Sequence[int],
        whole: Sequence[np.ndarray],
        plain: Sequence[np.ndarray],
        nearest: Sequence[np.ndarray],
        suspects: Sequence[Suspects] | None,
    ) -> None:
        """Without `suspects` no excerpt is taken, as a choice needs all of its outputs.

        `nearest` is `plain`, but for the elements of a random output that took their other value.
        """
        sizes = case.sizes
        self.picks, self.places, self._whole, self._plain = picks, places, whole, plain
        self._oracle, self._sizes, self._nearest = oracle, sizes, nearest
        part = part_of_case(domain, case, picks)
        self._got = {n: part_of_output(n, whole[n], sizes, picks) for n in places}
        self._shapes = {n: got.shape for n, got in self._got.items()}
        self._kept: dict[int, np.ndarray] = {}
        if not oracle.takes_positions or contract.scoped or suspects is None:
            self.expectation = oracle.expect(part, contract)
        else:
            for place, got in self._got.items():
                if got.size > _LEAVES_WHOLE:
                    self._kept[place] = self._worth_a_look(place, suspects[place])
                    self._got[place] = got.reshape(-1)[self._kept[place]]
            positions = [self._kept.get(n) for n in range(len(whole))] if self._kept else ()
            self.expectation = oracle.expect(part, contract, positions)
        if picks and any(self.expected(n).value.shape != self._got[n].shape for n in places):
            raise Inseparable

    def expected(self, place: int) -> Expected:
        return self.expectation.outputs[place]

    def elements(self, place: int) -> int:
        return self._got[place].size

    def fault(self) -> Fault | None:
        """In this part's own coordinates."""
        fault, self.expectation, _ = self._oracle.judge(self.expectation, self._outputs())
        return fault

    def in_full(self) -> Sequence[Expected]:
        return self._oracle.standalone(self.expectation, self._outputs()).outputs

    def _outputs(self) -> list[np.ndarray]:
        return [
            self._got[n] if n in self._got else e.value.astype(e.dtype)
            for n, e in enumerate(self.expectation.outputs)
        ]

    def is_borne_out(self, fault: Fault | None, plain: Plain) -> bool:
        """Whether the whole's plain result sides with this part's, and so against any fault."""
        if fault is None:
            return not any(map(self._is_astray, self.places))
        place = self._place_of(fault)
        if place not in self._got or fault.index is None:
            return False
        expected, index = self.expected(place), fault.index
        value, got = float(expected.value[index]), float(self._got[place][index])
        reach = max(abs(got - value) / 2 if np.isfinite(got) else 0.0, expected.tolerance[index])
        return all(
            abs(own - value) <= reach
            if np.isfinite(own) and np.isfinite(value)
            else np.isnan(own) == np.isnan(value) and not abs(value) < expected.largest
            for own in plain.witnesses(place, self._whole_index(place, index), self._plain[place])
        )

    def located(self, fault: Fault) -> Fault:
        """Beyond this part, what is wrong is told by the screen alone."""
        place = self._place_of(fault)
        if fault.index is None or not (self.picks or place in self._kept):
            return fault
        expected, index = self.expected(place), self._whole_index(place, fault.index)
        widest = np.max(expected.tolerance, where=np.isfinite(expected.tolerance), initial=0.0)
        wrong = departing(self._whole[place], self._nearest[place], expected.largest, 2 * widest)
        wrong.reshape(-1)[self._whole_positions(place, np.flatnonzero(fault.wrong))] = True
        named = re.search(rf"{re.escape(expected.name)}\[([\d, ]+)\]", fault.message)
        message = fault.message
        if named:  # a law may name a row
            rank = len(index) if place in self._kept else named[1].count(",") + 1
            message = message.replace(named[0], element(expected.name, index[:rank]), 1)
        return dataclasses.replace(fault, message=message, index=index, wrong=wrong)

    def excerpt(self, place: int, expected: Expected, fault: Fault | None) -> Expected:
        """Small enough to save, with what is wrong in it."""
        if expected.ranking and not self.picks:
            return expected
        runs = np.unique(_evenly(-(-expected.value.size // _RUN), _KEPT_RUNS))
        if fault and fault.output == expected.name and fault.index:
            worst = np.ravel_multi_index(fault.index, expected.value.shape) // _RUN
            wrong = np.unique(np.flatnonzero(fault.wrong) // _RUN)[:_KEPT_RUNS]
            runs = np.union1d(runs, [worst, *wrong])
        kept = (runs[:, None] * _RUN + np.arange(_RUN)).reshape(-1)
        kept = kept[kept < expected.value.size]
        if kept.size == self._whole[place].size:
            return expected
        if (bias := expected.bias) is not None:
            moved = len(kept) + np.arange(len(bias.positions))
            kept, bias = np.concatenate([kept, bias.positions]), bias._replace(positions=moved)

        def taken(array: np.ndarray) -> np.ndarray:
            return np.asarray(np.broadcast_to(array, expected.value.shape).reshape(-1)[kept])

        def cut(own: Expected) -> Expected:
            bounds, untouched = own.bounds, own.untouched
            return own._replace(
                value=taken(own.value),
                tolerance=taken(own.tolerance),
                ranking=None,
                bounds=bounds and (taken(bounds[0]), taken(bounds[1])),
                untouched=untouched and (taken(untouched[0]), taken(untouched[1])),
                other=own.other and cut(own.other),
            )

        excerpt = Excerpt(self._whole[place].shape, self._whole_positions(place, kept))
        return cut(expected)._replace(bias=bias, excerpt=excerpt)

    def _is_astray(self, place: int) -> bool:
        expected = self.expected(place)
        arithmetic = self.expectation.arithmetic
        # A plain result may fall the other way at a step, and need not meet a user's tolerance.
        is_loose = arithmetic.selects or arithmetic.rounds or arithmetic.contract.tolerance
        if is_loose or expected.dtype not in FLOATS:
            return False
        own = _evenly(expected.value.size, _SPREAD)
        plain = self._plain[place].flat[self._whole_positions(place, own)].astype(np.float64)
        value, tolerance = expected.value.flat[own], expected.tolerance.flat[own]
        reach = _ASTRAY * tolerance + 2.0**-20 * np.abs(value)
        return bool(np.mean(np.abs(plain - value) > reach) > _RARE)

    def _worth_a_look(self, place: int, suspects: Suspects) -> np.ndarray:
        got = self._got[place]
        if self.picks:
            plain = part_of_output(place, self._plain[place], self._sizes, self.picks)
            suspects = suspects_in(got, plain, np.inf)
        return np.union1d(suspects.positions, _evenly(got.size, _SPREAD))

    def _place_of(self, fault: Fault) -> int:
        return [expected.name for expected in self.expectation.outputs].index(fault.output or "")

    def _whole_index(self, place: int, index: tuple[int, ...]) -> tuple[int, ...]:
        if not index:
            return index
        own = np.array([np.ravel_multi_index(index, self._got[place].shape)])
        position = self._whole_positions(place, own)[0]
        return tuple(map(int, np.unravel_index(position, self._whole[place].shape)))

    def _whole_positions(self, place: int, own: np.ndarray) -> np.ndarray:
        shape = self._whole[place].shape
        own = self._kept[place][own] if place in self._kept else own
        if not self.picks:
            return own
        keys = output_keys(place, shape, self._sizes, self.picks)
        index = np.unravel_index(own, self._shapes[place])
        moved = [keys[axis][at] if axis in keys else at for axis, at in enumerate(index)]
        return np.asarray(np.ravel_multi_index(tuple(moved), shape))


def _evenly(total: int, count: int) -> np.ndarray:
    """By the golden ratio, so that no row length lines up with them."""
    if total <= count:
        return np.arange(total)
    return np.asarray(np.arange(count) * 0.6180339887498949 % 1 * total, np.int64)
