"""What a helper does for one case: it judges it whole, or only gets it ready."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..execution.runner import TwinRunner
from ..execution.twins import Twin
from ..faults import Fault
from ..inputs.case import Case
from ..inputs.domain import Domain
from ..inputs.expansion import build_case
from ..inputs.layouts import bits
from ..inputs.recipe import Recipe
from ..oracle.expectation import Expectation, expect
from .tally import Tally
from .trial import Attempt, Trial


class Ready(NamedTuple):
    """What is known of a case before its turn, under the declared contract."""

    case: Case | None = None
    expectation: Expectation | None = None
    passed: Attempt | None = None
    # If the case passes in its turn, this still counts: the kernel is flaky, or keeps state.
    failed: tuple[Fault, list[np.ndarray]] | None = None


class Job:
    """`is_plain` says of a pass whether the search would only count it."""

    def __init__(self, trial: Trial, domain: Domain, is_plain: Callable[[Attempt], bool]) -> None:
        self._trial, self._domain, self._is_plain = trial, domain, is_plain

    def judge(self, twin: Twin | None, recipe: Recipe, repeats: int) -> tuple[Any, ...]:
        trial = self._trial
        if twin is not None:
            trial = copy.copy(trial)
            trial.runner = TwinRunner(twin)
        case, notes = self._built(recipe), list(trial.notes)
        if not trial.operator.accepts(case):
            return ()
        attempt = trial.attempt(case, repeats=repeats)
        is_noted, trial.notes[:] = trial.notes != notes, notes  # they are made in their turn
        if attempt.fault is not None:
            return "failed", attempt.fault, attempt.outputs
        if is_noted or not (attempt.passed and self._is_plain(attempt)):
            return ()
        tally = Tally.of(case, attempt.expectation)
        return "passed", attempt.expectation.arithmetic, attempt.trace, tally

    def prepare(self, twin: Twin | None, recipe: Recipe, repeats: int) -> tuple[Any, ...]:
        trial, case = self._trial, self._built(recipe)
        is_spec = trial.operator.example is None
        if is_spec and not trial.operator.accepts(case):
            return ()
        expectation = expect(trial.operator, case, trial.contract) if is_spec else None
        if twin is not None:  # only for what it compiles
            twin.run(trial.describe_call(case, expectation))
        if expectation is None:
            return ()
        # As bits, since numpy would copy a type that it does not know into the pickle.
        arrays = {name: (bits(array), array.dtype) for name, array in case.arrays.items()}
        facts = expectation.outputs, expectation.several, expectation.arithmetic
        return "prepared", arrays, facts

    def understood(self, recipe: Recipe, answer: tuple[Any, ...] | None) -> Ready:
        operator = self._trial.operator
        match answer:
            case ("failed", fault, outputs):
                return Ready(failed=(fault, outputs))
            case ("passed", arithmetic, trace, tally):
                case = self._case(recipe, dict.fromkeys(operator.arrays, np.empty(0)))
                nothing = Expectation([], False, arithmetic, list)
                return Ready(passed=Attempt(case, nothing, [], trace=trace, tally=tally))
            case ("prepared", arrays, facts):
                case = self._case(recipe, {n: a.view(dtype) for n, (a, dtype) in arrays.items()})
                whole = functools.partial(expect, operator, case, self._trial.contract)
                return Ready(case, _completed_on_demand(facts, functools.cache(whole)))
        return Ready()

    def _built(self, recipe: Recipe) -> Case:
        return build_case(self._domain, self._trial.contract.dtype, recipe)

    def _case(self, recipe: Recipe, arrays: dict[str, np.ndarray]) -> Case:
        operator, frame = self._trial.operator, recipe.frame
        arguments = {name: {**frame.scalars, **arrays}[name] for name in operator.parameters}
        options = recipe.layouts, frame.config, recipe.in_place, recipe.poison
        return Case(operator.name, self._trial.contract.dtype, frame.sizes, arguments, *options)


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
