"""The base of the oracles that sample further when a result looks wrong."""

import abc
import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..generate.case import Case
from ..generate.operator import Operator
from .agreement import Expected
from .contract import Arithmetic, Contract
from .expectation import Expectation, Judgement, Positions, Standalone
from .judge import broken_law, garbage, looks_wrong, malformed, mismatch
from .oracle import Oracle

Outputs = Sequence[np.ndarray]


@dataclass(frozen=True)
class Estimate:
    """An oracle's working state on one case. Only copies of it leave the oracle."""

    outputs: list[Expected]
    several: bool
    arithmetic: Arithmetic
    # `outputs`, with a finite result demanded where the tolerance is lost. It may rerun the spec.
    tightened: Callable[[], list[Expected]]
    # Samples on until a kernel's outputs are explained or cannot be, and updates `outputs`.
    settle: Callable[[Outputs | None, bool], object] = lambda outputs, provisional: None
    any_choice: Callable[[Outputs | None], list[list[Expected]]] = lambda outputs: []


class EstimatingOracle(Oracle):
    """Each estimate is used once, so no judgement depends on what was judged before it."""

    def __init__(self, operator: Operator) -> None:
        super().__init__(operator)
        self._estimates = weakref.WeakKeyDictionary[Expectation, Estimate]()

    @abc.abstractmethod
    def estimate(self, case: Case, contract: Contract, positions: Positions | None) -> Estimate: ...

    def expect(
        self, case: Case, contract: Contract, positions: Positions | None = None
    ) -> Expectation:
        return self._frozen(self.estimate(case, contract, positions), case, positions, False)

    def judge(
        self, expectation: Expectation, outputs: Outputs, provisional: bool = False
    ) -> Judgement:
        fault = malformed(expectation, outputs)
        if fault is None and looks_wrong(expectation, outputs):
            estimate = self._taken(expectation, None)
            estimate.settle(outputs, provisional)
            expectation = self._frozen(estimate, expectation.case, expectation.positions, True)
            fault = mismatch(expectation, outputs)
        if fault is None:
            tightened = functools.cache(lambda: self._taken(expectation, outputs).tightened())
            fault = broken_law(self.operator, expectation, outputs, tightened)
            fault = fault or garbage(expectation, outputs, tightened)
        return Judgement(fault, expectation, list(outputs))

    def standalone(self, expectation: Expectation, outputs: Outputs) -> Standalone:
        fit = [got.shape for got in outputs] == [e.value.shape for e in expectation.outputs]
        estimate = self._taken(expectation, outputs if fit else None)
        return Standalone(list(estimate.tightened()), estimate.any_choice(outputs if fit else None))

    def _frozen(
        self, estimate: Estimate, case: Case, positions: Positions | None, is_refined: bool
    ) -> Expectation:
        arithmetic = copy.copy(estimate.arithmetic)
        tables = {n: v.copy() for n, v in vars(arithmetic).items() if type(v) in (set, dict)}
        vars(arithmetic).update(tables)
        outputs, several = tuple(estimate.outputs), estimate.several
        expectation = Expectation(case, outputs, several, arithmetic, is_refined, positions)
        self._estimates[expectation] = estimate
        return expectation

    def _taken(self, expectation: Expectation, refined_for: Outputs | None) -> Estimate:
        if (estimate := self._estimates.pop(expectation, None)) is None:
            estimate = self.estimate(expectation.case, expectation.contract, expectation.positions)
            if expectation.is_refined and refined_for is not None:
                estimate.settle(refined_for, False)
        return estimate


def by_output(under: Callable[[Contract], Estimate], contract: Contract) -> Estimate:
    """Each output from an estimate under its own allowances."""
    if not contract.scoped:
        return under(contract)
    under = functools.cache(under)
    base = under(contract.for_output("*"))
    own = [under(contract.for_output(expected.name)) for expected in base.outputs]
    arithmetic = copy.copy(base.arithmetic)
    arithmetic.contract = contract

    def gathered(part: Callable[[Estimate], list[Expected]]) -> list[Expected]:
        return [part(each)[place] for place, each in enumerate(own)]

    def settle(got: Sequence[np.ndarray] | None, provisional: bool) -> None:
        for each in {id(each): each for each in own}.values():
            each.settle(got, provisional)
        outputs[:] = gathered(lambda each: each.outputs)

    def any_choice(got: Sequence[np.ndarray] | None) -> list[list[Expected]]:
        ways = [each.any_choice(got) or [each.outputs] for each in own] * arithmetic.selects
        return [
            [each[way % len(each)][place] for place, each in enumerate(ways)]
            for way in range(max(map(len, ways), default=0))
        ]

    outputs = gathered(lambda each: each.outputs)
    tightened = functools.partial(gathered, lambda each: each.tightened())
    return Estimate(outputs, base.several, arithmetic, tightened, settle, any_choice)
