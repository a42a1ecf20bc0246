"""Has the next cases built, and their specs evaluated, on idle cores.

The kernel's worker still gets every call, in order, so the verdict is the same on any number.
"""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..errors import DiffcheckError
from ..execution.cores import own_cores
from ..execution.helpers import Helper
from ..execution.twins import Twin
from ..inputs import watchdog
from ..inputs.case import Case
from ..inputs.domain import Domain
from ..inputs.expansion import build_case
from ..inputs.layouts import bits
from ..inputs.recipe import Recipe
from ..oracle.expectation import Expectation, expect
from ..settings import Settings
from .trial import Trial

_MOST_HELPERS = 4  # more would wait for the search's own share of the work
_MOST_COMPILING = 12
_ALONE = 20  # cases before any helper is started: many a fault has shown by then
_WORTH_HANDING = 2**11  # in cost
_QUESTIONS, _WINDOW = 6, 40  # for each helper
_PATIENCE, _COMPILING_PATIENCE = 2.0, 20.0  # seconds, after which the helpers are given up


class Step(NamedTuple):
    source: str
    recipe: Recipe | None
    build: Callable[[], Case]
    pin: str = ""
    following: Callable[[], Case] | None = None  # builds the next step's case ahead of time
    ready: tuple[Case, Expectation | None] | None = None  # under the declared contract


@dataclasses.dataclass
class _Slot:
    step: Step
    helper: Helper | None = None
    done: bool = False


class Lookahead:
    def __init__(self, trial: Trial, domain: Domain, settings: Settings) -> None:
        self._trial, self._domain = trial, domain
        self._idle = 0 if settings.in_process or settings.sanitize else own_cores() - 1
        self._helpers: list[Helper] = []
        self._twins: Sequence[Twin] = ()
        self._count = 0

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
        trial, compiles = self._trial, self._trial.compiles_to_disk
        if self._helpers or not self._idle or (self._count < _ALONE and not compiles):
            return
        if compiles and self._idle > 1:
            self._twins = trial.runner.twins(min(self._idle, _MOST_COMPILING))
        alone = 0 if trial.operator.example else min(self._idle, _MOST_HELPERS)
        with contextlib.suppress(OSError):  # no memory or no process to spare
            twins: Sequence[Twin | None] = self._twins
            for twin in twins or [None] * alone:
                self._helpers.append(
                    Helper(
                        functools.partial(self._answer, twin),
                        functools.partial(_step_back, twin is None),
                    )
                )

    def _with_helpers(self, steps: Iterator[Step]) -> Iterator[Step]:
        window: deque[_Slot] = deque()
        while True:
            self._start()
            self._count += 1
            room = max(_WINDOW * len(self._helpers), 1) - len(window)
            window.extend(map(self._slot, itertools.islice(steps, max(room, 0))))
            if not window:
                return
            try:
                self._complete(window)
            except (EOFError, TimeoutError, DiffcheckError):  # a spec's is raised again in its turn
                self.close()
            yield window.popleft().step

    def _slot(self, step: Step) -> _Slot:
        """A small case costs more to hand over than to work out while the kernel runs."""
        is_small = (
            step.recipe is None or self._domain.cost(step.recipe.frame.sizes) < _WORTH_HANDING
        )
        return _Slot(step, done=is_small and not self._twins)

    def _complete(self, window: deque[_Slot]) -> None:
        """Gets the first one's answer, and works on later ones while it waits."""
        first = window[0]
        while self._helpers:
            free = self._hand_out(window)
            if first.helper is None:
                return
            if first.helper.listen(
                0 if free else _COMPILING_PATIENCE if self._twins else _PATIENCE
            ):
                if (answer := first.helper.take()) and (recipe := first.step.recipe):
                    first.step = first.step._replace(ready=self._revived(recipe, *answer))
                return
            if not free:
                raise TimeoutError
            free.done = True
            if free.step.recipe and all(free.step.recipe.frame.sizes.values()):  # else it may raise
                free.step = free.step._replace(ready=self._prepared(free.step.build()))

    def _hand_out(self, window: deque[_Slot]) -> _Slot | None:
        """Returns one that is left for this process."""
        waiting = [slot for slot in window if slot.helper is None and not slot.done]
        for helper in self._helpers if waiting else ():
            helper.listen()
        for slot in waiting:
            helper = min(self._helpers, key=lambda helper: helper.busy)
            if helper.busy >= _QUESTIONS:
                return None if self._twins else slot
            try:
                helper.ask(slot.step.recipe)
            except Exception:
                raise EOFError from None  # a scalar that cannot be pickled
            slot.helper = helper
        return None

    def _prepared(self, case: Case) -> tuple[Case, Expectation | None]:
        operator = self._trial.operator
        wanted = operator.example is None and operator.accepts(case)
        return case, expect(operator, case, self._trial.contract) if wanted else None

    def _answer(self, twin: Twin | None, recipe: Recipe) -> tuple[Any, ...]:
        case = build_case(self._domain, self._trial.contract.dtype, recipe)
        case, expectation = self._prepared(case)
        if twin is not None and (expectation or self._trial.operator.example):
            twin.rehearse(self._trial.describe_call(case, expectation))
        facts = expectation and (expectation.outputs, expectation.several, expectation.arithmetic)
        # As bits, since numpy would copy a type that it does not know into the pickle.
        arrays = {name: (bits(array), array.dtype) for name, array in case.arrays.items()}
        return (arrays, facts) if facts else ()

    def _revived(self, recipe: Recipe, arrays: dict[str, Any], facts: Any) -> tuple[Case, Any]:
        operator, contract = self._trial.operator, self._trial.contract
        arguments = {
            **recipe.frame.scalars,
            **{n: a.view(dtype) for n, (a, dtype) in arrays.items()},
        }
        case = Case(
            operator.name,
            contract.dtype,
            recipe.frame.sizes,
            {name: arguments[name] for name in operator.parameters},
            recipe.layouts,
            recipe.frame.config,
            recipe.in_place,
            recipe.poison,
        )
        whole = functools.cache(functools.partial(expect, operator, case, contract))
        return case, _completed_on_demand(facts, whole)


def _step_back(only_when_idle: bool) -> None:
    watchdog.announce = lambda what, seconds: None
    if only_when_idle and hasattr(os, "SCHED_IDLE"):  # or the kernel's worker would wait for it
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _completed_on_demand(facts: Any, whole: Callable[[], Expectation]) -> Expectation:
    """A passing kernel needs only `facts`. For more, the spec is evaluated again here."""
    outputs, several, arithmetic = facts

    def asking(member: str) -> Callable[..., Any]:
        def ask(*arguments: Any) -> Any:
            answer = getattr(whole(), member)(*arguments)
            outputs[:] = whole().outputs
            vars(arithmetic).update(vars(whole().arithmetic))
            return answer

        return ask

    members = map(asking, ("tightened", "settle", "any_choice"))
    return Expectation(outputs, several, arithmetic, *members)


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
        yield step._replace(build=build, following=following, ready=None)
