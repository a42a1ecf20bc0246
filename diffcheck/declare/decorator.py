"""The decorator that declares an implementation."""

import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..errors import UsageError
from ..generate.operator import Operator
from ..run import transport
from . import ledger
from .built import Built
from .implementation import DECLARED, EXAMPLE_OPTIONS, Implementation, declare
from .pending import declare_each
from .registry import get_operator

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def declare_all(
    operator: Any,
    kernel: Callable[..., Any],
    namespace: Mapping[str, Any],
    options: Mapping[str, Any],
) -> list[Implementation]:
    if options.get("build") is not None:
        return [Built(operator, kernel, namespace, options)]
    if options.get("example") is not None:
        if options.get("init") is not None:
            raise UsageError("init= needs build=, whose parameters it takes, in place of example=")
        return declare_each(operator, kernel, namespace, options)
    given = {k: v for k, v in options.items() if v is not None or k not in EXAMPLE_OPTIONS}
    return [declare(operator, kernel, namespace, given)]


def implementation(
    operator: str | Operator | Callable[..., Any], **options: Any
) -> Callable[[Kernel], Kernel]:
    """Declares the decorated function an implementation of `operator`, and leaves it as it was.

    With `example=` or `build=`, `operator` may be a torch, JAX or numpy function, or a module.
    pytest collects one item for each dtype from a test file, and `diffcheck run` from any file.
    The options are in docs/reference.md.
    """
    __tracebackhide__ = True
    caller = sys._getframe(1).f_globals
    if not transport.in_worker and all(options.get(k) is None for k in ("example", "build")):
        get_operator(operator)  # so that a bare @implementation is an error, not a lost kernel

    def record(kernel: Kernel) -> Kernel:
        __tracebackhide__ = True
        if not transport.in_worker:
            namespace = _module_being_run() or caller
            try:
                each = declare_all(operator, kernel, namespace, options)
            except UsageError as error:
                raise error.with_traceback(None) from None
            for declared in each:
                declared.decorated = True
                namespace.setdefault(DECLARED, []).append(declared)
                ledger.enter(declared)
        return kernel

    return record


def _module_being_run() -> dict[str, Any] | None:
    """The file that a declaration belongs to, whichever helper of the project's made it."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>":
            return frame.f_globals
        if frame.f_globals.get("__name__", "").startswith("_pytest."):
            break  # inside a test, where no file is being imported
    return None
