"""The cases that `strategies.cases` draws for a reference."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..backends import get_backend
from ..backends.adapter import Adapter
from ..errors import OutsideDomain
from ..generate.case import Case
from ..generate.layouts import GUARD
from ..oracle.contract import default_contract
from ..oracle.expectation import Expectation
from ..oracle.oracle import Oracle
from ..run.guarded_call import GuardedArray
from .example import called, read_example
from .inference import Inference
from .inferred_domain import Wishes
from .operator import ReferenceOperator
from .origins import Origins
from .reference_oracle import ReferenceOracle
from .reference_worker import ReferenceWorker


def inferred_here(reference: Any, example: Any, options: Mapping[str, Any]) -> "Answerer":
    """With the reference's domain inferred in this process, for any kernel."""
    origins = Origins()
    with origins.watching():
        given = called(example)
    read = read_example(reference, given, False, {}, origins)
    worker = ReferenceWorker(reference, read.framework, read.device, {}, None)
    inputs, dims, params, config, assume = (
        options[name] or {} for name in ("inputs", "dims", "params", "config", "assume")
    )
    wishes = Wishes(inputs, dims, params, config, assume, strict=False, grad=False)
    operator = Inference(worker, read, reference, any_kernel, wishes).operator()
    return Answerer(reference, operator, read.framework, read.device)


class Answerer:
    def __init__(
        self, reference: Any, operator: ReferenceOperator, framework: str, device: str
    ) -> None:
        self.reference, self.operator = reference, operator
        self.oracle: Oracle = ReferenceOracle(operator)
        if operator.randomness:  # a strategy must leave the global generators alone
            self.oracle = self.oracle.pinned(None)
        self.adapter, self.device = Adapter(get_backend(framework)), device

    def answered(self, case: Case) -> "DrawnCase | None":
        """None if the reference has no answer for it."""
        try:
            if not self.operator.accepts(case):
                return None
            case = self.operator.completed(case)
            expectation = self.oracle.expect(case, default_contract(case.dtype))
        except OutsideDomain:
            return None
        if self.operator.sets_aside(case):
            return None
        return DrawnCase(**vars(case), source=self, expectation=expectation)


@dataclass(frozen=True, eq=False, repr=False)
class DrawnCase(Case):
    source: Answerer = field(kw_only=True)
    expectation: Expectation = field(kw_only=True)  # under the default contract

    @property
    def args(self) -> tuple[Any, ...]:
        """Fresh tensors on the example's device, in their layouts, nested as the example is."""
        return self._call()[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        """The same, for an example that is a dict."""
        return self._call()[1]

    def _call(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        source, values = self.source, dict(self.arguments)
        for name, array in self.arrays.items():
            place = array, self.layouts.get(name, "contiguous"), self.poison, GUARD
            values[name] = GuardedArray(source.adapter, source.device, *place).value
        return source.operator.convention.call(lambda *args, **kwargs: (args, kwargs), values)


def any_kernel(*args: Any, **kwargs: Any) -> None:
    """It is no module, so a module's parameters keep their values."""
