"""One guarded call of a kernel. Reproducers carry a copy of this file."""

import contextlib
import dataclasses
import random
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from ..backends.adapter import Adapter
from ..backends.convention import Convention, Misfit
from ..faults import Fault, Kind
from ..generate.layouts import GUARD, HUGE, Placed, bits, place, poison_bits

Keeping = Literal["drop", "replace", "leave", "compare"]

_REGISTERED = 2  # what numpy says of a type that another package has added
_FETCHED_BYTES = 2**19  # of a repeat's results; more are compared sooner on the device


class Call(NamedTuple):
    arguments: Mapping[str, Any]
    layouts: Mapping[str, str]
    config: Mapping[str, Any]
    poison: str
    outs: list[tuple[tuple[int, ...], str]] | None  # the shape and dtype of each part of `out`
    several: bool  # `out` is a tuple
    aliases: Mapping[int, str]  # the parts of `out` that are an input's memory
    writable: tuple[str, ...]  # the inputs that the kernel may change
    guard: int = GUARD
    convention: Convention | None = None  # without one, the arguments go by position
    mutated: tuple[str, ...] = ()  # the inputs that are judged after the call, behind the results
    results: int = 0  # how many those are, where inputs are mutated or stored into
    stores: tuple[str | None, ...] = ()  # for each result, the input that it may be left in
    must_store: bool = False
    traced: bool = False
    tuning: Mapping[str, tuple[str, ...]] = {}  # as a Case has it
    watches_launches: bool = False  # to see what each Triton launch does to its arguments
    skips_launches: bool = False  # to learn the configs of a call that would not come back
    repeats: int = 1  # at most
    repeating_seconds: float = 0.1  # a repeat that would start later needs a time limit of its own
    locks: str | None = None  # the folder of those that compile ahead for it
    more_warps_past: int | None = None  # a longer Triton block is launched with more warps
    # What to do about the one call's results that a worker can keep on its device.
    kept_results: Keeping = "drop"
    seed: int | None = None  # for the frameworks' global generators
    driver: Any = None  # its `drive` takes the Invocation, in place of one watched call


