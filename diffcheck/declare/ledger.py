"""Every declaration that this process has seen, so that one that is never checked can be named."""

from pathlib import Path
from typing import Any

from ..errors import is_users

_declared: list[Any] = []
_checked: set[str] = set()


def enter(implementation: Any) -> None:
    _declared.append(implementation)


def options_of(kernel: Any, origin: Any) -> dict[str, Any]:
    """Those that a decorator gave `kernel`."""
    own = (d.options for d in _declared if d.kernel is kernel and d.operator.origin is origin)
    return dict(next(own, {}))


def tick(implementation: Any) -> None:
    """Counts a kernel as checked, under whichever options."""
    kernel, operator = implementation.kernel, implementation.operator
    wrapped = getattr(kernel, "__wrapped__", kernel)
    same = (d for d in _declared if d.operator.origin is operator.origin)
    _checked.update(_label(d) for d in same if d.kernel is kernel or d.kernel is wrapped)


def declared() -> set[str]:
    """An installed package's own declarations are not the user's to check."""
    theirs = (d for d in _declared if not d.namespace.get("__name__", "").startswith("diffcheck."))
    return {_label(d) for d in theirs if is_users(d.file or "")}


def checked() -> set[str]:
    return set(_checked)


def _label(implementation: Any) -> str:
    file = Path(implementation.file or "no file").name
    return f"{implementation.name} ({implementation.operator.name}, declared in {file})"
