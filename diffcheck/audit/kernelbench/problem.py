"""A file with Model, get_inputs and get_init_inputs, as the setups of an audit."""

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ...errors import UsageError, describe, users_line
from ...generate.arguments import Array
from ...infer.survey import INFERRED
from ..problem import Inputs, memory_orders
from ..solutions.module import ModuleSolution, cast_inputs, made_forgetful
from ..solutions.solution import Solution
from ..weighing import cheaply, placed_on, tensors_in
from .borrowing import borrowed_by
from .instance import Instance
from .model_traits import traits_of
from .scaling import Scaling
from .size_parameters import MAKERS, Source

_EXAMPLE_BYTES = 2**21  # of input
_LIGHT_BYTES = 2**18  # of parameters, and of input, in a variant
_HEAVY_BYTES = 2**23
_SMALLER = 4  # times, after a size could not be judged
_TURNS = 2
_LENGTHS = re.compile(r"(lens|lengths)$")


@dataclasses.dataclass
class ModelSetup:
    full: Instance
    small: Instance  # with the same constructor
    shapes: Mapping[int, str]
    training: bool
    forgets: bool
    bytes: int
    told: dict[str, Any]

    @property
    def is_own(self) -> bool:
        return not (self.full.changes or self.full.keywords)

    def facts(self) -> dict[str, Any]:
        return self.told

    def notes(self, why_smaller: str) -> list[str]:
        notes = []
        if not self.training:
            notes.append("it ran in eval(), as the reference is random in training")
        if self.forgets:
            notes.append("the reference keeps state, so each call was made as a first one")
        if not self.is_own:
            own, ran = (self.told[key] or "too large to learn" for key in ("own_size", "ran_size"))
            changed = f", with {self.told['arguments']}" if self.told["arguments"] else ""
            notes.append(
                f"the problem's own size ({own}) was not judged. The largest that was is "
                f"{ran}{changed}, as {why_smaller}"
            )
        return notes

    def reference(self, solution: Solution | None = None) -> Any:
        model = self.full.model(self.training)
        if isinstance(solution, ModuleSolution) and solution.casts:
            model.register_forward_pre_hook(functools.partial(_cast_before_call, solution.casts))
        return made_forgetful(model) if self.forgets else model

    def casts(self) -> Sequence[Mapping[int, str]]:
        """KernelBench converts every input to its precision, masks and integers too.

        Problems with integer inputs mostly cannot run so, and are graded by other harnesses.
        """
        inputs = self.small.sketch.inputs
        given = {n: x for n, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
        floats = [x.dtype for x in given.values() if x.is_floating_point() and x.itemsize > 1]
        dtype = self.full.dtype or str([*floats, torch.float32][0]).removeprefix("torch.")
        masks = {n: dtype for n, x in given.items() if x.dtype == torch.bool}
        every = {
            n: dtype for n, x in given.items() if not (x.is_floating_point() or x.is_complex())
        }
        if masks != every:
            return [{}, every, *({n: dtype} for n in every if len(every) > 1)]
        return [masks] if masks and self._takes(masks) else [{}]

    def _takes(self, casts: Mapping[int, str]) -> bool:
        model, inputs = self.small.model(self.training), self.small.inputs()
        with contextlib.suppress(Exception), placed_on("cpu"):
            model(*cast_inputs(casts, inputs))
            return True
        return False

    def solution(self, file: Path, device: str) -> ModuleSolution:
        full = self.full
        return ModuleSolution(
            file=file,
            problem=full.source.file,
            device=device,
            args=full.init_inputs(),
            kwargs=dict(full.keywords),
            dtype=full.dtype,
            training=self.training,
            orders=memory_orders(full.sketch.inputs),
            casts=self.casts()[0],
            forgets=self.forgets,
            **borrowed_by(file, cheaply(lambda: full.source.run(full.changes), full.room)),
        )

    def example(self) -> Sequence[Any]:
        return self.small.inputs()

    def own_inputs(self) -> Sequence[Inputs]:
        return [self.full.inputs]

    def options(self) -> Mapping[str, Any]:
        parameters = list(inspect.signature(self.small.sketch.kind.forward).parameters.values())[1:]
        names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        inputs: dict[str, Any] = {names[n]: s for n, s in self.shapes.items() if n < len(names)}
        # A problem mostly makes all its sequences full. Two kinds of length may bound each other.
        lengths = [name for name in inputs if _LENGTHS.search(name)]
        if len(lengths) == 1 and INFERRED not in inputs[name := lengths[0]].split():
            given = self.example()[names.index(name)]
            if not given.is_floating_point() and given.min() == given.max() > 1:
                dtype = str(given.dtype).removeprefix("torch.")
                inputs[name] = Array(inputs[name], dtype=dtype, low=1, high=int(given.max()))
        return {"inputs": inputs}


class ModelProblem:
    def __init__(self, file: Path, dtype: str | None, room: int) -> None:
        try:
            source = Source(file)
            names = cheaply(lambda: source.run({}), room)
            if missing := [name for name in ("Model", *MAKERS) if name not in names]:
                advice = ". Is it the solution? That comes first" if "ModelNew" in names else ""
                raise UsageError(
                    f"{file} is no KernelBench problem: it defines no {', '.join(missing)}{advice}"
                )
            self._scaling = Scaling(Instance(source, dtype, room))
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"the problem {file} raised {describe(error)}{users_line(error)}"
            ) from None
        self._light = self._lightened()
        self._traits = traits_of(self._light)

    @property
    def has_other_floats(self) -> bool:
        """Than float32, to which KernelBench converts all by default."""
        inputs = tensors_in(self._light.sketch.inputs)
        return any(x.is_floating_point() and x.dtype != torch.float32 for x in inputs)

    def setups(self, room: int) -> Iterator[ModelSetup]:
        scaling, last = self._scaling, None
        while True:
            fitting = scaling.largest(last or scaling.base, room)
            if last and fitting.changes == last.changes:
                return
            if last is None and fitting.weight.to_check > room:
                raise UsageError(
                    "the problem does not fit: at the least size that its model accepts, checking "
                    f"it takes {fitting.weight.to_check / 2**30:,.2g} GiB, and there is room for "
                    f"{room / 2**30:,.2g}"
                )
            yield self._setup(fitting)
            last, room = fitting, fitting.weight.to_check // _SMALLER

    def variants(self, one_by_one: bool) -> Iterator[ModelSetup]:
        scaling, names = self._scaling, list(self._scaling.arguments())
        plans = [([k], 0) for k in names] if one_by_one else [(names, n) for n in range(_TURNS)]
        # Few cases fit a heavy model, so a light one of the same kind gets the rest.
        if self._is_heavy() and not one_by_one:
            plans.insert(0, ([], 0))
        seen = [scaling.base.arguments()]
        if not names:
            return
        for varied, turn in plans:
            instance = scaling.varied(self._light, varied, turn)
            if repr(instance.arguments()) not in map(repr, seen):
                seen.append(instance.arguments())
                yield self._setup(instance)

    def _is_heavy(self) -> bool:
        least = self._example_of(self._scaling.base).weight
        return least.inputs + least.parameters > _HEAVY_BYTES

    def _example_of(self, full: Instance) -> Instance:
        scaling = self._scaling
        return scaling.halved(full, lambda i: i.weight.inputs <= _EXAMPLE_BYTES, scaling.of_inputs)

    def _lightened(self) -> Instance:
        scaling = self._scaling
        light = scaling.halved(
            scaling.base, lambda i: i.weight.parameters <= _LIGHT_BYTES, scaling.of_model
        )
        return scaling.halved(light, lambda i: i.weight.inputs <= _LIGHT_BYTES, scaling.of_inputs)

    def _setup(self, full: Instance) -> ModelSetup:
        scaling, small = self._scaling, self._example_of(full)
        own, ran = scaling.base.arguments(), full.arguments()
        told = {
            "own_size": _shapes(scaling.own) if scaling.base is scaling.own else None,
            "ran_size": _shapes(full),
            "arguments": ", ".join(f"{k}={v!r}" for k, v in ran.items() if repr(v) != repr(own[k])),
        }
        shapes = dict(scaling.shapes(small))
        training, forgets = not self._traits.is_random, self._traits.keeps_state
        return ModelSetup(full, small, shapes, training, forgets, full.weight.to_check, told)


def _cast_before_call(casts: Mapping[int, str], _: Any, arguments: Sequence[Any]) -> Any:
    return cast_inputs(casts, arguments)


def _shapes(instance: Instance) -> str:
    tensors = tensors_in(instance.sketch.inputs)
    return ", ".join(" x ".join(map(str, x.shape)) or "a scalar" for x in tensors)
