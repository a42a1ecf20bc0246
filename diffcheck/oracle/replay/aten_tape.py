"""The ATen operations of one torch call, and their replay in float64."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ...dtypes import ALL_FLOATS
from .noise import Noise
from .recording import Arguments, Recording, not_in_float64, ran_out_of_memory
from .rules import UNKNOWN, Step, Way
from .values import Function, InDoubt, Value

FLOAT_NAMES = {getattr(torch, name): name for name in ALL_FLOATS if hasattr(torch, name)}
WIDE = {torch.complex64: torch.complex128} | dict.fromkeys(FLOAT_NAMES, torch.float64)
_ALIKE = ("gt", "ge", "lt", "le", "arange")


class Entry(NamedTuple):
    name: str
    step: Step
    function: Function
    operands: list[int]  # slots
    results: list[int]
    read: Any = None  # what Python got, if this step hands it a number
    shape: Any = None  # of its result, where that depends on values
    ranges: Sequence[tuple[int, int, int]] = ()  # of indices: the operand, its least and its most


class Tape(Recording):
    def __init__(self, arguments: Arguments) -> None:
        super().__init__()
        self.arguments = arguments
        self.entries: list[Entry] = []
        self.inputs: dict[str, int] = {}
        self.constants: dict[int, Any] = {}
        self.outputs: list[int] = []
        self.memory: list[int] = []  # for each slot, the first one that shares its memory
        self.stored_into: set[int] = set()
        self.placing: list[dict[str, Any]] = []  # the keywords of the steps that name a device
        self._is_on_host = False

    @property
    def runs_anywhere(self) -> bool:
        """Whether every device has its steps, and gives them the same meaning."""
        return not self.unknown and all(map(_runs_anywhere, self.entries))

    def _move_to_host(self) -> None:
        self.constants = {slot: x.cpu() for slot, x in self.constants.items()}
        for keywords in self.placing:
            keywords["device"] = torch.device("cpu")
        self._is_on_host = True

    def shows(self, first: int, given: Collection[int], results: Collection[int]) -> bool:
        """Whether the entries from `first` on compute those slots from the `given` ones.

        They do not if compiled code or numpy has filled a tensor.
        """
        reached = {self.memory[slot] for slot in given}
        for entry in self.entries[first:]:
            targets = {self.memory[slot] for slot in entry.results or entry.operands[:1]}
            if "empty" in entry.name and not targets & self.stored_into:
                return False
            reads = not entry.name.endswith("_like") and not entry.name.startswith("new_")
            if reads and any(self.memory[slot] in reached for slot in entry.operands):
                reached |= targets
        return all(self.memory[slot] in reached for slot in results)

    def replay(self, noise: Noise, masks: Collection[str]) -> list[Value]:
        if noise.arrays.device == "cpu" and not self._is_on_host:
            self._move_to_host()
        last_use = {slot: place for place, e in enumerate(self.entries) for slot in e.operands}
        last_use |= dict.fromkeys(self.outputs, len(self.entries))
        values = {slot: noise.constant(widened(x)) for slot, x in self.constants.items()}
        for name, slot in self.inputs.items():
            if slot in last_use:
                values[slot] = noise.given(self.arguments[name], name in masks)
        storage = next((value.storage for value in values.values() if value.storage), None)

        def keep(slot: int, value: Value) -> None:
            if self.memory[slot] in self.stored_into:  # each sample then needs memory of its own
                own = self.memory[slot] == slot
                value = Value(
                    [x.clone() for x in value.samples] if own else value.samples,
                    storage,
                    routed=value.routed,
                )
            values[slot] = value

        for slot, value in list(values.items()):
            keep(slot, value)
        with torch.no_grad(), _default_dtype(torch.float64):
            for place, entry in enumerate(self.entries):
                operands = [values[slot] for slot in entry.operands]
                how = entry.step.selecting
                if how and how.ordered and entry.results[-1] not in last_use:  # as in a softmax
                    entry = entry._replace(step=entry.step._replace(selecting=None))
                results = _run(entry, noise, operands)
                if results and not entry.results:  # it wrote in place
                    operands[0].routed = results[0].routed
                for slot, value in zip(entry.results, results, strict=False):
                    if slot in last_use:
                        keep(slot, value)
                for slot in entry.operands:
                    if last_use[slot] == place:
                        values.pop(slot, None)
                del operands, results
        return [values[slot] for slot in self.outputs]


def _runs_anywhere(entry: Entry) -> bool:
    """Devices differ in the order of equal keys, in repeated indices, and in casts to integers."""
    step, way = entry.step, entry.step.rule.way
    if way in (Way.OPAQUE, Way.SOLVE) or step.rule is UNKNOWN or entry.ranges:
        return False
    if way is Way.CAST or way is Way.JUMP:
        return entry.name in _ALIKE or (way is Way.CAST and step.dtype is not None)
    if step.selecting is not None:
        return step.selecting.stable
    return step.dtype is not None or way is Way.EXACT


def _run(entry: Entry, noise: Noise, operands: list[Value]) -> list[Value]:
    may_differ = bool(noise.noisy or noise.picker)  # from the path that was recorded
    if entry.read is not None:
        if noise.agreed(operands[0]) != entry.read and may_differ:
            raise InDoubt
        return []
    for place, least, most in entry.ranges:
        operands[place] = _within(operands[place], least, most)
    try:
        results = noise.apply(entry.step, entry.function, operands)
    except (RuntimeError, TypeError) as error:
        if ran_out_of_memory(error):
            raise
        headline = str(error).partition("\n")[0]
        if noise.arithmetic.selects and "out of bounds" in headline:
            raise IndexError(headline) from None  # as the reference would, at another tie order
        raise not_in_float64(entry.name, error) from None
    checks_shape = may_differ and entry.shape is not None
    if checks_shape and any(x.shape != entry.shape for x in results[0].samples):
        raise InDoubt
    return results


def _within(index: Value, least: int, most: int) -> Value:
    """An index that was floored from a float may be off by one in a sample, and so out of range."""
    exact, *samples = index.samples
    return Value([exact, *(x if x is exact else x.clamp(least, most) for x in samples)])


def widened(tensor: Any) -> Any:
    return tensor.to(WIDE.get(tensor.dtype, tensor.dtype))


@contextlib.contextmanager
def _default_dtype(dtype: Any) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
