"""All that the search loop knows of production sizes."""

import dataclasses
import functools
import math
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
from ...oracle.sharpness import relative_tolerance, sharpness_of
from ...settings import Settings
from ...shrinking.slicing import resized
from ...storage.capture import case_of
from ...storage.case_file import MOST_ELEMENTS
from ..investigation import Finding
from ..trial import Attempt, Trial
from .bisection import Bisection, is_alike
from .examination import Examination, calls_for
from .outline import Outline
from .room import Room
from .thinning import FEW_RESULTS, LONG_SUM, USELESS, Thinning, thinnings

_LARGE_COST, _LARGE_ELEMENTS = 32, 8  # times the budget of an ordinary case
_REDUCIBLE = 4  # times that budget: the usual investigation makes hundreds of calls
THINNED = "long sums were also judged with most of their terms set to 0, for a sharp tolerance"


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
        self._thinned: weakref.WeakKeyDictionary[Case, Thinning] = weakref.WeakKeyDictionary()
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
            if self._may_be_large(sizes) and (
                shortage := self._room.shortage(self._outline(sizes, self._example), sizes)
            ):  # others may have taken memory since the check began
                self.pass_over(sizes, f"it no longer fits: {shortage}")
                continue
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
        if attempt.passed:
            attempt = self._sharpened(attempt)
        if attempt.refusal is not None:
            refused = f"the kernel refused it ({attempt.refusal})"
            self.pass_over(case.sizes, attempt.refusal if attempt.outside else refused)
        elif attempt.passed and (doubt := self._doubt(attempt)):
            self.pass_over(case.sizes, doubt)
            return dataclasses.replace(attempt, refusal=doubt, outside=True)
        elif attempt.passed and remark and remark not in self.remarks:
            self.remarks.append(remark)
        return attempt

    def thinned(self, passed: Attempt) -> Iterator[Case]:
        """Copies of its case with few terms left in each long sum."""
        case, expectation = passed.case, passed.expectation
        # Learning where the sums are takes a dozen small cases, so it needs a reason.
        if case.elements < LONG_SUM or not any(
            self._may_be_large(case.sizes)
            or case.elements >= 8 * LONG_SUM * math.prod(e.shape)
            or relative_tolerance(e) > USELESS / 2
            for e in expectation.outputs
        ):
            return
        outline = self._outline(case.sizes, self._like(case))
        for thinning in thinnings(self._domain, outline, case, expectation):
            if self._trial.operator.accepts(thin := self._thin(case, thinning)):
                self._trial.notes.append(THINNED)
                yield thin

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
                if case is not None and original in self._thinned:
                    case = self._thin(case, self._thinned[original])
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

    def _like(self, case: Case) -> Case | None:
        return self._example if case in self._repeated else case

    def _thin(self, case: Case, thinning: Thinning) -> Case:
        thin = thinning.applied(self._domain, case)
        self._thinned[thin] = thinning
        if case in self._repeated:
            own = self._repeated[case]
            self._repeated[thin] = {
                n: own[n] for n in own if thin.arguments[n] is case.arguments[n]
            }
        return thin

    def _sharpened(self, dense: Attempt) -> Attempt:
        """A failure on a thinned case, or else a pass with the sharpest of each output."""
        outputs, results = list(dense.expectation.outputs), list(dense.outputs)
        for case in self.thinned(dense):
            attempt = self._attempt(case, dense.expectation.contract, dense.case)[0]
            if attempt.fault is not None:
                return attempt
            if attempt.passed:
                for place, expected in enumerate(attempt.expectation.outputs):
                    if 0 < relative_tolerance(expected) < relative_tolerance(outputs[place]):
                        outputs[place], results[place] = expected, attempt.outputs[place]
        expectation = dataclasses.replace(dense.expectation, outputs=outputs)
        return dataclasses.replace(dense, expectation=expectation, outputs=results)

    def _attempt(
        self, case: Case, contract: Contract, like: Case | None = None, wary: bool = True
    ) -> tuple[Attempt, str]:
        like = self._example if case in self._repeated else like or case
        outline = self._outline(case.sizes, like) if self._may_be_large(case.sizes) else None
        if outline is None or outline.expectation is None:
            repeats = calls_for(self._trial.implementation)
            return self._trial.attempt(case, contract, repeats=repeats), ""
        built = Built(case, self._repeated.get(case, {}))
        examination = Examination(self._trial, contract, outline, self._room, built)
        return examination.run(wary), examination.remark

    def _doubt(self, passed: Attempt) -> str | None:
        """Why this pass says too little, if it does."""
        case, expectation = passed.case, passed.expectation
        idle = expectation.arithmetic.left_open | self._trial.operator.vanishing
        for place, expected in enumerate(expectation.outputs):
            if expected.name in idle or not expected.value.size:
                continue
            if not sharpness_of(expected).telling:
                return "the spec is NaN there, or its tolerance would pass anything"
            is_owed = case in self._repeated or math.prod(expected.shape) < FEW_RESULTS
            if is_owed and (share := relative_tolerance(expected)) > USELESS:
                small = self._outline(case.sizes, self._like(case)).expectation
                if not small or share > USELESS + 4 * relative_tolerance(small.outputs[place]):
                    return (
                        f"rounding alone may change {expected.name} by {min(share, 1):.0%} there, "
                        "so a mistake of that size would pass. Check a smaller size"
                    )
        return None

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
