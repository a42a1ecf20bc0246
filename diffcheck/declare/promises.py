"""The options that promise something across calls, and the errors for where they do not apply."""

from collections.abc import Callable, Mapping
from typing import Any

from ..errors import UsageError, unknown
from ..generate.by_name import listed
from ..generate.operator import Operator
from ..oracle.random_oracle import is_random


def parse_batch_invariant(given: Any, operator: Operator) -> bool | list[str]:
    """True, False, or the names of dimensions."""
    if given is None or given is False:
        return False
    _refuse_if_random(operator, "batch_invariant compares the bits of two calls")
    if given is True:
        return True
    names = listed(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"batch_invariant takes True or the name of a dimension, not {given!r}")
    is_built = operator.built_with is not None
    valid = operator.dimensions if operator.built_with is None else operator.built_with
    for name in (name for name in names if name.lstrip("*") not in valid):
        raise unknown("parameter" if is_built else "dimension", name, valid, "in batch_invariant")
    return [name.lstrip("*") for name in names]


def parse_cuda_graph(given: Any, backend: str) -> bool:
    if given not in (True, False, None):
        raise UsageError(f"cuda_graph takes True or False, not {given!r}")
    if given and backend != "torch":
        raise UsageError(
            f"cuda_graph captures with torch.cuda, so it needs a torch kernel, not a {backend} one"
        )
    return bool(given)


def parse_grad_order(options: Mapping[str, Any]) -> int:
    order = 1 if options.get("grad_order") is None else options["grad_order"]
    if type(order) is not int or order not in (1, 2):
        raise UsageError(f"grad_order must be 1 or 2, not {order!r}")
    if order > 1 and options.get("grad") is False:
        raise UsageError("grad_order=2 does not go with grad=False, which checks no gradient")
    return order


def parse_replaces(given: Any, operator: Operator) -> Callable[..., Any] | None:
    if given is None:
        return None
    if not callable(given):
        raise UsageError(f"the old kernel must be callable, not {given!r}")
    _refuse_if_random(operator, "two kernels are compared by their errors against one result")
    return given


def _refuse_if_random(operator: Operator, reason: str) -> None:
    if is_random(operator):
        raise UsageError(f"{reason}, but {operator.name} is random")
