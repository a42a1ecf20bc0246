"""Imports, once for all workers, what each would otherwise import for itself."""

import contextlib
import gc
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..settings import user_cache


def preload(modules: Sequence[str]) -> None:
    """The user's own modules are never among them."""
    gc.disable()
    with _with_bytecode(modules):
        from . import triton_internals, worker  # noqa: F401

        # Declaring is what a kernel's file does on import.
        for module in ("diffcheck.declare.decorator", *modules):
            with contextlib.suppress(Exception):  # the worker says what is wrong with it
                importlib.import_module(module)
        if "triton" in modules:
            with contextlib.suppress(Exception):
                triton_internals.prepare_triton()
    gc.freeze()  # or each worker's first collection would walk, and so copy, all that is loaded
    gc.enable()


@contextlib.contextmanager
def _with_bytecode(modules: Sequence[str]) -> Iterator[None]:
    """Many an image has none for its packages, and torch then takes three times as long."""
    before = sys.pycache_prefix, sys.dont_write_bytecode
    if any(map(_lacks_bytecode, {"torch", "jax"}.intersection(modules))):
        sys.pycache_prefix, sys.dont_write_bytecode = str(user_cache() / "bytecode"), False
    try:
        yield
    finally:
        sys.pycache_prefix, sys.dont_write_bytecode = before


def _lacks_bytecode(package: str) -> bool:
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    return bool(spec and spec.cached and not Path(spec.cached).exists())
