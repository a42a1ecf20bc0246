"""Looser contracts that may explain a wrong value, and how sharp a judgement is."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..dtypes import limits, narrow, widen
from ..inputs.case import Case
from ..inputs.operator import Operator
from .contract import INTERMEDIATES, TF32, Arithmetic, Contract
from .expectation import Expectation
from .judge import broken_law

_SAMPLE = 2048  # elements that are looked at first, which nearly always settle sharpness


class Loosening(NamedTuple):
    cause: str
    contract: Contract

    @property
    def option(self) -> str:
        """The declaration that accepts it."""
        contract = self.contract
        names = ", ".join(f'"{name}"' for name in sorted(contract.allow))
        parts = [f"allow=[{names}]"] if names else []
        if contract.accumulate != ("float64" if contract.dtype == "float64" else "float32"):
            parts.append(f'accumulate="{contract.accumulate}"')
        return ", ".join(parts)

    @property
    def narrower_than_input(self) -> bool:
        return limits(self.contract.accumulate).unit > limits(self.contract.dtype).unit


def loosenings(arithmetic: Arithmetic) -> Iterator[Loosening]:
    """Contracts looser than the one in force, tightest first."""
    contract, dtype = arithmetic.contract, arithmetic.contract.dtype
    if contract.tolerance is not None:
        return

    def allowing(*names: str) -> Contract:
        kept = contract.allow - {f"-{name}" for name in names}
        return dataclasses.replace(contract, allow=kept | set(names))

    if (
        limits(dtype).unit > limits(contract.accumulate).unit
        and INTERMEDIATES not in contract.allow
    ):
        off = [
            p
            for p, default in arithmetic.rounding_points.items()
            if not contract.allows(p, default)
        ]
        for point in off:
            yield Loosening(f"the {point} being rounded to {dtype}", allowing(point))
        yield Loosening(f"every step being rounded to {dtype}", allowing(INTERMEDIATES))
    if arithmetic.multiplied_matrices and dtype == "float32" and TF32 not in contract.allow:
        yield Loosening("TF32 operands in a matrix product", allowing(TF32))
    for accumulator in dict.fromkeys([dtype, "float32", "float16", "bfloat16"]):
        plausible = accumulator == dtype or limits(dtype).unit < limits("float16").unit
        if plausible and limits(accumulator).unit > limits(contract.accumulate).unit:
            bits = f"{8 * np.dtype(accumulator).itemsize}-bit"
            looser = dataclasses.replace(contract, accumulate=accumulator)
            yield Loosening(f"a {bits} accumulator ({accumulator})", looser)


def looseness(expectation: Expectation, output: str | None, where: np.ndarray | None) -> float:
    """The tolerance at the elements in question, as a share of the output's largest value."""
    expected = next(e for e in expectation.outputs if e.name == output)
    size = np.max(np.abs(expected.value), where=np.isfinite(expected.value), initial=0)
    tolerance = float(np.median(expected.tolerance[where]))
    return tolerance / size if size else 0.0 if tolerance < 1e-6 else np.inf


def share_of_tolerance(expectation: Expectation, outputs: Sequence[np.ndarray]) -> float:
    """The worst error over its tolerance, among the finite elements."""
    worst = 0.0
    with np.errstate(all="ignore"):
        for expected, got in zip(expectation.outputs, outputs, strict=True):
            ratio = np.abs(widen(got) - expected.value * 1.0) / expected.tolerance
            worst = np.max(ratio, where=np.isfinite(ratio), initial=worst)
    return float(worst)


def would_catch(
    operator: Operator, case: Case, expectation: Expectation
) -> tuple[bool, bool] | None:
    """Whether all zeros, and an error of 1%, would fail. None without a finite, non-zero answer."""
    for count in (_SAMPLE, None):
        largest_margin, any_answer = 0.0, False
        with np.errstate(all="ignore"):
            for expected in expectation.outputs:
                size = np.abs(expected.value.reshape(-1)[:count] * 1.0)
                answers = (size <= expected.largest) & (size >= _smallest(expected.dtype))
                margin = size / expected.tolerance.reshape(-1)[:count]
                largest_margin = np.max(margin, where=answers, initial=largest_margin)
                any_answer |= bool(answers.any())
        if largest_margin > 100 or all(e.value.size <= _SAMPLE for e in expectation.outputs):
            break
    if not any_answer:
        return None

    def by_law(factor: float) -> bool:
        outputs = [narrow(e.value * factor, e.dtype) for e in expectation.outputs]
        return broken_law(operator, case, expectation, outputs) is not None

    return bool(largest_margin > 1) or by_law(0.0), bool(largest_margin > 100)


def _smallest(dtype: str) -> float:
    """Below this an answer may be stored as zero."""
    if "float" not in dtype:
        return 1.0
    return limits(dtype).smallest_subnormal if dtype == "float16" else limits(dtype).smallest_normal
