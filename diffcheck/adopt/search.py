"""The search around one test function, as the pytest process runs it."""

import contextlib
import dataclasses
import functools
import itertools
import math
import time
from typing import Any

from ..engine.share import once_loaded
from ..faults import Fault, Kind
from ..run.cores import own_cores
from ..run.deadline import OutOfBudget
from ..run.guarded_call import Outcome
from ..run.limits import COLD_SECONDS, COMPILE_SECONDS
from ..settings import Settings
from ..vary.bases import add_base
from ..vary.draws import Support
from ..vary.explore import explore
from ..vary.parameters import Parameters
from ..vary.summary import usual_reason
from ..vary.variation import Ending, Trial, Variation
from ..vary.walk import Over, Walk
from .client import Client
from .facts import LAYOUTS, Basis, Facts, How, WeakAssertion
from .function import Function
from .stop import Unsearchable
from .table import table_for

_NO_COMPARISON = "compares no result of its kernel with another tensor"
_MOST_PROBES = 3  # rows that run, and compare nothing
_MOST_PROBED_FOR_WEAKNESS = 2
# Of a test's share of the total time, by when each part has to end:
_SEARCHING, _PROBING_WEAKNESS = 0.85, 0.95
_FIRST_SHARES, _FIRST_SECONDS = 3, 5.0  # for a first case, whichever is more
_CORES_TO_COMPILE = 2
_FEW = 4  # kernels, which compile quickly at any size unless they multiply matrices
_GRACE = 10.0  # seconds that a case may overrun, as stopping it costs the next test a new worker
_SAME = 1e-4  # between two checksums of one reference, which may sum by atomics
_MOST_TOLD_APART = 4  # of a parameter's listed values, from one that no row has
_LARGER = 4  # times the elements of a row, from which a case that hangs may only be slow


