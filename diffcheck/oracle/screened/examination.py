"""Judges one large case: it screens all of a result, and judges parts of it in full."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...errors import OutsideDomain, SpecError, describe, users_line
from ...faults import Fault
from ...generate.arguments import Sizes
from ...generate.case import Case
from ...generate.domain import Domain, show_sizes
from ..agreement import Expected
from ..expectation import Expectation, Judgement, Standalone
from ..oracle import Oracle
from .judged_part import Inseparable, JudgedPart
from .memory_budget import MemoryBudget
from .plain import Plain
from .samples import samples
from .separability import Separability
from .split_axes import SplitAxis
from .suspects import Suspects, nearer, suspects_in

_PART_COST, _PART_ELEMENTS = 2**24, 2**21
_ON_A_DEVICE, _SENT = 128, 8  # times as much

Judged = list[tuple[JudgedPart, Fault | None]]


class Examination:
    def __init__(
        self,
        oracle: Oracle,
        domain: Domain,
        separability: Separability,
        memory: MemoryBudget,
        case: Case,
    ) -> None:
        assert separability.expectation is not None
        self._oracle, self._domain, self._case = oracle, domain, case
        self._separability, self._memory = separability, memory
        self._small = separability.expectation
        self._groups = separability.groups()
        self._screen = Plain(oracle, domain, separability, memory, case)
        self._plain: list[np.ndarray] = []
        self._others: list[np.ndarray] = []  # the second possible values, if it is random

    def plain_expectation(self) -> Expectation:
        """It has no tolerances."""
        self._plain, small = self._screening(), self._small
        outputs = tuple(
            Expected(e.name, e.dtype, value, np.zeros(()), e.largest, storage=e.storage)
            for e, value in zip(small.outputs, self._plain, strict=True)
        )
        if other := self._oracle.other_side():
            screen = Plain(other, self._domain, self._separability, self._memory, self._case)
            self._others = screen.outputs() if self._screen.was_split else screen.unsplit()
            pairs = zip(outputs, self._others, strict=True)
            outputs = tuple(e._replace(other=e._replace(value=value)) for e, value in pairs)
        return Expectation(self._case, outputs, small.several, small.arithmetic, screened="")

    def judged(
        self, outputs: Sequence[np.ndarray] | None, is_wary: bool
    ) -> tuple[Judgement, Callable[[], Standalone]]:
        """It need not be wary of its splits on a case that has been found wrong before."""
        try:
            judged = self._judged(outputs)
            # A split was only seen to hold at small sizes.
            doubted = ((p, fault) for p, fault in judged if p.picks and (is_wary or not fault))
            if not all(part.is_borne_out(fault, self._screen) for part, fault in doubted):
                raise Inseparable
        except Inseparable:
            self._go_whole()
            judged = self._judged(outputs)
        # Each output from the part in which it is wrong, or else from the first that has it.
        ranked = sorted(judged, key=lambda pair: pair[1] is None)
        sources = [next(p for p in ranked if n in p[0].places) for n in range(len(self._plain))]
        part, fault = ranked[0]
        if fault:
            self._oracle.vouch(part.expectation)

        def in_full() -> Standalone:
            full = {own: own.in_full() for own in dict(sources)}
            return Standalone([p.excerpt(n, full[p][n], f) for n, (p, f) in enumerate(sources)])

        excerpts = tuple(p.excerpt(n, p.expected(n), f) for n, (p, f) in enumerate(sources))
        shown = [
            got.reshape(-1)[expected.excerpt.positions] if expected.excerpt else got
            for expected, got in zip(excerpts, outputs or (), strict=False)
        ]
        own, screened = part.expectation, self._screened_only(judged)
        whole = Expectation(self._case, excerpts, own.several, own.arithmetic, screened=screened)
        return Judgement(fault and part.located(fault), whole, shown), in_full

    def _screening(self) -> list[np.ndarray]:
        plain = self._screen
        try:
            try:
                return plain.outputs()
            except (SpecError, ValueError, IndexError):
                if not plain.was_split:
                    raise
                self._go_whole()
                return self._plain
        except (SpecError, MemoryError):
            raise
        except Exception as error:
            raise SpecError(
                f"the spec of {self._case.operator} raised {describe(error)} at "
                f"{show_sizes(self._case.sizes)}{users_line(error)}"
            ) from error

    def _go_whole(self) -> None:
        plain = self._screen
        if self._memory.share_to_judge(self._separability, self._case.sizes) > 1:
            raise OutsideDomain(
                "its slices do not give what the whole gives, which is too large to judge at once"
            )
        self._groups = [([], sorted({n for _, places in self._groups for n in places}))]
        if plain.was_split:
            self._plain, plain.was_split = plain.unsplit(), False

    def _judged(self, given: Sequence[np.ndarray] | None) -> Judged:
        outputs, judging = given or self._plain, given is not None
        pairs = zip(outputs, self._plain, self._others, strict=False)
        nearest = [nearer(*each) for each in pairs] or self._plain
        triples = zip(outputs, nearest, self._small.outputs, strict=True)
        suspects = [suspects_in(got, plain, e.largest) for got, plain, e in triples]
        judged: Judged = []
        for splits, places in self._groups:
            for part in self._parts(splits, places, outputs, nearest, suspects):
                judged.append((part, part.fault() if judging else None))
                judging = judging and judged[-1][1] is None
                if not judging:  # but a reproducer needs something of every output
                    break
        return judged

    def _parts(
        self,
        splits: list[SplitAxis],
        places: list[int],
        outputs: Sequence[np.ndarray],
        nearest: Sequence[np.ndarray],
        suspects: list[Suspects],
    ) -> Iterator[JudgedPart]:
        own = {place: (outputs[place].shape, suspects[place]) for place in places}
        rng = np.random.default_rng(0)
        for picks in samples(self._case.sizes, splits, own, self._excess, rng):
            if self._oracle.is_on_device:
                self._memory.measure()
            given = None if self._small.arithmetic.selects else suspects
            whole = self._oracle, self._domain, self._small.contract, self._case
            try:
                yield JudgedPart(*whole, picks, places, outputs, self._plain, nearest, given)
            except SpecError as error:
                if picks and "OutOfMemory" not in str(error):
                    raise Inseparable from None
                raise

    def _excess(self, sizes: Sizes) -> float:
        cost = self._domain.cost(sizes) / _PART_COST
        elements = self._domain.elements(sizes) + self._separability.output_elements(sizes)
        memory = 2 * self._memory.share_to_judge(self._separability, sizes)
        if not (self._oracle.is_on_device and self._oracle.takes_positions):
            return max(cost, elements / _PART_ELEMENTS, memory)
        # A part has to be sent there, where the whole is made in place.
        most = _PART_ELEMENTS * (_ON_A_DEVICE if sizes == self._case.sizes else _SENT)
        return max(cost / _ON_A_DEVICE, elements / most, memory)

    def _screened_only(self, judged: Judged) -> str:
        total = sum(output.size for output in self._plain)
        counts = [
            min(sum(part.elements(n) for part, _ in judged if n in part.places), output.size)
            for n, output in enumerate(self._plain)
        ]
        if sum(counts) == total:
            return ""
        return (
            f"a tolerance for all but {sum(counts):,} of the {total:,} results at "
            f"{show_sizes(self._case.sizes)} (all were screened against a plain result; the "
            "furthest off, and a spread of the rest, were judged)"
        )
