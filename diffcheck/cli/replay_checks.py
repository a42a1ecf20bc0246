"""What `replay` runs: which kernels, on a saved case or on tensors captured from a model."""

import argparse
import copy
import dataclasses
import sys
from collections import Counter
from pathlib import Path

from ..declare.binding import as_called
from ..declare.implementation import Implementation, declare, parse_device
from ..declare.pending import Pending
from ..declare.registry import get_operator
from ..dtypes import float_name
from ..engine.status import decide, unstarted
from ..errors import UsageError
from ..generate.arguments import dimension_of
from ..results import Result
from ..run.runner import Unavailable
from ..settings import project_settings
from ..store import case_file
from ..store.case_file import Saved
from ..store.past_cases import Outside, in_every_config, saved_case_path
from ..store.tensors import read_tensors
from .captured import captured_cases
from .checks import Job, checks_for, selection_from
from .console import Work
from .launch import given_settings
from .targets import Selection, declared_in, import_place, select


def prepare(arguments: argparse.Namespace) -> Work:
    path = saved_case_path(Path(arguments.path))
    selection = dataclasses.replace(selection_from(arguments), dtypes=())
    dtypes = [float_name(dtype) for dtype in arguments.dtype]
    if case_file.is_saved_case(path):
        saved = case_file.read(path)
        inferred = saved.origin.get("inferred")  # its reference is known only to its declaration
        selection = dataclasses.replace(selection, op=None if inferred else saved.case.operator)
        if not selection.targets:
            implementations = [_origin(saved, path, selection)]
        else:
            backend = selection.backend or _undecorated_backend(saved, selection)
            selected = select(dataclasses.replace(selection, backend=backend))[0]
            implementations = [d for d in selected if d.operator.name == saved.case.operator]
            if not implementations:
                raise UsageError(f"none of those kernels implements {saved.case.operator}")
        pairs = [(_resolved(declared, arguments), saved) for declared in implementations]
    else:
        if not selection.targets and not selection.op:
            read_tensors(path)  # a missing or damaged file is reported as that
            raise UsageError(
                f"{path} is not a case that diffcheck saved. To judge its tensors, name a kernel: "
                f"diffcheck replay {path} file.py::function --op OPERATOR"
            )
        implementations = [_resolved(declared, arguments) for declared in select(selection)[0]]
        pairs = captured_cases(path, arguments.arg, implementations, dtypes)

    jobs: list[Job] = []
    outside: list[Result] = []
    for declared, saved in pairs:
        for dtype in dtypes or [saved.case.dtype]:
            try:
                if declared.declares_dtypes and dtype not in declared.dtypes:
                    raise Outside(f"it is {dtype}; convert it with --dtype {declared.dtypes[0]}")
                jobs.append((declared, dtype, in_every_config(saved, declared, dtype)))
            except Outside as reason:
                skip = Unavailable(f"not in its domain: {reason}")
                outside.append(decide(unstarted(declared, dtype), (), skip))
    return Work(checks_for(jobs, arguments), outside)


def _resolved(declared: Implementation, arguments: argparse.Namespace) -> Implementation:
    if not isinstance(declared, Pending):
        return declared
    try:
        settings = project_settings(declared.file, **given_settings(arguments))
        return as_called(declared).resolved(settings)
    except Unavailable as reason:
        raise UsageError(f"{declared.name} cannot run here: {reason}") from None


def _undecorated_backend(saved: Saved, selection: Selection) -> str | None:
    """The backend that the case failed on, if the target is that same function."""
    same = any(t.endswith(f":{saved.origin.get('name')}") for t in selection.targets)
    return saved.origin["options"]["backend"] if same else None


def _origin(saved: Saved, path: Path, selection: Selection) -> Implementation:
    """The kernel that the case was found with."""
    home, name = saved.origin.get("home"), saved.origin.get("name")
    advice = f"Name the kernel: diffcheck replay {path} file.py::function"
    if home is None:
        advice = "Run the reproducer beside it" if saved.origin.get("inferred") else advice
        raise UsageError(f"{path} was found with {name}, which has no file of its own. {advice}")
    installed = home["module"].startswith("diffcheck.implementations.")
    place = home["module"] if installed else _in_this_checkout(home, path)
    if place is None:
        raise UsageError(f"{path} was found with {home['file']}, which is not here. {advice}")
    print(f"loading {home['attribute']!r} from {place!r}", file=sys.stderr)
    module = import_place(place)
    kernel = getattr(module, home["attribute"], None)
    if kernel is None:
        raise UsageError(f"{place} no longer has {home['attribute']}. {advice}")
    declarations = [d for d in declared_in(module) if d.operator.name == saved.case.operator]
    named = (d for d in declarations if d.name == name)
    declared = next((d for d in named if as_called(d).kernel is kernel), None)
    if declared is None and saved.origin.get("inferred"):
        raise UsageError(
            f"{path} was found by check() against a reference, which is not saved. Run the "
            "reproducer beside it, or pin it and check again"
        )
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
    declared = copy.copy(declared)
    declared.device = parse_device(selection.device or declared.device)
    return declared


def _in_this_checkout(home: dict[str, str], case: Path) -> str | None:
    """The kernel's file as seen from here, or from the case. It may have been found in a copy."""
    file = Path(home["file"])
    # A case that does not say where its run started could have started in any folder above.
    tails = [Path(*file.parts[start:]) for start in range(1, len(file.parts))]
    relatives = [Path(home["relative"])] if "relative" in home else tails
    nearby = (root / tail for root in (Path.cwd(), *case.resolve().parents) for tail in relatives)
    return next((str(path.resolve()) for path in (*nearby, file) if path.is_file()), None)
