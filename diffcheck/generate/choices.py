"""A recipe's choices: from Hypothesis, or from one seed for a planned case. First is simplest."""

import bisect
import functools
import hashlib
import itertools
import random
import struct
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, Protocol, TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, currently_in_test_context, given, settings
from hypothesis import strategies as st

from ..errors import UsageError

T = TypeVar("T")

MOST_VALUES = 64  # a strategy with more is sampled, and not run through
_POOL_SIZE = 48
_BLOCKS, _MOST_BLOCKS = st.binary(min_size=32, max_size=32), 16
_PATIENCE = 12  # draws without a new value, for each value seen

QUIET = settings(
    database=None,
    deadline=None,
    derandomize=False,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
)


class Chooser(Protocol):
    def below(self, count: int) -> int: ...

    def draw(self, strategy: st.SearchStrategy[T]) -> T: ...


class Table(Generic[T]):
    """Options with whole-number weights."""

    def __init__(self, weights: Mapping[T, int]) -> None:
        self.options = list(weights)
        self._ends = list(itertools.accumulate(weights.values()))

    def pick(self, chooser: Chooser) -> T:
        return self.options[bisect.bisect_right(self._ends, chooser.below(self._ends[-1]))]


def one_of(chooser: Chooser, options: Sequence[T]) -> T:
    return options[chooser.below(len(options))]


def chance(chooser: Chooser, percent: int) -> bool:
    return chooser.below(100) >= 100 - percent


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


class SeededChooser:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed).random

    def below(self, count: int) -> int:
        return int(self._random() * count)

    def draw(self, strategy: st.SearchStrategy[T]) -> T:
        values = pool(strategy)
        return values[0] if _takes_the_first(self, values) else one_of(self, values)


class HypothesisChooser:
    def __init__(self, draw: Callable[[Any], Any]) -> None:
        self._draw = draw

    def below(self, count: int) -> int:
        return self._draw(_integers_below(count)) if count > 1 else 0

    def draw(self, strategy: st.SearchStrategy[T]) -> T:
        values = pool(strategy)
        return values[0] if _takes_the_first(self, values) else self._draw(strategy)


class BlockChooser(HypothesisChooser):
    """Takes its choices from blocks of bytes, as Hypothesis needs 20 us for each draw of any size.

    Smaller bytes give earlier options, so the choices still shrink.
    """

    def __init__(self, draw: Callable[[Any], Any]) -> None:
        super().__init__(draw)
        self._words = self._read()

    def below(self, count: int) -> int:
        return next(self._words) * count >> 16

    def _read(self) -> Iterator[int]:
        for _ in range(_MOST_BLOCKS):
            yield from struct.unpack(">16H", block := self._draw(_BLOCKS))
        rest = random.Random(block)  # a test case has a limit, which a large model's arrays pass
        while True:
            yield rest.getrandbits(16)


def _takes_the_first(chooser: Chooser, values: Sequence[T]) -> bool:
    """The first of a long range is special, as the first step of an optimiser is."""
    return len(values) > 8 and chance(chooser, 15)


@functools.lru_cache(maxsize=4096)
def _integers_below(count: int) -> st.SearchStrategy[int]:
    # sampled_from is uniform, where integers() favours the ends of a wide range.
    return st.sampled_from(range(count)) if count <= 2**16 else st.integers(0, count - 1)


_listed: "weakref.WeakKeyDictionary[st.SearchStrategy[Any], list[Any]]"
_listed = weakref.WeakKeyDictionary()


def listing(values: Sequence[T]) -> st.SearchStrategy[T]:
    """A strategy whose values are all known, in their order."""
    strategy = st.sampled_from(values)
    _listed[strategy] = list(values)
    return strategy


def all_values(strategy: st.SearchStrategy[T], most: int) -> list[T] | None:
    """Every value of a list, or of a strategy that seems to have no more than `most`."""
    distinct = _distinct(strategy)
    return list(distinct) if strategy in _listed or len(distinct) <= most else None


@functools.lru_cache(maxsize=256)
def _distinct(strategy: st.SearchStrategy[T]) -> list[T]:
    return list({repr(value): value for value in pool(strategy)}.values())


def pool(strategy: st.SearchStrategy[T]) -> list[T]:
    """Values of a strategy, simplest first, and the same in every process."""
    return _listed[strategy] if strategy in _listed else _pool(strategy)


@functools.lru_cache(maxsize=256)
def _pool(strategy: st.SearchStrategy[T]) -> list[T]:
    return outside_any_test(lambda: _drawn(strategy))


def _drawn(strategy: st.SearchStrategy[T]) -> list[T]:
    """Hypothesis's generator mixes in constants from whichever modules are imported.

    Its fuzzing entry point reads nothing but the bytes that it is given.
    """
    values: list[T] = []

    @settings(QUIET, derandomize=True, max_examples=_POOL_SIZE)
    @given(strategy)
    def collect(value: T) -> None:
        values.append(value)

    noise = random.Random(0)
    try:
        fuzz = collect.hypothesis.fuzz_one_input  # type: ignore[attr-defined]
        fuzz(bytes(512))
        for _ in range(_POOL_SIZE):
            fuzz(noise.randbytes(512))
        if len(values) < _POOL_SIZE // 4:
            values.clear()
            collect()
        # Draws go on until any value of a small set has had its chance.
        seen, idle = set(map(repr, values)), 0
        while len(seen) <= MOST_VALUES and idle < _PATIENCE * len(seen) - _POOL_SIZE:
            count, idle = len(values), idle + 1
            fuzz(noise.randbytes(512))
            if repr(values[-1]) in seen:
                del values[count:]
            else:
                seen.add(repr(values[-1]))
                idle = 0
    except Exception as error:
        raise UsageError(f"cannot draw from the strategy {strategy!r}: {error}") from error
    return values


def outside_any_test(action: Callable[[], T]) -> T:
    """Hypothesis refuses a @given inside another, and knows of one by its thread."""
    if not currently_in_test_context():
        return action()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(action).result()
