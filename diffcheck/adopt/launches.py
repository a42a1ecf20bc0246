"""A test's Triton launches: each runs between guard bands, in a config that we choose."""

import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..generate.case import Tuning
from ..oracle.replay.aten_binding import tensors_in
from ..oracle.replay.torch_internals import watching_compiled_graphs, without_dispatch_modes
from ..run.triton_internals import (
    counting_loads,
    intercepting,
    ir_of,
    kernel_name,
    named_arguments,
    source_of,
    specialisation,
)
from ..run.tuned_call import Launcher
from .dataflow import OPAQUE, Dataflow
from .graph import Arithmetic, Origin, flat_of, have_same_bits
from .memory import is_plain
from .stop import OutOfTime

_GUARD = 2**14  # bytes on each side; a multiple of any alignment that a kernel may count on
_MOST_LOADS = 5000  # under Triton's interpreter, which takes about a millisecond for each
_PRODUCT = re.compile(r"tt\.dot.*")
_OPERAND_TYPES = {"xbf16>": "bfloat16", "xf16>": "float16", "inputPrecision = tf32 ": "tf32"}


class _Banded:
    """A copy of one block of memory, between two guard bands."""

    def __init__(self, name: str, tensor: Any) -> None:
        self.name, self.tensor = name, tensor
        self._own = flat_of(tensor).view(torch.uint8)
        # NaN spreads to whatever reads it. An index of 1 points nowhere dangerous.
        is_float = tensor.dtype.to_real().is_floating_point
        self._band = torch.full((_GUARD,), 0xFF * is_float, dtype=torch.uint8, device=tensor.device)
        self._band[:: tensor.element_size()] = 0xFF if is_float else 1
        if is_float and tensor.element_size() > 1:
            self._band[:: tensor.element_size()] = 0xDA  # unlike the NaN of unwritten memory
        self._buffer = torch.cat([self._band, self._own, self._band])
        self._inside = self._buffer[_GUARD : _GUARD + len(self._own)]

    def moved(self, tensor: Any) -> Any:
        offset = _GUARD // tensor.element_size() + tensor.storage_offset()
        storage = self._buffer.untyped_storage()
        return tensor.new_empty(0).set_(storage, offset, tensor.shape, tensor.stride())

    def untouched(self) -> list[Any]:
        """The band before, the memory itself and the band behind."""
        parts = self._buffer[:_GUARD], self._inside, self._buffer[-_GUARD:]
        return list(map(have_same_bits, parts, (self._band, self._own, self._band)))

    def copy_back(self) -> None:
        self._own.data.copy_(self._inside)  # autograd does not see a kernel's writes either


