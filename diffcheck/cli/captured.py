"""Matches what a captured file holds to the arguments of an operator."""

import ast
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..declare.implementation import Implementation
from ..dtypes import is_float
from ..errors import UsageError, unknown
from ..inputs.choices import pool
from ..storage.capture import case_of, layout_of
from ..storage.case_file import Saved
from ..storage.tensors import read_tensors


def captured_cases(
    path: Path,
    assignments: Sequence[str],
    implementations: Sequence[Implementation],
    dtypes: Sequence[str],
) -> list[tuple[Implementation, Saved]]:
    """The file's case for each implementation. `assignments` are --arg's, `dtypes` --dtype's."""
    tensors = read_tensors(path)
    operators = sorted({each.operator.name for each in implementations})
    if len(operators) > 1:
        raise UsageError(
            f"say with --op which operator the tensors are for: {', '.join(operators)}"
        )
    pairs = []
    for declared in implementations:
        given = _arguments(declared, tensors, assignments)
        layouts = {n: layout_of(a) for n, a in given.items() if isinstance(a, np.ndarray)}
        case = dataclasses.replace(case_of(declared.operator, given), layouts=layouts)
        pairs.append((declared, Saved(case)))
    return pairs


def _arguments(
    declared: Implementation, tensors: dict[str, Any], assignments: Sequence[str]
) -> dict[str, Any]:
    operator = declared.operator
    given = {name: tensors[name] for name in operator.parameters if name in tensors}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or name not in operator.parameters:
            raise unknown("argument", name, operator.parameters, f"of {operator.name} in --arg")
        given[name] = _array(text, tensors) if name in operator.arrays else _scalar(text)
    # One tensor can only be the one array that is still missing, whatever it is called.
    unnamed = [key for key in tensors if key.startswith("arr_") or len(tensors) == 1]
    spare = [tensors[key] for key in unnamed if not any(tensors[key] is v for v in given.values())]
    given |= dict(zip((n for n in operator.parameters if n not in given), spare, strict=False))
    for name, strategy in declared.domain.scalars.items():
        if name not in given and len(set(map(repr, pool(strategy)))) == 1:
            given[name] = pool(strategy)[0]
    if missing := [name for name in operator.parameters if name not in given]:
        raise UsageError(
            f"{operator.name} needs {', '.join(missing)}, and the file holds {', '.join(tensors)}. "
            f"Add --arg {missing[0]}=VALUE, with a number, a name in the file or another file"
        )
    for name, form in operator.arrays.items():
        array = np.asarray(given[name])
        if form.dtype is not None and form.is_float == is_float(array.dtype):
            given[name] = array.astype(form.dtype, copy=False)  # such as torch's int64 indices
    return given


def _array(text: str, tensors: dict[str, Any]) -> Any:
    if text in tensors:
        return tensors[text]
    if not Path(text).is_file():
        raise unknown("tensor or file", text, tensors)
    other = read_tensors(Path(text))
    if len(other) != 1:
        raise UsageError(f"{text} holds {len(other)} tensors, and --arg takes a file of one")
    return next(iter(other.values()))


def _scalar(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text
