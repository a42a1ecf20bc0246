"""Neither benchmark evaluates a definition's constraints, so its own workloads may break them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from .definition import Definition, axes_in
from .inputs import stored_input
from .workloads import Workload


def without_broken_constraints(definition: Definition, workloads: Sequence[Workload]) -> Definition:
    kept, notes = [], []
    for constraint in definition.constraints:
        if any(_breaks(definition, workload, constraint) for workload in workloads):
            notes.append(f"the constraint {constraint} was ignored, as a workload does not meet it")
        else:
            kept.append(constraint)
    return dataclasses.replace(definition, constraints=kept, notes=[*definition.notes, *notes])


def _breaks(definition: Definition, workload: Workload, constraint: str) -> bool:
    names: dict[str, Any] = {"torch": torch, **workload.sizes, **workload.scalars}
    for name in set(axes_in(constraint)) & definition.interface.inputs.keys() - names.keys():
        if name in workload.stored:
            names[name] = stored_input(definition, workload, name)
        else:
            shape = [workload.sizes[axis] for axis in definition.interface.inputs[name][0] or ()]
            names[name] = torch.empty(shape, device="meta")
    try:
        return not eval(constraint.strip(), names)
    except NameError:
        return True
    except Exception:  # it needs values that are yet to be drawn
        return False
