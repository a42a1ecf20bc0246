"""Judges a kernel's side of a comparison by a replay of the reference's side.

A test declares no contract, so the tolerance is that of the loosest fair kernel: it may round any
step to its type, and err at the scale of the whole output.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..backends import get_backend
from ..dtypes import limits
from ..faults import Fault, Kind
from ..generate.case import Case
from ..oracle.agreement import Expected
from ..oracle.contract import Arithmetic
from ..oracle.expectation import Expectation
from ..oracle.judge import element, mismatch
from ..oracle.replay.aten_arrays import TorchArrays
from ..oracle.replay.aten_tape import Tape
from ..oracle.replay.bias_limits import BiasLimits
from ..oracle.replay.kinks import Kinks
from ..oracle.replay.recording import Unreplayable
from ..oracle.replay.sampling import PROVISIONAL_PASSES, Sampler
from ..oracle.replay.ties import Ties
from .comparisons import Comparison
from .graph import Origin
from .precision import Precision, coarsest
from .program import Program, as_real

_UNITS = 6  # of the output's largest value: an error that any chain of a few roundings may give
_GROSS_UNITS, _LEAST_GROSS = 16, 1e-3  # the same between two kernels
_MASK = 1e9  # a value past this stands for an infinity
_CANCELLED = 2.0**-18  # of the largest value: what float32 leaves of a difference
_MANY, _SHARE = 8, 0.25  # of the small elements, which are wrong on their own scale
_ON_HOST = 2**16  # elements of the largest step; a replay waits for its device at every step
_MOST_REPLAYED, _MOST_IN_ALL = 2**22, 2**27
_FEW_STEPS = 400

_arrays = functools.cache(TorchArrays)


class Unjudged(Exception):
    """The message says why."""


def operands_of(comparison: Comparison) -> tuple[Any, Any]:
    """The kernel's and the reference's, in the reference's shape."""
    if comparison.kernel.node.data is None or comparison.reference.node.data is None:
        raise Unjudged("it is too large to keep")
    own = as_real(comparison.reference.value)
    got = comparison.kernel.value.to(own.device)
    if got.is_complex() != comparison.reference.form.dtype.is_complex:
        raise Unjudged("only one side is complex")
    return as_real(got).reshape(own.shape), own


def _errors(got: Any, own: Any) -> tuple[Any, Any]:
    """The differences, with 0 for equal infinities and NaN, and the ordinary values."""
    got, own = got.double(), own.double()
    same = (got == own) | (got.isnan() & own.isnan())
    return torch.where(same, 0, got - own), torch.where(own.abs() < _MASK, own, 0)


def is_surely_right(comparison: Comparison, precision: Precision) -> bool:
    """Whether it is so near the reference's own result that no replay could fail it."""
    got, own = operands_of(comparison)
    error, values = _errors(got, own)
    if not got.is_floating_point():
        return not error.any()
    unit, size = precision.unit, values.abs()
    is_near = error.abs().max() <= _UNITS * unit * size.max()
    is_centred = (error * values).sum().abs() <= unit / 2 * values.square().sum()
    apart = error.abs() > _UNITS * unit * size + _CANCELLED * size.max()
    is_even = precision.regroups | (
        apart.sum() <= _SHARE * (size > 4 * _CANCELLED * size.max()).sum()
    )
    return bool(is_near & (is_centred | (size.numel() < 32)) & is_even)


def checksums(comparisons: Sequence[Comparison]) -> dict[str, float]:
    """Of the reference's side, by the source of the comparison."""
    sums: dict[str, float] = defaultdict(float)
    for each in (each for each in comparisons if each.reference.node.data is not None):
        values = as_real(each.reference.value).double().nan_to_num(0.0, 0.0, 0.0)
        sums[each.meeting.place.source] += float(values.abs().sum())
    return dict(sums)


def magnitude_of(comparison: Comparison) -> float:
    return float(_errors(*operands_of(comparison))[1].abs().max())


