"""One test function in its worker: runs a variation of it, and says how that came out."""

import dataclasses
import math
import traceback

import pytest
import torch

from ..faults import Fault, Kind
from ..run.exceptions import is_mistake
from ..session.locating import region_of
from ..vary.draws import FRESH, Support
from ..vary.variation import Ending, Trial, Variation
from . import judge
from .background import Background
from .broadcasts import Broadcasts
from .comparisons import Comparison
from .facts import Basis, Facts, How, WeakAssertion
from .graph import Origin
from .meetings import Fake
from .observe import Observer, Run
from .precision import Precision, coarsest, precision_of
from .raised import broken_device, headline, is_about_results, is_the_kernels, place_of
from .references import Mismatches, against_references, require_shared_weights
from .sites import ASSERTIONS, Sites
from .stack import Place
from .stop import OutOfTime, Stop, Unsearchable
from .weakness import garbage, weak_among

_ATTEMPTS = 5
_MISSPELT = (NameError, AttributeError, ImportError)  # no input is to blame for these
# In small cases:
_STEPS, _LOADS = 1000, 100
_ELEMENTS = {"cpu": 2**16, "cuda": 2**19}


class Subject:
    def __init__(self, observer: Observer, background: Background) -> None:
        self._background = background
        self.observer, self._sites = observer, Sites()
        self._broadcasts = Broadcasts()
        self._how, self._is_decided = How(math.inf), False
        self._has_empty_input = False  # in the test's own rows
        self._asserted: set[Place] = set()
        self._magnitudes: dict[Place, float] = {}
        self._reference_lines: dict[str, set[tuple[str, int]]] = {}  # by row
        self._passing_rows: set[str] = set()

    def _run(self, variation: Variation, fakes: dict[Place, Fake | None] | None = None) -> Run:
        sites = self._sites
        return self.observer.run(
            variation, sites.equalities, sites.fakes(variation) | (fakes or {})
        )

    def is_valid(self, variation: Variation) -> bool:
        """Whether the test takes these parameters, as far as it shows with no Triton launch."""
        run = self.observer.run(variation, {}, {}, skips_launches=True)
        if isinstance(run.error, AssertionError):
            return is_about_results(run)
        return run.error is None or isinstance(run.error, (*ASSERTIONS, Stop))

    def trial(self, variation: Variation, how: How) -> Trial:
        self._how, facts, judges = how, Facts(), how.judges
        with self._background.putting_off(how.may_wait) as awaited:
            run = self._first_run(variation, how, facts)
        if awaited:
            return Trial(Ending.UNJUDGED, is_waiting=True, evidence=facts)
        comparisons: list[Comparison] = []
        for _ in range(_ATTEMPTS):
            if crash := broken_device():
                return Trial(Ending.FAILED, fault=crash, evidence=facts)
            if isinstance(run.error, Stop) or run.flow.has_given_up or not judges:
                break
            comparisons, differs = self._sites.learn(run, variation)
            if not (self._is_decided or how.finishes) and self._needs_compiler(run, comparisons):
                self.observer.compiles, self._sites = True, Sites()
                run = self._first_run(variation, how, facts)
                continue
            # Only a run on equal operands shows whether the test wants them equal.
            is_untried = any(
                each.meeting.place not in self._sites.passed and not each.meeting.was_replaced
                for each in comparisons
                if each.basis is not Basis.ASSERTION
            )
            if not (differs or is_untried):
                break
            run = self._run(variation)
        trial = (
            self._outcome(variation, run, comparisons, facts) if judges else Trial(Ending.UNJUDGED)
        )
        if not trial.fault:
            self._broadcasts.note(how.switches, comparisons)
        elif how.has_a_one and self._broadcasts.has_new_one(how.switches, comparisons):
            trial = Trial(Ending.INVALID, "its reference runs only as a size of 1 broadcasts")
        flow, launches = run.flow, run.launches
        facts.device, trial.evidence = flow.device, facts
        facts.open_draws = flow.layouts.open_draws()
        facts.has_kernel = any(node.origin is Origin.KERNEL for node in flow.memory.nodes)
        trial.was_skipped = isinstance(run.error, pytest.skip.Exception) and not flow.steps
        trial.draws, trial.launches = tuple(run.draws.kinds), tuple(launches.launches)
        trial.kernels = frozenset(launches.names)
        trial.compiled, trial.constants = (
            frozenset(launches.compiled_for),
            frozenset(launches.constants),
        )
        trial.work += flow.steps / _STEPS + launches.loads / _LOADS
        trial.work += flow.largest / _ELEMENTS["cpu" if flow.device == "cpu" else "cuda"]
        if trial.ending is Ending.PASSED and flow.device != "cpu":  # each look waits for the device
            self.observer.watchful = flow.memory.has_unseen_writes or not facts.has_kernel
        if trial.fault:
            self.observer.compiles |= how.finishes  # so that it is shrunk as it was found
            facts.draws = flow.inputs.described()
        return trial

    def _first_run(self, variation: Variation, how: How, facts: Facts) -> Run:
        """One of the test's own rows runs with its assertions in force."""
        if variation != Variation(variation.row):
            return self._run(variation)
        run = self.observer.run(variation, {}, {}, finishes=how.finishes)
        if not isinstance(run.error, Stop):
            facts.was_skipped = isinstance(run.error, pytest.skip.Exception)
            facts.passed_as_written = run.error is None or facts.was_skipped
            self._passing_rows.update([variation.row] if run.error is None else ())
        return run

    def _needs_compiler(self, run: Run, comparisons: list[Comparison]) -> bool:
        """Whether what torch.compile makes is the kernel under test. It is asked once."""
        if not run.flow.stack.has_seen_the_compiler:
            return False
        self._is_decided = True
        return all(each.basis is Basis.NOTHING for each in comparisons) or not all(
            each.basis is Basis.REFERENCE and any(n.kernel or n.is_by_hand for n in each.kernels)
            for each in comparisons
            if each.basis is not Basis.NOTHING
        )

    def _outcome(
        self, variation: Variation, run: Run, comparisons: list[Comparison], facts: Facts
    ) -> Trial:
        error = run.error
        comparisons = [each for each in comparisons if each.basis is not Basis.NOTHING]
        facts.bases = {each.basis for each in comparisons}
        facts.out_of_time = isinstance(error, OutOfTime)
        facts.unsearchable = str(error) if isinstance(error, Unsearchable) else None
        if isinstance(error, Stop) or run.flow.has_given_up:
            return Trial(Ending.TOO_LARGE, "it is too large to record")
        has_empty_input = _has_empty_input(run)
        self._has_empty_input |= has_empty_input and not variation.changes
        if has_empty_input and not self._has_empty_input:  # as when the test halves a size of 1
            return Trial(Ending.INVALID, "the test makes an empty tensor there")
        if error is not None and not isinstance(error, ASSERTIONS):
            return self._raised(variation, run, facts)
        if error is not None and is_the_kernels(run):
            return Trial(Ending.REFUSED, headline(error))
        facts.references = judge.checksums(comparisons)
        strays = [*run.launches.stray_writes, *run.flow.memory.overruns()]
        if strays and comparisons:
            facts.place = comparisons[0].meeting.place
            return Trial(Ending.FAILED, fault=Fault(Kind.OUT_OF_BOUNDS, strays[0]))
        trial = self._judged(variation, run, comparisons, facts)
        if trial.fault or error is None:
            return trial
        if variation.is_own and variation.tuning and variation.row in self._passing_rows:
            facts.place, facts.basis = place_of(run), Basis.ASSERTION
            message = f"its own assertion fails in this autotune config: {headline(error)}"
            return Trial(Ending.FAILED, "", Fault(Kind.VALUE, message), (facts.place.source,))
        return Trial(Ending.INVALID, headline(error))

    def _raised(self, variation: Variation, run: Run, facts: Facts) -> Trial:
        error = run.error
        assert error is not None
        if not is_the_kernels(run):
            return Trial(Ending.INVALID, headline(error))
        # If the reference has not had its turn, it might have raised too.
        lines = self._reference_lines.get(variation.row)
        is_valid = bool(lines and lines <= run.flow.lines) or not variation.changes
        if not (is_mistake(error) and (is_valid or isinstance(error, _MISSPELT))):
            return Trial(Ending.REFUSED, headline(error))
        if variation == Variation(variation.row):  # the row's own report tells of it
            return Trial(Ending.INVALID, headline(error))
        facts.place = place_of(run)
        detail = "".join(traceback.format_exception(error, limit=-3))
        message = f"raised {headline(error)}"
        return Trial(Ending.FAILED, "", Fault(Kind.EXCEPTION, message, detail=detail))

    def _judged(
        self, variation: Variation, run: Run, comparisons: list[Comparison], facts: Facts
    ) -> Trial:
        trial, flow = Trial(Ending.PASSED), run.flow
        distinct = {frozenset(c.meeting.operands): c for c in reversed(comparisons)}
        precisions = {c: precision_of(c, flow.device, flow.uses_tf32) for c in distinct.values()}
        if not comparisons:
            return Trial(Ending.UNJUDGED, "it compared no result of a kernel")
        precision = coarsest([*precisions.values()])
        facts.precision, facts.multiplies, trial.unit = (
            str(precision),
            precision.regroups,
            precision.unit,
        )
        if run.error is None:
            self._note_sides(variation, run, comparisons)
        is_plain = set(variation.draws.values()) <= {FRESH}
        # On extreme values, nothing says how far two right kernels may be apart.
        normal = (n for n, kind in enumerate(run.draws.kinds) if kind == Support.NORMAL)
        is_mild = all(variation.draws.get(number, FRESH) == FRESH for number in normal)
        fair = {
            each: own
            for each, own in precisions.items()
            if each.basis is Basis.ASSERTION or run.gradients.are_shared(each)
        }
        try:
            require_shared_weights(fair)
            mismatches = self._between_kernels(fair) if is_mild else []
            mismatches += against_references(fair, is_plain, trial)
        except judge.Unjudged as error:
            return Trial(Ending.UNJUDGED, str(error))
        mismatches.sort(key=lambda pair: comparisons.index(pair[0]))
        mismatches = [pair for pair in mismatches if self._is_asserted(variation, run, pair[0])]
        if not mismatches and len(fair) < len(precisions):
            return Trial(Ending.UNJUDGED, "only one side takes that upstream gradient")
        if not mismatches:
            is_judged = Basis.REFERENCE in facts.bases or (Basis.KERNEL in facts.bases and is_mild)
            unjudged = Trial(Ending.UNJUDGED, "only guard bands apply to other input than its own")
            return trial if is_judged or variation.is_own else unjudged
        first, fault = mismatches[0]
        facts.place, facts.basis, facts.where = first.meeting.place, first.basis, region_of(fault)
        facts.shapes = {each.name: list(each.kernel.form.shape) for each, _ in mismatches}
        wrong = tuple(dict.fromkeys(each.meeting.place.source for each, _ in mismatches))
        return Trial(
            Ending.FAILED, "", dataclasses.replace(fault, wrong=None), wrong, work=trial.work
        )

    def _note_sides(self, variation: Variation, run: Run, comparisons: list[Comparison]) -> None:
        own = [each for each in comparisons if each.basis is Basis.REFERENCE]
        steps = [node.step for each in own for node in each.references if node.step]
        self._reference_lines[variation.row] = {s.line for s in steps if not s.in_backward}
        if not any(node.kernel for each in own for node in each.kernels):  # it is plain torch code
            theirs = (node.step for each in own for node in each.kernels if node.step)
            codes = {step.site[0] for step in theirs if step.site and not step.in_backward}
            run.flow.stack.note_kernel_code(codes - {step.site[0] for step in steps if step.site})

    def _between_kernels(self, precisions: dict[Comparison, Precision]) -> Mismatches:
        found = []
        for each in (each for each in precisions if each.basis is Basis.KERNEL):
            # That a result equals some input may hold only for sizes like the test's own.
            if each.is_with_an_input and not self._how.keeps_order:
                continue
            usual = self._magnitudes.setdefault(each.meeting.place, judge.magnitude_of(each))
            if fault := judge.gross_difference(each, precisions[each], usual):
                found.append((each, fault))
        return found

    def _is_asserted(self, variation: Variation, run: Run, comparison: Comparison) -> bool:
        """Whether the test holds these two to be equal. It may only print their difference."""
        place = comparison.meeting.place

        def fails_with(fake: Fake | None) -> bool:
            other = self._run(variation, {place: fake})
            is_here = other.last_place == place or (run.error is None and other.error is not None)
            return is_here and isinstance(other.error, ASSERTIONS)

        if place not in self._asserted:
            if place not in self._sites.passed:
                self._sites.learn(self._run(variation), variation)
            if place not in self._sites.passed:
                return False
            if not (fails_with(garbage) or fails_with(torch.zeros_like)):
                self._sites.reject(place)
                return False
            self._asserted.add(place)
        is_loose = (
            self._how.keeps_tolerance
            or comparison.basis is Basis.KERNEL
            or comparison.is_unreplayed
        )
        return not is_loose or fails_with(None)

    def weak_assertions(self, row: str) -> list[WeakAssertion]:
        variation = Variation(row)
        comparisons = self._sites.learn(run := self._run(variation), variation)[0]
        if run.error is not None or run.flow.has_given_up:
            return []
        return weak_among(comparisons, row, lambda fakes: self._run(variation, fakes).error)


def _has_empty_input(run: Run) -> bool:
    """Or a softmax over nothing, which torch alone takes to be defined."""
    forms = (n.form for n in run.flow.memory.nodes if n.step and "softmax" in n.step.name)
    is_undefined = any(form and form.shape.count(0) == 1 for form in forms)
    return is_undefined or run.launches.has_empty_argument or any(0 in s for s in run.draws.shapes)
