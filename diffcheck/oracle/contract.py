"""What a kernel promises about its precision, and the arithmetic that follows from it."""

from dataclasses import dataclass

from ..dtypes import limits

TF32 = "tf32"
TF32X3 = "tf32x3"
INTERMEDIATES = "intermediates"
FAST_MATH = "fast_math"
FLUSH = "flush"
REFORMULATED = "reformulated"
ALLOWANCES = (TF32, TF32X3, INTERMEDIATES, FAST_MATH, FLUSH, REFORMULATED)


@dataclass(frozen=True)
class Contract:
    dtype: str
    accumulate: str
    allow: frozenset[str] = frozenset()  # "-name" turns a default rounding point off
    strict: bool = False
    tolerance: tuple[float, float] | None = None

    def allows(self, point: str, default: bool = False) -> bool:
        return point in self.allow or (default and f"-{point}" not in self.allow)

    def underflow(self, dtype: str) -> float:
        """The most that storing a tiny value as `dtype` may lose."""
        storage = limits(dtype)
        return storage.smallest_normal if self.allows(FLUSH) else storage.smallest_subnormal / 2


class Arithmetic:
    """The error model of one evaluation of a spec, and what that evaluation ran into.

    With `range_only` it asks not how near a result must be, but only whether it must be finite.
    """

    def __init__(self, contract: Contract, range_only: bool = False) -> None:
        self.contract, self.range_only = contract, range_only
        accumulator = limits(contract.accumulate)
        # In float64 the spec rounds as much as the kernel does.
        self.sum_unit = accumulator.unit * (2 if contract.accumulate == "float64" else 1)
        self.sum_largest = accumulator.largest
        # Hardware evaluates exp, log and the like in at least float32, and then rounds.
        self.function_unit = min(self.sum_unit, limits("float32").unit)
        self.unit = self.sum_unit
        self.largest = accumulator.largest  # no allowance narrows it: an overflow is no rounding
        self.floor = accumulator.smallest_normal
        self.step_type = contract.accumulate
        storage = limits(contract.dtype)
        if contract.allows(INTERMEDIATES):
            self.unit += storage.unit
            self.floor += contract.underflow(contract.dtype)
            if storage.unit > accumulator.unit:
                self.step_type = contract.dtype
        self.least_normal = limits(self.step_type).smallest_normal
        self.whole_limit = 1 / limits(self.step_type).unit

        self.overflowed = False  # a step may have overflowed, so a law may not hold everywhere
        self.undecided = False  # control flow hung on a comparison that rounding could flip
        self.rounding_points: dict[str, bool] = {}  # those met, and whether on by default
        self.relevant: set[str] = set()  # the allowances that bear on a step of this spec
        self.largest_logit = 0.0  # the largest maximum that was subtracted
        self.largest_offset = 0  # of the integer scalars, the largest that may be a position
        self.left_open: set[str] = set()  # outputs that the spec marks as unjudged
        self.met_a_tie = False  # an order or a position is in doubt
        self.stores = 0  # counts item assignments, which outdate cached magnitudes
        self.marked = False  # the spec uses shift, rounded or unjudged
        self.sums = self.exponentials = 0  # steps of these kinds; a matrix product is two sums
        self.replayed = False  # a tolerance is the replay's, and so statistical
        self.sampled_only = False  # there is no bound to fall back on
