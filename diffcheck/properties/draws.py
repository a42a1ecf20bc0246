"""Draws from a random kernel and from its reference on one case, and tests a suspect on them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import OutsideDomain
from ..faults import Fault, Kind
from ..generate.case import Case
from ..model import Executor, Verdict
from ..model.executor import Made
from ..model.property import held, plain
from ..model.verdict import Demonstration
from ..oracle.contract import Contract
from ..oracle.frequencies import FrequencyLimit, told
from ..oracle.random_oracle import RandomOracle
from ..run.limits import is_out_of_memory
from ..run.series import Series
from .confirming import Confirmed, confirmed
from .sampler_inputs import within_rounding, without_ties
from .suspects import BACKWARD, CALLS, DEPENDENCE, FREQUENCY, Suspect
from .views import Ends, table_of

_SECONDS = 1.0  # of one series, after which a slow kernel has to do with fewer calls
_AT_ONCE, _FEWEST = 2**23, 16  # the elements of one series' results, and its calls
_WRONG = {
    FREQUENCY: "wrong frequencies",
    DEPENDENCE: "its draws are not independent",
    CALLS: "its calls are not independent",
    BACKWARD: "its backward does not use its forward's mask",
}
_HINTS = {
    FREQUENCY: "look at the rate or the threshold, the range of the uniform numbers, and which "
    "values a filter keeps",
    DEPENDENCE: "elements share their random numbers, as where a seed or an offset leaves out the "
    "row or the tile",
    CALLS: "calls share their random numbers, or draw none. Look for a seed that never changes, or "
    "an offset that does not advance by all that a call has drawn",
    BACKWARD: "save the mask, or the seed and the offset that the forward began with, and draw "
    "for each element as the forward did",
}


class Draws:
    """For a sampler, `case` is the given one without its ties."""

    def __init__(
        self, executor: Executor, case: Case, contract: Contract, seeds: Iterator[int]
    ) -> None:
        oracle = executor.problem.oracle
        assert isinstance(oracle, RandomOracle)
        self._executor, self._oracle = executor, oracle
        self._contract, self._seeds = contract, seeds
        self._known, self._pins = oracle.learnt(case, contract), oracle.plain_pins(case)
        self._open = oracle.open_among(*self._pins)
        outputs = self._pins[0]
        self._tokens = [outputs[n] for n in sorted(self._open) if outputs[n].dtype.kind in "iu"]
        if self._tokens and (table := table_of(case, self._tokens[0].shape)):
            case = without_ties(case, table[0])
        self.case, self.outputs, self.lacking = case, len(outputs), ""
        self._last: Made | None = None

    @property
    def tokens(self) -> int:
        """That a call draws. 0 unless it is a sampler."""
        return self._tokens[0].size if self._tokens else 0

    def _series(self, calls: int) -> Series:
        most = max(_AT_ONCE // max(sum(output.size for output in self._pins[0]), 1), _FEWEST)
        return Series(min(calls, most), self._known.seeds, _SECONDS)

    def of_kernel(self, calls: int) -> list[np.ndarray] | None:
        driver, seed = self._series(calls), next(self._seeds)
        _, outcome = self._last = self._executor.call(self.case, driver=driver, seed=seed)
        if not outcome.has_only_outputs:
            self.lacking = f"the kernel {outcome.fault.message if outcome.fault else 'refused'}"
            return None
        if [x.shape[1:] for x in outcome.outputs] != [x.shape for x in self._pins[0]]:
            self.lacking = "the kernel's results have other shapes, or are packed"
            return None
        return outcome.outputs

    def of_reference(self, case: Case, calls: int) -> list[np.ndarray] | None:
        try:
            return self._begun(case, calls)()
        except OutsideDomain as error:
            self.lacking = str(error)
            return None

    def of_both(self, calls: int) -> tuple[list[np.ndarray], list[np.ndarray]] | None:
        """The kernel's and the reference's, as many of each. They draw at the same time."""
        try:
            begun = self._begun(self.case, calls)
            if (kernel := self.of_kernel(calls)) is None:
                return None
            reference = begun()
        except OutsideDomain as error:
            self.lacking = str(error)
            return None
        calls = min(len(kernel[0]), len(reference[0]))
        return [x[:calls] for x in kernel], [x[:calls] for x in reference]

    def _begun(self, case: Case, calls: int) -> Callable[[], list[np.ndarray]]:
        return self._oracle.series(plain(case), next(self._seeds), self._series(calls))

    def rare_failure(self) -> Verdict | None:
        """If the last series broke off after a sound start, as a kernel may on a rare draw."""
        if self._last is None or (fault := self._last.outcome.fault) is None:
            return None
        call = self._last.call
        if fault.kind == Kind.TIMEOUT or is_out_of_memory(fault):
            return None
        first = self._executor.call(self.case, driver=Series(1, self._known.seeds), seed=call.seed)
        if not first.outcome.has_only_outputs:
            return None  # it may not take such a seed
        fault = dataclasses.replace(fault, message=f"on some draws only, {fault.message}")
        endless = call.driver._replace(calls=4 * call.driver.calls, seconds=math.inf)
        shown = Demonstration([call._replace(driver=endless)])
        verdict = held(self.case, self._contract)
        return dataclasses.replace(verdict, fault=fault, demonstration=shown)

    def ends(self, exactly: bool) -> list[Ends]:
        low, high = self._pins
        tolerances: Sequence[np.ndarray | None] = [None] * len(low)
        if exactly and len(self._tokens) < len(low):
            case, contract = plain(self.case), self._contract
            pins = self._oracle.pins(case, contract)
            low, high = ([expected.value for expected in pin.outputs] for pin in pins)
            every = [*pins, self._oracle.typical(case, contract)] if self._open else pins
            each = zip(*(own.outputs for own in every), strict=True)
            tolerances = [_widest([e.tolerance for e in same]) for same in each]
        rows = enumerate(zip(self._known.outputs, low, high, tolerances, strict=True))
        return [Ends(*row, place in self._open) for place, row in rows]

    def failure(self, suspect: Suspect, slack: float, calls: int) -> Verdict | None:
        """It has to differ from every reading of the reference, in the same direction."""
        sign, outcomes = 1 if suspect.score > 0 else -1, list[Confirmed]()
        first = int(calls * min((8 / suspect.score) ** 2, 4))
        for case in self._readings():
            if outcomes and self.of_reference(case, 1) is None:
                continue  # as for a top_p that is now above 1
            reference = functools.partial(self.of_reference, case)
            outcome = confirmed(suspect.event, sign, slack, self.of_kernel, reference, first)
            if outcome is None:
                return None
            outcomes.append(outcome)
        nearest = min(outcomes, key=lambda each: abs(each.seen - each.expected))
        return self._verdict(suspect, outcomes[0], nearest)

    def _readings(self) -> Iterator[Case]:
        yield (case := self.case)
        if self._tokens:
            admitted = self._executor.operator.readings
            readings: list[dict[str, Any]] = admitted(case.arguments) if admitted else []
            for changes in [{}, *readings]:
                other = dataclasses.replace(case, arguments={**case.arguments, **changes})
                yield from within_rounding(other)

    def _verdict(self, suspect: Suspect, own: Confirmed, nearest: Confirmed) -> Verdict:
        assert self._last is not None
        words, limit = (
            f"{_WRONG[suspect.cause]}: {suspect.words}",
            (nearest.seen + nearest.expected) / 2,
        )
        # A reproducer has four times the calls, so that chance does not take it across the limit.
        series = self._series(4 * nearest.calls)._replace(seconds=math.inf)
        seeds = itertools.islice(self._seeds, math.ceil(4 * nearest.calls / series.calls))
        calls = [self._last.call._replace(driver=series, seed=seed) for seed in seeds]
        message = f"{told(words, own.seen, own.expected)} ({own.calls:,} calls of each)"
        return dataclasses.replace(
            held(self.case, self._contract),
            fault=Fault(Kind.DISTRIBUTION, message, suspect.cause),
            demonstration=Demonstration(
                calls, FrequencyLimit(suspect.event, words, own.expected, limit)
            ),
            hints=(_HINTS[suspect.cause],),
        )


def _widest(tolerances: list[np.ndarray]) -> np.ndarray:
    """With all terms dropped a result may be NaN, which says nothing of the usual one."""
    finite = [np.where(np.isfinite(x), x, 0.0) for x in tolerances[:-1]]
    return np.asarray(np.max([*finite, tolerances[-1]], axis=0))
