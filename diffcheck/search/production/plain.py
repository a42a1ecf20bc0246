"""A cheap result for the whole of a large case, with no tolerance, to screen a kernel's by."""

import dataclasses
import itertools
import time
import tracemalloc
from collections.abc import Callable, Iterator

import numpy as np
import threadpoolctl

from ...execution.cores import own_cores
from ...inputs.arguments import Sizes, dimensions
from ...inputs.case import Case
from ...inputs.domain import Domain
from ...inputs.ordinary import Built
from ...oracle.plain import plain_outputs
from ...references.operator import ReferenceOperator
from .cuts import Cut, Picks, holding_for, output_keys, part_of_case, sizes_with
from .outline import Outline
from .room import Room
from .threads import on_threads

_PIECE_ELEMENTS = 2**20  # so that a piece's temporaries stay in the cache
_PIECE_BYTES = 2**27
_MEASURED_COST = 2**24
_PLAIN_BYTES = 24  # for each element of a reference's largest array
_PATIENCE = 20.0  # seconds of one core
_SAVING = 0.6  # a halving that keeps more of the input than this mostly repeats work


class Plain:
    def __init__(self, domain: Domain, outline: Outline, room: Room, built: Built) -> None:
        assert outline.expectation is not None
        self._domain, self._room, self._built = domain, room, built
        self._case, self._sizes = built.case, built.case.sizes
        self._cuts = holding_for(outline.cuts, range(len(outline.expectation.outputs)))
        operator = domain.operator
        self._reference = operator if isinstance(operator, ReferenceOperator) else None
        self._bytes_by_cost = self._seconds = 0.0
        self.was_cut = False

    def outputs(self) -> list[np.ndarray]:
        """In pieces, where that is quicker or spares memory."""
        if self._cuts and not self._reference:
            self._measure()
        counts = self._halved(self._halving_pays)
        pieces = list(self._pieces(counts))
        self.was_cut = len(pieces) > 1
        if not self.was_cut:
            return self.uncut()
        whole: dict[int, np.ndarray] = {}

        def compute(picks: Picks) -> None:
            for place, part in enumerate(self._of(part_of_case(self._domain, self._case, picks))):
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
        on_threads(compute, pieces, 1 if self._reference else own_cores())
        self._seconds = time.process_time() - started
        return [whole[place] for place in sorted(whole)]

    def leaves_room(self) -> bool:
        """Whether it runs on a device that the kernel can use meanwhile."""
        return self._room.replays_on_device and self._bytes(self._sizes) < self._free() / 4

    def witnesses(self, place: int, index: tuple[int, ...], whole: np.ndarray) -> Iterator[float]:
        """One element of `whole`, from runs that are cut as little as can be afforded."""
        yield float(whole[index])
        if not self.was_cut:
            return
        if self._fits(self._sizes) and (self._reference or self._seconds < _PATIENCE):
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
                yield float(self._of(case)[place][tuple(own)])

    def _fits(self, sizes: Sizes) -> bool:
        return self._bytes(sizes) + 16 * self._domain.elements(sizes) < self._free()

    def uncut(self) -> list[np.ndarray]:
        if self._reference:
            return self._reference.plain_outputs(compact(self._built))
        with threadpoolctl.threadpool_limits(own_cores(), user_api="blas"):
            return self._of(self._case)

    def _of(self, case: Case) -> list[np.ndarray]:
        if self._reference:
            return self._reference.plain_outputs(case)
        return plain_outputs(self._domain.operator, case)

    def _free(self) -> float:
        return self._room.free.device if self._room.replays_on_device else self._room.free.host

    def _bytes(self, sizes: Sizes) -> float:
        if self._reference:
            return _PLAIN_BYTES * self._reference.footprint(dimensions(sizes))
        return self._bytes_by_cost * self._domain.cost(sizes)

    def _measure(self) -> None:
        """Only a run tells a product, which makes little, from a broadcast of the same cost."""
        counts = self._halved(lambda sizes, *_: self._domain.cost(sizes) > _MEASURED_COST)
        case = part_of_case(self._domain, self._case, next(self._pieces(counts)))
        cost = self._domain.cost(case.sizes)
        if cost > _MEASURED_COST or tracemalloc.is_tracing():
            return
        tracemalloc.start()
        try:
            self._of(case)
            made = tracemalloc.get_traced_memory()[1] - 4 * case.elements
        finally:
            tracemalloc.stop()
        self._bytes_by_cost = max(made, 0) / cost

    def _halving_pays(self, sizes: Sizes, halved: Sizes, pieces: int) -> bool:
        if self._reference:
            return self._bytes(sizes) > self._free() / 2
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


def compact(built: Built) -> Case:
    """As it is sent to a reference's worker."""
    return dataclasses.replace(built.case, arguments={**built.case.arguments, **built.repeated})