def gross_difference(comparison: Comparison, precision: Precision, usual: float) -> Fault | None:
    """Between two kernels. `usual` is the magnitude that the result has on the test's own input."""
    got, own = operands_of(comparison)
    error, values = _errors(got, own)
    share = max(_GROSS_UNITS * precision.unit, _LEAST_GROSS) * got.is_floating_point()
    wrong = ~(error.abs() <= share * values.abs().max().clamp_min(usual))
    if not wrong.any():
        return None
    worst = int(error.abs().nan_to_num(float("inf")).argmax())
    index = tuple(int(i) for i in np.unravel_index(worst, got.shape))
    first, second = got[index].item(), own[index].item()
    other = comparison.meeting.names[1 - comparison.side] or "the other side"
    message = f"{element(comparison.name, index)} is {first:.8g}, and {other} has {second:.8g}"
    kind = Kind.VALUE if np.isfinite([first, second]).all() else Kind.NON_FINITE
    return Fault(kind, message, "", comparison.name, index, wrong=wrong.cpu().numpy())


class Replay:
    """Of the references of several comparisons. Raises Unjudged if there can be none.

    On `is_plain` values, long sums are judged more sharply, and so are small elements and the mean.
    """

    def __init__(
        self, comparisons: Sequence[Comparison], precisions: list[Precision], is_plain: bool
    ) -> None:
        self._is_plain = is_plain
        self._comparisons, self._precision = comparisons, coarsest(precisions)
        self._program = program = Program(comparisons)
        too_large = max(program.elements) > _MOST_REPLAYED or sum(program.elements) > _MOST_IN_ALL
        if too_large or any(node.data is None for node in program.inputs.values()):
            raise Unjudged("its reference is too large to replay")
        to_numpy = get_backend("torch").from_device
        pairs = [operands_of(each) for each in comparisons]
        self._got, self._own = (
            [to_numpy(x.contiguous()) for x in side] for side in zip(*pairs, strict=True)
        )
        self._names = [f"{n}" for n in range(len(comparisons))]
        # Tensor cores truncate, and those errors do not cancel.
        self._is_even = is_plain and not (self._precision.regroups or program.is_looped)
        device = str(pairs[0][1].device)
        for where in dict.fromkeys(
            ["cpu" if max(program.elements) <= _ON_HOST else device, device]
        ):
            try:
                self._start(where)
                return
            except (
                Unreplayable,
                RuntimeError,
                TypeError,
                ValueError,
                IndexError,
                KeyError,
            ) as error:
                reason = str(error).partition("\n")[0][:200]
        raise Unjudged(f"its reference cannot be replayed ({reason})")

    @property
    def steps(self) -> int:
        return len(self._program.steps)

    @property
    def elements(self) -> int:
        return sum(self._program.elements)

    def _start(self, device: str) -> None:
        dtype = getattr(torch, self._precision.dtype)
        self._tape: Tape = self._program.recorded(device, dtype if dtype.itemsize == 2 else None)
        self._arrays = _arrays(device)
        types = (got.dtype.name for got in self._got)
        outputs = tuple(zip(self._names, types, strict=True))
        self._contract = dataclasses.replace(self._precision.contract, outputs=outputs)
        self._sampler = self._sampler_under(None)

    def _sampler_under(self, choices: Any) -> Sampler:
        arithmetic = Arithmetic(self._contract)
        arithmetic.has_random_terms = self._is_even
        return Sampler(self._tape, self._arrays, arithmetic, self._names, choices=choices)

    def faults(self) -> list[Fault | None]:
        sampler, got = self._sampler, self._got
        expected = sampler.expected()
        for refine in (self._sampled_more, self._with_subgradients):
            if not any(self._faults(expected)):
                break
            expected = refine(expected)
        if sampler.arithmetic.undecided:
            raise Unjudged("rounding may send its reference down another path")
        faults = self._faults(expected)
        may_lean = self._precision.truncates or not self._is_plain
        if any(faults) or may_lean or self.steps > _FEW_STEPS:
            return faults
        bias = BiasLimits(self._tape, self._arrays, sampler.arithmetic, own=lambda: self._own)
        wide = [self._loosened(place, each, expected) for place, each in enumerate(expected)]
        return [self._fault(place, each) for place, each in enumerate(bias.added_to(wide, got))]

    def _sampled_more(self, expected: list[Expected]) -> list[Expected]:
        sampler = self._sampler
        if self.steps > _FEW_STEPS and not sampler.arithmetic.selects:
            sampler.sample_up_to(PROVISIONAL_PASSES)
            return sampler.expected()
        return Ties(sampler, self._tape, self._sampler_under).settled(self._got, False)

    def _with_subgradients(self, expected: list[Expected]) -> list[Expected]:
        steps = (node.step for node in self._program.steps)
        if self.steps > _FEW_STEPS or not any(step and step.in_backward for step in steps):
            return expected
        places = [n for n, got in enumerate(self._got) if got.dtype.kind not in "biu"]
        # A constant of the reference's own, such as a range, has to stay where it is.
        own = set().union(*(each.references for each in self._comparisons))
        inputs = [(name, node) for name, node in self._program.inputs.items() if node not in own]
        floats = [
            n for n, x in inputs if x.dtype.is_floating_point and x.origin is not Origin.BLANK
        ]
        if not places:
            return expected
        kinks = Kinks(self._tape, self._arrays, self._contract, places, floats, ())
        kinks.consider(expected, self._got)
        return kinks.admitting(expected)

    def _faults(self, expected: list[Expected]) -> list[Fault | None]:
        return [
            self._fault(place, self._loosened(place, each, expected))
            or (self._of_small_elements(place, each) if self._is_even else None)
            for place, each in enumerate(expected)
        ]

    def _fault(self, place: int, expected: Expected) -> Fault | None:
        named = expected._replace(name=self._comparisons[place].name)
        case = Case("", self._contract.dtype, {}, {})
        return mismatch(
            Expectation(case, (named,), False, self._sampler.arithmetic), [self._got[place]]
        )

    def _own_tolerance(self, place: int, expected: Expected) -> np.ndarray:
        """Element by element. Where the reference itself errs by more, so may its kernel."""
        value = expected.value.astype(np.float64)
        own = self._own[place].astype(np.float64)
        error = np.where(own == value, 0.0, np.nan_to_num(np.abs(own - value), nan=np.inf))
        floor = _UNITS * self._precision.unit * np.where(np.isfinite(value), np.abs(value), 0.0)
        return np.asarray(np.maximum(np.maximum(expected.tolerance, 2 * error), floor))

    def _loosened(self, place: int, expected: Expected, every: list[Expected]) -> Expected:
        if expected.value.dtype.kind in "biu" or self._got[place].itemsize == 1:
            return expected
        tolerance, size = self._own_tolerance(place, expected), _largest(expected.value)
        ordinary = tolerance[(tolerance < np.inf) & (np.abs(expected.value) < _MASK)]
        # A few elements at a kink have a tolerance that says nothing of the others.
        usual = float(np.quantile(ordinary, 0.95, method="lower")) if ordinary.size else 0.0
        widest = max(usual, _UNITS * self._precision.unit * size)
        if size <= widest:  # it is 0 here, and may be a difference of other terms there
            others = [*(e.value for e in every), *self._tape.arguments.values()]
            scale = max(_largest(x) for x in others if x.dtype.kind not in "biu")
            widest = max(widest, _UNITS * self._precision.unit * scale)
        widest = max(widest, limits(self._precision.dtype).smallest_subnormal * _UNITS)
        tolerance = np.asarray(np.maximum(tolerance, widest))
        return expected._replace(tolerance=tolerance, bounds=None, in_bulk=False)

    def _of_small_elements(self, place: int, expected: Expected) -> Fault | None:
        """The scale of the whole output would hide that most probabilities of a softmax are off."""
        if expected.value.dtype.kind in "biu" or self._got[place].itemsize == 1:
            return None
        tolerance = self._own_tolerance(place, expected) + _CANCELLED * _largest(expected.value)
        tolerance = np.where(tolerance < _SHARE * np.abs(expected.value), tolerance, np.inf)
        sharp = expected._replace(tolerance=tolerance, bounds=None, in_bulk=False)
        fault = self._fault(place, sharp)
        is_common = fault and fault.wrong.sum() >= max(_MANY, _SHARE * np.isfinite(tolerance).sum())
        return fault if is_common else None


def _largest(values: np.ndarray) -> float:
    size = np.abs(values.astype(np.float64))
    return float(size.max(where=size < _MASK, initial=0.0))
