"""diffcheck replay: a saved case, or tensors captured from a model."""

import argparse
import dataclasses
import sys
from collections import Counter
from pathlib import Path

from ..declare.implementation import Implementation, declare, parse_device
from ..declare.registry import get_operator
from ..dtypes import float_name
from ..errors import UsageError
from ..inputs.arguments import dimension_of
from ..results import Result, Status
from ..storage import case_file
from ..storage.case_file import Saved
from ..storage.past_cases import Outside, fitted, saved_case_path
from ..storage.tensors import read_tensors
from .captured import captured_cases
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
        if not selection.targets and not selection.op:
            read_tensors(path)  # a missing or damaged file is reported as that
            raise UsageError(
                f"{path} is not a case that diffcheck saved. To judge its tensors, name a kernel: "
                f"diffcheck replay {path} file.py::function --op OPERATOR"
            )
        pairs = captured_cases(path, arguments.arg, select(selection)[0], dtypes)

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
