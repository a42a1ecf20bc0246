"""A solution to a KernelBench problem. Reproducers carry a copy of this file."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from .imports import import_from
from .solution import Solution, run_as_module

MODEL_SEED = 42
MODEL_NAMES = ("ModelNew", "Model")


def constructed(kind: Any, args: Any, kwargs: Any, dtype: str | None, training: bool) -> Any:
    """The benchmark gives two models the same weights by building each under the same seed."""
    import torch

    torch.manual_seed(MODEL_SEED)
    with torch.no_grad():
        model = kind(*args, **kwargs)
    model = model if training else model.eval()
    return model.to(getattr(torch, dtype)) if dtype else model


def plain_tensors(model: Any) -> dict[tuple[str, str], Any]:
    """Those that are neither parameters nor buffers, by submodule and name."""
    import torch

    held = ((path, *item) for path, part in model.named_modules() for item in vars(part).items())
    return {(path, name): x for path, name, x in held if isinstance(x, torch.Tensor)}


def made_forgetful(model: Any) -> Any:
    """Each of its calls is then its first, whatever state it keeps in plain tensors."""
    model.register_forward_pre_hook(functools.partial(_start_again, plain_tensors(model)))
    return model


def _start_again(first: Mapping[tuple[str, str], Any], model: Any, _: Any) -> None:
    for (path, name), tensor in first.items():
        setattr(model.get_submodule(path), name, tensor.clone())


def cast_inputs(casts: Mapping[int, str], arguments: Sequence[Any]) -> tuple[Any, ...]:
    import torch

    return tuple(
        x.to(getattr(torch, casts[n])) if n in casts else x for n, x in enumerate(arguments)
    )


@dataclasses.dataclass(eq=False, kw_only=True)
class ModuleSolution(Solution):
    CARRIED: ClassVar[tuple[str, ...]] = (*Solution.CARRIED, __name__)

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    dtype: str | None
    training: bool
    casts: Mapping[int, str] = dataclasses.field(default_factory=dict)  # of inputs, by position
    restored: Sequence[str] = ()  # buffers that the reference updates, and is given anew each time
    forgets: bool = False
    # The problem's names that it uses, as the benchmark runs both files in one namespace.
    borrowed: Sequence[str] = ()
    numbers: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # in this setup

    def build(self, folder: Path) -> Any:
        code = [name for name in self.borrowed if name not in self.numbers]
        problem: dict[str, Any] = {}
        if code:
            import_from(self.problem.parent)
            problem = vars(run_as_module(self.problem, "audited_problem"))
            import_from(self.file.parent)
        given = {**self.numbers, **{name: problem[name] for name in code}}
        self.namespace = vars(run_as_module(self.file, "audited_solution", **given))
        self.first_globals = dict(self.namespace)
        kinds = (self.namespace.get(name) for name in MODEL_NAMES)
        self._kind = next((k for k in kinds if k and k is not problem.get("Model")), None)
        if self._kind is None:
            raise NameError(f"it defines no {MODEL_NAMES[0]}")
        model = self.new_model()
        self._buffers = {name: model.get_buffer(name).clone() for name in self.restored}
        return model

    def new_model(self) -> Any:
        args = [x.to(self.device, copy=True) if hasattr(x, "is_cuda") else x for x in self.args]
        model = constructed(self._kind, args, self.kwargs, self.dtype, self.training)
        model = model.to(self.device)
        return made_forgetful(model) if self.forgets else model

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Into the model's own memory, whose address a CUDA graph may hold."""
        self.loaded().target.load_state_dict(state, strict=False)

    def invoke(self, arguments: Sequence[Any]) -> Any:
        if self._buffers:
            self.load_state_dict(self._buffers)
        return self.target(*cast_inputs(self.casts, self.laid_out(arguments)))
