"""Shrinks a variation's parameters and draws. The user's code builds each case, so it is valid."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable

from ..limits import CONVINCING
from .draws import FRESH, HIGHEST, LARGE, STEADY, Support
from .parameters import Axis, Parameters
from .variation import Trial, Variation

_LADDER = sorted({*range(1, 6), *(2**power + step for power in range(3, 22) for step in (0, 1))})
_SEEDS, _FEW = 3, 4  # that are tried at sizes up to the second
_CLEAR = 2.0  # times the tolerance, which shrinking keeps
_EXHAUSTIVE = 20  # below it, every size is tried
_MOST_FACTOR = 65
_PAST_REFUSALS = (1, 2, 8, 16)  # multiples that a size is rounded up to, until one is accepted


class Finding:
    """It is always the best so far, so running out of time loses nothing."""

    def __init__(self, variation: Variation, trial: Trial) -> None:
        self.original = variation, trial
        self.variation, self.trial = variation, trial
        self.wrong = dict.fromkeys(trial.wrong)  # in any of its cases
        self.minimal = self.flaky = self.fails_as_listed = False
        self.passes_at: dict[str, object] = {}  # for a parameter, a value next to the shrunk one
        self.needs: list[str] = []  # the parameters at whose own values it passes
        self.also_with: set[str] = set()  # kinds of values that have led back to it


class _OutOfTime(Exception):
    pass


class Shrinker:
    def __init__(
        self,
        parameters: Parameters,
        run: Callable[[Variation], Trial],
        finding: Finding,
        deadline: float,
    ) -> None:
        self._parameters, self._run, self._finding = parameters, run, finding
        self._deadline = deadline
        self._seen: dict[str, Trial] = {}

    def shrink(self) -> None:
        finding = self._finding
        with contextlib.suppress(_OutOfTime):
            self._pin_configs()
            if not any(self._run_in_time(self._best).fails_as(finding.trial) for _ in range(3)):
                finding.flaky = True
                return
            before = None
            while before != self._best:
                before = self._best
                for each in _PASSES:
                    each(self)
            finding.minimal = True
            self._amplify()
            self._explain()

    @property
    def _best(self) -> Variation:
        return self._finding.variation

    def _run_in_time(self, variation: Variation) -> Trial:
        if time.monotonic() >= self._deadline:
            raise _OutOfTime
        return self._run(variation)

    def _trial(self, variation: Variation) -> Trial:
        if str(variation) not in self._seen:
            self._seen[str(variation)] = self._run_in_time(variation)
        return self._seen[str(variation)]

    def _adopts(self, variation: Variation | None) -> bool:
        finding = self._finding
        if variation is None or variation == self._best:
            return False
        if not (trial := self._trial(variation)).fails_as(finding.original[1]):
            return False
        if _strength(trial) < min(_strength(finding.trial), _CLEAR):
            return False  # a case that fails by a hair convinces nobody
        finding.variation, finding.trial = variation, trial
        finding.wrong |= dict.fromkeys(trial.wrong)
        return True

    def _pin_configs(self) -> None:
        """Or each size would get a config of its own."""
        launches = reversed(self._finding.trial.launches)
        used = {each.kernel: (each.config,) for each in launches if len(each.allowed) > 1}
        self._finding.variation = self._best.but(tuning={**used, **self._best.tuning})

    def _plain_values(self) -> None:
        if not self._adopts(self._best.but(draws={})):
            for number in list(self._best.draws):
                others = {n: pattern for n, pattern in self._best.draws.items() if n != number}
                self._adopts(self._best.but(draws=others))

    def _steady_values(self) -> None:
        """A shift moves every element, where a factor leaves the extremes to chance."""
        for number, pattern in self._best.draws.items():
            is_normal = self._finding.trial.draws[number : number + 1] == (Support.NORMAL,)
            for steady in STEADY if is_normal and pattern not in (*STEADY, FRESH) else ():
                if self._adopts(self._best.but(draws={**self._best.draws, number: steady})):
                    break

    def _own_seed(self) -> None:
        self._adopts(self._best.but(seed=0))

    def _plain_layouts(self) -> None:
        if not self._adopts(self._best.but(layouts={})):
            for name, layout in list(self._best.layouts.items()):
                if self._adopts(self._best.but(layouts={name: layout})):
                    break

    def _clean_padding(self) -> None:
        self._adopts(self._best.but(dirty=False))

    def _own_choices(self) -> None:
        parameters = self._parameters
        for name in parameters.choices | parameters.crossings:
            self._adopts(
                parameters.changed(self._best, {name: parameters.rows[self._best.row][name]})
            )

    def _fewer_segments(self) -> None:
        parameters = self._parameters
        for name, position in reversed(parameters.sizes(self._best)):
            sizes = [n for axis, n in parameters.sizes(self._best).items() if axis.name == name]
            if len(sizes) > max(position, 1) and parameters.is_ragged(self._best, name):
                del sizes[position]
                self._adopts(parameters.with_sizes(self._best, name, sizes))

    def _far_smaller_sizes(self) -> None:
        """Where each size may need a compiler, there is time for only a few."""
        sizes = self._parameters.sizes(self._best) if self._finding.trial.compiled else {}
        for axis in sorted(sizes, key=sizes.__getitem__):
            self._adopts_size(axis, 1)
        for axis in sizes:
            rungs = [size for size in _LADDER if size % 2 and 1 < size < self._size(axis)]
            while rungs:
                middle = len(rungs) // 2
                fails = self._adopts_size(axis, rungs[middle])
                rungs = rungs[:middle] if fails else rungs[middle + 1 :]

    def _least_sizes(self) -> None:
        sizes = self._parameters.sizes(self._best)
        for axis in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if self._size(axis) > 1:
                self._least(axis)

    def _size(self, axis: Axis) -> int:
        return self._parameters.sizes(self._best).get(axis, 0)

    def _least(self, axis: Axis) -> None:
        low = 0
        for size in (size for size in _LADDER if size < self._size(axis)):
            if self._adopts_size(axis, size):
                break
            low = size if self._runs_at(axis, size) else low
        while (high := self._size(axis)) - low > 1:
            middle = low + 1 if high <= _EXHAUSTIVE else (low + high) // 2
            # The rule may be any multiple, of which the size that fails is one.
            steps = (*_PAST_REFUSALS, *(n for n in range(3, _MOST_FACTOR) if high % n == 0))
            rounded = dict.fromkeys(-(-middle // step) * step for step in steps)
            for size in (size for size in rounded if size < high):
                if self._adopts_size(axis, size) or self._runs_at(axis, size):
                    break
            low = low if self._size(axis) < high else middle

    def _adopts_size(self, axis: Axis, size: int) -> bool:
        smaller = self._parameters.resized(self._best, axis, size)
        if smaller is None or self._parameters.sizes(smaller)[axis] >= self._size(axis):
            return False
        if self._adopts(smaller):
            return True
        # A pattern may show the fault only by luck, of which a smaller case has less.
        seeds = range(1, _SEEDS + 1) if self._best.draws and self._trial(smaller).ran else ()
        if any(self._adopts(smaller.but(seed=seed)) for seed in seeds if size <= _FEW):
            return True
        # A length that is drawn up to this size may have to reach it.
        kinds = enumerate(self._finding.trial.draws)
        highest = {number: HIGHEST for number, kind in kinds if kind == Support.INTEGERS}
        is_open = bool(highest) and self._best.draws.keys() <= highest.keys()
        return is_open and self._adopts(smaller.but(draws=highest))

    def _runs_at(self, axis: Axis, size: int) -> bool:
        other = self._parameters.resized(self._best, axis, size)
        return other is not None and str(other) in self._seen and self._seen[str(other)].ran

    def _amplify(self) -> None:
        """Where the fault needs some pattern of values, another may show it more plainly."""
        kinds = self._finding.trial.draws
        normal = [n for n in self._best.draws if kinds[n : n + 1] == (Support.NORMAL,)]
        for seed, number, pattern in itertools.product(range(_SEEDS), normal, LARGE):
            if (least := _strength(self._finding.trial)) >= CONVINCING:
                return
            other = self._best.but(draws={**self._best.draws, number: pattern}, seed=seed)
            if least < _strength(self._trial(other)) < math.inf:
                self._adopts(other)

    def _passes(self, variation: Variation, size: int) -> bool:
        """A few elements may be right by luck, as where a relu clamps both sides."""
        seeds = [variation.seed + n for n in range(1, _SEEDS + 1)] if size <= _FEW else []
        others = (self._trial(variation.but(seed=seed)) for seed in seeds)
        return self._trial(variation).ran and not any(each.fault for each in others)

    def _explain(self) -> None:
        parameters, finding = self._parameters, self._finding
        for axis, size in parameters.sizes(self._best).items():
            other = parameters.resized(self._best, axis, size - 1) if size > 1 else None
            if other is not None and other != self._best and self._passes(other, size):
                finding.passes_at[axis.name] = parameters.values(other)[axis.name]
        if self._best.changes:
            listed = self._trial(self._best.but(changes={}))
            finding.fails_as_listed = listed.fails_as(finding.original[1])
        for name in self._best.changes if not finding.fails_as_listed else ():
            own = {name: parameters.rows[self._best.row][name]}
            other = parameters.changed(self._best, own)
            if other is not None and other != self._best and self._trial(other).ran:
                finding.needs.append(name)


def _strength(trial: Trial) -> float:
    return (trial.fault and trial.fault.ratio) or math.inf


_PASSES = (
    Shrinker._plain_values,
    Shrinker._steady_values,
    Shrinker._plain_layouts,
    Shrinker._clean_padding,
    Shrinker._own_choices,
    Shrinker._fewer_segments,
    Shrinker._far_smaller_sizes,
    Shrinker._least_sizes,
    Shrinker._own_seed,
)
