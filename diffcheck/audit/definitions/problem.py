"""A definition and its workloads, as the setup of an audit."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ...errors import UsageError
from ...generate.arguments import UNBOUNDED, Array, Offsets
from ...generate.domain import show_sizes
from ...infer.survey import INFERRED
from ..problem import INPUT_COPIES, OUTPUT_COPIES, Inputs, memory_orders
from ..solutions.function import FunctionSolution
from ..solutions.interface import Shaped
from ..solutions.sampling import SamplingSolution
from ..solutions.solution import Solution
from .benchmarks import Benchmark, benchmark_of
from .constraints import without_broken_constraints
from .definition import Definition, axes_in, read_definition
from .indexer import has_key_cache, indexer_inputs, is_indexer
from .inputs import arguments_of, plain_integers
from .reference import Reference
from .solution_file import build_options
from .workloads import Workload, made_up_workload, offsets_of, read_workloads

_MODEST = 2**26  # bytes that checking takes, up to which a reference is tried on the CPU
_SMALLER = 4  # times, after a size could not be judged


@dataclasses.dataclass
class DefinitionSetup:
    definition: Definition
    small: Workload
    workloads: list[Workload]  # those that are run, the least first
    published: int  # how many there are
    fitting: int

    @property
    def bytes(self) -> int:
        return _bytes(self.definition, self.workloads[-1])

    @property
    def is_own(self) -> bool:
        return self.fitting > 0 or not self.published

    def facts(self) -> dict[str, Any]:
        sizes = self.workloads[-1].sizes
        largest = show_sizes({axis: sizes[axis] for axis in self.definition.free})
        ran = len(self.workloads) if self.fitting else 0
        return {"ran_size": largest, "workloads": self.published, "workloads_run": ran}

    def notes(self, why_smaller: str) -> list[str]:
        notes, facts = list(self.definition.notes), self.facts()
        if not self.published:
            notes.append("no workloads were found, so its own input is made up; see --workloads")
        elif self.fitting < self.published:
            notes.append(
                f"{self.published - self.fitting} of its {self.published} workloads were left out. "
                f"The largest size that was judged is {facts['ran_size']}, as {why_smaller}"
            )
        if len(self.workloads) < self.fitting:
            notes.append(
                f"{len(self.workloads)} of its {self.published} workloads were run, from the least "
                "to the largest; a larger --budget runs more"
            )
        return notes

    def reference(self, solution: Solution | None = None) -> Reference:
        if not isinstance(solution, FunctionSolution):
            return Reference(self.definition)
        return Reference(self.definition, bool(solution.gives_outputs), solution.returned)

    def casts(self) -> Sequence[Mapping[int, str]]:
        return [{}]

    def solution(self, file: Path, device: str) -> FunctionSolution:
        own = self.definition
        options = build_options(file, own) if file.suffix == ".json" else {}
        options |= {"file": file, "problem": own.file, "device": device}
        options["interface"] = tuple(own.interface)
        if self.small.custom:
            options["orders"] = memory_orders(self.example())
        if own.is_sampler:
            filters = [n for n in ("top_k", "top_p") if n in own.interface.inputs]
            return SamplingSolution(**options, filters=filters)
        return FunctionSolution(**options)

    def example(self) -> Sequence[Any]:
        return arguments_of(self.definition, self.small)

    def own_inputs(self) -> Sequence[Inputs]:
        return [functools.partial(arguments_of, self.definition, own) for own in self.workloads]

    def options(self) -> Mapping[str, Any]:
        """An array of offsets has one element more than its dimension, which is left unnamed."""
        interface, offsets = self.definition.interface, offsets_of(self.definition)
        shapes = {name: axes for name, (axes, _) in interface.inputs.items() if axes}
        unnamed = {shapes[name][0] for name in offsets}
        named = {axis for axes in shapes.values() for axis in axes} - unnamed
        named -= interface.constants.keys()

        def token(axis: str) -> str:
            return axis if axis in named else str(interface.constants.get(axis, INFERRED))

        inputs: dict[str, Any] = {name: " ".join(map(token, axes)) for name, axes in shapes.items()}
        for name, total in offsets.items():
            length = shapes[name][0]
            others = axes_in(interface.formulas.get(length, "0"))
            count = others[0] if len(others) == 1 else f"{length}_less_1"
            if total in named:
                inputs[name] = Offsets(count, total=total, dtype=interface.inputs[name][1])
        if has_key_cache(self.definition):
            inputs |= indexer_inputs(inputs)
        if self.definition.is_sampler:
            inputs |= self._sampling_inputs(inputs)
        dims: dict[str, Any] = {}
        for axis, formula in interface.formulas.items():
            needs = [other for other in axes_in(formula) if other not in interface.constants]
            if axis in named and needs and named.issuperset(needs):
                # Any one of them alone is refused, so that it would be taken for fixed.
                dims = dict.fromkeys(needs, range(1, UNBOUNDED)) | dims
                source = f"lambda {', '.join(needs)}: int({formula})"
                dims[axis] = eval(source, {**interface.constants})
        return {"inputs": inputs, "dims": dims}

    def _sampling_inputs(self, shapes: Mapping[str, str]) -> dict[str, Array]:
        """The reference takes any top_k and top_p, so their ranges cannot be inferred from it."""
        declared = self.definition.interface.inputs
        tokens = self.small.sizes[(declared["probs"][0] or ())[-1]]
        ranges: dict[str, dict[str, Any]] = {
            "probs": {"role": "probabilities"},
            "top_k": {"low": 1, "high": tokens},
            "top_p": {"low": 0, "high": 1},
        }
        return {
            name: Array(shapes[name], dtype=declared[name][1], finite=True, **options)
            for name, options in ranges.items()
            if name in shapes
        }


class DefinitionProblem:
    def __init__(
        self, file: Path, workloads: Path | None, most_workloads: int, solution: Path
    ) -> None:
        definition = read_definition(file)
        Reference(definition).function("run")
        found = read_workloads(definition, workloads) if workloads else []
        found.sort(key=functools.partial(_bytes, definition))
        benchmark = benchmark_of(definition, solution, any(own.is_in_trace for own in found))
        definition = without_broken_constraints(definition, found)
        self._definition = _under_rules(definition, benchmark, found)
        is_cheap = found and _bytes(definition, found[0]) <= _MODEST
        plain = plain_integers(definition, found[0]) if is_cheap else ()
        by_name = benchmark is Benchmark.SOL
        self._workloads = [dataclasses.replace(w, plain=plain, by_name=by_name) for w in found]
        self._most = most_workloads

    def setups(self, room: int) -> Iterator[DefinitionSetup]:
        definition, published = self._definition, len(self._workloads)
        fitting = [own for own in self._workloads if _bytes(definition, own) <= room]
        if not fitting:
            small = made_up_workload(definition)
            if published:
                small = dataclasses.replace(small, scalars=self._workloads[0].scalars)
            if (needed := _bytes(definition, small)) > room:
                raise UsageError(
                    f"the problem does not fit: checking it takes {needed / 2**30:,.2g} GiB at "
                    f"small sizes, and there is room for {room / 2**30:,.2g}"
                )
            yield DefinitionSetup(definition, small, [small], published, 0)
        while fitting:
            # An axis of 1 shows nothing of how it relates to the others.
            small = min(fitting, key=lambda w: sum(w.sizes[axis] < 2 for axis in definition.free))
            places = {round(n * (len(fitting) - 1) / (self._most - 1)) for n in range(self._most)}
            chosen = [fitting[place] for place in sorted(places)]
            yield (setup := DefinitionSetup(definition, small, chosen, published, len(fitting)))
            fitting = [own for own in fitting if _bytes(definition, own) <= setup.bytes // _SMALLER]

    def variants(self, one_by_one: bool) -> Iterator[DefinitionSetup]:
        return iter(())


def _under_rules(
    definition: Definition, benchmark: Benchmark, workloads: list[Workload]
) -> Definition:
    """With what its benchmark does about outputs."""
    interface = definition.interface
    shown = {axis for axes, _ in interface.inputs.values() for axis in axes or ()}
    hidden = [axis for axis in definition.free if axis not in shown]
    known = (workloads or [made_up_workload(definition)]) if hidden else []
    is_sparse_attention = definition.name.startswith("dsa_sparse_attention")
    interface = interface._replace(
        hidden=hidden,
        workloads=[own.sizes | own.scalars for own in known],
        zeroed=benchmark is Benchmark.SOL,
        unordered=is_indexer(definition),
        optional=list(interface.outputs)[1:] if is_sparse_attention else [],
    )
    return dataclasses.replace(definition, interface=interface)


def _bytes(definition: Definition, workload: Workload) -> int:
    def total(tensors: Mapping[str, Shaped]) -> int:
        return sum(
            math.prod(workload.sizes[axis] for axis in axes or ()) * getattr(torch, dtype).itemsize
            for axes, dtype in tensors.values()
        )

    interface = definition.interface
    return INPUT_COPIES * total(interface.inputs) + OUTPUT_COPIES * total(interface.outputs)
