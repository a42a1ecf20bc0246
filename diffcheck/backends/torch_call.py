"""Calls a torch function or module, forward and backward. Reproducers carry a copy of this file."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

from .convention import SECOND_FORWARD, Convention, Misfit, direction


def with_parameters(
    function: Any, convention: Convention, values: Mapping[str, Any]
) -> dict[str, Any]:
    """`values`, with a module's parameters as such. They keep their memory."""
    import torch

    function = convention.instance(function)
    is_module = convention.state and isinstance(function, torch.nn.Module)
    own = dict(function.named_parameters()) if is_module else {}
    names = [name for name, place in convention.state.items() if place in own]
    return {**values, **{name: torch.nn.Parameter(values[name], False) for name in names}}


def torch_forward(
    function: Any, convention: Convention, values: dict[str, Any], config: Mapping[str, Any]
) -> dict[Any, Any]:
    """The results. A buffer that a module assigns anew is replaced in `values`."""
    import torch

    function = convention.instance(function)
    state = {own: values[name] for name, own in convention.state.items()}

    def run(*args: Any, **kwargs: Any) -> Any:
        if state and isinstance(function, torch.nn.Module):
            return torch.func.functional_call(function, state, args, {**kwargs, **config})
        if state:
            function.load_state_dict(state)
        return function(*args, **kwargs, **config)

    upstream = [name for _, name in convention.upstream if convention.order > 1 and name in values]
    for name in (*convention.wanted, *upstream):
        values[name].requires_grad_()
    with torch.enable_grad() if convention.wanted else contextlib.nullcontext():
        results = convention.named(convention.call(run, values))
    values.update({name: state[own] for name, own in convention.state.items()})
    return {
        name: torch.tensor(part) if isinstance(part, (int, float)) else part
        for name, part in results.items()
    }


def in_one_step(function: Callable[..., Any], *arguments: Any) -> Any:
    """The mode that guards a kernel then sees one call of ours, and not each of its operations."""
    import torch

    overrides: Any = torch.overrides
    if overrides.has_torch_function_unary(None):
        return overrides.handle_torch_function(function, (), *arguments)
    return function(*arguments)


def torch_backward(
    convention: Convention, values: Mapping[str, Any], results: Mapping[str, Any]
) -> list[Any]:
    import torch

    # Given tensors, torch would turn off the mode that guards what the backward allocates.
    ends, starts, upstream = in_one_step(_gradient_edges, convention, values, results)
    twice = convention.order > 1
    with torch.enable_grad() if twice else contextlib.nullcontext():
        found = torch.autograd.grad(ends, starts, upstream, allow_unused=True, create_graph=twice)
    gradients = _dense(values, convention.wanted, found)
    if not twice:
        return gradients
    names = [*convention.wanted, *(name for _, name in convention.upstream)]
    ends, starts, upstream = in_one_step(_second_edges, [values[n] for n in names], gradients)
    found = torch.autograd.grad(ends, starts, upstream, allow_unused=True) if ends else ()
    return [x.detach() for x in gradients] + _dense(values, names, found or [None] * len(names))


def _dense(values: Mapping[str, Any], names: Any, gradients: Any) -> list[Any]:
    import torch

    return [
        torch.zeros_like(values[name]) if gradient is None else gradient.to_dense()
        for name, gradient in zip(names, gradients, strict=True)
    ]


def _second_edges(inputs: list[Any], gradients: list[Any]) -> tuple[list[Any], ...]:
    """A gradient that requires none is a constant, and adds nothing."""
    import torch

    edge = torch.autograd.graph.get_gradient_edge
    own = [(number, x) for number, x in enumerate(gradients) if x.requires_grad]
    directions = [_direction_for(tuple(x.shape), number, x.dtype, x.device) for number, x in own]
    with torch.enable_grad():
        return [edge(x) for _, x in own], list(map(edge, inputs)), [x.clone() for x in directions]


@functools.lru_cache(maxsize=8)
def _direction_for(shape: tuple[int, ...], number: int, dtype: Any, device: Any) -> Any:
    """Kept, as a copy to the device could not be captured in a CUDA graph."""
    import torch

    return torch.from_numpy(direction(shape, number)).to(device, dtype)


def _gradient_edges(
    convention: Convention, values: Mapping[str, Any], results: Mapping[str, Any]
) -> tuple[list[Any], ...]:
    """Of the results and of the inputs, and then the upstream gradients."""
    import torch

    pairs = [(results[name], values[upstream]) for name, upstream in convention.upstream]
    for (name, _), (result, upstream) in zip(convention.upstream, pairs, strict=True):
        if not isinstance(result, torch.Tensor):
            raise Misfit(f"returned {type(result).__name__} for {name}, which is no torch tensor")
        if result.shape != upstream.shape:
            raise Misfit(f"{name} has shape {list(result.shape)}, expected {list(upstream.shape)}")
    pairs = [pair for pair in pairs if pair[0].requires_grad]
    if not pairs:
        raise Misfit(
            "has no backward: its result requires no gradient. grad=False checks the forward alone"
        )
    edge = torch.autograd.graph.get_gradient_edge
    with torch.enable_grad():
        inputs = [edge(values[name]) for name in convention.wanted]
        return [edge(result) for result, _ in pairs], inputs, [upstream for _, upstream in pairs]


def _halved(values: Mapping[str, Any]) -> dict[str, Any]:
    """Halving keeps a sign and a range, so the values are as valid as the first call's."""
    import torch

    halved = dict(values)
    for name, value in values.items():
        if isinstance(value, torch.Tensor):
            is_wide_float = value.is_floating_point() and value.element_size() > 1
            halved[name] = value * 0.5 if is_wide_float else value.clone()
    return halved


def call_torch(
    function: Callable[..., Any],
    convention: Convention,
    given: Mapping[str, Any],
    config: Mapping[str, Any],
) -> list[Any]:
    import torch

    values, others = with_parameters(function, convention, given), None
    if convention.upstream and values.get(SECOND_FORWARD):
        others = in_one_step(_halved, values)
    results = torch_forward(function, convention, values, config)
    outputs = [*results.values(), *(values[name] for name in convention.written)]
    if others is not None:
        outputs = [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in outputs]
        torch_forward(function, convention, with_parameters(function, convention, others), config)
    return outputs + (torch_backward(convention, values, results) if convention.upstream else [])
