"""Failures that an implementation declares as known, each within a region of its domain."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, final

from ..errors import UsageError, describe
from ..inputs.by_name import call_by_name, parameter_names, require_known
from ..inputs.case import Case


@final
@dataclass(frozen=True)
class Known:
    """A failure that is reported as known, not as a failure, on the cases that `where` accepts.

    `where` takes by name any argument, dimension or config key, `dtype`, or the whole `case`.
    Without it the region is the whole domain.
    """

    reason: str
    where: Callable[..., Any] | None = None

    def require_names(self, offered: Iterable[str]) -> None:
        if self.where is not None and len(parameter_names(self.where)) != 1:
            require_known(self.where, [*offered, "dtype", "case"], "Known's where=")

    def covers(self, case: Case, dimensions: Iterable[str] = ()) -> bool:
        if self.where is None:
            return True
        offered: dict[str, Any] = dict.fromkeys(dimensions, 1)  # a starred name may have no axes
        offered |= {**case.dims, **case.config, **case.arguments, "dtype": case.dtype, "case": case}
        names = parameter_names(self.where)
        try:
            if len(names) == 1 and names[0] not in offered:
                return bool(self.where(case))  # as in `lambda c: ...`
            return bool(call_by_name(self.where, offered))
        except Exception as error:
            raise UsageError(
                f"where= of Known({self.reason!r}) raised {describe(error)}. "
                f"Its parameters may be named: {', '.join(offered)}"
            ) from error
