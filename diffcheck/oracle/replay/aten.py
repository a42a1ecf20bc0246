"""The front end for torch references."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.fx.experimental.symbolic_shapes  # a backward imports it, which takes half a second
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...backends import get_backend
from ...backends.convention import SECOND_FORWARD, Convention
from ...backends.torch_call import call_torch, torch_backward, torch_forward, with_parameters
from ...dtypes import FLOATS
from ...generate.repeated import Repeated
from ...generate.seeds import DRAWS
from ...run.cores import is_gpu_busy
from ..points import marking
from .arrays import Arrays
from .aten_arrays import TorchArrays, tensor_of
from .aten_draws import Draws
from .aten_higher_order import uncompiled
from .aten_indices import IndicesInRange
from .aten_recorder import Recorder
from .aten_sizes import SmallStepsOnly, TooLarge
from .aten_tape import Tape
from .recording import Arguments, Described, FrontEnd, Recording, Unreplayable

_LARGE = 2**21  # elements of input, past which a shape is found without computing
_LIGHT, _LIGHT_ON_A_BUSY_GPU = 2**14, 2**19  # elements of work in one step
_ARRAYS = (np.ndarray, Repeated)


class _NoEscapes(torch.overrides.TorchFunctionMode):
    """Refuses a reference that computes where no recording can follow."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("numpy", "__array__", "tolist", "__dlpack__") and args[0].is_floating_point():
            raise Unreplayable(
                f"takes floats out of torch by {name}(), where they cannot be replayed in float64"
            )
        return func(*args, **(kwargs or {}))


