"""A cheap result for the whole of a large case, with no tolerance, to screen a kernel's by."""

import itertools
import time
import tracemalloc
from collections.abc import Callable, Iterator

import numpy as np
import threadpoolctl

from ...generate.arguments import Sizes
from ...generate.case import Case
from ...generate.domain import Domain
from ...run.cores import own_cores
from ..oracle import Oracle
from .memory_budget import MemoryBudget
from .separability import Separability
from .split_axes import Picks, SplitAxis, holding_for, output_keys, part_of_case, sizes_with
from .threads import on_threads

_PIECE_ELEMENTS = 2**20  # so that a piece's temporaries stay in the cache
_PIECE_BYTES = 2**27
_MEASURED_COST = 2**24
_PATIENCE = 20.0  # seconds of one core
_SAVING = 0.6  # a halving that keeps more of the input than this mostly repeats work


class Plain:
    def __init__(
        self,
        oracle: Oracle,
        domain: Domain,
        separability: Separability,
        memory: MemoryBudget,
        case: Case,
    ) -> None:
        assert separability.expectation is not None
        self._oracle, self._domain, self._memory = oracle, domain, memory
        self._case, self._sizes = case, case.sizes
        places = range(len(separability.expectation.outputs))
        self._splits = holding_for(separability.splits, places)
        self._bytes_by_cost = self._seconds = 0.0
        self.was_split = False

    def outputs(self) -> list[np.ndarray]:
        """In pieces, where that is quicker or spares memory."""
        if self._splits and not self._oracle.is_remote:
            self._measure()
        counts = self._halved(self._halving_pays)
        pieces = list(self._pieces(counts))
        self.was_split = len(pieces) > 1
        if not self.was_split:
            return self.unsplit()
        whole: dict[int, np.ndarray] = {}

        def compute(picks: Picks) -> None:
            piece = part_of_case(self._domain, self._case, picks)
            for place, part in enumerate(self._oracle.plain(piece)):
                shape = list(part.shape)
                for split, parts in picks.items():
                    shape[split.outputs[place]] //= len(parts)
                    shape[split.outputs[place]] *= split.count(self._sizes)
                narrows = part.dtype == np.float64 and self._case.dtype != "float64"
                dtype = np.dtype(np.float32) if narrows else part.dtype
                target = whole.setdefault(place, np.empty(shape, dtype))
                keys = output_keys(place, target.shape, self._sizes, picks)
                target[tuple(keys.get(axis, slice(None)) for axis in range(target.ndim))] = part

        started = time.process_time()
        on_threads(compute, pieces, 1 if self._oracle.is_remote else own_cores())
        self._seconds = time.process_time() - started
        return [whole[place] for place in sorted(whole)]

    def witnesses(self, place: int, index: tuple[int, ...], whole: np.ndarray) -> Iterator[float]:
        """One element of `whole`, from runs that are split as little as can be afforded."""
        yield float(whole[index])
        if not self.was_split:
            return
        if self._fits(self._sizes) and (self._oracle.is_remote or self._seconds < _PATIENCE):
            yield float(self.unsplit()[place][index])
            return
        lengths = {c: whole.shape[c.outputs[place]] // c.count(self._sizes) for c in self._splits}
        at = {split: index[split.outputs[place]] // length for split, length in lengths.items()}
        for unsplit in self._splits:
            picks = {split: range(n, n + 1) for split, n in at.items() if split is not unsplit}
            case, own = part_of_case(self._domain, self._case, picks), list(index)
            for split in picks:
                own[split.outputs[place]] %= lengths[split]
            if self._fits(case.sizes):
                yield float(self._oracle.plain(case)[place][tuple(own)])

    def _fits(self, sizes: Sizes) -> bool:
        return self._bytes(sizes) + 16 * self._domain.elements(sizes) < self._memory.free_to_oracle

    def unsplit(self) -> list[np.ndarray]:
        with threadpoolctl.threadpool_limits(own_cores(), user_api="blas"):
            return self._oracle.plain(self._case)

    def _bytes(self, sizes: Sizes) -> float:
        return self._oracle.plain_bytes(sizes) or self._bytes_by_cost * self._domain.cost(sizes)

    def _measure(self) -> None:
        """Only a run tells a product, which makes little, from a broadcast of the same cost."""
        counts = self._halved(lambda sizes, *_: self._domain.cost(sizes) > _MEASURED_COST)
        case = part_of_case(self._domain, self._case, next(self._pieces(counts)))
        cost = self._domain.cost(case.sizes)
        if cost > _MEASURED_COST or tracemalloc.is_tracing():
            return
        tracemalloc.start()
        try:
            self._oracle.plain(case)
            made = tracemalloc.get_traced_memory()[1] - 4 * case.elements
        finally:
            tracemalloc.stop()
        self._bytes_by_cost = max(made, 0) / cost

    def _halving_pays(self, sizes: Sizes, halved: Sizes, pieces: int) -> bool:
        if self._oracle.is_remote:
            return self._bytes(sizes) > self._memory.free_to_oracle / 2
        before, after = map(self._domain.elements, (sizes, halved))
        is_split = before > _PIECE_ELEMENTS and after < _SAVING * before
        return is_split or pieces < 2 * own_cores() or self._bytes(sizes) > _PIECE_BYTES

    def _halved(self, pays: Callable[[Sizes, Sizes, int], bool]) -> dict[SplitAxis, int]:
        """How many parts of each axis a piece has. The axis that shares least input goes first."""
        counts, pieces = {split: split.count(self._sizes) for split in self._splits}, 1
        while options := [counts | {split: (n + 1) // 2} for split, n in counts.items() if n > 1]:
            best = min(options, key=lambda c: self._domain.elements(sizes_with(self._sizes, c)))
            if not pays(sizes_with(self._sizes, counts), sizes_with(self._sizes, best), pieces):
                break
            counts, pieces = best, 2 * pieces
        return counts

    def _pieces(self, counts: dict[SplitAxis, int]) -> Iterator[Picks]:
        totals = {split: split.count(self._sizes) for split in counts}
        runs = (
            [range(totals[split])[start : start + n] for start in range(0, totals[split], n)]
            for split, n in counts.items()
        )
        return (dict(zip(counts, each, strict=True)) for each in itertools.product(*runs))
