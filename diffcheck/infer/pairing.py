"""Works out how a kernel is called, from how its reference is."""

import contextlib
import inspect
from collections.abc import Collection, Mapping
from typing import Any

from ..backends.convention import Convention
from ..errors import UsageError
from .example import Example, is_module, name_of, signature_of

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def kernel_call(
    example: Example,
    reference: Any,
    kernel: Any,
    config: Collection[str],
    pairs: Mapping[str, str] | None,
) -> Convention:
    """Keywords go by position to a kernel that has other names for them, or none.

    `pairs` has the kernel's names for the reference's parameters, where those are known.
    """
    convention, signature = example.convention, signature_of(kernel)
    parameters = list(signature.parameters.values()) if signature else []
    own = [p.name for p in parameters if p.kind not in _VARIADIC]
    theirs = signature_of(reference)
    # An autograd function's apply seems to take keywords, and takes none.
    takes_any_name = any(p.kind == p.VAR_KEYWORD for p in parameters)
    takes_any_name = takes_any_name and getattr(kernel, "__name__", "") != "apply"
    if theirs and not takes_any_name and not convention.kwargs.keys() <= set(own):
        bound = theirs.bind(*convention.args, **convention.kwargs)
        convention = convention._replace(args=bound.args, kwargs=bound.kwargs)
    if signature and "out" not in (*(theirs.parameters if theirs else ()), *example.arguments):
        convention = _with_out(convention, signature, name_of(kernel))
    try:
        if signature:
            signature.bind(*convention.args, **convention.kwargs, **dict.fromkeys(config))
    except TypeError as error:
        raise UsageError(
            f"the example does not fit the kernel {name_of(kernel)}({', '.join(own)}): {error}"
        ) from None
    if pairs is not None:
        state = {name: pairs[own] for name, own in convention.state.items() if own in pairs}
        return convention._replace(state=state)
    return convention._replace(state=_paired_state(example, kernel) if is_module(kernel) else {})


def _with_out(convention: Convention, signature: inspect.Signature, name: str) -> Convention:
    """Adds the output buffer, for a kernel that cannot be called without one."""
    out = signature.parameters.get("out")
    if out is None or out.default is not out.empty or out.kind in _VARIADIC:
        return convention
    args, place = convention.args, list(signature.parameters).index("out")
    with contextlib.suppress(TypeError):
        signature.bind(*args, **convention.kwargs)
        return convention  # it is the kernel's name for one of the reference's arguments
    if convention.wanted:
        raise UsageError(f"{name} writes into out, which gets no gradient: pass grad=False")
    if out.kind == out.KEYWORD_ONLY or place > len(args):
        return convention._replace(kwargs={**convention.kwargs, "out": "out"})
    return convention._replace(args=(*args[:place], "out", *args[place:]))


def _paired_state(example: Example, kernel: Any) -> dict[str, str]:
    """By name, or else by order and shape."""
    state, paired = example.convention.state, {}
    for buffers, tensors in ((False, kernel.named_parameters()), (True, kernel.named_buffers())):
        free = {own: tuple(tensor.shape) for own, tensor in tensors}
        shapes = {n: example.arguments[n].shape for n in state if (n in example.buffers) == buffers}
        for by_name in (True, False):
            for name, shape in shapes.items():
                fitting = (own for own in free if free[own] == shape and name not in paired)
                own = next((own for own in fitting if own == state[name] or not by_name), None)
                if own is not None:
                    paired[name] = own
                    del free[own]
        lacking = [f"{state[name]}{list(shapes[name])}" for name in shapes if name not in paired]
        if not buffers and state and (lacking or free):
            spare = [f"{own}{list(shape)}" for own, shape in free.items()]
            raise UsageError(
                f"the parameters of {name_of(kernel)} do not pair off with the reference's, by "
                f"name or by order and shape. Left in the reference: {', '.join(lacking) or 'none'}"
                f". Left in the kernel: {', '.join(spare) or 'none'}"
            )
    return paired