class TorchFrontEnd(FrontEnd):
    def __init__(self, reference: Any, device: str) -> None:
        self._reference, self._device = reference, device
        self.arrays: Arrays = TorchArrays(device)
        self._on_host = self.arrays if device == "cpu" else TorchArrays("cpu")
        self._has_fused_rnn = False
        self._opaque: set[Any] = set()  # custom operators
        self._runs_on_meta: bool | None = None

    def arrays_for(self, recording: Recording) -> Arrays:
        """On few elements a CPU is done before a GPU has begun, and waits for no other process."""
        assert isinstance(recording, Tape)
        most = _LIGHT_ON_A_BUSY_GPU if is_gpu_busy() else _LIGHT
        is_light = all(elements <= most for _, elements in recording.work)
        return self._on_host if is_light and recording.runs_anywhere else self.arrays

    def use_one_core(self, alone: bool) -> None:
        usual = _threads()
        if torch.get_num_threads() != (wanted := 1 if alone else usual):
            torch.set_num_threads(wanted)

    def _values(
        self, convention: Convention, arguments: Arguments, meta: bool = False
    ) -> dict[str, Any]:
        def tensor(array: np.ndarray | Repeated) -> Any:
            if meta:
                dtype = getattr(torch, array.dtype.name)
                return torch.empty(array.shape, dtype=dtype, device="meta")
            return tensor_of(array, self._device)

        values = {n: tensor(a) if isinstance(a, _ARRAYS) else a for n, a in arguments.items()}
        return with_parameters(self._reference, convention, values | {SECOND_FORWARD: False})

    def _forward(
        self, convention: Convention, arguments: Arguments, *modes: Any, meta: bool = False
    ) -> dict[Any, Any]:
        def call() -> dict[Any, Any]:
            values = self._values(convention, arguments, meta)
            with contextlib.ExitStack() as stack:
                for mode in modes:
                    stack.enter_context(mode())
                return torch_forward(self._reference, convention, values, {})

        return uncompiled(call)

    def describe(self, convention: Convention, arguments: Arguments) -> dict[Any, Described]:
        def results(*modes: Any, meta: bool = False) -> dict[Any, Described]:
            # A fused kernel may take sizes that make no sense.
            found = self._forward(convention, arguments, self._unfused, *modes, meta=meta)
            for part in found.values():
                if not isinstance(part, torch.Tensor):
                    raise Unreplayable(f"returns {type(part).__name__}, which is no tensor")
            return {n: (tuple(x.shape), _dtype_name(x)) for n, x in found.items()}

        if self._runs_on_meta is False:
            return results(IndicesInRange)
        if sum(math.prod(getattr(a, "shape", ())) for a in arguments.values()) <= _LARGE:
            with contextlib.suppress(TooLarge):
                return results(IndicesInRange, SmallStepsOnly)
        if self._runs_on_meta:
            return results(meta=True)
        with contextlib.suppress(Exception):  # it may need values, or hold tensors of its own
            described, self._runs_on_meta = results(meta=True), True
            return described
        described, self._runs_on_meta = results(IndicesInRange), False
        return described

    def differentiable(self, convention: Convention, arguments: Arguments) -> list[Any]:
        results = self._forward(convention, arguments)
        if not any(result.requires_grad for result in results.values()):
            return []
        # A detached result gets an upstream gradient too, which a kernel must not let through.
        return [n for n, x in results.items() if x.requires_grad or _dtype_name(x) in FLOATS]

    def own(self, convention: Convention, arguments: Arguments) -> list[np.ndarray]:
        def call() -> list[Any]:
            values = self._values(convention, arguments)
            if not convention.is_random:
                return call_torch(self._reference, convention, values, {})
            with self._unfused(), Draws(arguments.get(DRAWS)):
                return call_torch(self._reference, convention, values, {})

        return [get_backend("torch").from_device(output) for output in uncompiled(call)]

    def evidence(self, convention: Convention, arguments: Arguments) -> list[np.ndarray]:
        arrays = (a for a in arguments.values() if isinstance(a, _ARRAYS))
        may_index = self._device != "cpu" and any(a.dtype.kind in "iu" for a in arrays)
        with IndicesInRange() if may_index else contextlib.nullcontext():
            return self.own(convention, arguments)

    def vetted(self, convention: Convention, arguments: Arguments) -> list[list[np.ndarray]]:
        self._forward(convention, arguments, _NoEscapes)
        return [self.own(convention, arguments)]

    def record(self, convention: Convention, arguments: Arguments, nudge: float = 0.0) -> Recording:
        return uncompiled(lambda: self._recorded(convention, arguments, nudge))

    def _recorded(self, convention: Convention, arguments: Arguments, nudge: float) -> Recording:
        tape, values = Tape(arguments), self._values(convention, arguments)
        given = {name: values[name] for name, a in arguments.items() if isinstance(a, _ARRAYS)}
        recorder, opaque = Recorder(tape, given, nudge, self._opaque), len(self._opaque)
        recorder.draws = Draws(arguments.get(DRAWS)) if convention.is_random else None
        with self._unfused(), recorder, marking(recorder.mark):
            results = torch_forward(self._reference, convention, values, {})
            outputs = [*results.values(), *(values[name] for name in convention.written)]
            recorder.in_backward = True
            outputs += torch_backward(convention, values, results) if convention.upstream else []
        if len(self._opaque) > opaque:
            return self._recorded(convention, arguments, nudge)
        if not self._has_fused_rnn and any("_rnn" in name for name in tape.unknown):
            self._has_fused_rnn = True
            return self._recorded(convention, arguments, nudge)
        tape.outputs = [recorder.slot_of(output) for output in outputs]
        tape.needs_replay = any(entry.step.point for entry in tape.entries)
        tape.dtypes = [_dtype_name(output) for output in outputs]
        slots, stored = tape.inputs.items(), tape.stored_into
        tape.written = [n for n, slot in slots if slot in stored or values[n] is not given[n]]
        return tape

    @contextlib.contextmanager
    def _unfused(self) -> Iterator[None]:
        """Fused attention and RNNs hide their sums, and have no form in float64."""
        backends: Any = torch.backends
        with contextlib.ExitStack() as restore:
            restore.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
            backends.mha.set_fastpath_enabled(False)
            if self._has_fused_rnn:
                for library in (backends.cudnn, backends.mkldnn):
                    restore.callback(setattr, library, "enabled", library.enabled)
                    library.enabled = False
            with sdpa_kernel(SDPBackend.MATH):
                yield


@functools.cache
def _threads() -> int:
    """As this process had them at first."""
    return torch.get_num_threads()


def _dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.").replace("float4_e2m1fn_x2", "uint8")
