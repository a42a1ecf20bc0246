"""From a call that went wrong to a finding: confirmed, shrunk and put down to a cause."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..faults import WRONG_NUMBERS, Fault, Kind, Trigger
from ..inputs.case import Case
from ..inputs.choices import SeededChooser
from ..inputs.expansion import build_case
from ..inputs.recipe import Frame, draw_recipe
from ..oracle.contract import Contract
from ..oracle.diagnosis import Loosening
from ..shrinking.reducer import Keys, Reducer
from .convincing import CONVINCING, magnified, strength
from .trial import Attempt, Trial, difference

Priming = Callable[[Case], list[Case]]  # the calls that must come first, in a fresh worker

_CONFIRMATIONS = 3
_FLAKY_TRIES = 24
_TRIES_WHILE_SHRINKING = 8


@dataclass
class Finding:
    original: Attempt
    shrunk: Attempt
    kind: Kind
    primers: list[Case] = field(default_factory=list)
    flaky: bool = False
    minimal: bool = False  # shrinking ran to its end
    loosening: Loosening | None = None
    hints: list[str] = field(default_factory=list)
    depends: list[str] = field(default_factory=list)
    trigger: list[Trigger] = field(default_factory=list)
    launch: str | None = None  # the Triton launch that wrote the wrong output

    @property
    def fault(self) -> Fault:
        assert self.shrunk.fault is not None
        return self.shrunk.fault


class Investigation:
    """`finding` is at all times the best so far, so that Ctrl-C loses nothing."""

    def __init__(
        self,
        trial: Trial,
        attempt: Attempt,
        contract: Contract,
        within: Callable[[Case], bool],
        seconds: float,
        progress: Callable[[str], None],
        on_record: Callable[[Attempt], bool] = lambda attempt: False,
    ) -> None:
        """A smaller case has to be `within`, and must not slip to a fault that is `on_record`."""
        assert attempt.fault is not None
        self._on_record = (lambda attempt: False) if on_record(attempt) else on_record
        self.trial, self.contract, self._within = trial, contract, within
        self._seconds, self._progress = seconds, progress
        self._fault = attempt.fault
        self._repeats = 4 if self._fault.cause == "bits" else 1
        self.finding = Finding(attempt, attempt, attempt.fault.kind)

    def run(self, earlier: Sequence[Callable[[], Case]]) -> Finding:
        """`earlier` rebuilds the cases that the worker had seen, oldest first."""
        case = self.finding.original.case
        self._progress(f"confirming a failure of {case.elements:,} elements")
        with self.trial.forcing(case.tuning):
            if self._fault.kind == Kind.TIMEOUT or self._is_repeatable(case):
                self._shrink_repeatable()
            elif (priming := self._find_priming(case, earlier)) is not None:
                self._shrink_stateful(priming)
            else:
                self._shrink_flaky()
        return self.finding

    def _alike(self, attempt: Attempt) -> bool:
        fault = attempt.fault
        return fault is not None and (fault.kind, fault.cause) == (
            self._fault.kind,
            self._fault.cause,
        )

    def _try(self, case: Case, hurried: bool = False) -> Attempt:
        return self.trial.attempt(case, self.contract, repeats=self._repeats, hurried=hurried)

    def _try_fresh(self, case: Case, primers: Sequence[Case] = ()) -> Attempt:
        self.trial.runner.stop()
        with self.trial.forcing({}):  # as they first ran, and as a reproducer will run them
            for primer in primers:
                self.trial.attempt(primer)
        return self._try(case)

    def _is_repeatable(self, case: Case) -> bool:
        first = self._try_fresh(case)
        if first.fault is None:
            return False
        if not self._alike(first):
            self._fault = first.fault
            self.finding = Finding(first, first, first.fault.kind)
        if self._fault.kind not in WRONG_NUMBERS:
            return True
        again = [self._try(case) for _ in range(_CONFIRMATIONS)]
        if all(a.fault is not None and not differs_widely(first, a) for a in again):
            return True
        # Wrong on a first call only, or differently on later ones, is still repeatable.
        afresh = (self._try_fresh(case) for _ in range(_CONFIRMATIONS))
        return all(a.fault is not None and not differs_widely(first, a) for a in afresh)

    def _reduce(self, failing: Callable[[Case], Attempt | None]) -> None:
        finding = self.finding

        def test(case: Case) -> Keys | None:
            attempt = failing(case) if self._within(case) else None
            if attempt is None:
                return None
            finding.shrunk = attempt
            self._progress(
                f"shrinking: {finding.original.case.elements:,} -> {case.elements:,} elements"
            )
            return _keys(attempt)

        domain, start = self.trial.implementation.domain, finding.shrunk
        if domain.space_of(start.case.sizes) is not None:
            reducer = Reducer(domain, start.case, _keys(start), test, self._seconds)
            reducer.run()
            finding.minimal = reducer.finished

    def _if_alike(self, attempt: Attempt) -> Attempt | None:
        return attempt if self._alike(attempt) and not self._on_record(attempt) else None

    def convince(self, admits: Callable[[Attempt], bool]) -> None:
        """Raises a marginal error, at the price of simple values and only then of a small size."""
        finding, domain = self.finding, self.trial.implementation.domain
        before = finding.shrunk
        if strength(before) >= CONVINCING or finding.flaky or finding.primers:
            return

        def failing(case: Case) -> Attempt | None:
            attempt = self._within(case) and self._if_alike(self._try(case, hurried=True))
            return attempt if attempt and admits(attempt) else None

        def convincing(case: Case) -> Attempt | None:
            attempt = failing(case)
            return attempt if attempt and strength(attempt) >= CONVINCING else None

        start = magnified(domain, before, failing)
        if start is before and finding.original is not before and admits(finding.original):
            start = magnified(domain, finding.original, failing)
        if strength(start) < CONVINCING:
            return
        finding.shrunk = start
        self._reduce(convincing)
        confirmed = self._if_alike(self._try_fresh(finding.shrunk.case))
        finding.shrunk = (
            confirmed if confirmed and strength(confirmed) > strength(before) else before
        )

    def _shrink_repeatable(self) -> None:
        finding = self.finding
        self._reduce(lambda case: self._if_alike(self._try(case, hurried=True)))
        if finding.shrunk is finding.original:
            return
        if confirmed := self._if_alike(self._try_fresh(finding.shrunk.case)):
            finding.shrunk = confirmed
        else:  # it leant on what earlier candidates left behind, or on the hurried time limit
            finding.shrunk = finding.original
            self._reduce(lambda case: self._if_alike(self._try_fresh(case)))

    def _find_priming(self, case: Case, earlier: Sequence[Callable[[], Case]]) -> Priming | None:
        if not self.trial.runner.isolated:
            return None

        def primes(primers: list[Case]) -> bool:
            return self._try_fresh(case, primers).fault is not None

        options: list[Priming] = [lambda c: [c], self._sibling]
        options += [_fixed([build()]) for build in (*earlier[-1:], *earlier[:1])]
        priming = next((option for option in options if primes(option(case))), None)
        if priming is None and primes(history := [build() for build in earlier]):
            priming = _fixed(_fewest(history, primes, time.monotonic() + self._seconds))
        steady = priming is not None and all(
            primes(priming(case)) and not primes([]) for _ in range(_CONFIRMATIONS + 1)
        )
        return priming if steady else None

    def _sibling(self, case: Case) -> list[Case]:
        """Other values in the same shapes and layouts."""
        domain = self.trial.implementation.domain
        frame = Frame(case.sizes, case.scalars, case.config)
        recipe = draw_recipe(SeededChooser(1), domain, frame, sweep=True)
        return [build_case(domain, case.dtype, dataclasses.replace(recipe, layouts=case.layouts))]

    def _shrink_stateful(self, priming: Priming) -> None:
        finding = self.finding
        finding.kind, finding.primers = Kind.STATEFUL, priming(finding.shrunk.case)

        def failing(case: Case) -> Attempt | None:
            primers = priming(case)
            attempt = self._try_fresh(case, primers)
            if attempt.fault is None or self._try_fresh(case).fault is not None:
                return None
            finding.primers = primers
            return attempt

        self._reduce(failing)
        if len(finding.primers) == 1:
            self._shrink_primer()
            priming = _fixed(finding.primers)
            self._reduce(failing)

    def _shrink_primer(self) -> None:
        finding = self.finding

        def test(primer: Case) -> Keys | None:
            attempt = self._try_fresh(finding.shrunk.case, [primer])
            if attempt.fault is None:
                return None
            finding.shrunk, finding.primers = attempt, [primer]
            return {}

        Reducer(
            self.trial.implementation.domain, finding.primers[0], {}, test, self._seconds / 2
        ).run()

    def _shrink_flaky(self) -> None:
        finding = self.finding
        finding.kind, finding.flaky = Kind.NONDETERMINISTIC, True
        if self._fault.kind in (Kind.CRASH, Kind.EXCEPTION, Kind.OUT_OF_BOUNDS):
            finding.kind = self._fault.kind
        case = finding.original.case
        failed = sum(self._try(case).fault is not None for _ in range(_FLAKY_TRIES))
        finding.hints.append(
            f"flaky: this input failed on {failed} of {_FLAKY_TRIES} further calls"
        )
        if failed * 3 < _FLAKY_TRIES:
            return  # too rare to tell a smaller failing case from a passing one
        finding.hints[-1] = finding.hints[-1].replace("this input", "the original input")

        def failing(case: Case) -> Attempt | None:
            attempts = (self._try(case) for _ in range(_TRIES_WHILE_SHRINKING))
            failures = (attempt for attempt in attempts if attempt.fault is not None)
            return next(failures, None) and next(failures, None)  # once may be a fluke

        self._reduce(failing)


def _fixed(primers: list[Case]) -> Priming:
    return lambda case: primers


def _fewest(
    primers: list[Case], primes: Callable[[list[Case]], bool], deadline: float
) -> list[Case]:
    step = len(primers) // 2
    while step and time.monotonic() < deadline:
        shorter = (primers[:at] + primers[at + step :] for at in range(0, len(primers), step))
        found = next(
            (rest for rest in shorter if time.monotonic() < deadline and primes(rest)), None
        )
        primers, step = (
            (primers, step // 2) if found is None else (found, min(step, len(found) // 2))
        )
    return primers


def differs_widely(first: Attempt, second: Attempt) -> bool:
    """Whether two wrong answers differ by more than atomics in another order would make them."""
    changed = difference(first, second.outputs)
    if changed is None or changed.wrong is None:
        return changed is not None
    position = [e.name for e in first.expectation.outputs].index(changed.output or "")
    a, b = (attempt.outputs[position][changed.wrong].astype(float) for attempt in (first, second))
    tolerance = first.expectation.outputs[position].tolerance[changed.wrong]
    return not ((abs(a - b) <= 2 * tolerance) | (tolerance == float("inf"))).all()


def _keys(attempt: Attempt) -> Keys:
    """The failing position, on each axis that has the length of one of the output's."""
    fault = attempt.fault
    if fault is None or fault.index is None or fault.wrong is None:
        return {}
    lengths = dict(zip(fault.wrong.shape, fault.index, strict=True))
    last = fault.wrong.shape[-1:]
    whole_rows = bool(last) and bool(fault.wrong[fault.index[:-1]].mean() > 0.5)
    return {
        axis: lengths[size]
        for axis, size in attempt.case.sizes.items()
        if size in lengths and not (whole_rows and (size,) == last)
    }
