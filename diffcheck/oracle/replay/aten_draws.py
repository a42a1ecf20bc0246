"""Makes torch's random operations repeatable, so that a reference that draws can be replayed."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import aten_steps
from .torch_internals import DispatchMode, aliasing_of, named_arguments, without_dispatch_modes

_Named = Mapping[str, Any]
_LEAST = 2.0**-24  # of a uniform draw, and its distance from 1


def draws(func: Any, args: Any) -> bool:
    name = aten_steps.name_of(func)
    if torch.Tag.nondeterministic_seeded not in func.tags:
        return False
    if name.startswith("rrelu"):
        return len(args) > 4 and bool(args[4])
    return name != "native_dropout" or bool(args[1] and args[2] is not False)


class Draws(DispatchMode):
    """Every draw is its lowest for a `pin` of 0 and its highest for 1.

    With None, and for a distribution that has no such ends, it comes from a fixed seed.
    """

    def __init__(self, pin: int | None) -> None:
        super().__init__()
        self._pin, self._count = pin, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        return self.drawn(func, args, kwargs) if draws(func, args) else func(*args, **kwargs)

    def drawn(self, func: Any, args: Any, kwargs: _Named) -> Any:
        """By operations that are not random, which a recorder may take down."""
        name, given = aten_steps.name_of(func), named_arguments(func, args, kwargs)
        is_in_place = bool(aliasing_of(func)[0])
        given = {"p": 0.5, **given} if is_in_place and "out" not in given else given
        with without_dispatch_modes():
            sample = self._sample(func, args, kwargs)
        if name == "native_dropout":
            kept = sample[1] if self._pin is None else torch.full_like(sample[1], not self._pin)
            return args[0] * kept * (1 / (1 - args[1]) if args[1] < 1 else 0.0), kept
        if self._pin is not None and name in _PINNED:
            sample = _PINNED[name](sample, given, self._pin).to(sample.dtype)
        if not is_in_place:
            return sample
        return (given["out"] if "out" in given else args[0]).copy_(sample)

    def _sample(self, func: Any, args: Any, kwargs: _Named) -> Any:
        written = {position for position, _ in aliasing_of(func)[0]}
        own = [x.clone() if n in written else x for n, x in enumerate(args)]
        own = [None if isinstance(x, torch.Generator) else x for x in own]
        named = {key: None if key == "generator" else value for key, value in kwargs.items()}
        devices = [x.device for x in args if isinstance(x, torch.Tensor)]
        device = torch.device(named.get("device") or next(iter(devices), "cpu"))
        generator = torch.default_generator
        if device.type == "cuda":
            torch.cuda.init()
            generator = torch.cuda.default_generators[device.index or 0]
        state, self._count = generator.get_state(), self._count + 1
        try:
            generator.manual_seed(3 * self._count + (2 if self._pin is None else self._pin))
            return func(*own, **named)
        finally:
            generator.set_state(state)


def _unit(like: Any, pin: int) -> float:
    gap = max(torch.finfo(like.dtype).eps / 2, _LEAST) if like.is_floating_point() else _LEAST
    return 1 - gap if pin else _LEAST


def _uniform(like: Any, given: _Named, pin: int) -> Any:
    low, high = given.get("from", 0.0), given.get("to", 1.0)
    return torch.full_like(like, low + (high - low) * _unit(like, pin))


def _bernoulli(like: Any, given: _Named, pin: int) -> Any:
    chances = given.get("p", given["self"])
    return torch.zeros_like(like) + (chances >= 1 if pin else chances > 0)


def _integer(like: Any, given: _Named, pin: int) -> Any:
    low, high = given.get("low", given.get("from", 0)), given.get("high", given.get("to"))
    is_known = type(low) is int and type(high) is int
    return torch.full_like(like, high - 1 if pin else low) if is_known else like


def _category(like: Any, given: _Named, pin: int) -> Any:
    """The first or the last that has any weight."""
    if given["num_samples"] > 1 and not given.get("replacement"):
        return like
    has_weight = (given["self"] > 0).long()
    before = has_weight.cumsum(-1)
    last = before[..., -1:] if pin else 1
    return (before < last).sum(-1, keepdim=True).expand(like.shape).contiguous()


_PINNED: dict[str, Callable[[Any, _Named, int], Any]] = {
    **dict.fromkeys(("rand", "rand_like", "uniform"), _uniform),
    **dict.fromkeys(("randint", "randint_like", "random"), _integer),
    "bernoulli": _bernoulli,
    "multinomial": _category,
}
