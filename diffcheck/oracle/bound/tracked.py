"""The array type that a spec runs on: float64 values, each with an error radius."""

import enum
import functools
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...dtypes import is_float, widen
from ..contract import Arithmetic, Contract
from .comparisons import Condition, select, truth_of
from .elementwise import DIVISION_UNITS
from .interval import Chain, Interval, Radius, is_whole, measure
from .scalar import Parameter

# Filled by ufuncs.py and functions.py.
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}

EVALUATING: ContextVar[Arithmetic | None] = ContextVar("arithmetic", default=None)

_NO_CHAIN = (1.0, 0.0, False)
_TABLE_UNITS = 8  # for each position
_SMALLEST_MASK = 1e4  # entries from here on stand for an infinity, and were not computed
_PLAIN_ADVICE = (
    "Allocate with np.zeros_like(x, shape=...), join with np.stack, and use np.exp rather than "
    "math.exp; np.asarray, np.array and float() are not needed, as arguments arrive in float64"
)


class Origin(enum.Enum):
    """What an array is known to be, where a later rule depends on that."""

    MAXIMUM = enum.auto()
    SQUARE = enum.auto()
    EXPONENTIAL = enum.auto()
    ONE_PLUS_EXPONENTIAL = enum.auto()
    LEFT_OPEN = enum.auto()
    QUANTISED = enum.auto()
    INTEGRAL = enum.auto()  # whole numbers in every kernel, though perhaps other ones


def origin_of(item: Any) -> Origin | None:
    return item.origin if isinstance(item, Tracked) else None


def are_integral(*items: Any) -> bool:
    """Whether one has been rounded to whole numbers, and the others are such too."""

    def is_integral(item: Any) -> bool:
        if isinstance(item, Tracked):
            return item.origin is Origin.INTEGRAL or item.dtype.kind != "f" or item.interval.whole
        return is_whole(np.asarray(item, np.float64), np.inf)

    return Origin.INTEGRAL in map(origin_of, items) and all(map(is_integral, items))


class Untracked(Exception):
    """The spec did something that would lose the radius."""


class WritesArgument(Untracked):
    """Arguments are read-only at first, which saves work, as few specs write into them."""


