"""Works out how a solution's model gets the weights of its problem's."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from .solutions.solution import same_bits

_DEPTH = 2  # of the containers in which a model may keep a tensor
_HALVINGS = 3  # of the weights, to find those of which there is no copy


class Weights(NamedTuple):
    pairs: dict[str, str]  # the solution's names for the reference's parameters and buffers
    redrawn: list[str]
    note: str = ""


def shared_weights(
    reference: Any,
    model: Any,
    namespace: Mapping[str, Any],
    agrees: bool,
    holds_copy: Callable[[list[str]], bool | None] = lambda names: None,
) -> Weights:
    """Of a model that has been called, and whose result `agrees` with the reference's or not.

    `holds_copy` tells whether it keeps a copy of some of its own parameters, if that is known.
    """
    theirs, own = dict(reference.named_parameters()), dict(model.named_parameters())
    pairs = _paired(theirs, own)
    buffers = dict(model.named_buffers())
    differing = {
        name: name
        for name, tensor in reference.named_buffers()
        if name in buffers and _fits(tensor, buffers[name]) and not _equal(tensor, buffers[name])
    }
    if not all(_equal(theirs[name], own[pairs[name]]) for name in pairs) and agrees:
        return Weights({}, [], _held("it keeps them in another form"))
    if not agrees and differing:
        note = _held("its buffers had to be loaded too") if pairs else ""
        return Weights(pairs | differing, [], note)
    spare = Counter(map(_shape, _floats_held(model, namespace)))
    spare -= Counter(map(_shape, _floats_held(reference, {})))
    doubtful = [name for name in pairs if _is_doubtful(name, pairs[name], theirs, own)]
    sure = [name for name in pairs if name not in doubtful]
    if lacking := [name for name in theirs if name not in pairs]:
        reason, sure = f"it has no parameter for {lacking[0]}", [n for n in sure if pairs[n] == n]
    elif theirs and spare:
        reason = "it holds further tensors, which may be copies of them"
    elif sure and holds_copy([pairs[name] for name in sure]):
        reason = "it keeps copies of them"
    elif doubtful:
        return Weights(pairs, sure, f"some of {_held(f'several could be its {doubtful[0]}')}")
    else:
        return Weights(pairs, sure)
    # Random weights show a mistake as they are. Ones and zeros hide that they are ignored.
    uniform = [name for name in sure if _is_uniform(theirs[name])]
    free = _without_copies(uniform, lambda names: holds_copy([pairs[name] for name in names]))
    if len(free) == len(theirs):
        return Weights(pairs, free)
    return Weights(pairs, free, f"some of {_held(reason)}" if free else _held(reason))


def _is_uniform(tensor: Any) -> bool:
    flat = tensor.detach().flatten().float()
    return bool((flat == flat[:1]).all())


def _without_copies(
    names: list[str], holds_copy: Callable[[list[str]], bool | None], halvings: int = _HALVINGS
) -> list[str]:
    if not names or (is_copied := holds_copy(names)) is None:
        return []
    if not is_copied:
        return names
    half = len(names) // 2
    parts = (names[:half], names[half:]) if half and halvings else ()
    return [name for part in parts for name in _without_copies(part, holds_copy, halvings - 1)]


def has_cached_globals(first: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Whether a solution's globals hold tensors that its file has not simply assigned."""
    later = [value for name, value in now.items() if first.get(name) is not value]
    containers = [value for value in now.values() if not isinstance(value, torch.Tensor)]
    return any(True for _ in _tensors_in([*later, *containers], _DEPTH + 1))


def _is_doubtful(name: str, paired: str, theirs: Mapping[str, Any], own: Mapping[str, Any]) -> bool:
    """Whether only their order has paired them, as may be so among norms, which all start at 1."""
    alike = [other for other in own if other not in theirs and _equal(own[paired], own[other])]
    named = [other for other in alike if _last_part(other) == _last_part(name)]
    return name != paired and len(alike) > 1 and named != [paired]


def _last_part(name: str) -> str:
    return name.replace("_", ".").rpartition(".")[2]


def _held(reason: str) -> str:
    return f"the weights kept the problem's values, as {reason}"


def _paired(theirs: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, str]:
    """By name, or else by value, or else by order and shape."""
    pairs: dict[str, str] = {}
    free = dict(own)
    for by_name, by_value in ((True, True), (False, True), (True, False), (False, False)):
        for name, tensor in theirs.items():
            if name in pairs or (by_name and name not in free):
                continue
            options = [name] if by_name else list(free)
            fitting = [o for o in options if (_equal if by_value else _fits)(tensor, free[o])]
            if fitting:
                named = (o for o in fitting if by_value and _last_part(o) == _last_part(name))
                pairs[name] = next(named, fitting[0])
                del free[pairs[name]]
    return pairs


def _shape(tensor: Any) -> tuple[int, ...]:
    return tuple(tensor.shape)


def _fits(first: Any, second: Any) -> bool:
    return bool(first.shape == second.shape and first.dtype == second.dtype)


def _equal(first: Any, second: Any) -> bool:
    return _fits(first, second) and same_bits([first.detach().to(second.device)], [second.detach()])


def _floats_held(model: Any, namespace: Mapping[str, Any]) -> list[Any]:
    """One for each piece of memory."""
    holders = [namespace, *map(vars, model.modules())]
    tensors = [x for holder in holders for x in _tensors_in(holder, _DEPTH + 1)]
    dense = [x for x in tensors if x.is_floating_point() and x.layout == torch.strided]
    by_memory = {x.untyped_storage().data_ptr(): x for x in dense}
    by_memory = {k: x for k, x in by_memory.items() if x.numel()}
    parameters = {x.untyped_storage().data_ptr() for x in model.parameters()}
    return [*model.parameters(), *(x for k, x in by_memory.items() if k not in parameters)]


def _tensors_in(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, (Mapping, list, tuple)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(part, depth - 1)
