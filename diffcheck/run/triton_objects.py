"""Gets Triton's kernels to a worker.

Triton cannot pickle them, and has no public way to copy one. So this file knows which of their
attributes belong to one process. It is written against Triton 3.6 and 3.9, and tested by
tests/run/test_transport.py.
"""

import ast
import contextlib
import contextvars
import inspect
import sys
import textwrap
from collections import defaultdict
from typing import Any

from ..introspect.static import (
    attributes_of,
    derives_from,
    is_a,
    is_triton_kernel,
    module_of,
    namespace_of,
)
from .modules import Place

# What launching has left behind: compiled code, timings, and the last call's tensors.
_DROPPED = {"device_caches", "CompiledKernel", "compile", "ASTSource", "__globals__", "nargs"}
_DROPPED |= {"configs_timings", "best_config", "bench_time"}
_EMPTIED = {"used_global_vals", "restore_copies"}
_SETTINGS = ["fn", "configs", "keys", "values", "reset_to_zero", "restore_value", "pre_hook"]
_SETTINGS += ["post_hook", "early_config_prune", "perf_model", "pre_run_hooks"]


def settings_of(value: Any) -> list[Any] | None:
    """What decides how a kernel, a config or a constexpr acts. None for anything else."""
    if is_triton_kernel(value):
        parts = map(namespace_of(value).get, _SETTINGS)
        return [None if type(part) is list and not part else part for part in parts]
    if derives_from(value, "triton", "Config", "constexpr"):
        return list(attributes_of(value).values())
    return None


def kind_of(value: Any) -> str:
    """Its type's name. A worker may interpret what its caller would compile."""
    kind = type(value).__name__
    return "JITFunction" if kind == "InterpretedFunction" else kind


def _layers(kernel: Any) -> list[Any]:
    """From the outermost wrapper to the Python function."""
    layers = [kernel]
    while (inner := namespace_of(layers[-1]).get("fn")) is not None and len(layers) < 16:
        layers.append(inner)
    return layers


def place_of(kernel: Any) -> Place | None:
    """Where the module of its function holds it."""
    module = module_of(_layers(kernel)[-1])
    for name, value in list(namespace_of(sys.modules.get(module)).items()):
        if is_triton_kernel(value):
            for depth, layer in enumerate(_layers(value)):
                if layer is kernel:
                    return module, name + ".fn" * depth
    return None


def globals_needed(function: Any) -> list[str]:
    """Triton evaluates annotations and defaults from the source, and looks for its own module."""
    words = set()
    with contextlib.suppress(OSError, SyntaxError):
        tree: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        tree.decorator_list = []
        words = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    words -= {*function.__code__.co_varnames, *function.__code__.co_freevars}
    language = sys.modules["triton.language"]
    members = list(function.__globals__.items())
    return [name for name, value in members if name in words or value is language]


def state_of(kernel: Any) -> dict[str, Any]:
    """Its attributes as they were before its first launch."""
    state = {name: part for name, part in vars(kernel).items() if name not in _DROPPED}
    state |= {name: {} for name in _EMPTIED & state.keys()}
    if derives_from(kernel, "triton", "Autotuner"):
        state["cache"] = {}
    if "hash" in state:
        state["hash"] = None
    return state


def restore(kernel: Any, state: dict[str, Any]) -> None:
    vars(kernel).update(state)
    if derives_from(kernel, "triton", "JITCallable") and "fn" in state:
        kernel.__globals__ = kernel.fn.__globals__
    if derives_from(kernel, "triton", "JITFunction"):
        kernel.device_caches = defaultdict(kernel.create_binder)


def allocator() -> Any:
    """What `triton.set_allocator` was given, which kernels with tensor descriptors need."""
    allocation = sys.modules.get("triton.runtime._allocation")
    if allocation is None:
        return None
    held = allocation._allocator
    function = held.get() if is_a(held, contextvars.ContextVar) else held  # plain up to Triton 3.4
    return None if is_a(function, allocation.NullAllocator) else function


def set_allocator(function: Any) -> None:
    import triton

    triton.set_allocator(function)
