"""Asks a kernel which gradients it has, where its example requires none."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..backends import get_backend
from ..backends.adapter import Adapter
from ..backends.convention import Convention
from ..backends.jax_call import jax_outputs
from ..backends.torch_call import torch_forward, with_parameters
from ..dtypes import FLOATS
from ..errors import UsageError, is_users
from ..run import transport
from ..run.limits import COLD_SECONDS
from ..run.pool import Role
from ..run.runner import WorkerRunner
from ..run.starting import started
from ..run.tuned_call import choosing_configs
from ..run.worker import Request
from .example import Example
from .reference_worker import preloaded
from .replayer import arrays_on_device

_NO_BACKWARD = re.compile(
    "not (yet )?(implemented|supported)|no autograd formula|inference|forward.only|unsupported"
    "|no backward|(does not|doesn't) (support|implement)",
    re.IGNORECASE,
)


def own_gradients(
    kernel: Any,
    home: transport.Home | None,
    example: Example,
    call: Convention,
    config: Mapping[str, Any],
    device: str,
    env: Mapping[str, str] | None,
) -> list[str]:
    """The arguments that it has a gradient for. With `env` of None it runs in this process."""
    floats = [n for n, array in example.arrays.items() if array.dtype.name in FLOATS]
    held = example.convention.state.keys() - (call.state.keys() & example.trained)
    call = call._replace(wanted=tuple(name for name in floats if name not in held))
    if not call.wanted or example.framework not in _ASKERS:
        return []
    adapter = Adapter(get_backend(example.framework))
    variables = adapter.environment(device, example.dtype) | dict(env or {})
    place = adapter, device, preloaded(example.framework), variables
    question = Request(_ask, (example.framework, device, call, example.arguments, config))
    size = sum(array.nbytes for array in example.arrays.values())
    try:
        runner = started(kernel, home, *place, None if env is None else WorkerRunner, Role.KERNEL)
    except UsageError:  # the search meets it too, and says so
        return []
    try:
        answer = runner.submit(question, COLD_SECONDS, size)()
    finally:  # a new worker is not kept, as the search has to see a first call
        (runner.release if runner.calls else runner.stop)()
    return answer if isinstance(answer, list) else []


def _ask(
    kernel: Any,
    framework: str,
    device: str,
    call: Convention,
    arguments: Mapping[str, Any],
    config: Mapping[str, Any],
) -> list[str]:
    arrays = arrays_on_device(framework, device, arguments)
    scalars = {name: value for name, value in arguments.items() if name not in arrays}
    try:
        with choosing_configs():
            return _ASKERS[framework](kernel, call, arrays, scalars, config)
    except (Exception, SystemExit):  # it writes in place, or has a fault that the search finds
        return []


def _of_torch(
    kernel: Any, call: Convention, arrays: dict[str, Any], scalars: dict[str, Any], config: Any
) -> list[str]:
    import torch

    values = with_parameters(kernel, call, arrays | scalars)
    outputs = torch_forward(kernel, call, values, config).values()
    results = [x for x in outputs if isinstance(x, torch.Tensor) and x.requires_grad]
    is_own = any(
        isinstance(node, torch.autograd.function.BackwardCFunction)
        and not type(node).__name__.startswith("CompiledFunction")
        for node in _nodes([result.grad_fn for result in results])
    )
    parameters = [name for name in call.wanted if name in call.state]
    if not results or not (is_own or parameters):
        return []
    inputs, upstream = [values[name] for name in call.wanted], list(map(torch.ones_like, results))
    try:
        gradients = torch.autograd.grad(results, inputs, upstream, allow_unused=True)
    except Exception as error:
        is_absent = isinstance(error, NotImplementedError) or _NO_BACKWARD.search(str(error))
        return [] if is_absent else list(call.wanted)
    given = [name for name, each in zip(call.wanted, gradients, strict=True) if each is not None]
    if not is_own and not set(parameters) <= set(given):
        return []  # a forward-only launch cuts the graph
    return [name for name in call.wanted if name in given or name in parameters]


def _nodes(ends: list[Any]) -> Iterator[Any]:
    seen = set()
    while ends:
        if (node := ends.pop()) is not None and node not in seen:
            seen.add(node)
            ends += [earlier for earlier, _ in node.next_functions]
            yield node


def _of_jax(
    kernel: Any, call: Convention, arrays: dict[str, Any], scalars: dict[str, Any], config: Any
) -> list[str]:
    import jax

    def forward(wanted: dict[str, Any]) -> list[Any]:
        outputs = jax_outputs(kernel, call, scalars, config, arrays | wanted)
        return [x for x in outputs if jax.numpy.issubdtype(x.dtype, jax.numpy.floating)]

    wanted = {name: arrays[name] for name in call.wanted}
    if not _has_own_rule(jax.make_jaxpr(forward)(wanted).jaxpr):
        return []
    outputs, backward = jax.vjp(forward, wanted)
    noise = [jax.random.normal(jax.random.key(0), x.shape, x.dtype) for x in outputs]
    try:
        (gradients,) = backward(noise)
    except Exception as error:
        return [] if isinstance(error, NotImplementedError) else list(call.wanted)
    # JAX makes zeros of a None. If all are so, that is the fault.
    return [name for name in call.wanted if gradients[name].any()] or list(call.wanted)


def _has_own_rule(jaxpr: Any) -> bool:
    """JAX's own functions, such as relu, have a custom_jvp too."""
    for equation in jaxpr.eqns:
        held = (
            x for own in equation.params.values() for x in (own if type(own) is tuple else [own])
        )
        inner = [getattr(x, "jaxpr", x) for x in held if hasattr(x, "eqns")]
        if equation.primitive.name.startswith("custom_vjp"):
            return True
        if equation.primitive.name.startswith("custom_jvp"):
            if any(is_users(_file_of(each)) for each in inner):
                return True
        elif any(map(_has_own_rule, inner)):
            return True
    return False


def _file_of(jaxpr: Any) -> str:
    """From "NAME at FILE:LINE"."""
    return str(jaxpr.debug_info.func_src_info).partition(" at ")[2].rpartition(":")[0]


_ASKERS = {"torch": _of_torch, "jax": _of_jax}
