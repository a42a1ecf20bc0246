"""A cheap result for the whole of a large case, with no tolerance, to screen a kernel's by."""

import itertools
import time
import tracemalloc
from collections.abc import Callable, Iterator

import numpy as np
import threadpoolctl

from ...execution.cores import own_cores
from ...inputs.arguments import Sizes
from ...inputs.case import Case
from ...inputs.domain import Domain
from ..oracle import Oracle
from .cuts import Cut, Picks, holding_for, output_keys, part_of_case, sizes_with
from .memory_budget import MemoryBudget
from .outline import Outline
from .threads import on_threads

_PIECE_ELEMENTS = 2**20  # so that a piece's temporaries stay in the cache
_PIECE_BYTES = 2**27
_MEASURED_COST = 2**24
_PATIENCE = 20.0  # seconds of one core
_SAVING = 0.6  # a halving that keeps more of the input than this mostly repeats work


class Plain:
    def __init__(
        self, oracle: Oracle, domain: Domain, outline: Outline, memory: MemoryBudget, case: Case
    ) -> None:
        assert outline.expectation is not None
        self._oracle, self._domain, self._memory = oracle, domain, memory
        self._case, self._sizes = case, case.sizes
        self._cuts = holding_for(outline.cuts, range(len(outline.expectation.outputs)))
        self._bytes_by_cost = self._seconds = 0.0
        self.was_cut = False

    def outputs(self) -> list[np.ndarray]:
        """In pieces, where that is quicker or spares memory."""
        if self._cuts and not self._oracle.is_remote:
            self._measure()
        counts = self._halved(self._halving_pays)
        pieces = list(self._pieces(counts))
        self.was_cut = len(pieces) > 1
        if not self.was_cut:
            return self.uncut()
        whole: dict[int, np.ndarray] = {}

        def compute(picks: Picks) -> None:
            for place, part in enumerate(
                self._oracle.plain(part_of_case(self._domain, self._case, picks))
            ):
                shape = list(part.shape)
                for cut, parts in picks.items():
                    shape[cut.outputs[place]] //= len(parts)
                    shape[cut.outputs[place]] *= cut.count(self._sizes)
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
        """One element of `whole`, from runs that are cut as little as can be afforded."""
        yield float(whole[index])
        if not self.was_cut:
            return
        if self._fits(self._sizes) and (self._oracle.is_remote or self._seconds < _PATIENCE):
            yield float(self.uncut()[place][index])
            return
        lengths = {c: whole.shape[c.outputs[place]] // c.count(self._sizes) for c in self._cuts}
        at = {cut: index[cut.outputs[place]] // length for cut, length in lengths.items()}
        for uncut in self._cuts:
            picks = {cut: range(part, part + 1) for cut, part in at.items() if cut is not uncut}
            case, own = part_of_case(self._domain, self._case, picks), list(index)
            for cut in picks:
                own[cut.outputs[place]] %= lengths[cut]
            if self._fits(case.sizes):
                yield float(self._oracle.plain(case)[place][tuple(own)])

    def _fits(self, sizes: Sizes) -> bool:
        return self._bytes(sizes) + 16 * self._domain.elements(sizes) < self._memory.free_to_oracle

    def uncut(self) -> list[np.ndarray]:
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

    def _halved(self, pays: Callable[[Sizes, Sizes, int], bool]) -> dict[Cut, int]:
        """How many parts of each cut a piece has. The cut that shares least input goes first."""
        counts, pieces = {cut: cut.count(self._sizes) for cut in self._cuts}, 1
        while options := [counts | {cut: (n + 1) // 2} for cut, n in counts.items() if n > 1]:
            best = min(options, key=lambda c: self._domain.elements(sizes_with(self._sizes, c)))
            if not pays(sizes_with(self._sizes, counts), sizes_with(self._sizes, best), pieces):
                break
            counts, pieces = best, 2 * pieces
        return counts

    def _pieces(self, counts: dict[Cut, int]) -> Iterator[Picks]:
        totals = {cut: cut.count(self._sizes) for cut in counts}
        runs = (
            [range(totals[cut])[start : start + n] for start in range(0, totals[cut], n)]
            for cut, n in counts.items()
        )
        return (dict(zip(counts, each, strict=True)) for each in itertools.product(*runs))