class Search:
    def __init__(
        self, client: Client, function: Function, settings: Settings, only: Variation | None = None
    ) -> None:
        """Raises UsageError if the test's table is wrong, or `only` is no case of it."""
        self._client, self.function, self._settings = client, function, settings
        self.only, self.seed = only, settings.seed
        if only is not None:
            function.require_a_case(only)
        self.started = time.monotonic()
        self.table = table_for(function.id, function.size_names(), settings.tests)
        self.parameters = Parameters(function.rows, function.rules() | self.table.rules)
        if not self.table.own_switches:
            self.parameters.cross()
        self.walk = Walk(self.parameters, self._trial, settings)
        self.as_written: dict[str, bool] = {}  # whether each row that has run so passed
        self.bases: set[Basis] = set()
        self.weak: list[WeakAssertion] = []
        self._end = settings.cutoff  # of the part in hand
        self._shrink_by = self._end  # faults are few, so one may take more than its test's share
        self._longest = 0.0  # seconds that a row has taken as written

    def probe(self) -> None:
        """Raises Unsearchable, or OutOfBudget."""
        if self.table.not_searched is not None:
            raise Unsearchable(f"is left out in pyproject.toml: {self.table.not_searched}")
        if time.monotonic() >= self._end:
            raise OutOfBudget
        self._client.open(self.function.file, self._end)
        if (deadline := self._settings.deadline) is not None:
            # A first case may have to compile for longer than the test's whole share.
            now, shares = time.monotonic(), _FIRST_SHARES * (deadline - self.started)
            self._shrink_by = min(self._end, now + shares)
            self._end = min(self._end, now + max(shares, _FIRST_SECONDS))
        own = dataclasses.replace(self._settings, deadline=None)
        self._settings = once_loaded(self._settings, self.started)
        if self.only is not None:
            own = dataclasses.replace(own, shrink_seconds=0)
        self.walk = walk = Walk(self.parameters, self._trial, own)
        if self.only is not None:
            return
        rows = sorted(self.function.rows, key=lambda row: self.parameters.weight(Variation(row)))
        try:
            while rows and not self.bases and len(self._tried()) < _MOST_PROBES:
                self._start_from(rows.pop(len(rows) // 2 if self._tried() else 0))
        except Over:
            pass
        except OutOfBudget:  # what it has shown so far still counts
            walk.out_of_time = True
            if walk.findings or (self.bases and walk.with_ending(Ending.PASSED)):
                return
            if not (self._tried() & self.as_written.keys()):
                raise
        except Unsearchable:
            if not walk.findings:
                raise
        if not (walk.findings or (self.bases and walk.bases)):
            raise Unsearchable(self._why_not())

    def _tried(self) -> set[str]:
        return {v.row for v, trial in self.walk.trials.values() if not trial.evidence.was_skipped}

    def _start_from(self, row: str) -> None:
        self.walk.bases.clear()
        start = self.parameters.changed(Variation(row), {})
        trial = self.walk.run(start)
        if self.bases:
            self._end = self._shrink_by
        if start and trial and (self.bases or trial.ending is Ending.TOO_LARGE):
            add_base(self.walk, start)

    def _why_not(self) -> str:
        walk = self.walk
        if not self._tried():
            return "is skipped"
        if ran := walk.with_ending(Ending.UNJUDGED):
            if not ran[0][1].reason.startswith("it "):
                return f"cannot be recorded ({ran[0][1].reason})"
            has_kernel = any(trial.evidence.has_kernel for _, trial in ran)
            return _NO_COMPARISON if has_kernel else "shows no kernel"
        raised = usual_reason(walk, Ending.INVALID, Ending.REFUSED)
        if not walk.with_ending(Ending.TOO_LARGE):
            return f"raises when it is recorded ({raised})"
        smaller = (
            f"raises at smaller sizes ({raised})" if raised else "no parameter makes it smaller"
        )
        return f"is too large to record, and {smaller}"

    def run(self) -> None:
        walk, now = self.walk, time.monotonic()
        if self.only is not None:
            with contextlib.suppress(Over, OutOfBudget, Unsearchable):
                walk.run(self.only, self._rerun(self.only))
            return
        trials = [trial for _, trial in walk.trials.values()]
        walk.compiles_slowly = any(t.evidence.multiplies or len(t.compiled) > _FEW for t in trials)
        walk.allows_empty = True
        # It changes the order of the cases, which only a time limit does otherwise.
        is_timed = self._settings.deadline is not None or self._settings.seconds is not None
        if is_timed and own_cores() >= _CORES_TO_COMPILE and any(t.compiled for t in trials):
            walk.run_or_wait = functools.partial(self._trial, may_wait=True)
        if self.table.own_values or not self.bases & {Basis.REFERENCE, Basis.KERNEL}:
            walk.supports = set()
        elif Basis.REFERENCE not in self.bases:
            walk.supports.discard(Support.NORMAL)
        if not self.table.own_layouts and self.bases & {Basis.REFERENCE, Basis.KERNEL}:
            walk.layouts = LAYOUTS
            walk.arrays = lambda trial, layout: trial.evidence.open_draws.get(layout, [])
        end = self._settings.cutoff
        for share, part in (
            (_SEARCHING, self._explore),
            (_PROBING_WEAKNESS, self._find_weak_assertions),
            (1, self._run_rows),
        ):
            self._end = now + share * (end - now)
            try:
                part()
            except OutOfBudget:
                walk.out_of_time = True
            except Unsearchable:  # only in some variation, which ends the search
                break

    def _rerun(self, case: Variation) -> Trial:
        """A result that is far off, or an exception, shows as a fault only beside a right case."""
        trial = self._trial(case)
        if trial.ending in (Ending.PASSED, Ending.FAILED):
            return trial
        unshrunk = dataclasses.replace(self._settings, shrink_seconds=0)
        with contextlib.suppress(Over):
            add_base(Walk(self.parameters, self._trial, unshrunk), Variation(case.row))
        return self._trial(case)

    def _explore(self) -> None:
        self.walk.stop_by(self._end)
        if self.walk.bases and not self.walk.is_over:
            explore(self.walk)

    def _find_weak_assertions(self) -> None:
        """Each type has its own tolerance."""
        passed = [variation for variation, _ in self.walk.with_ending(Ending.PASSED)]
        own = [v for v in passed if v == Variation(v.row)]
        own += [v for v in passed if v in self.walk.bases]
        by_type = {self.walk.trial_of(v).evidence.precision: v.row for v in reversed(own)}
        for row in [*by_type.values()][-_MOST_PROBED_FOR_WEAKNESS:]:
            found = self._ask(COMPILE_SECONDS, "weak_assertions", row, self._end)
            self.weak += found if isinstance(found, list) else []

    def _run_rows(self) -> None:
        """Each is still held to its own assertions."""
        for row in self.function.rows:
            if row not in self.as_written and time.monotonic() + self._longest < self._end:
                variation = Variation(row)
                is_allowed = self.parameters.changed(variation, {}) == variation
                trial = self._trial(variation, is_allowed and not self.walk.is_over, finishes=True)
                with contextlib.suppress(Over):
                    self.walk.run(variation, trial)

    def _ask(self, seconds: float, method: str, *arguments: Any) -> Any:
        if time.monotonic() > self._end:
            raise OutOfBudget
        file, test = self.function.file, self.function.id
        cutoff = min(self._end + _GRACE, self._settings.total_ends)
        return self._client.ask(file, seconds, cutoff, method, test, *arguments)

    def _trial(
        self,
        variation: Variation,
        judges: bool = True,
        finishes: bool = False,
        may_wait: bool = False,
    ) -> Trial:
        as_written = variation == Variation(variation.row)
        seconds = COMPILE_SECONDS if as_written else COLD_SECONDS
        how = dataclasses.replace(self._how(variation, judges, finishes), may_wait=may_wait)
        started = time.monotonic()
        trial = self._ask(seconds, "trial", variation, how)
        if isinstance(trial, Trial) and trial.is_waiting:
            return trial
        self._longest = max(self._longest, as_written * (time.monotonic() - started))
        if isinstance(trial, Outcome):
            trial = Trial(Ending.FAILED, fault=trial.fault, evidence=Facts())
        if trial.fault and trial.fault.kind in (Kind.CRASH, Kind.TIMEOUT):
            self._client.stop()
            trial = self._unless_excused(variation, trial.fault) or trial
        facts: Facts = trial.evidence
        if facts.out_of_time:
            raise OutOfBudget
        if facts.unsearchable:
            raise Unsearchable(facts.unsearchable)
        if facts.passed_as_written is not None or (as_written and (trial.fault or finishes)):
            self.as_written[variation.row] = bool(
                facts.passed_as_written or trial.sort == Kind.CRASH
            )
        self.bases |= facts.bases
        if trial.fault and not self._reference_follows(variation, trial):
            return Trial(Ending.INVALID, "only the kernel takes that parameter", evidence=Facts())
        is_a_number = trial.fault and trial.fault.kind in (Kind.VALUE, Kind.PRECISION)
        if is_a_number and 0 in self.parameters.sizes(variation).values():
            # A reference that takes the element before a segment's end has none in mind.
            return Trial(Ending.INVALID, "an empty segment has no agreed value", evidence=Facts())
        if trial.fault:
            self._end = max(self._end, self._shrink_by)
        return trial

    def _how(self, variation: Variation, judges: bool, finishes: bool) -> How:
        sizes, own = (self.parameters.sizes(v) for v in (variation, Variation(variation.row)))
        pairs = itertools.permutations(sizes.keys() & own.keys(), 2)
        changed = sorted(variation.changes.keys() & self.parameters.crossings)
        return How(
            self._end,
            judges,
            finishes,
            keeps_order=all(sizes[a] >= sizes[b] for a, b in pairs if own[a] > own[b]),
            keeps_tolerance=self.table.own_tolerance,
            switches=repr([variation.row, *((name, variation.changes[name]) for name in changed)]),
            has_a_one=1 in sizes.values() and sizes != own,
        )

    def _reference_follows(self, variation: Variation, trial: Trial) -> bool:
        """A value from another row is fair only if the reference takes it too.

        A test may pair a kernel's `offset` with a reference class that has one built in. And it
        may take any float that no row has for one of those that it knows.
        """
        parameters = self.parameters
        for name in variation.changes.keys() & parameters.crossings:
            own = parameters.changed(variation, {name: parameters.rows[variation.row][name]})
            if self._has_same_reference(own, trial) is not False:
                return False
            new = variation.changes[name]  # two integers may name one axis
            is_unlisted = type(new) is float and new in parameters.unlisted[name]
            for value in parameters.crossings[name][:_MOST_TOLD_APART] if is_unlisted else ():
                other = parameters.changed(variation, {name: value})
                if other != own and self._has_same_reference(other, trial):
                    return False
        return True

    def _has_same_reference(self, other: Variation | None, trial: Trial) -> bool | None:
        """None if `other` does not get as far."""
        answer = other and self._ask(COLD_SECONDS, "trial", other, How(self._end))
        before = answer.evidence.references if isinstance(answer, Trial) else {}
        after = trial.evidence.references
        if not (shared := before.keys() & after.keys() & set(trial.wrong or after)):
            return None
        return all(math.isclose(before[at], after[at], rel_tol=_SAME) for at in shared)

    def _unless_excused(self, variation: Variation, fault: Fault) -> Trial | None:
        """A kernel may crash on parameters that the test would have refused next."""
        weight, own = (self.parameters.weight(v) for v in (variation, Variation(variation.row)))
        # The limit on memory is the worker's. A row that needs more is left to pytest.
        if fault.cause == "memory" or (fault.kind == Kind.TIMEOUT and weight > _LARGER * own):
            return Trial(Ending.TOO_LARGE, fault.message, evidence=Facts())
        if variation == Variation(variation.row):
            if self._ask(COMPILE_SECONDS, "runs_bare", variation) is True:
                raise Unsearchable(f"{fault.message} when it is recorded, but not otherwise")
            self._client.stop()
            return None
        if variation.changes and self._ask(COLD_SECONDS, "is_valid", variation, self._end) is False:
            return Trial(Ending.INVALID, "the test raises there", evidence=Facts())
        return None
