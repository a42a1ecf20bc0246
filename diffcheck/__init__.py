"""Property-based differential testing for numerical kernels.

Names load on first use, so that importing the package (as pytest does for its plugin) is free.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import cuda, strategies
    from .api import Session, assert_matches, audits, check, compare
    from .backends import Backend, backend
    from .backends.conformance import check_backend
    from .declare.decorator import implementation
    from .declare.known import Known
    from .declare.operator import operator
    from .declare.registry import get_operator
    from .errors import DiffcheckError, SpecError, Unsupported, UsageError
    from .generate.arguments import ANY_SIZE, Array, Indices, Lengths, Offsets
    from .generate.case import Case
    from .generate.expansion import Draw
    from .generate.operator import Operator
    from .oracle.bound.marks import erf, rounded, shift, unjudged
    from .report.report import Report
    from .results import Failure, Result

__version__ = "0.1.0"

__all__ = [
    "ANY_SIZE",
    "Array",
    "Backend",
    "Case",
    "DiffcheckError",
    "Draw",
    "Failure",
    "Indices",
    "Known",
    "Lengths",
    "Offsets",
    "Operator",
    "Report",
    "Result",
    "Session",
    "SpecError",
    "Unsupported",
    "UsageError",
    "assert_matches",
    "audits",
    "backend",
    "check",
    "check_backend",
    "compare",
    "cuda",
    "erf",
    "get_operator",
    "implementation",
    "operator",
    "rounded",
    "shift",
    "strategies",
    "unjudged",
]

_HOMES = {
    "api": "Session assert_matches audits check compare",
    "backends": "Backend backend",
    "backends.conformance": "check_backend",
    "declare.decorator": "implementation",
    "declare.known": "Known",
    "declare.operator": "operator",
    "declare.registry": "get_operator",
    "errors": "DiffcheckError SpecError Unsupported UsageError",
    "generate.arguments": "ANY_SIZE Array Indices Lengths Offsets",
    "generate.case": "Case",
    "generate.expansion": "Draw",
    "generate.operator": "Operator",
    "oracle.bound.marks": "erf rounded shift unjudged",
    "report.report": "Report",
    "results": "Failure Result",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = next((home for home, names in _HOMES.items() if name in names.split()), None)
    module = importlib.import_module(f".{home or name}", __name__)
    globals()[name] = getattr(module, name) if home else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