class _ByBits:
    """Unpickles as its array. numpy would copy one of a type like bfloat16 several times over."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray.view, (bits(self._array), self._array.dtype)


class Outcome(NamedTuple):
    outputs: list[np.ndarray]
    fault: Fault | None = None  # what went wrong, whatever the outputs are
    refusal: str | None = None
    note: str = ""  # what is no fault, but its caller should know
    trace: Any = None  # the path that it took through the kernel's code
    returned: tuple[np.ndarray, ...] = ()  # the outputs again, if it returns others than `out`
    launches: tuple[Any, ...] = ()  # of autotuned Triton kernels, or of all if they are watched
    launched: frozenset[str] = frozenset()  # the names of all, from whichever thread
    operators: frozenset[str] = frozenset()  # of torch.library, that it has called
    binaries: frozenset[str] = frozenset()  # that Triton has compiled for them, now or earlier
    longest_block: int = 0  # of those launches
    has_more_warps: bool = False  # than the kernel's code asked for, in one of them
    calls: int = 1
    is_as_kept: bool = False  # it has no outputs, as they have the bits of the kept results
    last: Any = None  # the outcome of the last call, if that differs from the first
    shown: Any = None  # what a driver has to tell, in place of outputs

    @property
    def has_only_outputs(self) -> bool:
        return not (self.fault or self.returned) and self.refusal is None

    @property
    def is_autotuned(self) -> bool:
        return any(launch.config for launch in self.launches)

    def __reduce__(self) -> tuple[Any, ...]:
        outputs = [_ByBits(x) if x.dtype.isbuiltin == _REGISTERED else x for x in self.outputs]
        return Outcome, (outputs, *self[1:])


def _result_parts(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


def failed(kind: Kind, message: str, cause: str = "", detail: str = "") -> Outcome:
    return Outcome([], Fault(kind, message, cause, detail=detail))


class GuardedArray:
    """An array on the device, and the means to see what a kernel did to its memory."""

    def __init__(
        self, adapter: Adapter, device: str, array: np.ndarray, layout: str, poison: str, guard: int
    ) -> None:
        self.adapter, self.array = adapter, array
        self.placed: Placed | None = None
        if layout == HUGE:
            self.value = _far_apart(adapter, device, array)
        elif adapter.has_views:
            self.placed = place(array, layout, poison, guard)
            self.before = bits(self.placed.buffer)
            if not adapter.keeps_apart(device):
                self.before = self.before.copy()
            self.buffer = adapter.to_device(self.placed.buffer, device)
            self.value = adapter.view(self.buffer, *self.placed[1:])
        else:
            self.value = adapter.to_device(array.copy(), device)
        self._placement = adapter.placement(self.value)

    def renew(self) -> "GuardedArray":
        """For a further call on the same memory. A call may have set flags."""
        if self.placed is not None:
            self.value = self.adapter.view(self.buffer, *self.placed[1:])
        return self

    def is_in_place(self) -> bool:
        return bool(self.adapter.placement(self.value) == self._placement)

    def is_as_it_was(self) -> bool:
        return bool(np.array_equal(bits(self.adapter.from_device(self.value)), bits(self.array)))

    def _rearranged(self, name: str) -> Fault | None:
        """As by x.t_() or x.data = y, which leave the memory as it was."""
        if self.is_in_place():
            return None
        after = self.adapter.from_device(self.value)
        if (after.shape, after.dtype) == (self.array.shape, self.array.dtype):
            return _mutation(name, bits(after) != bits(self.array))
        now = f"{after.dtype.name} of shape {list(after.shape)}"
        return Fault(Kind.INPUT_MUTATED, f"changed its input {name}, which is now {now}")

    def damage(self, name: str, writable: bool) -> Fault | None:
        if not writable and (rearranged := self._rearranged(name)):
            return rearranged
        if self.placed is None:
            with contextlib.suppress(RuntimeError):  # a donated array is gone, not changed
                after = self.adapter.from_device(self.value)
                if not writable and after.dtype == self.array.dtype:
                    differs = bits(after).reshape(self.array.shape) != bits(self.array)
                    return _mutation(name, differs)
            return None
        changed = bits(self.adapter.from_device(self.buffer)) != self.before
        if not changed.any():
            return None
        inside = self.placed.view(changed)
        mutation = None if writable else _mutation(name, inside)
        inside[...] = False
        if changed.any():
            at = int(changed.argmax()) - self.placed.offset
            return Fault(
                Kind.OUT_OF_BOUNDS,
                f"wrote outside {name}, which has {self.array.size} elements: "
                f"{changed.sum()} stray, the first at offset {at} from its start",
            )
        return mutation


class MadeOnDevice:
    """An argument that stands for a contiguous array."""

    def guarded(self, adapter: Adapter, device: str, poison: str, guard: int) -> GuardedArray:
        raise NotImplementedError


def _mutation(name: str, changed: np.ndarray) -> Fault | None:
    if not changed.any():
        return None
    first = ", ".join(map(str, np.argwhere(changed)[0]))
    message = f"changed its input {name}, first at {name}[{first}]"
    return Fault(Kind.INPUT_MUTATED, message, output=name)


def _far_apart(adapter: Adapter, device: str, array: np.ndarray) -> Any:
    """A copy whose last slice starts past element 2^31, though each stride may fit 32 bits."""
    strides = [stride // array.itemsize for stride in array.strides]
    axis = next((axis for axis, size in enumerate(array.shape) if size > 1), None)
    if axis is None or not array.size:
        return adapter.to_device(array.copy(), device)
    strides[axis] += (2**31 // (array.shape[axis] - 1) // 256 + 1) * 256
    length = strides[axis] * (array.shape[axis] - 1) + array.size
    buffer = adapter.allocate(length, array.dtype, device)
    view = adapter.view(buffer, array.shape, tuple(strides), 0)
    view[...] = adapter.to_device(array.copy(), device)
    return view


class LastResult:
    """A small result that is kept alive, to see whether the next call writes over it."""

    def __init__(self) -> None:
        self._parts: list[tuple[Any, bytes]] = []

    def replace(self, adapter: Adapter, result: Any, outputs: list[np.ndarray]) -> str:
        try:
            changed = any(adapter.from_device(old).tobytes() != was for old, was in self._parts)
        except (RuntimeError, TypeError):  # it was donated, or freed
            changed = False
        parts = zip(_result_parts(result), outputs, strict=False)
        self._parts = [(part, got.tobytes()) for part, got in parts if got.size <= GUARD]
        return "a call writes over the result that the one before it returned" if changed else ""


class Repeats:
    """What the repeats of one call share with it. `is_as_kept` knows an earlier call's results."""

    def __init__(self, is_as_kept: Callable[[list[Any]], bool] | None = None) -> None:
        self._is_as_kept = is_as_kept
        self.inputs: dict[str, GuardedArray] = {}  # that the kernel may not change
        self._has_their_bits: Callable[[], bool] | None = None
        self._outputs: list[np.ndarray] | None = None
        self.has_its_outputs: Callable[[list[Any]], bool] | None = None

    def share(self, adapter: Adapter, device: str, inputs: dict[str, GuardedArray]) -> None:
        if not self.inputs:
            self.inputs = inputs
            self._has_their_bits = adapter.snapshot([x.buffer for x in inputs.values()], device)

    def are_known_unchanged(self) -> bool:
        """Only damage is worth a copy on the host, where it is put into words."""
        if self._has_their_bits is None:
            return False
        return all(x.is_in_place() for x in self.inputs.values()) and self._has_their_bits()

    def fetched(self, adapter: Adapter, device: str, result: Any, is_repeated: bool) -> Outcome:
        parts = _result_parts(result)
        with contextlib.suppress(TypeError):  # `_fetch` says what is wrong with it
            if self._outputs is None and self._is_as_kept and self._is_as_kept(parts):
                return Outcome([], is_as_kept=True)
            if self._outputs and self.has_its_outputs and self.has_its_outputs(parts):
                return Outcome(self._outputs)
        outcome = _fetch(adapter, parts)
        if self._outputs is None and is_repeated:
            self._outputs = outcome.outputs
            if sum(output.nbytes for output in outcome.outputs) > _FETCHED_BYTES:
                self.has_its_outputs = adapter.snapshot(parts, device)
        return outcome


