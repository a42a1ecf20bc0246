"""Failures that an implementation declares as known, each within a region of its domain."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn, final

from ..errors import UsageError, describe, unknown
from ..faults import Kind
from ..generate.by_name import call_by_name, listed, parameter_names, require_known
from ..generate.case import Case


@final
@dataclass(frozen=True)
class Known:
    """A failure that is reported as known, not as a failure, on the cases that `where` accepts.

    `where` takes by name any argument, dimension or config key, `dtype`, or the whole `case`.
    Without it the region is the whole domain. `kinds` limits it to those kinds of failure.
    """

    reason: str
    where: Callable[..., Any] | None = None
    kinds: Iterable[str] | None = None

    def __post_init__(self) -> None:
        if self.where is not None and not callable(self.where):
            raise UsageError(f"Known's where= takes a function, not {self.where!r}")
        if self.kinds is not None:
            kinds = tuple(listed(self.kinds))
            for kind in kinds:
                if kind not in list(Kind):
                    raise unknown("kind", kind, Kind, "in Known's kinds=")
            object.__setattr__(self, "kinds", kinds)

    def admits(self, kind: Kind) -> bool:
        """An imprecision is a wrong value too."""
        kinds = list(Kind if self.kinds is None else self.kinds)
        return kind in kinds or (kind == Kind.PRECISION and Kind.VALUE in kinds)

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
                return bool(self.where(_WholeCase(**vars(case))))  # as in `lambda c: ...`
            return bool(call_by_name(self.where, offered))
        except _NoValue:
            problem = unknown("name", names[0], offered)
            raise UsageError(f"Known's where= takes its values by name: {problem}") from None
        except Exception as error:
            raise UsageError(
                f"where= of Known({self.reason!r}) raised {describe(error)}. "
                f"Its parameters may be named: {', '.join(offered)}"
            ) from error


class _NoValue(Exception):
    pass


class _WholeCase(Case):
    """For a lone parameter of no known name. Used as a value, that name must be misspelt."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise _NoValue

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __bool__ = __hash__ = __str__ = __mod__ = _refuse