class Tracked(NDArrayOperatorsMixin):
    """Behaves as an ndarray does, views and item assignment included, or raises Untracked."""

    def __init__(
        self, arithmetic: Arithmetic, value: np.ndarray, radius: Radius, whole: list[bool]
    ) -> None:
        self.arithmetic = arithmetic
        self.value = value
        self.radius = radius
        self.origin: Origin | None = None
        self.written: np.ndarray | None = None  # where a store has reached a mutated argument
        self._chain: Chain | None = None
        self._owns_chain = False
        self._whole = whole  # one cell for an array and its views, as a store affects them all
        self._cached: tuple[int, Interval] | None = None

    @classmethod
    def of(cls, arithmetic: Arithmetic, x: Interval) -> Self:
        tracked = cls(arithmetic, x.value, x.radius, [x.whole])
        tracked._cached, tracked._chain = (arithmetic.stores, x), x.chain
        return tracked

    @property
    def interval(self) -> Interval:
        arithmetic = self.arithmetic
        if self._cached is None or self._cached[0] != arithmetic.stores:
            value = self.value.astype(np.float64, copy=False)
            x = measure(value, self.radius, arithmetic.largest, self._whole[0])
            self._cached = (arithmetic.stores, x._replace(chain=self._chain) if self._chain else x)
        return self._cached[1]

    def moved(self, move: Callable[[np.ndarray], Any]) -> Any:
        """The result of `move`, which rearranges elements and computes nothing."""
        if self.value.flags.writeable:
            self._own_radius()
        value = move(self.value)
        radius = None if self.radius is None else move(self.radius)
        if isinstance(value, (list, tuple)):
            radii = [None] * len(value) if radius is None else radius
            parts = type(value)(map(self._part, value, radii))
            if self.written is not None:
                for part, written in zip(parts, move(self.written), strict=False):
                    part.written = written
            return parts
        part = self._part(value, radius)
        if self.written is not None and np.may_share_memory(part.value, self.value):
            part.written = move(self.written)
        if self._chain is not None:
            part._chain = Chain(*(move(np.broadcast_to(x, self.shape)) for x in self._chain))
        return part

    def _part(self, value: Any, radius: Any) -> "Tracked":
        value, radius = np.asarray(value), None if radius is None else np.asarray(radius)
        is_view = np.may_share_memory(value, self.value)
        if radius is not None and is_view != np.may_share_memory(radius, self.radius):
            # The two differ in memory order. A store must not reach one without the other.
            value, radius, is_view = value.copy(), radius.copy(), False
        whole = self._whole if is_view else [self._whole[0]]
        part = Tracked(self.arithmetic, value, radius, whole)
        part.origin = self.origin
        return part

    def _own_radius(self) -> np.ndarray:
        if self.radius is None:
            self.radius = np.zeros_like(self.value, dtype=np.float64)
        return self.radius

    def _store_chain(self, key: Any, new: Chain | None) -> None:
        if new is None and self._chain is None:
            return
        if not self._owns_chain:
            parts = self._chain or _NO_CHAIN
            self._chain = Chain(*(np.broadcast_to(x, self.shape).copy() for x in parts))
            self._owns_chain = True
        for mine, theirs in zip(self._chain or (), new or _NO_CHAIN, strict=True):
            np.asarray(mine)[key] = theirs

    def decided(self) -> np.ndarray:
        """The values of a condition or an index. Doubt here leaves the whole result unjudged."""
        if self.value.dtype.kind == "f":
            raise Untracked(f"a tracked float became a plain number. {_PLAIN_ADVICE}")
        if self.radius is not None and self.radius.any():
            self.arithmetic.undecided = True
        return self.value

    def gathered(self, gather: Callable[..., Any], key: Any) -> Any:
        """`gather(array, key)`. An index in doubt costs only the elements that it picks."""
        parts = key if isinstance(key, tuple) else (key,)
        if not any(map(_is_doubtful_index, parts)):
            key = plain_index(key)
            return self.moved(lambda array: gather(array, key))

        def picking(choose: Callable[[Tracked], np.ndarray]) -> Callable[[np.ndarray], Any]:
            plain = tuple(choose(p) if _is_doubtful_index(p) else plain_index(p) for p in parts)
            return lambda array: gather(array, plain if isinstance(key, tuple) else plain[0])

        pick = picking(lambda index: index.value)
        positions = np.arange(self.size).reshape(self.shape)
        touched = False
        for end in (0, -1):  # an element is touched if another index would pick another
            other = picking(lambda index: np.where(index.interval.spread, end, index.value))  # noqa: B023
            touched = touched | (other(positions) != pick(positions))
        radius = np.where(touched, np.inf, pick(self.interval.spread))
        return Tracked(self.arithmetic, np.array(pick(self.value)), radius, [False])

    def __getitem__(self, key: Any) -> Any:
        return self.gathered(operator.getitem, key)

    def __setitem__(self, key: Any, item: Any) -> None:
        if not self.value.flags.writeable:
            raise WritesArgument("it writes into a read-only array. Write into a .copy() of it")
        new, reached = interval_of(self.arithmetic, item), None
        if isinstance(key, Tracked) and key.shape == self.shape and new.value.ndim == 0:
            new = select(self.arithmetic, truth_of(key.interval), new, self.interval)
            key, reached = ..., (key.value != 0) | (key.interval.spread > 0)
        key, reachable = _scattered(key)
        if self.written is not None:
            for place in (key if reached is None else reached, *reachable):
                self.written[place] = True
        self.value[key] = new.value
        self._own_radius()[key] = 0.0 if new.radius is None else new.radius
        for line in reachable:
            self._own_radius()[line] = np.inf
            self._whole[0] = False
        self._store_chain(key, new.chain)
        self._whole[0] &= new.whole
        if self.origin is not Origin.MAXIMUM:  # a maximum is often stored row by row
            self.origin = self.origin if self.origin is origin_of(item) is Origin.INTEGRAL else None
        self.arithmetic.stores += 1

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", None) or (None,)
        where = options.pop("where", True) if method == "__call__" else True
        options.pop("dtype", None)  # precision is the contract's business
        result = UFUNC_METHODS[method](self.arithmetic, ufunc, *inputs, **options)
        if out is None:
            return result
        if not isinstance(out, Tracked):
            raise Untracked(f"a tracked value was stored into a plain array. {_PLAIN_ADVICE}")
        if where is not True:
            result = np.where(where, result, out)
        if out.ndim == 0 and out is inputs[0]:
            return result  # it stands for a numpy scalar, which `+=` replaces and does not change
        out[...] = result
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            name = f"{function.__module__}.{function.__name__}"
            raise Untracked(f"{name} has no error rule. Write it with simpler numpy calls")
        if options.pop("out", None) is not None:
            raise Untracked(f"out= of {function.__name__} is not tracked. Assign the result")
        return FUNCTIONS[function](*args, **options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.value.dtype.kind == "f":
            raise Untracked(f"a tracked value was stored into a plain array. {_PLAIN_ADVICE}")
        return np.asarray(self.decided(), dtype)

    def __float__(self) -> float:
        return float(self.decided())

    def __index__(self) -> int:
        return operator.index(self.decided().item())

    def __int__(self) -> int:
        return int(np.asarray(self.astype(np.int64)))

    def __bool__(self) -> bool:
        return bool(np.asarray(self.astype(bool)))

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Tracked({self.value!r}, radius={self.radius!r})"

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return np.clip(self, min, max)  # numpy 2.0's function has other names for them

    def __getattr__(self, name: str) -> Any:
        """ndarray's methods, through the numpy functions of the same name."""
        function = getattr(np, name, None) if hasattr(np.ndarray, name) else None
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if function not in FUNCTIONS or name == "sort":
            raise Untracked(f"the array attribute .{name} is not tracked. {_PLAIN_ADVICE}")
        return lambda *args, **options: function(self, *args, **options)

    shape = property(lambda self: self.value.shape)
    ndim = property(lambda self: self.value.ndim)
    size = property(lambda self: self.value.size)
    dtype = property(lambda self: self.value.dtype)
    T = property(lambda self: self.moved(np.transpose))
    mT = property(lambda self: self.moved(lambda array: array.swapaxes(-1, -2)))

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self.moved(lambda array: array.reshape(*shape, **options))

    def transpose(self, *axes: Any) -> Any:
        return self.moved(lambda array: array.transpose(*axes))

    def flatten(self) -> Any:
        return self.moved(np.ndarray.flatten)

    def fill(self, item: Any) -> None:
        self[...] = item

    def astype(self, dtype: Any, **_: Any) -> Any:
        return FUNCTIONS[np.astype](self, dtype)


def plain_index(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(plain_index(part) for part in key)
    return key.decided() if isinstance(key, Tracked) else key


def _is_doubtful_index(key: Any) -> bool:
    is_index = isinstance(key, Tracked) and key.dtype.kind in "iu"
    return is_index and key.radius is not None and bool(key.radius.any())


def _scattered(key: Any) -> tuple[Any, list[tuple[Any, ...]]]:
    """A store's plain key, and a key for all that its one index in doubt might reach instead."""
    parts = key if isinstance(key, tuple) else (key,)
    doubtful = [position for position, part in enumerate(parts) if _is_doubtful_index(part)]
    plain = [part.value if isinstance(part, Tracked) else part for part in parts]
    if len(doubtful) != 1 or not all(np.asarray(part).dtype.kind in "iu" for part in plain):
        return plain_index(key), []
    doubt, *indices = np.broadcast_arrays(parts[doubtful[0]].radius > 0, *plain)
    line = tuple(slice(None) if n in doubtful else at[doubt] for n, at in enumerate(indices))
    return tuple(plain), [line]


def from_condition(arithmetic: Arithmetic, condition: Condition) -> Any:
    """A plain boolean array where nothing is in doubt, so that all of numpy can work on it."""
    truth, doubt = condition
    if not doubt.any():
        return truth[()]
    return Tracked(arithmetic, truth, doubt.astype(np.float64), [False])


def interval_of(arithmetic: Arithmetic, item: Any) -> Interval:
    """Any operand as an interval. A kernel rounds the constants that its type cannot hold."""
    if isinstance(item, Tracked):
        return item.interval
    if isinstance(item, np.ndarray) and hasattr(item, "tracked"):  # see integers.py
        return interval_of(arithmetic, item.tracked())
    if isinstance(item, (int, float)):
        error = item.error if isinstance(item, Parameter) else 0.0
        return _number(arithmetic.contract, float(item).hex(), error)
    value = np.asarray(item)
    wide = widen(value) if is_float(value.dtype) else value.astype(np.float64)
    return _constant(arithmetic, wide)


@functools.lru_cache(maxsize=256)
def _number(contract: Contract, spelt: str, error: float) -> Interval:
    """Specs use the same few in every case. Spelt in hexadecimal, -0.0 is another key than 0.0."""
    return _constant(Arithmetic(contract), np.array(float.fromhex(spelt)), error)


def _constant(arithmetic: Arithmetic, value: np.ndarray, error: float = 0.0) -> Interval:
    x = measure(value, None, arithmetic.largest, is_whole(value, arithmetic.whole_limit))
    radius = error * arithmetic.function_unit
    if x.whole and not radius:
        return x
    # float64 holds every constant of the spec, but that is then itself a rounded 0.1 or sqrt(2).
    holder = "float32" if arithmetic.step_type == "float64" else arithmetic.step_type
    inexact = np.isfinite(value) & (value.astype(holder).astype(np.float64) != value)
    if not radius and not inexact.any():
        return x
    relative = arithmetic.unit + DIVISION_UNITS * arithmetic.function_unit
    own = relative * x.magnitude + np.minimum(x.magnitude, arithmetic.floor)
    if value.ndim:
        own = own + _table_units(arithmetic, x) * arithmetic.function_unit
        inexact = np.isfinite(value) & (inexact | (x.magnitude < _SMALLEST_MASK))
    return x._replace(radius=np.where(inexact, own, 0.0) + radius, whole=False)


def _table_units(arithmetic: Arithmetic, x: Interval) -> np.ndarray:
    """A kernel computes a table, such as rotary angles, from positions and in its own precision."""
    length = max(x.value.shape)
    if 2 < length == x.value.size and x.value.min() > 0:
        logs = np.log(x.value.ravel())
        if np.ptp(np.diff(logs)) < 1e-9:  # powers of one base, each good to its own last bits
            return np.asarray((length + _TABLE_UNITS * (1 + np.abs(np.log(x.value)))) * x.value)
    usual = np.max(x.magnitude, where=x.magnitude < _SMALLEST_MASK, initial=0)
    # Sines may be those of positions that start at an integer argument.
    positions = length + arithmetic.largest_offset * (x.peak <= 1)
    return np.asarray(_TABLE_UNITS * positions * np.maximum(x.magnitude, usual))


def lifted(arithmetic: Arithmetic, item: Any) -> Tracked:
    """A plain array as a tracked one. Integers keep their type."""
    value = np.asarray(item)
    if value.dtype.kind in "biu":
        return Tracked(arithmetic, value, None, [False])
    return Tracked.of(arithmetic, interval_of(arithmetic, value))


def arithmetic_of(*items: Any) -> Arithmetic:
    return next(item.arithmetic for item in items if isinstance(item, Tracked))