class Invocation:
    """A kernel with its arguments laid out, ready to be called."""

    def __init__(
        self,
        kernel: Callable[..., Any],
        adapter: Adapter,
        device: str,
        call: Call,
        inputs: Mapping[str, GuardedArray],
        outs: list[GuardedArray],
    ) -> None:
        self.kernel, self.adapter, self.device, self.call = kernel, adapter, device, call
        self.inputs, self.outs = inputs, outs

    def __call__(self, **changes: Any) -> Any:
        call, inputs, outs = self.call, self.inputs, self.outs
        values = {n: inputs[n].value if n in inputs else a for n, a in call.arguments.items()}
        values |= changes
        options, convention = dict(call.config), call.convention
        out = tuple(part.value for part in outs) if call.several or not outs else outs[0].value
        if call.outs is not None and convention is not None:
            values["out"] = out  # the convention has its place
            convention = convention._replace(results=None)  # it may return anything, or nothing
        elif call.outs is not None:
            options["out"] = out
        if convention is None:
            return self.kernel(*values.values(), **options)
        return self.adapter.call(self.kernel, convention, values, options)

    def split(self, result: Any) -> tuple[Any, Any]:
        """What the kernel has returned, and all that is to be judged."""
        call = self.call
        given = result if call.outs is None else [part.value for part in self.outs]
        if call.outs is not None and call.convention is not None:
            count = len(result) - len(call.convention.written)
            result, given = result[:count], given + result[count:]
        if call.mutated or call.stores:
            given = _with_written(self.adapter, call, given, self.inputs)
        return result, given

    def outcome(self, result: Any) -> Outcome:
        return _fetch(self.adapter, self.split(result)[1])


