"""What would make a problem's model give another result for the same input."""

import contextlib
from typing import Any, NamedTuple

import torch

from ..solutions.module import plain_tensors
from ..weighing import cheaply
from .instance import Instance


class ModelTraits(NamedTuple):
    is_random: bool  # in training
    keeps_state: bool  # outside its buffers


class _Dropouts(torch.overrides.TorchFunctionMode):
    seen = False

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        drops = "dropout" in getattr(func, "__name__", "") and kwargs.get("training")
        self.seen |= bool((drops and kwargs.get("p")) or kwargs.get("dropout_p"))
        return func(*args, **kwargs)


def traits_of(instance: Instance) -> ModelTraits:
    """By what it holds and calls, as the meta device draws nothing."""

    def call() -> ModelTraits:
        names = instance.source.run(instance.changes)
        model = names["Model"](*names["get_init_inputs"]() or ())
        before = plain_tensors(model)
        with _Dropouts() as dropouts:
            model(*names["get_inputs"]())
        rates = (getattr(part, "dropout", 0) for part in model.modules())
        after = plain_tensors(model)
        return ModelTraits(
            dropouts.seen or any(type(rate) is float and rate > 0 for rate in rates),
            any(after.get(place) is not tensor for place, tensor in before.items()),
        )

    with contextlib.suppress(Exception):  # the check will say what is wrong with it
        return cheaply(call)
    return ModelTraits(False, False)
