"""Calls a JAX function, forward and backward. Reproducers carry a copy of this file."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from .convention import Convention, Misfit, direction

_compiled: dict[tuple[int, str], Any] = {}


def jax_outputs(
    function: Callable[..., Any],
    convention: Convention,
    scalars: Mapping[str, Any],
    config: Mapping[str, Any],
    arrays: Mapping[str, Any],
) -> list[Any]:
    import jax

    function = convention.instance(function)

    def forward(wanted: list[Any]) -> tuple[list[Any], list[Any]]:
        values = {**scalars, **arrays, **dict(zip(convention.wanted, wanted, strict=True))}
        results = convention.named(convention.call(functools.partial(function, **config), values))
        for name, upstream in convention.upstream:
            got, want = results[name], arrays[upstream]
            if got.shape != want.shape or not jax.numpy.issubdtype(got.dtype, jax.numpy.floating):
                shown = [f"{array.dtype}{list(array.shape)}" for array in (got, want)]
                raise Misfit(f"{name} is {shown[0]}, expected {shown[1]}")
        # A result may have a type of its own, which is judged afterwards.
        pairs = ((results[name], arrays[upstream]) for name, upstream in convention.upstream)
        return [got.astype(want.dtype) for got, want in pairs], list(results.values())

    primals = [arrays[name] for name in convention.wanted]
    if not convention.upstream:
        return forward(primals)[1]

    def gradients(wanted: list[Any], upstream: list[Any]) -> tuple[list[Any], list[Any]]:
        _, backward, outputs = jax.vjp(forward, wanted, has_aux=True)
        return backward(upstream)[0], outputs

    upstream = [arrays[name] for _, name in convention.upstream]
    if convention.order == 1:
        first, outputs = gradients(primals, upstream)
        return [*outputs, *first]
    first, backward, outputs = jax.vjp(gradients, primals, upstream, has_aux=True)
    directions = [direction(x.shape, number).astype(x.dtype) for number, x in enumerate(first)]
    by_input, by_upstream = backward(directions)
    return [*outputs, *first, *by_input, *by_upstream]


def call_jax(
    function: Callable[..., Any],
    convention: Convention,
    values: Mapping[str, Any],
    config: Mapping[str, Any],
) -> list[Any]:
    """Under jit where it can be traced: otherwise each step would compile for each shape."""
    import jax

    arrays = {name: value for name, value in values.items() if isinstance(value, jax.Array)}
    scalars = {name: value for name, value in values.items() if name not in arrays}
    eager = functools.partial(jax_outputs, function, convention, scalars, config)
    key = id(function), repr((convention, scalars, config))
    if key not in _compiled:
        _compiled[key] = jax.jit(eager)
    try:
        return list(_compiled[key](arrays))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        _compiled[key] = eager
        return eager(arrays)
