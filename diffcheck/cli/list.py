"""diffcheck list."""

import argparse
import functools
import inspect

from ..backends import backend_names, get_backend
from ..declare import registry
from ..declare.requirements import missing_module
from ..errors import DiffcheckError, describe
from ..report.plain import columns
from .targets import Selection, bundled, select


def execute(arguments: argparse.Namespace) -> int:
    targets = tuple(arguments.targets)
    implementations, broken = select(Selection(targets)) if targets else bundled()
    operators = [["operator", "computes"], *map(_operator_row, registry.operator_names())]
    kernels = [["operator", "implementation", "backend", "dtypes", "status"]]
    for each in sorted(implementations, key=lambda each: (each.operator.name, each.name)):
        status = missing_module(each.requires) or _status(each.backend, each.device)
        backend = f"{each.backend} {each.device}"
        kernels.append([each.operator.name, each.name, backend, " ".join(each.dtypes), status])
    kernels += [[r.operator, r.implementation, "", "", r.reason or ""] for r in broken]
    backends = [["backend", "status"], *([n, _status(n, "cpu")] for n in backend_names())]
    print("\n\n".join(map(columns, (operators, kernels, backends))))
    return 0


def _operator_row(name: str) -> list[str]:
    try:
        operator = registry.get_operator(name)
    except DiffcheckError as error:
        return [name, str(error)]
    summary = inspect.getdoc(operator.spec) or inspect.getdoc(inspect.getmodule(operator.spec))
    return [f"{name}({', '.join(operator.parameters)})", (summary or "").partition("\n")[0]]


@functools.cache
def _status(backend: str, device: str) -> str:
    try:
        return get_backend(backend).unavailable(device) or "available"
    except DiffcheckError as error:
        return str(error)
    except Exception as error:
        return f"the backend {backend!r} is broken: {describe(error)}"
