"""Puts the ATen operations of a torch call on a tape, its backward included."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ...dtypes import LOW_BIT_FLOATS, limits
from ..points import Point
from . import aten_steps
from .aten_binding import as_recorded, bound, or_else, template_of, tensors_in, written_by
from .aten_draws import Draws, draws
from .aten_float64 import IN_FLOAT64
from .aten_higher_order import PlainForms
from .aten_indices import (
    UNCHECKED,
    indexings,
    lowest_index,
    require_in_range,
    segmentings,
    segments_of,
)
from .aten_tape import FLOAT_NAMES, Entry, Tape, widened
from .recording import IsRandom, Unreplayable, chosen_from
from .rules import CAST, EXACT, EXP, JUMP, MULTIPLY, OPAQUE, TO_CODE, UNKNOWN, Step, Way
from .torch_internals import (
    DispatchMode,
    aliasing_of,
    device_kernel,
    implicit_parts,
    map_leaves,
    returns_tensors,
)

_MARK = "_diffcheck_slot"
_NAMES = FLOAT_NAMES | {torch.complex64: "float32", torch.complex128: "float64"}


class Recorder(DispatchMode):
    """`opaque` holds the custom operators whose steps do not show. A call may add to it, and has
    then to be recorded again."""

    def __init__(
        self, tape: Tape, tensors: Mapping[str, Any], nudge: float, opaque: set[Any]
    ) -> None:
        super().__init__()
        self.tape, self._nudge, self._given, self._opaque = tape, nudge, tensors, opaque
        self.in_backward = False
        self.draws: Draws | None = None  # without these, a random operation is refused
        self._in_narrow_composite = self._in_custom = False
        self._depth = 0
        self._token = object()
        self._point: Point | None = None
        self._recast: list[tuple[tuple[int, Any], tuple[int, Any]]] = []  # slots and their types
        self._just_allocated: tuple[Any, Any] | None = None  # with its call site
        self._sites: Counter[Any] = Counter()
        self._origins: dict[int, frozenset[str]] = {}  # the arguments behind each integer slot
        for name, tensor in tensors.items():
            slot = tape.inputs[name] = self._new_slot(tensor)
            if not tensor.is_floating_point() and tensor.dtype != torch.bool:
                self._origins[slot] = frozenset([name])

    def mark(self, x: Any, point: Point) -> Any:
        if not (isinstance(x, torch.Tensor) and x.is_floating_point()):
            return x
        self._point = point
        return x.clone()

    def slot_of(self, tensor: Any) -> int:
        token, slot = getattr(tensor, _MARK, (None, 0))
        if token is not self._token:
            slot = self._new_slot(tensor)
            self.tape.constants[slot] = tensor.detach().clone()
        return int(slot)

    def _new_slot(self, tensor: Any, view_of: int | None = None) -> int:
        memory, slot = self.tape.memory, len(self.tape.memory)
        memory.append(slot if view_of is None else memory[view_of])
        setattr(tensor, _MARK, (self._token, slot))
        return slot

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = aten_steps.name_of(func)
        if self._just_allocated:
            self._notice_filling(func, args)
        if name == "local_scalar_dense":
            return self._read(func, args[0])
        if name == "detach":  # autograd does this to all that it saves
            alias = func(*args)
            setattr(alias, _MARK, (self._token, self.slot_of(args[0])))
            return alias
        if not returns_tensors(func):
            return func(*args, **kwargs)
        if (parts := implicit_parts(func)) is not None:
            return self._within(False, lambda: parts(*args, **kwargs))
        written, is_view = aliasing_of(func)
        if aten_steps.is_custom(func) and func not in self._opaque:
            return self._custom(func, args, kwargs)
        rule = EXACT if is_view else aten_steps.rule_of(func, args, kwargs)
        if rule is None and torch.Tag.inplace_view in func.tags:
            rule = EXACT
        if name == "view" and isinstance(args[1], torch.dtype) and args[1] != args[0].dtype:
            return self._bits_viewed(func, *args)
        if rule is None and draws(func, args):
            if (pinned := self.draws) is None:
                raise IsRandom(name)
            return self._within(False, lambda: pinned.drawn(func, args, kwargs))
        if written and (rule is None or rule.way is not Way.EXACT):
            done = self._out_of_place(func, written, args, kwargs)
            if done is not NotImplemented:
                return done
        if rule is None and (done := self._decomposed(func, args, kwargs)) is not NotImplemented:
            return done
        if rule is None and torch.Tag.pointwise not in func.tags:
            self.tape.unknown.add(str(func.overloadpacket))
            rule = OPAQUE
            if written:
                return self._on_copies(func, name, args, kwargs)
        if rule is OPAQUE:
            args = self._within(False, lambda: aten_steps.prepared(name, args))
        if (rule is MULTIPLY or rule is EXP) and not (self._depth or self.in_backward):
            site = _call_site()
            self._sites[site] += 1
            self.tape.looped |= self._sites[site] > 1
        returned = self._record(func, name, rule or UNKNOWN, args, kwargs)
        if name == "empty" and not self._in_custom:
            self._just_allocated = (returned, _call_site())
        return returned

    def _notice_filling(self, func: Any, args: Any) -> None:
        """Inside one call, torch makes a tensor of a list by writing straight into an empty one."""
        assert self._just_allocated is not None
        (tensor, site), self._just_allocated = self._just_allocated, None
        is_read = not aliasing_of(func)[0] and any(x is tensor for x in tensors_in(args))
        if is_read and site == _call_site():
            self.tape.entries.pop()
            delattr(tensor, _MARK)  # so it counts as a constant

    def _custom(self, func: Any, args: Any, kwargs: Any) -> Any:
        tape, tensors = self.tape, tensors_in([*args, *kwargs.values()])
        given, first = [self.slot_of(tensor) for tensor in tensors], len(tape.entries)
        stored, tape.stored_into = tape.stored_into, set()
        was_in_custom, self._in_custom = self._in_custom, True
        with self:
            returned = device_kernel(func, any(x.is_cuda for x in tensors))(*args, **kwargs)
        self._in_custom = was_in_custom
        targets = {tape.memory[self.slot_of(x)] for x in written_by(func, args, kwargs)}
        results = [self.slot_of(result) for result in tensors_in(returned)]
        if not (tape.shows(first, given, results) and (not targets or targets & tape.stored_into)):
            self._opaque.add(func)
        tape.stored_into |= stored
        return returned

    def _on_copies(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """An operation without a rule that stores, as one that returns what it would store."""

        def copied(*args: Any, **kwargs: Any) -> list[Any]:
            args, kwargs = map_leaves(_copy, (args, kwargs))
            returned = func(*args, **kwargs)
            return [*written_by(func, args, kwargs), *tensors_in(returned)]

        targets = written_by(func, args, kwargs)
        returned = func(*map_leaves(_copy, args), **map_leaves(_copy, kwargs))
        results = self._record(func, name, OPAQUE, args, kwargs, copied)
        with self:
            for target, result in zip(targets, results, strict=False):
                target.copy_(result)
        others = iter(results[len(targets) :])
        return map_leaves(lambda x: next(others) if isinstance(x, torch.Tensor) else x, returned)

    def _bits_viewed(self, func: Any, tensor: Any, dtype: Any) -> Any:
        """In float64 the two share no memory, so each store into one is copied to the other."""
        viewed, source = func(tensor, dtype), self.slot_of(tensor)
        slot = self._new_slot(viewed)
        function = _bit_cast(tensor.dtype, dtype)
        self.tape.entries.append(Entry("view", Step(JUMP, None), function, [source], [slot]))
        self._recast.append(((source, tensor.dtype), (slot, dtype)))
        return viewed

    def _copy_to_recast(self, stored: set[int]) -> None:
        tape = self.tape
        for pair in self._recast:
            for (source, old), (target, new) in (pair, pair[::-1]):
                if tape.memory[source] in stored:
                    tape.stored_into.add(tape.memory[target])
                    store = functools.partial(_store, _bit_cast(old, new))
                    entry = Entry("copy", Step(EXACT, None), store, [target, source], [])
                    tape.entries.append(entry)

    def _read(self, func: Any, tensor: Any) -> Any:
        number, slot = func(tensor), self.slot_of(tensor)
        if not isinstance(number, float):
            entry = Entry("item", Step(EXACT, None), tuple, [slot], [], read=number)
            self.tape.entries.append(entry)
        elif slot not in self.tape.constants:
            unit = limits(_NAMES[tensor.dtype]).unit
            self.tape.read_unit = max(self.tape.read_unit, unit)
            return number * (1 + self._nudge)
        return number

    def _within(self, narrow: bool, function: Callable[[], Any]) -> Any:
        before = self._in_narrow_composite
        self._in_narrow_composite, self._depth = before or narrow, self._depth + 1
        try:
            with self:
                return function()
        finally:
            self._in_narrow_composite, self._depth = before, self._depth - 1

    def _decomposed(self, func: Any, args: Any, kwargs: Any) -> Any:
        parts = aten_steps.composite(func)
        if parts is None:
            return NotImplemented
        narrow = any(getattr(arg, "dtype", None) in (torch.float16, torch.bfloat16) for arg in args)
        return self._within(narrow, lambda: parts(*args, **kwargs))

    def _out_of_place(self, func: Any, written: Any, args: Any, kwargs: Any) -> Any:
        """An operation that computes and stores, as one that computes and one that stores."""
        name = func.__name__.partition(".")[0]
        targets = [args[at] if at < len(args) else kwargs[key] for at, key in written]
        rest = {key: value for key, value in kwargs.items() if key not in dict(written).values()}
        plain = _without_store(func, name, has_out=len(rest) < len(kwargs))
        if plain is None:
            return NotImplemented

        def compute_and_store() -> Any:
            results = plain(*args, **rest) if len(targets) > 1 else [plain(*args, **rest)]
            for target, result in zip(targets, results, strict=True):
                if target.shape != result.shape and not name.endswith("_"):
                    target.resize_(result.shape)
                target.copy_(result)
            return tuple(targets) if len(targets) > 1 else targets[0]

        return self._within(False, compute_and_store)

    def _record(
        self, func: Any, name: str, rule: Any, args: Any, kwargs: Any, pure: Any = None
    ) -> Any:
        """`pure` stands for the operation, if that must not store."""
        tape = self.tape
        tensors: list[Any] = []
        positional = template_of(args, tensors)
        wide = func if aten_steps.is_custom(func) else IN_FLOAT64.get(name, func)
        named = {key: template_of(arg, tensors) for key, arg in kwargs.items()}
        if str(named.get("device", "cpu")) not in ("cpu", "meta", "None"):
            tape.placing.append(named)
        function = bound(pure or wide, name, positional, named)
        operands = [self.slot_of(tensor) for tensor in tensors]
        indices = [] if aten_steps.is_custom(func) else indexings(name, args)
        if indices or (name in UNCHECKED and rule is not OPAQUE):
            self._check_indices(name, rule, args)
        returned = (pure or func)(*args, **kwargs)
        if name == "convolution_backward":  # some devices give more than was asked for
            pairs = zip(returned, args[-1], strict=True)
            returned = tuple(x if wanted else None for x, wanted in pairs)
        results = tensors_in(returned)
        written, is_view = [] if pure else written_by(func, args, kwargs), aliasing_of(func)[1]
        stored = {tape.memory[self.slot_of(target)] for target in written}
        tape.stored_into |= stored
        view_of = operands[0] if is_view else None
        slots = [] if written else [self._new_slot(result, view_of) for result in results]
        inexact = [r for r in results if _is_inexact(r.dtype)]
        if inexact and inexact[0].dtype not in _NAMES:
            raise Unreplayable(f"computes in {inexact[0].dtype}, which is an unsupported type")
        if self._origins and results and not inexact and results[0].dtype != torch.bool:
            origins = frozenset().union(*(self._origins.get(slot, ()) for slot in operands))
            self._origins.update(dict.fromkeys(slots, origins))
        if rule is CAST and inexact and tensors and _holds(inexact[0].dtype, tensors[0].dtype):
            rule = EXACT
        elif rule is CAST and inexact and _NAMES[inexact[0].dtype] in LOW_BIT_FLOATS:
            rule, function = TO_CODE, functools.partial(_to_code, function, inexact[0].dtype)
        elif rule is OPAQUE:
            function = or_else(function, as_recorded(pure or func, args, kwargs))
        terms = 0 if is_view or not inexact else aten_steps.terms_of(name, rule, args, results)
        tf32 = rule.way is Way.MATRIX and aten_steps.uses_tf32(name, tensors[0])
        inside = self.in_backward or self._in_narrow_composite
        dtype = _NAMES[inexact[0].dtype] if inexact else None
        how = aten_steps.selecting_of(name, args, kwargs)
        step = Step(rule, dtype, terms, inside, tf32, how, self._point)
        if how and how.axis is not None:
            self._origins[slots[-1]] = frozenset([chosen_from(args[0].shape[how.axis])])
        varies = torch.Tag.dynamic_output_shape in func.tags and results
        shape, self._point = results[0].shape if varies else None, None
        ranges = [
            (operands.index(self.slot_of(index)), lowest_index(name, size), size - 1)
            for index, size in indices
        ]
        tape.entries.append(Entry(name, step, function, operands, slots, None, shape, ranges))
        self._copy_to_recast(stored)
        sizes = [] if is_view else [x.numel() for x in (*tensors, *results)]
        tape.work += aten_steps.work_of(name, args, sizes, terms) if sizes else [(name, 0)]
        tape.held += [(name, result.numel()) for result in results if not is_view]
        return returned

    def _check_indices(self, name: str, rule: Any, args: Any) -> None:
        require_in_range(name, args)
        for used, how in segmentings(name, args):
            for origin in self._origins.get(self.slot_of(used), frozenset()) & self._given.keys():
                if found := segments_of(self._given[origin], used, how):
                    self.tape.segments.setdefault(origin, found)
        if self.in_backward:
            return
        stores = name in ("scatter", "index_put", "index_copy") and rule.way is Way.EXACT
        overwrites = stores and self._depth <= 1 and isinstance(args[-1], (torch.Tensor, bool))
        for index, size in indexings(name, args):
            for origin in self._origins.get(self.slot_of(index), ()):
                self.tape.note_index(origin, size, overwrites)


def _call_site() -> tuple[Any, int] | None:
    """The instruction that called the operation in hand."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "__torch_dispatch__":
        frame = frame.f_back
    frame = frame and frame.f_back
    while frame and frame.f_code is PlainForms.__torch_function__.__code__:
        frame = frame.f_back
    return (frame.f_code, frame.f_lasti) if frame else None


