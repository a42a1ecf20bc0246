"""One audit: the problem's own input, other values, other shapes, and other arguments."""

import contextlib
import dataclasses
import functools
import itertools
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ..backends import get_backend
from ..backends.adapter import Adapter
from ..engine.status import decide
from ..errors import DiffcheckError, UsageError, describe, unforeseen, users_line
from ..faults import Kind, Trigger
from ..generate.case import Case
from ..generate.domain import show_sizes
from ..generate.watchdog import watched
from ..infer.reference_worker import NoOracle
from ..limits import CASE_BUDGET, CONVINCING
from ..model.events import Event, Failed, Shrunk
from ..phases.required_sizes import THINNED
from ..results import NO_CAUSE, Failure, Grade, Result, Status
from ..run.cores import sharing
from ..run.deadline import OutOfBudget, until
from ..run.limits import free_host_memory
from ..run.runner import Unavailable
from ..session.session import Session
from ..session.write_up import as_it_stands
from ..settings import BUDGETS, Settings
from .definitions.problem import DefinitionProblem
from .gpu_code import code_left_unrun, gpu_branches, has_gpu_kernel
from .inspection import NotLoaded, Seen
from .job import STAGES, Job, out_of_time
from .kernelbench.naming import require_own_model
from .kernelbench.problem import ModelProblem
from .known_problems import KnownProblems
from .problem import Problem, Setup
from .solutions.imports import stop_importing
from .subject import Subject

_SIZES_TRIED = 3
_MODEST = 2**26  # bytes; a smaller setup that gets no verdict does not lack memory
_FEWEST_CASES, _FEWEST_HEAVY_CASES = 24, 10
_HEAVY = 1 / 8  # a share of the cases
_IN_A_VARIANT = 8  # times fewer cases
_CASES_A_WORKLOAD = 12
_MOST_VARIANTS = 8
_READS_THE_STACK = re.compile(rb"inspect\.(stack|currentframe)|sys\._getframe|traceback\.\w+_stack")
_VACUOUS = "0 would have passed for a typical result on the problem's own input"
_A_VARIANTS_SHARE = 0.5  # of the time that the problem's own arguments get


def audit(
    job: Job,
    progress: Callable[[str], None] = lambda text: None,
    session: Session | None = None,
    problems: KnownProblems | None = None,
    so_far: Callable[[Result], None] | None = None,
) -> Result:
    """`so_far` is told, at each step, what the result would be if time ran out then."""
    started, adapter, pair = time.monotonic(), Adapter(get_backend("torch")), job.pair
    switches, path = adapter.switches(), [*sys.path]
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # only workers may open the GPU
    placed = job.device or ("cuda" if torch.cuda.is_available() else "cpu")
    run = _Audit(job, placed, progress, session or Session(), problems, so_far)
    stopped_by: BaseException | None = None
    try:
        keeping = run.session.keeping(for_an_audit=True)
        with keeping, np.errstate(all="ignore"), until(job.deadline), run.listening():
            run.run(job.dtype, job.room or _share_of_memory())
    except (Unavailable, DiffcheckError, OutOfBudget, KeyboardInterrupt) as error:
        stopped_by = error
    except Exception as error:
        is_theirs = str(pair.problem) in (line := users_line(error))
        said = f"the problem raised {describe(error)}{line}" if is_theirs else unforeseen(error)
        stopped_by = DiffcheckError(said)
    finally:
        run.close()
        if session is None:
            run.session.close()
        adapter.set_switches(switches)  # a problem's file may have changed them
        stop_importing()
        folder = pair.problem and str(pair.problem.absolute().parent)
        sys.path[:] = [each for each in sys.path if each in path or each != folder]
    result = run.concluded(stopped_by)
    result.seconds = round(time.monotonic() - started, 3)
    return result


def _share_of_memory() -> int:
    """In coarse steps, so that a problem keeps its size from one solution to the next."""
    share = free_host_memory() / max(sharing(), 1)
    return int(2 ** (math.floor(2 * math.log2(max(share, 1))) / 2))


class _NoVerdict(Exception):
    """No case can tell anything of this solution."""


