"""What a kernel promises about its precision, and the arithmetic that follows from it."""

from dataclasses import dataclass, replace
from typing import Any

from ..dtypes import FLOATS, limits

TF32 = "tf32"
TF32X3 = "tf32x3"
BF16_PRODUCTS = "bf16_products"
INTERMEDIATES = "intermediates"
FAST_MATH = "fast_math"
FLUSH = "flush"  # of float16 subnormals, as on AMD's MI200
REFORMULATED = "reformulated"
FP8_SUMS = "fp8_sums"
FP8_FAST_SUMS = "fp8_fast_sums"
OWN_TIES = "-ties"  # not the default, as most references are stable by accident
ALLOWANCES = (
    TF32,
    TF32X3,
    INTERMEDIATES,
    FAST_MATH,
    FLUSH,
    REFORMULATED,
    FP8_SUMS,
    FP8_FAST_SUMS,
    BF16_PRODUCTS,
)


def default_accumulator(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


@dataclass(frozen=True)
class Contract:
    dtype: str
    accumulate: str
    allow: frozenset[str] = frozenset()  # "-name" turns a default rounding point off
    strict: bool = False
    tolerance: tuple[float, float] | None = None
    outputs: tuple[tuple[str, str], ...] = ()  # the kernel's own types, by output
    scoped: tuple[tuple[str, frozenset[str]], ...] = ()  # allowed to one output, beyond `allow`

    def for_output(self, name: str) -> "Contract":
        own = dict(self.scoped).get(name, frozenset())
        return replace(self, allow=self.allow | own, scoped=())

    def allows(self, point: str, default: bool = False) -> bool:
        return point in self.allow or (default and f"-{point}" not in self.allow)

    def underflow(self, dtype: str) -> float:
        """The most that storing a tiny value as `dtype` may lose."""
        storage = limits(dtype)
        return storage.smallest_normal if self.allows(FLUSH) else storage.smallest_subnormal / 2

    def flushed_below(self, dtype: str) -> float:
        return limits(dtype).smallest_normal if self.allows(FLUSH) and dtype in FLOATS else 0.0


def default_contract(dtype: str) -> Contract:
    return Contract(dtype, default_accumulator(dtype))


class Arithmetic:
    """The error model of one evaluation of a spec, and what that evaluation ran into.

    With `range_only` it asks not how near a result must be, but only whether it must be finite.
    """

    def __init__(self, contract: Contract, range_only: bool = False) -> None:
        self.contract, self.range_only = contract, range_only
        self.leaning = False  # a rounding in doubt takes its other value
        self.has_random_terms = False  # so that the roundings of a sum cancel, however short it is
        self.choices: Any = None  # which way ties fall; without, as they do in the spec
        accumulator = limits(contract.accumulate)
        # In float64 the spec rounds as much as the kernel does.
        self.sum_unit = accumulator.unit * (2 if contract.accumulate == "float64" else 1)
        self.sum_largest = accumulator.largest
        # Hardware evaluates exp, log and the like in at least float32, and then rounds.
        self.function_unit = min(self.sum_unit, limits("float32").unit)
        self.unit = self.sum_unit
        self.largest = accumulator.largest  # no allowance narrows it: an overflow is no rounding
        # Only the accumulator may flush: a flat float16 softmax past 16,384 columns is wholly
        # subnormal, and has to be right.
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
        self.undecided = False  # control flow depended on a comparison that rounding could flip
        self.rounding_points: dict[str, bool] = {}  # those met, and whether on by default
        self.quantising: dict[str, str] = {}  # of those, the ones that have a format of their own
        self.quantises = False  # some point that counts has such a format, named or not
        self.cut_into_blocks = False  # any point, counted or not, met a last axis that is its block
        self.relevant: set[str] = set()  # the allowances that bear on a step of this spec
        self.largest_logit = 0.0  # the largest maximum that was subtracted
        self.largest_offset = 0  # of the integer scalars, the largest that may be a position
        self.left_open: set[str] = set()  # outputs that the spec marks as unjudged
        self.met_a_tie = False  # an order or a position is in doubt
        self.selects = False  # the spec takes an argsort, an argmax or the like
        self.broke_a_tie = False  # the kernel orders equal keys otherwise than a stable spec
        self.tried_each_way = False  # of breaking a tie, and none gives the kernel's result
        self.met_a_step = False  # a rounding to a whole number, or to a code, is in doubt
        self.rounds = False  # there is such a rounding
        self.narrows = False  # it casts to a type that a tracked array does not show
        self.has_float8 = False  # among its inputs or its steps
        self.stores = 0  # counts item assignments, which outdate cached magnitudes
        self.marked = False  # the spec uses shift, rounded or unjudged
        self.sums = self.exponentials = 0  # steps of these kinds; a matrix product is two sums
        self.replayed = False  # a tolerance is the replay's, and so statistical
        self.sampled_only = False  # there is no bound to fall back on
