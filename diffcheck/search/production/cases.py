"""All that the search loop knows of production sizes."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping

from ...errors import OutsideDomain
from ...faults import WRONG_NUMBERS, Kind
from ...inputs.arguments import Sizes
from ...inputs.at_sizes import completed_sizes
from ...inputs.case import Case
from ...inputs.domain import show_sizes
from ...inputs.ordinary import Built, ordinary_case
from ...inputs.repeated import Repeated
from ...oracle.contract import Contract
from ...oracle.sharpness import sharpness_of
from ...settings import Settings
from ...shrinking.slicing import resized
from ...storage.capture import case_of
from ...storage.case_file import MOST_ELEMENTS
from ..investigation import Finding
from ..trial import Attempt, Trial
from .bisection import Bisection, is_alike
from .examination import Examination
from .outline import Outline
from .room import Room

_LARGE_COST, _LARGE_ELEMENTS = 32, 8  # times the budget of an ordinary case
_REDUCIBLE = 4  # times that budget: the usual investigation makes hundreds of calls


class Production:
    """With `searching` off, as in a replay, only the cases that it is handed are owed."""

    def __init__(
        self, trial: Trial, settings: Settings, progress: Callable[[str], None], searching: bool
    ) -> None:
        self._trial, self._settings, self._progress = trial, settings, progress
        self._domain = trial.implementation.domain
        self._entries = trial.implementation.at if searching else []
        self._repeated: weakref.WeakKeyDictionary[Case, Mapping[str, Repeated]]
        self._repeated = weakref.WeakKeyDictionary()  # of the cases that were made here
        self._outlines: dict[str, Outline] = {}
        self.unjudged: list[str] = []  # each a reason why the check is inconclusive
        self.remarks: list[str] = []  # for `left_out`

    def require_room(self) -> None:
        """Raises UsageError for an `at` that cannot fit, before any case has taken its time."""
        for sizes in self._listed:
            if self._may_be_large(sizes):
                self._room.require(self._outline(sizes, self._example), sizes, "the case")

    def is_large(self, case: Case) -> bool:
        budget, domain = self._domain.budget, self._domain
        return (
            domain.cost(case.sizes) > _LARGE_COST * budget
            or domain.elements(case.sizes) > _LARGE_ELEMENTS * budget
        )

    def listed_cases(self) -> Iterator[Case]:
        """One for each entry of `at`, made only when it is asked for."""
        for sizes in self._listed:
            self._progress(f"making a case at {show_sizes(sizes)}")
            if (case := self._ordinary(sizes, self._example)) is None:
                self.pass_over(sizes, f"{self._trial.operator.name} allows no such case")
            else:
                yield case
            del case

    def pass_over(self, sizes: Sizes, reason: str) -> None:
        self.unjudged.append(f"nothing was judged at {show_sizes(sizes)}: {reason}")

    def attempt(self, case: Case, contract: Contract | None = None) -> Attempt:
        """Of a large case, the expectation and outputs are excerpts, and the fault is the whole's.

        Such an attempt is for `Coverage.add` and `narrowed`: a new `expect` would be of the whole.
        """
        self._progress(f"a case at {show_sizes(case.sizes)}")
        if case not in self._repeated:
            self._room.require(self._outline(case.sizes, case), case.sizes, "the example or case")
        attempt, remark = self._attempt(case, contract or self._trial.contract_for(case))
        if attempt.refusal is not None:
            refused = f"the kernel refused it ({attempt.refusal})"
            self.pass_over(case.sizes, attempt.refusal if attempt.outside else refused)
        elif attempt.passed and not self._tells(attempt):
            self.pass_over(
                case.sizes, "the spec is NaN there, or its tolerance would pass anything"
            )
        elif attempt.passed and remark and remark not in self.remarks:
            self.remarks.append(remark)
        return attempt

    def narrowed(self, failing: Attempt, within: Callable[[Case], bool]) -> Attempt | Finding:
        """A failing attempt of an ordinary size, to be investigated, or else the whole finding."""
        assert failing.fault is not None
        contract, original = failing.expectation.contract, failing.case
        if handed := self._reducible(failing):
            return handed
        if failing.fault.kind != Kind.TIMEOUT and not self._recurs(failing):
            return _flaky(failing)

        def attempt_at(sizes: Sizes) -> Attempt | None:
            if original in self._repeated:
                case = self._ordinary(sizes, self._example)
            else:  # its own values may matter
                case = resized(self._domain, original, sizes, "head", {})
            valid = case is not None and self._trial.operator.accepts(case) and within(case)
            return self._attempt(case, contract, original)[0] if case and valid else None

        seconds = self._settings.shrink_seconds
        bisection = Bisection(self._domain, failing, attempt_at, seconds, self._progress)
        bisection.run()
        best = bisection.best
        assert best.fault is not None
        finding = Finding(failing, best, best.fault.kind, minimal=bisection.finished)
        finding.depends = bisection.depends()
        if best.case.elements > MOST_ELEMENTS:
            option = f"at=[{dict(best.case.sizes)}] with this seed"
            source = option if original in self._repeated else "the example"
            finding.hints.append(f"it is too large to save; {source} reproduces it")
        return self._reducible(best) or finding

    @functools.cached_property
    def _example(self) -> Case | None:
        given = self._trial.implementation.example
        is_ready = given is None or isinstance(given, Case)
        return given if is_ready else case_of(self._trial.operator, given)

    @functools.cached_property
    def _listed(self) -> list[Sizes]:
        usual = self._example.sizes if self._entries and self._example else {}
        every = (completed_sizes(self._domain, entry, usual) for entry in self._entries)
        return list({tuple(sizes.items()): sizes for sizes in every}.values())

    @functools.cached_property
    def _room(self) -> Room:
        return Room(self._trial)

    def _may_be_large(self, sizes: Sizes) -> bool:
        return self._domain.cost(sizes) > self._domain.budget

    def _outline(self, sizes: Sizes, like: Case | None) -> Outline:
        key = repr((sizes, like and like.scalars))
        if key not in self._outlines:
            self._outlines[key] = Outline(self._domain, self._trial.contract, sizes, like)
        return self._outlines[key]

    def _ordinary(self, sizes: Sizes, like: Case | None) -> Case | None:
        dtype, seed = self._trial.contract.dtype, self._settings.seed
        if (built := ordinary_case(self._domain, dtype, sizes, seed, like)) is None:
            return None
        try:
            case = self._trial.operator.completed(built.case)
        except OutsideDomain:
            return None
        kept = (n for n in built.repeated if case.arguments[n] is built.case.arguments[n])
        self._repeated[case] = {name: built.repeated[name] for name in kept}
        return case

    def _attempt(
        self, case: Case, contract: Contract, like: Case | None = None, wary: bool = True
    ) -> tuple[Attempt, str]:
        like = self._example if case in self._repeated else like or case
        outline = self._outline(case.sizes, like) if self._may_be_large(case.sizes) else None
        if outline is None or outline.expectation is None:
            return self._trial.attempt(case, contract), ""
        built = Built(case, self._repeated.get(case, {}))
        examination = Examination(self._trial, contract, outline, self._room, built)
        return examination.run(wary), examination.remark

    def _tells(self, attempt: Attempt) -> bool:
        idle = attempt.expectation.arithmetic.left_open | self._trial.operator.vanishing
        outputs = (e for e in attempt.expectation.outputs if e.name not in idle and e.value.size)
        return all(sharpness_of(expected).telling for expected in outputs)

    def _recurs(self, failing: Attempt) -> bool:
        self._progress(f"confirming a failure at {show_sizes(failing.case.sizes)}")
        self._trial.runner.stop()
        contract = failing.expectation.contract
        return self._attempt(failing.case, contract, wary=False)[0].fault is not None

    def _reducible(self, failing: Attempt) -> Attempt | None:
        case = failing.case
        if self._domain.cost(case.sizes) > _REDUCIBLE * self._domain.budget:
            return None
        if not self._may_be_large(case.sizes):
            return failing
        attempt = self._trial.attempt(case, failing.expectation.contract)
        return attempt if is_alike(attempt, failing) else None


def _flaky(failing: Attempt) -> Finding:
    assert failing.fault is not None
    kind = failing.fault.kind
    kind = Kind.NONDETERMINISTIC if kind in (*WRONG_NUMBERS, Kind.UNWRITTEN) else kind
    hint = "flaky, or it hangs on earlier calls: the same input passed in a fresh process"
    return Finding(failing, failing, kind, flaky=True, hints=[hint])
