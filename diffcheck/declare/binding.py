"""What is checked is what the user calls: a decorated name as it is finally bound."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Iterable
from typing import Any

from ..errors import UsageError
from .implementation import DECLARED, Implementation
from .pending import Pending


def as_called(declared: Implementation) -> Implementation:
    """`declared`, with the wrapper that a decorator above it, or a later line, has put round it."""
    if not declared.decorated:
        return declared
    name, namespace = getattr(declared.kernel, "__qualname__", ""), declared.namespace
    bound = declared.kernel
    if getattr(bound, "__module__", None) == namespace.get("__name__") and "<" not in name:
        first, *rest = name.split(".")  # a static method's name goes through its class
        with contextlib.suppress(KeyError, AttributeError):
            bound = functools.reduce(getattr, rest, namespace[first])
    refuse_dropped_marks(declared, getattr(declared.kernel, "pytestmark", ()))
    others = [other.kernel for other in namespace.get(DECLARED, ())]
    if any(_function(bound) is _function(kernel) for kernel in (declared.kernel, *others)):
        return declared
    namesakes = [kernel for kernel in others if getattr(kernel, "__qualname__", "") == name]
    if namesakes and namesakes[-1] is not declared.kernel:
        return declared  # the name was used again, and is the later kernel's
    called = copy.copy(declared)
    if not _may_wrap(bound, declared.kernel):
        called.notes += (f"{name} is now something other than the function that was checked",)
        return called
    refuse_dropped_marks(declared, getattr(bound, "pytestmark", ()))
    for takes_out in (declared.takes_out, False):
        if _accepts(bound, declared, takes_out):
            called.kernel, called.takes_out = bound, takes_out
            return called
    called.notes += (f"the wrapper round {name} takes other arguments, so it was left out",)
    return called


def refuse_dropped_marks(declared: Implementation, marks: Iterable[Any]) -> None:
    if any(mark.name == "parametrize" for mark in marks):
        raise UsageError(
            f"pytest.mark.parametrize does not apply to the kernel {declared.name}. "
            "List the values in config={...} instead, which runs every one"
        )


def _function(kernel: Any) -> Any:
    return kernel.__func__ if inspect.ismethod(kernel) or type(kernel) is staticmethod else kernel


def _may_wrap(bound: Any, kernel: Any) -> bool:
    """A decorator makes an object or a closure. Any other function has to name the kernel."""
    if not inspect.isfunction(bound := _function(bound)) or bound.__closure__:
        return callable(bound)
    named = {**inspect.getclosurevars(bound).globals, **(bound.__kwdefaults__ or {}), **vars(bound)}
    return any(each is kernel for each in (*named.values(), *(bound.__defaults__ or ())))


def _accepts(wrapper: Any, declared: Implementation, takes_out: bool) -> bool:
    if isinstance(declared, Pending):
        return True  # its example will tell
    keywords = dict.fromkeys(declared.domain.config)
    if takes_out:
        keywords["out"] = None
    try:
        signature = inspect.signature(wrapper, follow_wrapped=False)
    except (TypeError, ValueError):
        return True  # compiled code: its first call will tell
    try:
        signature.bind(*declared.operator.parameters, **keywords)
    except TypeError:
        return False
    return True
