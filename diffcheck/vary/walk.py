"""The state of a search over variations. Every one that counts goes through `Walk.run`."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from ..faults import Kind
from ..generate.choices import SeededChooser, derive_seed
from ..run.tuned_call import Launch
from ..settings import Settings
from .causes import Run, absorbs, apart_from, may_explain, without_its_cause
from .draws import Support
from .parameters import Axis, Parameters
from .shrink import Finding, Shrinker
from .variation import Ending, Trial, Variation

LIGHT = 3.0  # the work of a case that others start from
COMPILATION = 20  # in small cases
_WASTED = 10  # the same, for a case that turned out too large
_MOST_COST = 4  # times the count, where there is no time limit
_LEAST_CASES = 30  # before the cost can end a search
_MOST_FAULTS, _MOST_REPEATS = 3, 20


class Over(Exception):
    """The search has used up its count or its time, or found all that it reports."""


class Walk:
    def __init__(self, parameters: Parameters, run: Run, settings: Settings) -> None:
        self.parameters, self._run, self._settings = parameters, run, settings
        self.chooser = SeededChooser(derive_seed(settings.seed, "variations"))
        self.trials: dict[str, tuple[Variation, Trial]] = {}
        self.bases: list[
            Variation
        ] = []  # light ones with plain values, each of another row or kernel
        self.findings: list[Finding] = []
        self.cost = 0.0  # counted, and not timed, so that a seed gives the same cases
        self.supports: set[str] = set(Support)  # of the draws that get patterns
        self.show: Callable[[Finding], None] = lambda finding: None  # the first, once it is shrunk
        # Runs a case that may come back waiting. With it, `wait` gives the other moves a turn.
        self.run_or_wait: Run | None = None
        self.wait: Callable[[], None] | None = None
        self.has_padding = False
        self.allows_empty = False  # a segment between two offsets
        self.compiles_slowly = False  # at large sizes, as Triton does
        self.layouts: tuple[str, ...] = ()
        self.arrays: Callable[[Trial, str], list[str]] = lambda *_: []  # that may get that layout
        self.out_of_time = self.is_over = False
        self.allowed: defaultdict[str, dict[str, None]] = defaultdict(dict)  # configs, by kernel
        self.checked: defaultdict[str, set[str]] = defaultdict(set)
        self.compiling: Counter[str] = Counter()  # cases that needed a compiler, by what varied
        self.has_compiled = False  # in the last case
        self._compiled: set[str] = set()
        self._too_large: list[dict[Axis, int]] = []
        self._repeats = 0
        self._deadline = settings.deadline or math.inf

    def stop_by(self, deadline: float) -> None:
        self._deadline = min(self._deadline, deadline)

    def trial_of(self, variation: Variation) -> Trial:
        return self.trials[str(variation)][1]

    def with_ending(self, *endings: Ending) -> list[tuple[Variation, Trial]]:
        return [pair for pair in self.trials.values() if pair[1].ending in endings]

    def is_too_large(self, variation: Variation) -> bool:
        sizes = self.parameters.sizes(variation)
        return any(all(sizes.get(a, 0) >= n for a, n in known.items()) for known in self._too_large)

    @property
    def is_spent(self) -> bool:
        count = self._settings.examples
        is_costly = self._deadline == math.inf and self.cost >= _MOST_COST * (count or math.inf)
        is_costly = is_costly and len(self.trials) >= _LEAST_CASES
        return is_costly or len(self.trials) >= (count or math.inf)

    def run(self, variation: Variation | None, trial: Trial | None = None) -> Trial | None:
        """`trial` is its outcome, if it has been run. Returns None if there is no such case."""
        if variation is None or (trial is None and self.is_too_large(variation)):
            return None
        if str(variation) in self.trials:
            return self.trial_of(variation)
        if trial is None and time.monotonic() > self._deadline:
            self.out_of_time = True
            raise Over
        while trial is None and self.run_or_wait and (wait := self.wait):
            if not (attempt := self.run_or_wait(variation)).is_waiting:
                trial = attempt
                break
            wait()
            if str(variation) in self.trials or time.monotonic() > self._deadline:
                return self.run(variation)
        trial = trial or self._run(variation)
        if not self.trials:  # the first call may have compiled the kernel
            self.stop_by(time.monotonic() + (self._settings.seconds or math.inf))
        self._count(variation, trial)
        if trial.fault is not None:
            self._take(variation, trial)
        return trial

    def _count(self, variation: Variation, trial: Trial) -> None:
        self.trials[str(variation)] = variation, trial
        new, self._compiled = trial.compiled - self._compiled, self._compiled | trial.compiled
        self.has_compiled = bool(new)
        self.cost += 1 + trial.work + COMPILATION * len(new)
        if trial.ending is Ending.TOO_LARGE:
            self.cost += _WASTED
            if sizes := self.parameters.sizes(variation):
                self._too_large.append(sizes)
        for launch in (launch for launch in trial.launches if launch.config):
            self._note(launch, trial)

    def _note(self, launch: Launch, trial: Trial) -> None:
        self.allowed[launch.kernel] |= dict.fromkeys(launch.allowed)
        for config in launch.discarded:
            self.allowed[launch.kernel].pop(config, None)
        if trial.ending in (Ending.PASSED, Ending.FAILED):
            self.checked[launch.kernel].add(launch.config)

    def _take(self, variation: Variation, trial: Trial) -> None:
        alike = [f for f in self.findings if trial.fails_as(f.original[1])]
        plainer = variation
        if known := next((f for f in alike if may_explain(f, variation, self._run)), None):
            known.wrong |= dict.fromkeys(trial.wrong)
            plainer = without_its_cause(known, variation) if known.minimal else variation
            self._repeats += plainer == variation
        else:
            seconds = self._settings.shrink_seconds
            deadline = min(time.monotonic() + seconds, self._settings.cutoff)
            self.findings.append(finding := Finding(variation, trial))
            Shrinker(self.parameters, apart_from(alike, self._run), finding, deadline).shrink()
            if len(self.findings) == 1:
                self.show(finding)
            if any(absorbs(each, finding) for each in alike):
                self.findings.remove(finding)
            else:  # so that the order in which they are found does not matter
                self.findings = [
                    f for f in self.findings if not (f in alike and absorbs(finding, f))
                ]
        is_enough = len(self.findings) >= _MOST_FAULTS or self._repeats >= _MOST_REPEATS
        is_fatal = trial.sort in (Kind.CRASH, Kind.TIMEOUT)  # each costs a worker
        self.is_over = is_enough or is_fatal or self._settings.stop_at_first
        if self.is_over:
            raise Over
        self.run(plainer)