class Launches(Launcher):
    """With `skips`, no kernel runs. `deadline` is by `time.monotonic`."""

    def __init__(
        self,
        flow: Dataflow,
        tuning: Tuning,
        skips: bool,
        deadline: float,
        undo: contextlib.ExitStack,
    ) -> None:
        super().__init__(undo, tuning, skips)
        self._flow, self._deadline = flow, deadline
        self.stray_writes: list[str] = []
        self.compiled_for: set[str] = set()
        self.constants: set[int] = set()
        self.loads = 0
        self.has_empty_argument = False

    def plain(self, kernel: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return self._launched(kernel, functools.partial(super().plain, kernel, run), args, kwargs)

    def tuned(self, tuner: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return self._launched(tuner, functools.partial(super().tuned, tuner, run), args, kwargs)

    def _launched(self, kernel: Any, launch: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        flow = self._flow
        if time.monotonic() > self._deadline:
            raise OutOfTime
        if not flow.is_recording:
            return launch(args, kwargs)
        flow.stack.note_launch()
        arguments = named_arguments(kernel, args, kwargs)
        with flow.paused(), without_dispatch_modes():
            with flow.within_limits():
                tensors = {n: t for name, a in arguments.items() for n, t in _tensors(name, a)}
                flow.note_sizes(list(tensors.values()))
                self.has_empty_argument |= not all(map(torch.numel, tensors.values()))
                parents = [flow.memory.view(tensor).node for tensor in tensors.values()]
            if flow.has_given_up:
                return launch(args, kwargs)
            result, written = self._guarded(kernel, launch, args, kwargs, tensors)
            if flow.device != "cpu":
                self._note_compiled(kernel_name(kernel), specialisation(kernel, arguments))
            if not flow.has_given_up:
                flow.layouts.note_launch(list(tensors.values()), parents, written)
                with flow.within_limits():
                    flow.wrote(written, parents, _arithmetic_of(source_of(kernel), ir_of(result)))
        return result

    def _note_compiled(self, name: str, compiled_for: str) -> None:
        configs = {launch.kernel: launch.config for launch in self.launches}
        self.compiled_for.add(f"{name} {compiled_for} {configs.get(name)}")
        # Any integer that is 1, or a multiple of 16, shows as that.
        self.constants |= {int(part) for part in compiled_for.split(",") if part.isdigit()} - {
            1,
            16,
        }

    def _guarded(
        self,
        kernel: Any,
        launch: Callable[..., Any],
        args: Any,
        kwargs: Any,
        tensors: dict[str, Any],
    ) -> tuple[Any, list[Any]]:
        """Returns what the launch does, and the tensors that it wrote."""
        # A descriptor has its tensor's address inside it.
        fixed = {_address(x): x for name, x in tensors.items() if name.endswith(".base")}
        banded: dict[int, _Banded] = {}
        for name, tensor in tensors.items():
            if _address(tensor) not in (0, *fixed, *banded) and not tensor.is_pinned():
                banded[_address(tensor)] = _Banded(name, tensor)

        def moved(value: Any) -> Any:
            if type(value) in (tuple, list):
                return type(value)(map(moved, value))
            is_banded = (
                isinstance(value, torch.Tensor) and is_plain(value) and _address(value) in banded
            )
            return banded[_address(value)].moved(value) if is_banded else value

        result = launch(moved(tuple(args)), {name: moved(value) for name, value in kwargs.items()})
        memory = self._flow.memory
        answers = [
            answer.to(self._flow.device) for b in banded.values() for answer in b.untouched()
        ]
        flags, written = iter(torch.stack(answers).tolist() if answers else ()), []
        for each in banded.values():
            before, inside, behind = next(flags), next(flags), next(flags)
            if not (before and behind):
                where = "past the end" if before else "before the start"
                shape = list(each.tensor.shape)
                self.stray_writes.append(
                    f"{kernel_name(kernel)} wrote {where} of {each.name}, which has shape {shape}"
                )
            if not inside:
                each.copy_back()
            node = memory.known(each.tensor)
            if not inside or (node and node.origin is Origin.BLANK):
                written.append(each.tensor)
        for tensor in fixed.values():
            node = memory.known(tensor)
            if node is None or node.data is None or not have_same_bits(node.data, flat_of(tensor)):
                written.append(tensor)
        return result, written

    def count_load(self, to_come: float) -> None:
        self.loads += 1
        if self.loads + to_come > _MOST_LOADS and not self._flow.has_given_up:
            self._flow.give_up()

    def compiled_graph(self, run: Callable[[Any], Any], inputs: Any) -> Any:
        """What torch.compile has made is one kernel."""
        flow = self._flow
        if not flow.is_recording:
            return run(inputs)
        flow.stack.note_launch()
        given = list(filter(is_plain, tensors_in(inputs)))
        with flow.paused():
            with flow.within_limits():
                flow.note_sizes(given)
                parents = [flow.memory.view(tensor).node for tensor in given]
            result = run(inputs)
            if flow.has_given_up:
                return result
            kept = {
                _address(tensor)
                for tensor, node in zip(given, parents, strict=True)
                if node.data is None or have_same_bits(node.data, flat_of(tensor))
            }
            results = filter(is_plain, [*given, *tensors_in(result)])
            with flow.within_limits():
                flow.wrote([x for x in results if _address(x) not in kept], parents, OPAQUE)
        self.compiled_for.add(f"graph {id(getattr(run, '__self__', run))}")
        return result


@contextlib.contextmanager
def watching_launches(
    flow: Dataflow, tuning: Tuning, skips: bool, deadline: float
) -> Iterator[Launches]:
    with contextlib.ExitStack() as undo:
        launches = Launches(flow, tuning, skips, deadline, undo)
        undo.enter_context(intercepting(launches))
        undo.enter_context(counting_loads(launches.count_load))
        undo.enter_context(watching_compiled_graphs(launches.compiled_graph))
        yield launches


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (tuple, list)):
        for position, part in enumerate(value):
            yield from _tensors(f"{name}[{position}]", part)
    elif isinstance(value, torch.Tensor):
        if is_plain(value):
            yield name, value
    elif isinstance(base := getattr(value, "base", None), torch.Tensor):
        yield from _tensors(f"{name}.base", base)


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


@functools.lru_cache(maxsize=256)
def _arithmetic_of(source: str, ir: str) -> Arithmetic:
    """The interpreter has no IR."""
    lines = _PRODUCT.findall(ir)
    types = {name for sign, name in _OPERAND_TYPES.items() if any(sign in line for line in lines)}
    if types - {"tf32"} and all("xf32> *" not in line for line in lines):
        types.discard("tf32")  # it is printed for 16-bit operands too
    has_products = bool(lines) or (not ir and ".dot(" in source)
    return Arithmetic(frozenset(types or ["float32"] * has_products))
