"""What experiments at small sizes show of a large case: its outputs, and where it can be split."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from ...errors import SpecError
from ...generate.arguments import Indices, Lengths, Offsets, Sizes, dimension_of
from ...generate.by_name import parameter_names
from ...generate.case import Case
from ...generate.domain import Domain
from ...generate.expansion import with_values
from ...generate.ordinary import ordinary_case, sample_of
from ...generate.space import SizeSpace
from ..contract import Contract
from ..expectation import Expectation
from ..oracle import Oracle
from .split_axes import SplitAxis, holding_for, part_of_case, part_of_output, sizes_with

_PARTS, _KEPT = 5, np.array([1, 3, 4])  # neither a run nor the start, so that positions show
_KEPT_NEXT = np.array([0, 2, 3])
_UNITS = [2**power for power in range(9)]
_MOST_BUDGETS = 32  # times the budget of an ordinary case
_LARGEST_RATIO = 64
_SCALES = (1, 8, 64)  # a scalar, such as a count or a window, may rule out the smallest sizes


class Separability:
    """`like` gives the scalars. Without a small case to learn from, `expectation` is None."""

    def __init__(
        self, oracle: Oracle, domain: Domain, contract: Contract, sizes: Sizes, like: Case | None
    ) -> None:
        self._oracle, self._domain, self._sizes = oracle, domain, sizes
        self._like = like and sample_of(like)  # this object outlives the case
        self.dtype = contract.dtype
        self._exact = dataclasses.replace(contract, tolerance=(0.0, 0.0), scoped=())
        operator = domain.operator
        self._space = SizeSpace(list(sizes), operator.size_rules)
        self.expectation: Expectation | None = None
        self.splits: list[SplitAxis] = []
        self._small = dict(sizes)
        for scale in _SCALES:
            # Each its own size, by which an output's axes can be told apart.
            wishes: dict[str, int] = {}
            for axis, size in sizes.items():
                least = max(_PARTS * scale, operator.small_sizes.get(axis, 0))
                unused = (n for n in itertools.count(least, scale) if n not in wishes.values())
                wishes[axis] = min(next(unused), size)
            small = self._space.nearest(wishes)
            if small and (case := self._case(small)) and (found := self._expected(case, contract)):
                self._small, self.expectation = small, found
                self._find_splits()
                break

    def output_elements(self, sizes: Sizes) -> int:
        """An estimate, which takes an axis for the dimension that had its length."""
        shortest_first = sorted(self._small, key=lambda axis: self._sizes[axis])
        grown = {self._small[axis]: sizes[axis] for axis in shortest_first}
        outputs = self.expectation.outputs if self.expectation else []
        shapes = [[grown.get(length) or length for length in e.shape] for e in outputs]
        return sum(map(math.prod, shapes))

    def absent_axes(self, place: int) -> set[str]:
        """The axes of the case that an output lacks."""
        assert self.expectation is not None
        shape = self.expectation.outputs[place].shape
        return {axis for axis, size in self._small.items() if size not in shape}

    def vanishes(self, place: int, arrays: Collection[str]) -> bool:
        """Whether an output is 0 once those arguments are."""
        if (case := self._case(self._small)) is None:
            return False
        zeros = {name: np.zeros(case.arguments[name].shape) for name in arrays}
        found = self._expected(with_values(self._domain, case, zeros), self._exact)
        return found is not None and not found.outputs[place].value.any()

    def groups(self) -> list[tuple[list[SplitAxis], list[int]]]:
        """The fewest sets of splits that judge every output, each with the outputs that it does."""
        assert self.expectation is not None
        places = list(range(len(self.expectation.outputs)))
        # A law or a choice ties the outputs together.
        if self._domain.operator.laws or self.expectation.arithmetic.selects:
            return [(holding_for(self.splits, places), places)]
        own = [holding_for(self.splits, [place]) for place in places]
        groups: list[tuple[list[SplitAxis], list[int]]] = []
        for splits in sorted(own, key=len):
            if not any(set(other) <= set(splits) for other, _ in groups):
                groups.append((splits, [n for n in places if set(splits) <= set(own[n])]))
        return groups

    def _find_splits(self) -> None:
        referred = set(self._referred_to())
        free = [a for a, n in self._sizes.items() if n > 1 and dimension_of(a) not in referred]
        for axis in free:
            units = ({axis: unit} for unit in _UNITS if self._sizes[axis] % unit == 0)
            self._try(next((each for each in units if self._trial_sizes(each)), None))
        for long, short in itertools.permutations(free, 2):
            ratio, rest = divmod(self._sizes[long], self._sizes[short])
            is_repeat = ratio == 1 and long > short
            is_taken = any(axis in split.units for split in self.splits for axis in (long, short))
            if not (rest or is_repeat or is_taken) and ratio <= _LARGEST_RATIO:
                self._try({long: ratio, short: 1})

    def _referred_to(self) -> Iterator[str]:
        """The dimensions that integers point into, which a split would leave astray."""
        for form in self._domain.operator.arrays.values():
            if isinstance(form, Indices):
                yield form.into
            elif isinstance(form, Offsets):
                yield from form.names
            elif isinstance(form, Lengths):
                limit = form.limit
                yield from [limit] if isinstance(limit, str) else parameter_names(limit)

    def _trial_sizes(self, units: Mapping[str, int]) -> dict[str, int] | None:
        def of(count: int) -> dict[str, int]:
            return {axis: unit * count for axis, unit in units.items()}

        if not self._space.contains({**self._sizes, **of(1)}):
            return None  # as one query head cannot go with two key heads
        sizes = self._space.fixing(of(_PARTS)).nearest(self._small)
        if sizes and all(self._space.contains(sizes | of(count)) for count in (1, len(_KEPT))):
            return sizes
        return None

    def _try(self, units: Mapping[str, int] | None) -> None:
        sizes = self._trial_sizes(units) if units else None
        case = self._case(sizes) if sizes else None
        if not (units and case and (whole := self._expected(case, self._exact))):
            return
        split = self._tested(SplitAxis(units, {}), _KEPT, case, whole)
        if split.outputs:  # what the parts share, such as a maximum, may have been kept by luck
            again = self._tested(split, _KEPT_NEXT, case, whole).outputs
            split = SplitAxis(units, dict(split.outputs.items() & again.items()))
        if split.outputs and (ratio := max(units.values())) > 1 and len(units) > 1:
            alone = SplitAxis(dict.fromkeys(units, 1), {}, (list(units)[1], ratio))
            shuffled = np.random.default_rng(0).permutation(_PARTS * ratio)
            kept = np.sort(shuffled[: len(_KEPT) * ratio])
            if self._space.contains(sizes_with(case.sizes, {alone: len(kept)})):
                finer = self._tested(alone, kept, case, whole)
                split = finer if finer.outputs == split.outputs else split
        if split.outputs:
            self.splits.append(split)

    def _tested(
        self, split: SplitAxis, kept: np.ndarray, case: Case, whole: Expectation
    ) -> SplitAxis:
        """With the outputs that it holds for."""
        part = self._expected(part_of_case(self._domain, case, {split: kept}), self._exact)
        pairs = zip(whole.outputs, part.outputs if part else (), strict=False)
        outputs = {}
        for place, (big, small) in enumerate(pairs):
            axis = _shortened(big.shape, small.shape)
            if axis is not None and all(other.outputs.get(place) != axis for other in self.splits):
                picks = {dataclasses.replace(split, outputs={place: axis}): kept}
                if are_alike(part_of_output(place, big.value, case.sizes, picks), small.value):
                    outputs[place] = axis
        return dataclasses.replace(split, outputs=outputs)

    def _case(self, sizes: Sizes) -> Case | None:
        if self._domain.cost(sizes) > _MOST_BUDGETS * self._domain.budget:
            return None
        return ordinary_case(self._domain, self.dtype, sizes, 0, self._like)

    def _expected(self, case: Case, contract: Contract) -> Expectation | None:
        operator = self._domain.operator
        try:
            if operator.accepts(case):
                return self._oracle.expect(operator.completed(case), contract)
        except SpecError:  # the sizes are of our choosing, and need not be in the domain
            pass
        return None


def _shortened(whole: tuple[int, ...], part: tuple[int, ...]) -> int | None:
    """The one axis that has shrunk, if it has as the input did."""
    if len(whole) != len(part):
        return None
    changed = [axis for axis, size in enumerate(whole) if size != part[axis]]
    in_step = len(changed) == 1 and whole[changed[0]] * len(_KEPT) == part[changed[0]] * _PARTS
    return changed[0] if in_step else None


def are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = first.astype(np.float64), second.astype(np.float64)
    peak = np.abs(first).max(where=np.isfinite(first), initial=0.0)
    return bool(np.allclose(first, second, rtol=1e-9, atol=1e-9 * peak, equal_nan=True))
