"""A declaration whose inputs come from a builder: a function, or a Hypothesis strategy."""

from collections.abc import Callable, Mapping
from typing import Any

from hypothesis import strategies as st

from ..errors import UsageError
from .implementation import require_option
from .pending import Pending

_OF_AN_EXAMPLE = ("example", "inputs", "assume", "ranks")


class Built(Pending):
    """Nothing is built until it is checked."""

    def __init__(
        self,
        reference: Any,
        kernel: Callable[..., Any],
        namespace: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> None:
        for option in options:
            require_option(option)
        build = options["build"]
        if not (callable(build) or isinstance(build, st.SearchStrategy)):
            raise UsageError(
                "build= takes a function whose parameters have defaults, or a Hypothesis "
                f"strategy, not {type(build).__name__}. For the arguments of one call, use example="
            )
        for option in (option for option in _OF_AN_EXAMPLE if options.get(option) is not None):
            raise UsageError(f"{option}= does not go with build=, which says what the inputs are")
        if options.get("init") is not None and not any(map(is_constructed, (reference, kernel))):
            raise UsageError(
                "init= gives a constructor's arguments, so pass the classes themselves"
            )
        super().__init__(reference, kernel, namespace, {**options, "example": tuple})
        self.options, self.reference = options, reference

    def _takes_class(self, given: type) -> bool:
        return self.options.get("init") is not None and is_constructed(given)

    def resolved(self, settings: Any) -> Pending:
        raise UsageError(f"{self.name} has a builder, and takes no saved case. Use at= to keep one")


def is_constructed(given: Any) -> bool:
    return isinstance(given, type) and not hasattr(given, "backward")
