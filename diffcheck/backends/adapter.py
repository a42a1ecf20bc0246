"""A backend with every optional member filled in. Reproducers carry a copy of this file."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from ..generate.layouts import LAYOUTS
from .convention import call_forward


class Adapter:
    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.has_views = hasattr(backend, "view")
        usual = LAYOUTS if self.has_views else LAYOUTS[:1]
        self.layouts: tuple[str, ...] = tuple(getattr(backend, "layouts", usual))
        self.requires: tuple[str, ...] = tuple(getattr(backend, "requires", ()))
        self.cases_per_shape: int = getattr(backend, "cases_per_shape", 1)
        self.fills_on_device: bool = getattr(backend, "fills_on_device", False)

    def has_dtype(self, dtype: str) -> bool:
        return dtype in getattr(self.backend, "dtypes", [dtype])

    def environment(self, device: str, dtype: str) -> dict[str, str]:
        return dict(getattr(self.backend, "environment", lambda *_: {})(device, dtype))

    def watching(self, device: str) -> Any:
        return getattr(self.backend, "watching", lambda _: contextlib.nullcontext([]))(device)

    def operators(self) -> frozenset[str]:
        """The custom operators that the last watched call has used."""
        return frozenset(getattr(self.backend, "operators", ()))

    def unwatched(self, function: Callable[[], Any]) -> Any:
        """Calls it past `watching`. A Triton launch only asks for its tensors' addresses."""
        return getattr(self.backend, "unwatched", lambda _: function())(function)

    def call(self, kernel: Any, convention: Any, values: dict[str, Any], config: Any) -> list[Any]:
        return list(getattr(self.backend, "call", call_forward)(kernel, convention, values, config))

    def placement(self, value: Any) -> object:
        return getattr(self.backend, "placement", lambda _: None)(value)

    def keeps_apart(self, device: str) -> bool:
        """Whether `to_device` is known to copy, so that a kernel cannot reach the host's array."""
        return hasattr(self.backend, "snapshot") and not device.startswith("cpu")

    def snapshot(self, values: list[Any], device: str) -> Callable[..., bool] | None:
        """What tells, on the device, whether a list of arrays has the bits that these have now.

        Given none, it looks at these again, which then have to be flat.
        """
        return self.backend.snapshot(values) if values and self.keeps_apart(device) else None

    def in_one_thread(self) -> contextlib.AbstractContextManager[object]:
        """For a call that need not wait for another thread to wake, as a backward on a GPU does."""
        return getattr(self.backend, "in_one_thread", contextlib.nullcontext)()

    def load_libraries(self, device: str) -> Iterable[object]:
        """In a spare worker. It yields after each, as the worker may be wanted by then."""
        return getattr(self.backend, "load_libraries", lambda _: ())(device)

    def free_memory(self, device: str) -> int | None:
        """In bytes, once its caches are given back. None if it is the host's, or not known."""
        return getattr(self.backend, "free_memory", lambda _: None)(device)

    def switches(self) -> dict[str, Any]:
        return dict(getattr(self.backend, "switches", dict)())

    def set_switches(self, switches: dict[str, Any]) -> None:
        if switches:
            self.backend.set_switches(switches)

    def __getattr__(self, name: str) -> Any:
        """The required members, and `view` and `allocate` where the layouts call for them."""
        if name.startswith("_") or name == "backend":  # asked for while it is being unpickled
            raise AttributeError(name)
        return getattr(self.backend, name)