def _without_store(func: Any, name: str, has_out: bool) -> Callable[..., Any] | None:
    """The form of an operation that returns what it would store, if it has one."""
    if name == "copy_":
        return lambda target, source, *_: source.to(target.dtype)
    if "index_put" in name:
        return lambda *given: torch.ops.aten.index_put(*given[:4])
    if "_foreach_" in name or not (name.endswith("_") or has_out):
        return None
    return getattr(getattr(torch.ops, func.namespace), name.removesuffix("_"), None)


def _copy(arg: Any) -> Any:
    return arg.clone() if isinstance(arg, torch.Tensor) else arg


@functools.cache
def _is_inexact(dtype: Any) -> bool:
    return bool(dtype.is_complex or dtype.is_floating_point) and not _is_packed(dtype)


def _is_packed(dtype: Any) -> bool:
    """Such a tensor is only ever moved, so its bytes stand for it."""
    return str(dtype).endswith("_x2")


def _bit_cast(old: Any, new: Any) -> Callable[[Any], list[Any]]:
    old, new = (torch.uint8 if _is_packed(dtype) else dtype for dtype in (old, new))
    return lambda x: [widened(x.to(old).contiguous().view(new)).clone()]


def _store(cast: Callable[[Any], list[Any]], target: Any, source: Any) -> list[Any]:
    return [target.copy_(cast(source)[0])]


def _to_code(function: Callable[..., Any], dtype: Any, *tensors: Any) -> list[Any]:
    return [function(*tensors)[0].to(dtype).double()]


def _holds(wide: Any, narrow: Any) -> bool:
    return narrow.is_floating_point and (wide == narrow or wide.itemsize > narrow.itemsize)
