"""diffcheck replay: a saved case, or tensors captured from a model."""

import argparse
import ast
import dataclasses
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..declare.implementation import Implementation, declare, parse_device
from ..declare.registry import get_operator
from ..dtypes import float_name, is_float
from ..errors import UsageError, unknown
from ..inputs.arguments import dimension_of
from ..inputs.choices import pool
from ..results import Result, Status
from ..storage import case_file
from ..storage.capture import case_of, layout_of
from ..storage.case_file import Saved
from ..storage.past_cases import Outside, fitted, saved_case_path
from ..storage.tensors import read_tensors
from .session import Job, Session, selection_from, settings_from
from .targets import Selection, declared_in, import_place, select


def execute(arguments: argparse.Namespace) -> int:
    path = saved_case_path(Path(arguments.path))
    selection = dataclasses.replace(selection_from(arguments), dtypes=())
    dtypes = [float_name(dtype) for dtype in arguments.dtype]
    if case_file.is_saved_case(path):
        saved = case_file.read(path)
        selection = dataclasses.replace(selection, op=saved.case.operator)
        if not selection.targets:
            implementations = [_origin(saved, path, selection)]
        else:
            backend = selection.backend or _undecorated_backend(saved, selection)
            implementations = select(dataclasses.replace(selection, backend=backend))[0]
        pairs = [(implementation, saved) for implementation in implementations]
    else:
        tensors = read_tensors(path)
        if not selection.targets and not selection.op:
            raise UsageError(
                f"{path} is not a case that diffcheck saved. To judge its tensors, name a kernel: "
                f"diffcheck replay {path} file.py::function --op OPERATOR"
            )
        pairs = _captured(tensors, arguments.arg, select(selection)[0])

    jobs: list[Job] = []
    outside: list[Result] = []
    for declared, saved in pairs:
        for dtype in dtypes or [saved.case.dtype]:
            try:
                if declared.declares_dtypes and dtype not in declared.dtypes:
                    raise Outside(f"it is {dtype}; convert it with --dtype {declared.dtypes[0]}")
                jobs.append((declared, dtype, [fitted(saved, declared, dtype)]))
            except Outside as reason:
                names = (declared.operator.name, declared.name, declared.backend, declared.device)
                outside.append(
                    Result(*names, dtype, Status.SKIPPED, f"not in its domain: {reason}")
                )
    settings = settings_from(arguments)
    session = Session(len(jobs), outside)
    with session.showing_progress():
        session.run(jobs, settings)
    return session.finish(arguments)


def _undecorated_backend(saved: Saved, selection: Selection) -> str | None:
    """The backend that the case failed on, if the target is that same function."""
    same = any(t.endswith(f":{saved.origin.get('name')}") for t in selection.targets)
    return saved.origin["options"]["backend"] if same else None


def _origin(saved: Saved, path: Path, selection: Selection) -> Implementation:
    """The kernel that the case was found with."""
    home, name = saved.origin.get("home"), saved.origin.get("name")
    advice = f"Name the kernel: diffcheck replay {path} file.py::function"
    if home is None:
        raise UsageError(f"{path} was found with {name}, which has no file of its own. {advice}")
    installed = home["module"].startswith("diffcheck.implementations.")
    if not installed and not Path(home["file"]).is_file():
        raise UsageError(f"{path} was found with {home['file']}, which is not here. {advice}")
    place = home["module"] if installed else home["file"]
    print(f"loading {home['attribute']!r} from {place!r}", file=sys.stderr)
    module = import_place(place)
    kernel = getattr(module, home["attribute"], None)
    if kernel is None:
        raise UsageError(f"{place} no longer has {home['attribute']}. {advice}")
    declarations = [d for d in declared_in(module) if d.operator.name == saved.case.operator]
    declared = next((d for d in declarations if d.kernel is kernel and d.name == name), None)
    if declared is None:
        # Its domain was not saved, and a smaller case might lie outside it, so sizes are fixed.
        case, options = saved.case, dict(saved.origin["options"], name=name)
        options["dims"] = dict(case.sizes)
        options["params"] = {key: [value] for key, value in case.scalars.items()}
        options["layouts"] = ["contiguous", *case.layouts.values()]
        options["config"] = {key: [value] for key, value in case.config.items()}
        axes = Counter(map(dimension_of, case.sizes))
        options["ranks"] = {name: axes[name] for name in get_operator(case.operator).starred}
        declared = declare(case.operator, kernel, vars(module), options)
    declared.device = parse_device(selection.device or declared.device)
    return declared


def _captured(
    tensors: dict[str, Any], assignments: list[str], implementations: list[Implementation]
) -> list[tuple[Implementation, Saved]]:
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
    declared: Implementation, tensors: dict[str, Any], assignments: list[str]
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
