"""Looser contracts that may explain a wrong value."""

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import FLOATS, limits, widen
from ..options import Options
from .contract import (
    BF16_PRODUCTS,
    FAST_MATH,
    FLUSH,
    FP8_FAST_SUMS,
    FP8_SUMS,
    INTERMEDIATES,
    REFORMULATED,
    TF32,
    TF32X3,
    Arithmetic,
    Contract,
    default_accumulator,
)
from .expectation import Expectation


class Signature(enum.Enum):
    """How the error of a cause behaves when the input changes a little."""

    ROUNDS = enum.auto()  # it falls on either side
    SCATTERS = enum.auto()  # it may keep one sign, as a truncation does, but not its size
    QUANTISES = enum.auto()  # the same, but only once the elements change apart
    TRUNCATES = enum.auto()  # it may grow smoothly with a sum, but spares small whole numbers
    FLUSHES = enum.auto()  # subnormal numbers count as 0


class Loosening(NamedTuple):
    cause: str
    contract: Contract
    signature: Signature = Signature.ROUNDS

    @property
    def option(self) -> str:
        """The declaration that accepts it."""
        return str(Options.of(self.options, self.options))

    @property
    def options(self) -> dict[str, Any]:
        contract, options = self.contract, dict[str, Any]()
        if contract.scoped:
            scopes = (
                [("*", contract.allow), *contract.scoped] if contract.allow else contract.scoped
            )
            options["allow"] = {output: sorted(names) for output, names in scopes}
        elif contract.allow:
            options["allow"] = sorted(contract.allow)
        if contract.accumulate != default_accumulator(contract.dtype):
            options["accumulate"] = contract.accumulate
        return options

    @property
    def narrower_than_input(self) -> bool:
        return limits(self.contract.accumulate).unit > limits(self.contract.dtype).unit


def loosenings(arithmetic: Arithmetic) -> Iterator[Loosening]:
    """Contracts looser than the one in force, tightest first."""
    contract, dtype = arithmetic.contract, arithmetic.contract.dtype
    if contract.tolerance is not None:
        return

    def allowing(name: str, instead_of: str | None = None) -> Contract:
        kept = contract.allow - {f"-{name}", instead_of}
        return dataclasses.replace(contract, allow=kept | {name})

    if dtype == "float16" and FLUSH not in contract.allow:
        yield Loosening("float16 subnormals being flushed to 0", allowing(FLUSH), Signature.FLUSHES)
    if dtype != "float64" and FAST_MATH in arithmetic.relevant - contract.allow:
        cause = "a hardware tanh, good to about 11 bits"
        yield Loosening(cause, allowing(FAST_MATH), Signature.SCATTERS)
    if FP8_SUMS in arithmetic.relevant and FP8_FAST_SUMS not in contract.allow:
        cause = "float8 tensor cores, which accumulate in about 14 bits and not in float32"
        if FP8_SUMS not in contract.allow:
            yield Loosening(cause, allowing(FP8_SUMS), Signature.TRUNCATES)
        whole = allowing(FP8_FAST_SUMS, instead_of=FP8_SUMS)
        yield Loosening(f"{cause}, over the whole sum", whole, Signature.TRUNCATES)
    for point, storage in arithmetic.quantising.items():
        if not contract.allows(point, arithmetic.rounding_points[point]):
            cause = f"the {point} being quantised to {storage}"
            yield Loosening(cause, allowing(point), Signature.QUANTISES)
    is_narrow = limits(dtype).unit > limits(contract.accumulate).unit
    if is_narrow and INTERMEDIATES not in contract.allow:
        for point, default in arithmetic.rounding_points.items():
            if not contract.allows(point, default) and point not in arithmetic.quantising:
                yield Loosening(f"the {point} being rounded to {dtype}", allowing(point))
        yield Loosening(f"every step being rounded to {dtype}", allowing(INTERMEDIATES))
    if dtype == "float32" and TF32 in arithmetic.relevant - contract.allow:
        if TF32X3 not in contract.allow:
            cause = "three passes of TF32 in a matrix product"
            yield Loosening(cause, allowing(TF32X3), Signature.SCATTERS)
        single = allowing(TF32, instead_of=TF32X3)
        yield Loosening("TF32 operands in a matrix product", single, Signature.SCATTERS)
    if dtype == "float32" and BF16_PRODUCTS in arithmetic.relevant - contract.allow:
        cause = "bfloat16 operands in a matrix product"
        yield Loosening(cause, allowing(BF16_PRODUCTS), Signature.SCATTERS)
    for accumulator in dict.fromkeys([dtype, "float32", "float16", "bfloat16"]):
        plausible = accumulator == dtype in FLOATS or limits(dtype).unit < limits("float16").unit
        if plausible and limits(accumulator).unit > limits(contract.accumulate).unit:
            bits = f"{8 * np.dtype(accumulator).itemsize}-bit"
            looser = dataclasses.replace(contract, accumulate=accumulator)
            yield Loosening(f"a {bits} accumulator ({accumulator})", looser)
    if REFORMULATED in arithmetic.relevant - contract.allow:
        cause = "another algorithm, which rounds at the scale of the whole output"
        yield Loosening(cause, allowing(REFORMULATED))


def looseness(expectation: Expectation, output: str | None, where: np.ndarray | None) -> float:
    """The tolerance at the elements in question, as a share of the output's largest value."""
    expected = next(e for e in expectation.outputs if e.name == output)
    size = np.max(np.abs(expected.value), where=np.isfinite(expected.value), initial=0)
    tolerance = float(np.median(expected.tolerance[where]))
    return tolerance / size if size else 0.0 if tolerance < 1e-6 else np.inf


def typical_tolerance(expectation: Expectation) -> float:
    """The median element's tolerance over its value, in the output where that is largest."""
    with np.errstate(all="ignore"):
        shares = [e.tolerance / np.abs(e.value * 1.0) for e in expectation.outputs]
    finite = [share[np.isfinite(share)] for share in map(np.asarray, shares)]
    return max((float(np.median(share)) for share in finite if share.size), default=0.0)


def share_of_tolerance(expectation: Expectation, outputs: Sequence[np.ndarray]) -> float:
    """The worst error over its tolerance, among the finite elements."""
    worst = 0.0
    with np.errstate(all="ignore"):
        for expected, got in zip(expectation.outputs, outputs, strict=True):
            ratio = np.abs(widen(got) - expected.value * 1.0) / expected.tolerance
            worst = np.max(ratio, where=np.isfinite(ratio), initial=worst)
    return float(worst)