class _Audit:
    def __init__(
        self,
        job: Job,
        device: str,
        progress: Callable[[str], None],
        session: Session,
        problems: KnownProblems | None,
        so_far: Callable[[Result], None] | None,
    ) -> None:
        result, settings = dataclasses.replace(job.unstarted(), device=device), job.settings
        self._pair, self._result, self._settings, self._progress = (
            job.pair,
            result,
            settings,
            progress,
        )
        self._lacks_a_gpu, self.session = device == "cpu" and not job.device, session
        self._model_problem = problems.get if problems else ModelProblem
        self._so_far, self._deadline = so_far, job.deadline
        self._left: tuple[str, ...] = STAGES
        self._subjects: list[Subject] = []
        self._has_run = self._is_cut_short = False
        self._unjudged: str | None = None  # why nothing that it passes can make it hold
        self._examples = settings.examples or BUDGETS["default"]
        self._facts: dict[str, Any] = result.audit or {}
        self._failures: list[Failure] = []
        self._notes: list[str] = []
        self._doubt: Result | None = None  # the first part that came to no verdict
        self._admitted: dict[str, Any] = {}
        self._cases = 0

    @property
    def _is_wrong(self) -> bool:
        return any(failure.grade != Grade.LESS_PRECISE for failure in self._failures)

    @property
    def _is_imprecise(self) -> bool:
        return any(failure.kind == Kind.PRECISION for failure in self._failures)

    def run(self, dtype: str | None, room: int) -> None:
        problem = self._problem(dtype, room)
        if dtype is None and isinstance(problem, ModelProblem) and problem.has_other_floats:
            problem = self._in_its_precision(problem, room)
        with contextlib.suppress(_NoVerdict):
            self._stages(problem, room)

    def _stages(self, problem: Problem, room: int) -> None:
        subject, own = self._own_input(problem, room)
        if own is not None and not self._is_wrong:
            self._reach(1)
            is_timed = self._deadline < math.inf
            self._other_inputs(subject, own, len(self._variants(problem, False)) if is_timed else 0)
        if not self._is_wrong and not self._doubt:
            self._reach(3)
            self._other_arguments(problem)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        def hear(event: Event) -> None:
            if isinstance(event, (Failed, Shrunk)):
                self._tell(as_it_stands(event.verdict))

        self.session.listeners.append(hear)
        try:
            yield
        finally:
            self.session.listeners.remove(hear)

    def close(self) -> None:
        for subject in self._subjects:
            subject.close()

    def _reach(self, stage: int) -> None:
        self._left = STAGES[stage:]
        self._tell()

    def _tell(self, *failures: Failure) -> None:
        if self._so_far is not None:
            result = self.concluded(None)
            result.failures = result.failures or list(failures)
            self._so_far(out_of_time(result, self._left))

    def _timed(self, settings: Settings, share: float) -> Settings:
        """With so much of the time that is left. More goes to a search that lacks a verdict."""
        if self._deadline == math.inf:
            return settings
        deadline = self._deadline - (1 - share) * (self._deadline - time.monotonic())
        return dataclasses.replace(
            settings, deadline=deadline, latest=self._deadline, may_overrun=True
        )

    def concluded(self, stopped_by: BaseException | None) -> Result:
        failures = sorted(self._failures, key=lambda f: [None, *Grade].index(f.grade))
        result = dataclasses.replace(self._result, failures=failures, examples=self._cases)
        result.notes, result.audit = list(dict.fromkeys(self._notes)), self._facts
        result.cut_short |= self._is_cut_short
        if failures and self._unjudged:
            result.notes.append(self._unjudged)
        if isinstance(stopped_by, OutOfBudget):
            out_of_time(result, self._left)
        elif failures or stopped_by:
            decide(result, (), stopped_by)
        elif self._unjudged:
            result.status, result.reason = Status.INCONCLUSIVE, self._unjudged
        elif self._doubt:
            result.status, result.reason = self._doubt.status, self._doubt.reason
        if result.status in (Status.FAILED, Status.PASSED):
            result.grade = failures[0].grade if failures else Grade.HELD
        return result

    def _problem(self, dtype: str | None, room: int) -> Problem:
        pair = self._pair
        if pair.problem is None:
            raise UsageError(pair.trouble)
        self._progress("reading the problem")
        if pair.problem.suffix == ".py":
            if pair.solution.suffix != ".py":
                raise UsageError(f"{pair.problem} is a KernelBench problem, which takes a .py file")
            with watched(self._settings.spec_seconds):
                return self._model_problem(pair.problem.absolute(), dtype, room)
        if dtype:
            raise UsageError(f"{pair.problem} gives each input's type, so --dtype does not apply")
        most = max(self._examples // _CASES_A_WORKLOAD, 2)
        with watched(self._settings.spec_seconds):
            return DefinitionProblem(pair.problem.absolute(), pair.workloads, most, pair.solution)

    def _in_its_precision(self, own: Problem, room: int) -> Problem:
        """The problem's own types, unless the solution is written for the benchmark's default."""
        first = self._subject(next(own.setups(room)), self._settings).seen
        if first.agrees:
            return own
        converted = self._problem("float32", room)
        second = self._subject(next(converted.setups(room)), self._settings).seen
        if not second.is_better_than(first):
            return own
        self._notes.append("all inputs and weights were made float32, as in KernelBench")
        return converted

    def _subject(self, setup: Setup, settings: Settings) -> Subject:
        self.session.unload(all(subject.seen.leaves_nothing for subject in self._subjects))
        try:
            subject = Subject(
                self.session,
                self._pair,
                setup,
                self._result.device,
                settings,
                self._progress,
                self._admitted,
            )
        except NotLoaded as error:
            if error.wants_a_gpu:
                self._skip_without_a_gpu(str(error))
            raise
        self._subjects.append(subject)
        if subject.seen.wants_a_gpu:
            self._skip_without_a_gpu(str(subject.seen.raised))
        return subject

    def _skip_without_a_gpu(self, trouble: str) -> None:
        if self._lacks_a_gpu and not self._has_run:
            raise Unavailable(f"needs a GPU, and torch finds none ({trouble.splitlines()[0]})")

    def _require_its_own_code(self, seen: Seen) -> None:
        """A result says nothing of a solution if what ran was a copy or a fallback."""
        if not seen.has_new_model and self._pair.problem:
            require_own_model(self._pair.solution, self._pair.problem)
        self._has_run = True
        if self._result.device != "cpu" or (seen.has_own_kernel and not self._lacks_a_gpu):
            return
        if seen.raised and self._lacks_a_gpu:
            is_its_mistake = seen.raised.startswith("NameError")
            if gpu_branches(seen.sources) or (has_gpu_kernel(seen.sources) and not is_its_mistake):
                self._unjudged = f"it has code for a GPU, and without one it raised {seen.raised}"
                raise _NoVerdict
        elif place := code_left_unrun(seen.sources, seen.has_own_kernel):
            self._unjudged = (
                f"its code for a GPU ({place}) was not judged: only what it does on a CPU was. "
                "Audit it on a GPU"
            )

    def _own_input(self, problem: Problem, room: int) -> tuple[Subject, Case | None]:
        """At the largest size that can be judged. Returns one of its cases, if that held."""
        setups = itertools.islice(problem.setups(room), _SIZES_TRIED)
        setup, own, why = next(setups), None, "checking a larger one does not fit in memory"
        while True:
            subject = self._subject(setup, self._settings)
            self._require_its_own_code(subject.seen)
            self._doubt = None
            try:
                own = self._own_cases(subject)
            except DiffcheckError as error:
                if isinstance(error, NoOracle) or setup.bytes <= _MODEST:
                    raise
                self._doubt = decide(dataclasses.replace(self._result), (), error)
            may_be_too_large = self._doubt and not self._failures and setup.bytes > _MODEST
            if not may_be_too_large or (smaller := next(setups, None)) is None:
                break
            assert self._doubt is not None
            setup, why = smaller, f"a larger one came to no verdict ({self._doubt.reason})"
        seen = subject.seen
        self._facts |= setup.facts()
        self._notes += [*setup.notes(why), *filter(None, [seen.weights.note])]
        self._facts["own_kernel"] = seen.has_own_kernel
        if seen.has_own_kernel is False and not self._unjudged:
            self._notes.append("it launches no kernel of its own: all of its work is done by torch")
        if _READS_THE_STACK.search(self._pair.solution.read_bytes()):
            self._notes.append("it reads the call stack, so it may do otherwise when it is timed")
        return subject, None if self._doubt else own

    def _own_cases(self, subject: Subject) -> Case | None:
        setup, first = subject.setup, None
        subject.infer(setup.example())
        for make in setup.own_inputs():
            self._own_case(subject, case := subject.case_for(make()))
            if self._is_wrong or self._doubt:
                break
            is_telling = first is None or min(first.sizes.values(), default=2) < 2
            first = case if is_telling else first
        if _is_outdated(first, subject):
            return subject.case_for(setup.own_inputs()[0]())
        return first

    def _own_case(self, subject: Subject, case: Case) -> None:
        is_own = subject.setup.is_own
        part = subject.examine(case, is_owed=is_own)
        # A case is thinned only once it has passed as it is.
        grade = Grade.OTHER_VALUES if THINNED in part.notes else Grade.OWN_INPUT
        is_random = subject.declared.operator.randomness
        if part.status == Status.PASSED and not is_random and _is_vacuous(part):
            self._notes.append(f"{_VACUOUS} ({show_sizes(case.sizes) or 'its one size'})")

        def graded(failure: Failure) -> Grade:
            # Other cases run too: in each autotune config, or past an imprecision.
            if (
                part.examples > 1
                and THINNED not in part.notes
                and failure.kind != Kind.DISTRIBUTION
            ):
                tuning = failure.case.tuning if failure.case else {}
                if not (tuning and self._fails(subject, dataclasses.replace(case, tuning=tuning))):
                    return self._grade(subject, case, failure)
            return grade if is_own else Grade.OTHER_SHAPES

        self._take(part, graded)

    def _other_inputs(self, subject: Subject, own: Case, variants: int) -> None:
        suspect = next((c for c in subject.with_other_values(own) if self._fails(subject, c)), None)
        self._reach(1 if suspect else 2)
        grade = functools.partial(self._grade, subject, own)
        if (refusal := subject.attempt(subject.example).refusal) is not None:
            self._notes.append(f"it refuses a smaller size ({refusal}), so only its own was judged")
        else:
            settings = self._timed(self._settings, 1 / (1 + _A_VARIANTS_SHARE * variants))
            examples = settings.examples and self._share(subject, 1)
            self._take(subject.search(dataclasses.replace(settings, examples=examples)), grade)
        if suspect and not any(f.grade == Grade.OTHER_VALUES for f in self._failures):
            self._take(subject.examine(suspect, False), lambda _: Grade.OTHER_VALUES, main=False)

    def _grade(self, subject: Subject, own: Case, failure: Failure) -> Grade:
        if failure.case is not None and failure.case.sizes == own.sizes:
            return Grade.OTHER_VALUES
        if Trigger.SHAPE in failure.trigger or failure.case is None:
            return Grade.OTHER_SHAPES
        shows = failure.trigger or bool(failure.case.property_name)
        shows = shows or self._fails(subject, subject.at_size_of(own, failure.case))
        return Grade.OTHER_VALUES if shows else Grade.OTHER_SHAPES

    def _other_arguments(self, problem: Problem) -> None:
        held: list[str] = self._facts.setdefault("held_with", [])
        for one_by_one in (False, True):
            refused = False
            for place, setup in enumerate(variants := self._variants(problem, one_by_one)):
                arguments = setup.facts()["arguments"]
                refusal = self._variant(setup, arguments, 1 / (len(variants) - place))
                if self._is_wrong:
                    return
                if refusal is None:
                    held.append(arguments)
                elif one_by_one:
                    self._notes.append(f"it was not judged when built with {arguments}: {refusal}")
                refused |= refusal is not None
            if not refused:
                return

    def _variants(self, problem: Problem, one_by_one: bool) -> list[Setup]:
        return list(itertools.islice(problem.variants(one_by_one), _MOST_VARIANTS))

    def _variant(self, setup: Setup, arguments: str, share: float) -> str | None:
        """Returns why nothing could be judged, if so."""
        self.close()  # so that the reference's worker is free for this one
        own = self._settings
        out = str(own.reproducers) if own.reproducers else None
        settings = dataclasses.replace(own, out=out, state_dir=None, cases=None)
        try:
            subject = self._subject(setup, settings)
            if subject.seen.raised:
                return subject.seen.raised.splitlines()[0]
            subject.infer(setup.example())
        except DiffcheckError as error:
            return str(error).splitlines()[0].removeprefix("the solution does not load: ")
        seconds = own.seconds and own.seconds / _IN_A_VARIANT
        examples = self._share(subject, _IN_A_VARIANT)
        settings = dataclasses.replace(settings, examples=examples, seconds=seconds)
        result = subject.search(
            dataclasses.replace(self._timed(settings, share), stop_at_first=True)
        )
        for failure in result.failures:
            failure.depends.insert(0, f"built with {arguments}")
        doubt = self._doubt
        self._take(result, lambda _: Grade.OTHER_SHAPES, main=False)
        self._doubt = doubt
        return result.reason and result.reason.splitlines()[0].partition(". ")[0]

    def _share(self, subject: Subject, fewer: int) -> int:
        """A model's weights are a cost that no size lowers, so a heavy one gets fewer cases."""
        share = min(4 * CASE_BUDGET / subject.declared.domain.budget, 1) / fewer
        fewest = _FEWEST_CASES if share * fewer > _HEAVY else _FEWEST_HEAVY_CASES
        return max(int(self._examples * share), min(self._examples, fewest))

    def _fails(self, subject: Subject, case: Case) -> bool:
        fault = subject.attempt(case).fault
        self._cases += 1
        return fault is not None and self._is_news(fault.ratio)

    def _is_news(self, ratio: float | None) -> bool:
        """Whether an error of so many tolerances is beyond any imprecision that is on record."""
        return not self._is_imprecise or (ratio or np.inf) >= CONVINCING

    def _take(self, part: Result, grade: Callable[[Failure], Grade], main: bool = True) -> None:
        self._cases += part.examples
        is_late = part.cut_short and time.monotonic() >= self._deadline
        part.notes = [note for note in part.notes if str(OutOfBudget()) not in note]
        if part.cut_short and part.status == Status.PASSED and self._deadline < math.inf:
            self._notes.append(f"time ended a search of {self._left[0]} at {part.examples} cases")
            self._is_cut_short = True
        if main:
            self._result = dataclasses.replace(part, audit=None)
            self._notes += part.notes
        kinds = [failure.kind for failure in part.failures]
        place = kinds.index(Kind.PRECISION) if Kind.PRECISION in kinds else len(kinds)
        # What follows an imprecision in the list is the overflow that it leads to.
        for failure in part.failures[place:]:
            failure.grade = Grade.LESS_PRECISE
        if imprecise := part.failures[place:]:
            # It showed under what an earlier one needed, so only its advice covers both.
            self._failures = [f for f in self._failures if f.grade != Grade.LESS_PRECISE]
            self._failures += imprecise
        for failure in part.failures[:place]:
            if self._is_news(failure.ratio):
                self._failures.append(failure)
                is_unknown = part.interrupted or NO_CAUSE in failure.hints
                failure.grade = None if is_unknown else grade(failure)
        if part.interrupted:
            raise KeyboardInterrupt
        if is_late and part.status != Status.PASSED:
            raise OutOfBudget
        if part.status not in (Status.PASSED, Status.FAILED):
            self._doubt = self._doubt or part


def _is_vacuous(part: Result) -> bool:
    return not any(each["zeros_caught"] for each in part.coverage["outputs"].values())


def _is_outdated(case: Case | None, subject: Subject) -> bool:
    """Whether the domain has been inferred anew since, with other dimensions."""
    return case is not None and tuple(case.sizes) != tuple(subject.example.sizes)
