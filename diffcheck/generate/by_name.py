"""Takes what users hand over: functions that name the values they want, and one-or-many options."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..errors import UsageError, unknown


@functools.lru_cache(maxsize=1024)
def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The parameters that need a value, which leaves out the `n=n` of a closure in a loop."""
    parameters = inspect.signature(function).parameters.values()
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return tuple(p.name for p in parameters if p.kind not in variadic and p.default is p.empty)


def require_known(function: Callable[..., Any], offered: Iterable[str], what: str) -> None:
    offered = list(offered)
    for name in parameter_names(function):
        if name not in offered:
            raise UsageError(f"{what} takes its values by name: {unknown('name', name, offered)}")


def call_by_name(function: Callable[..., Any], offered: Mapping[str, Any]) -> Any:
    return function(**{name: offered[name] for name in parameter_names(function)})


def listed(value: Any) -> list[Any]:
    """An option that takes one value or several, as a list."""
    several = isinstance(value, Iterable) and not isinstance(value, (str, bytes, Mapping))
    return list(value) if several else [value]
