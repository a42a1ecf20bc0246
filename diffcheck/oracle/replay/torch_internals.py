"""All that diffcheck uses of torch beyond its documented API, each with its reason."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch._C import DispatchKey, DispatchKeySet, _current_graph_task_id
from torch._decomp import decomposition_table
from torch._ops import HigherOrderOperator
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

COMPILER = "torch._dynamo"  # the module that torch.compile loads
# Higher-order operators nest their operands by torch's own rules.
leaves_of, map_leaves = _pytree.tree_leaves, _pytree.tree_map
# For our own operations, each of which a mode that only passes it on would make thrice as slow.
without_dispatch_modes: Callable[[], Any] = _disable_current_modes


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operation imports the whole compiler, which takes seconds."""
        return False


class BesideTheCompiler(TorchDispatchMode):
    """Under any other mode, torch.compile does nothing and flex_attention raises."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


@contextlib.contextmanager
def watching_compiled_graphs(watch: Callable[[Any, Any], Any]) -> Iterator[None]:
    """`watch` gets what runs a graph, and its inputs. Inductor's code bypasses the dispatcher."""
    from torch._inductor.output_code import CompiledFxGraph

    graphs: Any = CompiledFxGraph
    run = graphs.__call__
    graphs.__call__ = lambda graph, inputs: watch(types.MethodType(run, graph), inputs)
    try:
        yield
    finally:
        graphs.__call__ = run


def is_in_backward() -> bool:
    """Whether autograd has called the operation in hand. Only its engine knows."""
    return _current_graph_task_id() != -1


def decomposition_of(operation: Any) -> Callable[..., Any] | None:
    """torch.export's public table leaves softmax and the norms whole, and their sums must show."""
    return decomposition_table.get(operation)


@functools.cache
def aliasing_of(operation: Any) -> tuple[tuple[tuple[int, str], ...], bool]:
    """The arguments that it writes, and whether it returns a view. Only its schema tells."""
    schema = operation._schema
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    )
    return written, not written and any(r.alias_info is not None for r in schema.returns)


def named_arguments(
    operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    return {**dict(zip(_parameters_of(operation), args, strict=False)), **kwargs}


@functools.cache
def _parameters_of(operation: Any) -> list[str]:
    return [argument.name for argument in operation._schema.arguments]


@functools.cache
def returns_tensors(operation: Any) -> bool:
    """Or writes into some. The others answer a question, or mark a span for the profiler."""
    returns = operation._schema.returns
    return bool(aliasing_of(operation)[0]) or any("Tensor" in str(r.type) for r in returns)


@functools.cache
def implicit_parts(operation: Any) -> Callable[..., Any] | None:
    """Autograd takes matmul, reshape and the like apart, but not those inside a decomposition."""
    key = DispatchKey.CompositeImplicitAutograd
    return operation.decompose if operation.has_kernel_for_dispatch_key(key) else None


def device_kernel(operation: Any, on_gpu: bool) -> Callable[..., Any]:
    """A custom operator's own body. Any documented call would come back to the dispatch mode."""
    keys = DispatchKeySet(DispatchKey.CUDA if on_gpu else DispatchKey.CPU)
    return functools.partial(operation.redispatch, keys)


def higher_order_name(function: Any) -> str | None:
    return function.name() if isinstance(function, HigherOrderOperator) else None


def unfused_flex(*args: Any, **kwargs: Any) -> Any:
    """What flex_attention computes when it is not compiled, but open to autograd."""
    from torch._higher_order_ops.flex_attention import math_attention

    return math_attention(*args, **kwargs)
