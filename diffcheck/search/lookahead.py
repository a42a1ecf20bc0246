"""Shares the coming cases out among idle cores. They are still counted in their order."""

import contextlib
import dataclasses
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..dtypes import is_16_bit
from ..errors import DiffcheckError
from ..execution.cores import own_cores
from ..execution.helpers import Helper
from ..execution.limits import COLD_SECONDS
from ..execution.twins import Twin
from ..execution.worker import Request
from ..faults import Kind
from ..inputs import watchdog
from ..inputs.case import Case
from ..inputs.domain import Domain
from ..inputs.recipe import Recipe
from ..reading.constants import state_of
from ..settings import Settings
from .sharing import Job, Ready
from .trial import Attempt, Trial

_MOST_JUDGING, _MOST_PREPARING, _MOST_COMPILING = 7, 3, 12  # helpers
_ALONE = 20  # cases before any is started: many a fault, and any state, has shown by then
_QUESTIONS, _WINDOW = 6, 24  # for each helper
_PATIENCE, _COMPILING_PATIENCE = 3.0, 20.0  # seconds, after which the helpers are given up


class Step(NamedTuple):
    source: str
    recipe: Recipe | None
    build: Callable[[], Case]
    pin: str = ""
    following: Callable[[], Case] | None = None  # builds the next step's case ahead of time
    repeats: int = 3
    ready: Ready = Ready()


@dataclasses.dataclass
class _Slot:
    step: Step
    recipe: Recipe
    helper: Helper | None = None
    done: bool = False


class Lookahead:
    def __init__(
        self, trial: Trial, domain: Domain, settings: Settings, is_plain: Callable[[Attempt], bool]
    ) -> None:
        self._trial, self._job = trial, Job(trial, domain, is_plain)
        is_alone = settings.in_process or settings.sanitize or not trial.runner.isolated
        self._idle = 0 if is_alone else own_cores() - 1
        self._helpers: list[Helper] = []
        self._twins: Sequence[Twin] = ()
        self._judges, self._count = False, 0
        self._state_at_first: object = None

    def over(self, steps: Iterator[Step]) -> Iterator[Step]:
        steps = self._with_helpers(steps)
        return _with_following(steps) if self._trial.operator.example else steps

    def close(self) -> None:
        if any(helper.busy for helper in self._helpers) and self._twins:
            self._trial.runner.stop_twins()  # they may be in the middle of a message
        for helper in self._helpers:
            helper.stop()
        self._helpers, self._twins, self._idle = [], (), 0

    def _start(self) -> None:
        trial, compiles = self._trial, self._trial.compiles_to_disk and self._idle > 1
        if self._idle and not self._count and self._may_judge():
            self._state_at_first = self._state()
        if self._helpers or not self._idle or (self._count < _ALONE and not compiles):
            return
        self._judges = self._may_judge() and self._state() == self._state_at_first
        if compiles or self._judges:
            count = min(self._idle, _MOST_COMPILING if compiles else _MOST_JUDGING)
            self._twins = trial.runner.twins(count)
        alone = 0 if trial.operator.example else min(self._idle, _MOST_PREPARING)
        work = self._job.judge if self._judges else self._job.prepare
        twins: Sequence[Twin | None] = self._twins
        with contextlib.suppress(OSError):  # no memory or no process to spare
            for twin in twins or [None] * alone:
                self._helpers.append(Helper(functools.partial(work, twin), _be_silent))

    def _may_judge(self) -> bool:
        """Whether it can be called in several processes, if it keeps no state."""
        declared = self._trial.implementation
        is_cheap = declared.device == "cpu" and declared.adapter.cases_per_shape == 1
        # A long sum under a narrow accumulator leads to further cases.
        is_cheap &= not is_16_bit(self._trial.contract.accumulate)
        return is_cheap and not (declared.operator.example or declared.known)

    def _state(self) -> object:
        return self._trial.runner.submit(Request(state_of, ()), COLD_SECONDS, 0)()

    def _with_helpers(self, steps: Iterator[Step]) -> Iterator[Step]:
        window: deque[_Slot] = deque()
        while True:
            self._start()
            room = max(_WINDOW * len(self._helpers), 1) - len(window)
            window.extend(map(self._slot, itertools.islice(steps, max(room, 0))))
            if not window:
                return
            try:
                self._complete(window)
            except (EOFError, TimeoutError):
                self.close()
            yield window.popleft().step

    def _slot(self, step: Step) -> _Slot:
        assert step.recipe is not None
        self._count += 1
        return _Slot(step, step.recipe)

    def _complete(self, window: deque[_Slot]) -> None:
        """Gets the first one's answer, and judges later ones while it waits."""
        first = window[0]
        while self._helpers:
            free = self._hand_out(window)
            if first.helper is None:
                return
            patience = _COMPILING_PATIENCE if self._trial.compiles_to_disk else _PATIENCE
            if first.helper.listen(0 if free else patience):
                return self._note(first, first.helper.take())
            if not free:
                raise TimeoutError
            free.done = True
            if all(free.recipe.frame.sizes.values()):  # or else the spec may raise
                try:
                    self._note(free, self._job.judge(None, free.recipe, free.step.repeats))
                except DiffcheckError:  # it is raised again in its turn
                    self.close()

    def _note(self, slot: _Slot, answer: tuple[object, ...] | None) -> None:
        ready = self._job.understood(slot.recipe, answer)
        slot.step = slot.step._replace(ready=ready)
        if ready.failed and ready.failed[0].kind in (Kind.CRASH, Kind.TIMEOUT):
            self.close()
            self._trial.runner.stop_twins()

    def _hand_out(self, window: deque[_Slot]) -> _Slot | None:
        """Returns one that is left for this process."""
        waiting = [slot for slot in window if slot.helper is None and not slot.done]
        for helper in self._helpers if waiting else ():
            helper.listen()
        for slot in waiting:
            helper = min(self._helpers, key=lambda helper: helper.busy)
            if helper.busy >= _QUESTIONS:
                return slot if self._judges else None
            try:
                helper.ask((slot.recipe, slot.step.repeats))
            except Exception:  # a scalar that cannot be pickled
                raise EOFError from None
            slot.helper = helper
        return None


def _be_silent() -> None:
    watchdog.announce = lambda what, seconds: None


def _with_following(steps: Iterator[Step]) -> Iterator[Step]:
    """Lets a reference's worker start on each case while the one before is being judged."""
    ahead: dict[Callable[[], Case], Case] = {}

    def early(build: Callable[[], Case]) -> Case:
        ahead.clear()
        return ahead.setdefault(build, build())

    def on_time(build: Callable[[], Case]) -> Case:
        return ahead.pop(build, None) or build()

    for step, after in itertools.pairwise(itertools.chain(steps, [None])):
        assert step is not None
        following = after and functools.partial(early, after.build)
        build = functools.partial(on_time, step.build)
        yield step._replace(build=build, following=following)
