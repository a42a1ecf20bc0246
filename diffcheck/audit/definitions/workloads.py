"""Finds and reads the workloads of a definition: the sizes and inputs that it is graded on."""

import contextlib
import dataclasses
import itertools
import os
import re
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ..solutions.file_log import log_use
from .definition import Definition, axes_in
from .fields import Fields

_SIZES = (4, 6, 8, 12, 16, 32, 64, 2, 1, 128, 256)  # for an axis that no workload gives
_MOST_COMBINATIONS = 100_000
_TRACE_FOLDER = "FLASHINFER_TRACE_DIR"
_ENDS_AT = re.compile(r"(\w+)\[-1\](?:\.item\(\))?")


@dataclasses.dataclass(frozen=True)
class Workload:
    sizes: dict[str, int]
    scalars: dict[str, Any] = dataclasses.field(default_factory=dict)
    # A file and a key, by input.
    stored: dict[str, tuple[Path, str]] = dataclasses.field(default_factory=dict)
    custom: tuple[str, ...] = ()
    plain: tuple[str, ...] = ()  # the random integer inputs that are not kept valid as indices
    by_name: bool = False  # a random input's name tells how it is drawn
    is_in_trace: bool = False
    is_made_up: bool = False


def read_workloads(definition: Definition, file: Path) -> list[Workload]:
    try:
        lines = file.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8: {error}") from None
    workloads = []
    for number, line in enumerate(lines, 1):
        fields = Fields.parse(line.strip() or "{}", f"{file}, line {number}")
        # FlashInfer-Bench wraps each in a trace.
        name = fields.get("definition", str, default=definition.name)
        if fields.data and name == definition.name:
            own = fields.part("workload") if "workload" in fields.data else fields
            workload = _workload(definition, own, file)
            workloads.append(dataclasses.replace(workload, is_in_trace=own is not fields))
    if not workloads:
        raise UsageError(f"{file} has no workload of {definition.name}")
    return workloads


def _workload(definition: Definition, fields: Fields, file: Path) -> Workload:
    axes, interface = fields.part("axes"), definition.interface
    given = {axis: axes.get(axis, int) for axis in [*definition.free, *axes.data]}
    try:
        sizes = interface.completed(given)
    except ValueError as error:
        raise fields.error("axes", f"do not fit {definition.name}: {error}") from None
    scalars, stored, custom = {}, {}, []
    for name, own in fields.parts("inputs"):
        if name not in interface.inputs:
            raise fields.error("inputs", f"has {name!r}, which is no input of {definition.name}")
        kind = own.choice("type", ("random", "scalar", "safetensors", "custom"))
        if kind == "scalar":
            scalars[name] = own.get("value", float, int, bool)
        elif kind == "safetensors":
            stored[name] = (_tensor_file(own, file, definition), own.get("tensor_key", str))
        elif kind == "custom":
            if definition.custom_inputs is None:
                raise own.error("type", "is custom, but there is no custom_inputs_entrypoint")
            custom.append(name)
    return Workload(sizes, scalars, stored, tuple(custom))


def _tensor_file(fields: Fields, workloads: Path, definition: Definition) -> Path:
    """SOL-ExecBench also tries a path without its leading folders."""
    path = Path(fields.get("path", str))
    tails = [Path(*path.parts[start:]) for start in range(len(path.parts))]
    above = [*workloads.absolute().parents, *definition.file.absolute().parents]
    traces = os.environ.get(_TRACE_FOLDER)
    places = [Path(traces, tail).absolute() for tail in tails] if traces else []
    places += [folder / path for folder in above]
    places += [workloads.absolute().parent / tail for tail in tails]
    for place in places:
        log_use("read", str(place))  # one that is missing now may be there next time
        if place.is_file():
            return place
    raise fields.error(
        "path", f"is {path}, which is in no folder above it, nor under ${_TRACE_FOLDER}"
    )


def offsets_of(definition: Definition) -> dict[str, str]:
    """The inputs whose last element a constraint ties to an axis, each with that axis."""
    found = {}
    for sides in (constraint.replace(" ", "").split("==") for constraint in definition.constraints):
        for axis, other in itertools.permutations(sides, 2):
            match = _ENDS_AT.fullmatch(other)
            if match and match[1] in definition.interface.inputs and axis.isidentifier():
                found[match[1]] = axis
    return found


def made_up_workload(definition: Definition) -> Workload:
    """Small sizes, where possible all different, that meet the constraints on axes."""
    interface, free = definition.interface, definition.free
    rules = [c for c in definition.constraints if not interface.inputs.keys() & set(axes_in(c))]
    orders = [_SIZES[n % 7 :] + _SIZES[: n % 7] for n in range(len(free))]
    custom = tuple(interface.inputs) if definition.custom_inputs else ()
    for chosen in itertools.islice(itertools.product(*orders), _MOST_COMBINATIONS):
        with contextlib.suppress(ValueError):
            sizes = interface.completed(dict(zip(free, chosen, strict=True)))
            are_positive = min(sizes.values(), default=1) > 0
            if are_positive and all(eval(rule.strip(), {**sizes}) for rule in rules):
                return Workload(sizes, custom=custom, is_made_up=True)
    raise UsageError(
        f"{definition.file}: no small sizes meet its constraints. Give some with --workloads"
    )
