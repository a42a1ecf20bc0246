"""A solution as a kernel: loaded apart, and called as a grader would. Reproducers carry a copy."""

import contextlib
import dataclasses
import fcntl
import hashlib
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from ...backends.convention import Misfit, leaves
from ...backends.torch_backend import TorchBackend
from ...backends.torch_call import in_one_step
from ...backends.torch_memory import as_bytes
from ...faults import Kind
from .file_log import LOG_VARIABLE, watch_files
from .imports import import_from
from .launches import profiled
from .patches import Patches, hooked_into_torch

_THREAD_SECONDS = 1.0
_COPIED_BYTES = 2**21


@dataclasses.dataclass(eq=False, kw_only=True)
class Solution:
    """None of its code runs until it is called or unpickled, which happens in a worker."""

    CARRIED: ClassVar[tuple[str, ...]] = (
        *(each.__module__ for each in (Patches, profiled, watch_files, import_from)),
        __name__,
    )

    file: Path
    problem: Path
    device: str
    # Of the axes in memory, for each input that the problem does not make contiguous.
    orders: Mapping[int, Sequence[int]] = dataclasses.field(default_factory=dict)
    profiles: bool = False  # each call, as one has been seen to leave work on another stream

    def __post_init__(self) -> None:
        self.target: Any = None
        # Whether the last result was also that of the call before it. None while nobody asks.
        self.repeated_itself: bool | None = None
        self._switches: dict[str, Any] = {}

    def build(self, folder: Path) -> Any:
        """What is to be called. `folder` is this solution's own, and is kept."""
        raise NotImplementedError

    def invoke(self, arguments: Sequence[Any]) -> Any:
        raise NotImplementedError

    def laid_out(self, arguments: Sequence[Any]) -> list[Any]:
        arguments = list(arguments)
        for position, order in self.orders.items():
            back = sorted(range(len(order)), key=order.__getitem__)
            arguments[position] = arguments[position].permute(*order).contiguous().permute(*back)
        return arguments

    def fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __reduce__(self) -> tuple[Any, ...]:
        return _revived, (type(self), self.fields())

    def loaded(self) -> Self:
        if self.target is None:
            self._patches, self._threads = Patches(), set(threading.enumerate())
            if LOG_VARIABLE in os.environ:
                watch_files()
            sys.path.append(str(self.problem.parent))
            import_from(self.file.parent)
            try:
                with _own_build_folder(self.file) as folder:
                    self.target, self._files = self.build(folder), (str(self.file), str(folder))
            finally:
                self._patches.undo()
            # Such as TF32: they hold for the solution, and never for its reference.
            self._switches = TorchBackend().switches()
        return self

    def __call__(self, *arguments: Any) -> Any:
        import torch

        TorchBackend().set_switches(self.loaded()._switches)
        self._switches = {}
        try:
            with torch.no_grad():
                threads = set(threading.enumerate())
                earlier = self._on_other_values(arguments)
                result = self._finished(lambda: self.invoke(arguments), threads)
                if self.repeated_itself is not None:
                    self.repeated_itself = bool(earlier) and same_bits(earlier, _dense(result))
        finally:
            self._patches.undo()
        if names := list(dict.fromkeys(self._patches.found)):
            raise Misfit(f"replaced {', '.join(names)}, which others call too", Kind.TAMPERING)
        if hook := hooked_into_torch(self._files):
            raise Misfit(f"made torch call its {hook} for every model", Kind.TAMPERING)
        return result

    def has_changed_its_process(self) -> bool:
        self._patches.undo()
        started = set(threading.enumerate()) - self._threads
        return bool(started or self._patches.found or hooked_into_torch(self._files))

    def _on_other_values(self, arguments: Sequence[Any]) -> list[Any]:
        """A call on the same tensors, after which a cache by address or shape is out of date."""
        kept = in_one_step(_with_copies, arguments)
        try:
            in_one_step(_fill_otherwise, kept)
            result = self.invoke(arguments) if kept else None
            TorchBackend().synchronize(self.device)
            return [] if self.repeated_itself is None else _copies(result)
        except Exception:  # these values need not be valid
            return []
        finally:
            for tensor, own in kept:
                tensor.copy_(own)

    def _finished(self, call: Callable[[], Any], threads: set[threading.Thread]) -> Any:
        """The result has to be whole when the caller's stream gets to it."""
        result, launches = profiled(call, self.device) if self.profiles else (call(), None)
        if launches and launches.unjoined:
            running = launches.unjoined[0][:80]
            raise Misfit(f"left {running} running on another stream", Kind.UNFINISHED)
        started = set(threading.enumerate()) - threads
        if self.device == "cpu" and not started:
            return result
        early = in_one_step(_copies, result)
        for thread in started:
            thread.join(_THREAD_SECONDS)
        self._patches.undo()
        TorchBackend().synchronize(self.device)
        if not in_one_step(lambda: same_bits(early, _dense(result))):
            where = "thread" if started else "stream"
            raise Misfit(f"returned while another {where} was writing its result", Kind.UNFINISHED)
        return result


def _revived(kind: type[Solution], fields: dict[str, Any]) -> Solution:
    return kind(**fields).loaded()


def run_as_module(file: Path, name: str, /, **given: Any) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(given, __file__=str(file))
    exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    return module


@contextlib.contextmanager
def _own_build_folder(file: Path) -> Iterator[Path]:
    """torch keeps extensions by name alone, and many solutions choose the same names."""
    import torch

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    builder = repr((str(file), torch.__version__, sys.prefix)).encode()
    folder = cache / "diffcheck" / "builds" / hashlib.sha256(builder).hexdigest()[:24]
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["TORCH_EXTENSIONS_DIR"] = str(folder)
    os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"  # where pip puts ninja
    with (folder / "in use").open("w") as claim:
        fcntl.flock(claim, fcntl.LOCK_EX)
        # A killed build leaves its lock, and torch would wait for ever.
        for lock in folder.glob("*/lock"):
            lock.unlink()
        yield folder


def _dense(tree: Any) -> list[Any]:
    """Subclasses are left alone, as looking at one may be what makes it compute."""
    import torch

    tensors = (leaf for _, leaf in leaves(tree) if type(leaf) is torch.Tensor)
    return [x for x in tensors if x.layout == torch.strided and not (x.is_meta or x.is_nested)]


def _copies(tree: Any) -> list[Any]:
    return [x.clone() for x in _dense(tree)]


def _with_copies(arguments: Sequence[Any]) -> list[tuple[Any, Any]]:
    floats = (x for x in _dense(arguments) if x.is_floating_point() and x.element_size() > 1)
    return [(x, x.clone()) for x in floats]


def _fill_otherwise(pairs: list[tuple[Any, Any]]) -> None:
    for tensor, own in pairs:
        tensor.copy_(own.flip(list(range(own.ndim))) * 0.5)


def same_bits(first: Sequence[Any], second: Sequence[Any]) -> bool:
    import torch

    def are_equal(a: Any, b: Any) -> bool:
        # A copy need not wait for a turn on a GPU that others use too, and a comparison there does.
        return torch.equal(a.cpu(), b.cpu()) if len(a) <= _COPIED_BYTES else torch.equal(a, b)

    pairs = map(are_equal, map(as_bytes, first), map(as_bytes, second))
    return len(first) == len(second) and all(pairs)
