"""The expectation for one call of a reference, where there is no domain to infer."""

from typing import Any

from ..errors import UsageError
from ..generate.case import Case
from ..oracle.contract import default_contract
from .example import called, read_example
from .operator import ReferenceOperator
from .reference_worker import ReferenceWorker
from .results import ask_on_example, learn_results


def single_call(reference: Any, arguments: Any) -> tuple[ReferenceOperator, Case]:
    example = read_example(reference, called(arguments), grad=False)
    worker = ReferenceWorker(reference, example.framework, example.device, {}, None)
    contract = default_contract(example.dtype)
    described, study = learn_results(worker, example, contract)
    if not described:
        raise UsageError(
            f"{worker.name} only writes into its arguments, so there is no result to compare. "
            "Use diffcheck.check, which judges them"
        )
    ask_on_example(worker, example, "vet", contract)
    own = example.convention
    operator = ReferenceOperator(worker, own, {}, {}, example.dtype)
    operator.convention, operator.rounding_points = own, study.rounding_points
    return operator, Case(worker.name, example.dtype, {}, example.arguments)