def seed_globally(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():  # or else torch would queue the request, each time
            torch.cuda.manual_seed_all(seed)


def perform(
    kernel: Callable[..., Any],
    adapter: Adapter,
    device: str,
    call: Call,
    last: LastResult | None = None,
    repeats: Repeats | None = None,
) -> Outcome:
    repeats = repeats or Repeats()
    is_first = not repeats.inputs
    try:
        inputs = {
            name: repeats.inputs[name].renew()
            if name in repeats.inputs
            else GuardedArray(
                adapter, device, a, call.layouts.get(name, ""), call.poison, call.guard
            )
            for name, a in call.arguments.items()
            if isinstance(a, np.ndarray)
        }
        fixed = {n: x for n, x in inputs.items() if x.placed and n not in call.writable}
        repeats.share(adapter, device, fixed)
        inputs |= {  # large ones, which make themselves on the device
            name: a.guarded(adapter, device, call.poison, call.guard)
            for name, a in call.arguments.items()
            if isinstance(a, MadeOnDevice)
        }
    except MemoryError:
        return Outcome([], refusal="too little free memory for this layout")
    outs = []
    for position, (shape, dtype) in enumerate(call.outs or []):
        if position in call.aliases:
            outs.append(inputs[call.aliases[position]])
            continue
        blank = np.empty(shape, dtype)
        bits(blank)[...] = poison_bits(blank.dtype, "unwritten")
        # A guard unlike any value that a stray read or an unwritten element could put there.
        poison = "huge" if call.poison == "nan" else "nan"
        outs.append(GuardedArray(adapter, device, blank, "", poison, call.guard))
    invocation = Invocation(kernel, adapter, device, call, inputs, outs)
    if call.seed is not None:
        seed_globally(call.seed)

    if is_first or outs or len(inputs) > len(fixed):
        adapter.synchronize(device)  # a kernel's own stream does not wait for those copies
    try:
        with contextlib.nullcontext([]) if call.driver else adapter.watching(device) as overruns:
            result = call.driver.drive(invocation) if call.driver else invocation()
            if isinstance(result, Outcome):
                return result
            adapter.synchronize(device)
        result, given = invocation.split(result)
        outcome = repeats.fetched(adapter, device, given, call.repeats > 1)
    except KeyboardInterrupt:
        raise
    except Misfit as error:
        return failed(error.kind, str(error))
    except BaseException as error:
        return _raised(error, adapter, device)
    if call.outs is not None:
        outcome = outcome._replace(returned=_returned(adapter, result, outs, outcome.outputs))
    elif last is not None and not call.driver:
        outcome = outcome._replace(note=last.replace(adapter, given, outcome.outputs))

    named = [(name, guarded, name in call.writable) for name, guarded in inputs.items()]
    if repeats.are_known_unchanged():
        named = [each for each in named if each[0] not in repeats.inputs]
    named += [(f"out[{i}]" if call.several else "out", x, True) for i, x in enumerate(outs)]
    damages = [Fault(Kind.OUT_OF_BOUNDS, overrun) for overrun in overruns]
    damages += filter(None, (guarded.damage(name, writable) for name, guarded, writable in named))
    damages.sort(key=lambda damage: damage.kind != Kind.OUT_OF_BOUNDS)  # a stray write comes first
    if not damages:
        return outcome
    changed = ", ".join(filter(None, (damage.output for damage in damages)))
    return Outcome(outcome.outputs, dataclasses.replace(damages[0], output=changed or None))


def _with_written(
    adapter: Adapter, call: Call, result: Any, inputs: Mapping[str, GuardedArray]
) -> list[Any]:
    """The results, and what the kernel has left in its inputs. A JAX kernel returns that too."""
    parts = [] if result is None else _result_parts(result)
    if call.mutated and not adapter.has_views and len(parts) != call.results:
        return parts
    if not call.results or len(parts) == call.results + len(call.mutated):
        parts = parts[: call.results]  # it hands back what it has written, as x.add_() does
    parts = parts or [None] * len(call.stores)
    for position, name in enumerate(call.stores[: len(parts)]):
        if name is not None and (
            parts[position] is None or (call.must_store and inputs[name].is_as_it_was())
        ):
            parts[position] = inputs[name].value
    return parts + [inputs[name].value for name in call.mutated]


def _returned(
    adapter: Adapter, result: Any, outs: list[GuardedArray], outputs: list[np.ndarray]
) -> tuple[np.ndarray, ...]:
    """`outputs` as a caller would get them who used the result. Empty if they are the same."""
    parts = _result_parts(result)
    if any(part is out.value for part in parts for out in outs) and len(parts) != len(outs):
        return ()  # it returns `out` with something else, such as statistics
    seen = list(outputs)
    for number, (part, out, written) in enumerate(zip(parts, outs, outputs, strict=False)):
        if part is out.value or not hasattr(part, "shape"):
            continue
        for got in _fetch(adapter, part).outputs:
            # An array of another shape or type is something else, such as a row's maximum.
            alike = (got.shape, got.dtype) == (written.shape, written.dtype)
            if alike and got.tobytes() != written.tobytes():
                seen[number] = got
    return () if all(a is b for a, b in zip(seen, outputs, strict=True)) else tuple(seen)


def _fetch(adapter: Adapter, result: Any) -> Outcome:
    outputs = []
    for part in _result_parts(result):
        try:
            outputs.append(np.asarray(adapter.from_device(part), order="C"))
        except TypeError as error:
            return failed(Kind.SHAPE, f"returned {type(part).__name__}, but {error}")
    return Outcome(outputs)


def _raised(error: BaseException, adapter: Adapter, device: str) -> Outcome:
    name = type(error).__name__
    # By name, as a reproducer has only a stand-in. Compilers have an Unsupported too.
    bases = (f"{base.__module__}.{base.__name__}" for base in type(error).__mro__)
    if "diffcheck.errors.Unsupported" in bases:
        return Outcome([], refusal=str(error))
    own_frames = error.__traceback__.tb_next if error.__traceback__ else None
    detail = "".join(traceback.format_exception(type(error), error, own_frames, limit=-4))
    headline = next(iter(str(error).strip().splitlines()), "")[:300]
    if isinstance(error, SystemExit):
        return failed(Kind.CRASH, f"called exit({error.code!r})", name, detail)
    try:
        adapter.synchronize(device)
    except Exception:
        # An illegal access fails every later call in this process.
        return failed(Kind.CRASH, f"broke the device's context: {headline}", "context", detail)
    return failed(Kind.EXCEPTION, f"raised {name}: {headline}".rstrip(": "), name, detail[-4000:])
