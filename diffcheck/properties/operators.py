"""A torch.library operator keeps to its schema, and its fake kernel foretells its results."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from ..declare.implementation import Implementation
from ..faults import Kind
from ..generate.case import Case
from ..generate.layouts import HUGE
from ..model import Executor, Verdict
from ..model.property import Property, held
from ..model.verdict import Demonstration
from ..oracle.contract import Contract
from ..run.opcheck import Opchecked
from ..settings import Settings

_HINTS = {
    "test_schema": "torch.compile trusts the schema. List what it writes in mutates_args, or as "
    "Tensor(a!), and return a copy in place of an input or a view of one",
    "test_faketensor": "torch.compile plans memory by the fake kernel, which has to give the real "
    "results' shapes, types and strides",
}


class RegisteredRightly(Property):
    names = ("opcheck",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._cases = 0
        self._operators: set[str] = set()
        self._seen: set[str] = set()

    @staticmethod
    def applies(kernel: Implementation) -> bool:
        return kernel.backend == "torch" and kernel.checks_operators

    def following(self, executor: Executor, passed: Verdict) -> Iterator[Case]:
        """A fake kernel sees no values, so each signature is tried once."""
        case = passed.case
        if not passed.calls_operators or HUGE in case.layouts.values():
            return
        signature = repr((case.shapes, case.layouts, case.scalars, case.config))
        is_affordable = not (self._seen and executor.domain.is_large(case.sizes))
        if signature not in self._seen and is_affordable:
            self._seen.add(signature)
            yield self.own(case)

    def run(self, executor: Executor, case: Case, contract: Contract) -> Verdict:
        call, outcome = executor.call(case, driver=Opchecked())
        if outcome.fault and outcome.fault.kind == Kind.OPCHECK:
            shown, hints = Demonstration([call]), (_HINTS[outcome.fault.cause],)
            verdict = held(case, contract)
            return dataclasses.replace(
                verdict, fault=outcome.fault, demonstration=shown, hints=hints
            )
        self._cases += bool(outcome.operators)
        self._operators |= outcome.operators
        return held(case, contract)

    def summary(self) -> dict[str, Any] | None:
        names = sorted(self._operators)
        text = f"torch.library.opcheck passed {', '.join(names)} on {self._cases} cases"
        return {"text": text, "operators": names, "cases": self._cases} if names else None
