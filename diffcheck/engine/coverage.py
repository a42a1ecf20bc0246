"""What a search reached and judged. It counts; status.py concludes."""

import math
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import Any

from ..generate.arguments import Sizes
from ..generate.domain import Domain, show_sizes
from ..generate.layouts import takes_effect
from ..generate.listed import Aspect, Listed, Standing
from ..generate.recipe import Recipe
from ..model import Step, Verdict, events
from ..model.property import Property
from ..oracle.expectation import Expectation
from ..oracle.judge import laws_apply
from ..oracle.sharpness import Sharpness, sharpness_of
from ..steer.paths import Paths
from .bounds import bounds_of
from .config_coverage import ConfigCoverage
from .measured_error import MeasuredError

BANDS = {"up to 16": 16, "17 to 256": 256, "257 to 4,096": 4096, "over 4,096": math.inf}
_SHARPNESS = ("cases", "zeros_caught", "one_percent_caught")
_MOST_REASONS = 20
_MOST_SHAPES = 1000


class Coverage:
    def __init__(self, domain: Domain, listed: Sequence[Listed]) -> None:
        self.domain, self._listed = domain, listed
        self.examples = self.judged = self.unjudged = self.in_known_region = self.invalid = 0
        self.identical = 0  # results that had the bits of the reference's own, and needed no replay
        self.binaries: set[str] = set()  # that Triton has had to compile
        self.ties = 0  # of the unjudged cases, those with an order or a branch in doubt
        self.refusals: Counter[str] = Counter()
        self.explained_refusals = 0  # those that went into learning the kernel's limits
        self._oracles: set[str] = set()
        self.unmet = list(listed)
        self.refused: dict[Listed, str] = {}  # with the kernel's reason
        self.tried: set[Listed] = set()  # not refused, but not judged either
        # Met only where it could not be judged: in a known region, or as a layout of no effect.
        self.moot: set[Listed] = set()
        self.refused_pins: dict[str, str] = {}
        self.out_of_time = self.out_of_budget = False
        self._also_held: list[str] = []  # beyond the example, in words
        self._not_judged: list[str] = []  # refused there, or only screened
        self.paths = Paths()
        self.configs = ConfigCoverage()
        self.shapes: list[Sizes] = []  # of the cases that passed, and were judged
        self.unjudged_sizes: list[str] = []  # why some production size was not judged
        self.doubts: list[str] = []  # why too little of some property was
        self._properties: dict[str, dict[str, Any]] = {}
        self._error = MeasuredError()
        self.held_at: list[Sizes] = []  # entries of `at`
        # For each output, its sharpness, and as "unjudged" the cases in which nothing of it was.
        self.outputs: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._tolerances: defaultdict[str, deque[float]] = defaultdict(_recent)  # relative ones
        self._left_open: set[str] = set()
        self._near_ties = 0
        self._refused_layouts: set[str] = set()
        self._vacuous_at: defaultdict[str, int] = defaultdict(int)  # the largest size, by axis
        self._counts: dict[str, Counter[str]] = {
            key: Counter() for key in ("sources", "layouts", "values")
        }
        self._sizes: defaultdict[str, set[int]] = defaultdict(set)
        self._shapes: set[tuple[tuple[str, int], ...]] = set()
        self._bands: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, event: events.Event) -> None:
        match event:
            case events.Ran(_, verdict) if verdict.invalid:
                self.invalid += 1
            case events.Ran(step, verdict):
                self._add_case(step, verdict)
            case events.PassedOver(case):
                self.in_known_region += 1
                self.moot.update(item for item in self.unmet if item.is_in(case))
            case events.OutOfTime(_, of_total):
                self.out_of_time, self.out_of_budget = True, of_total
            case events.LearnedLimits():
                self.explained_refusals = self.refusals.total()
            case events.Unjudged(sizes, reason):
                self.unjudged_sizes.append(f"nothing was judged at {show_sizes(sizes)}: {reason}")
            case events.HeldAt(entry):
                self.held_at.append(entry)
            case events.Beyond(text, held):
                (self._also_held if held else self._not_judged).append(text)

    def conclude(self, properties: Sequence[Property], are_owed: bool = True) -> None:
        self.doubts = [doubt for each in properties if are_owed and (doubt := each.doubt())]
        self._properties = {each.names[0]: s for each in properties if (s := each.summary())}

    def _add_case(self, step: Step, verdict: Verdict) -> None:
        case, expectation = verdict.case, verdict.expectation
        source, recipe = step.source, step.recipe
        self.examples += 1
        self._counts["sources"][source] += 1
        if verdict.trace is not None:
            usable = recipe if verdict.refusal is None else None
            self.paths.add(verdict.trace, usable, self.domain.cost(case.sizes))
        if verdict.passed and expectation.screened:
            self._not_judged.append(expectation.screened)
        given = {name: case.layouts.get(name, "contiguous") for name in case.arrays}
        layouts = {own for name, own in given.items() if takes_effect(case.arguments[name], own)}
        present = [item for item in self.unmet if item.is_in(case)]
        idle = [i for i in present if i.aspect is Aspect.LAYOUT and i.value not in layouts]
        present = [item for item in present if item not in idle]
        self.moot.update(idle)
        if verdict.refusal is not None:
            known = verdict.refusal in self.refusals or len(self.refusals) < _MOST_REASONS
            self.refusals[verdict.refusal if known else "other reasons"] += 1
            self.refused |= dict.fromkeys(present, verdict.refusal)
            self._refused_layouts |= layouts
            if step.pin:
                self.refused_pins[step.pin] = verdict.refusal
            return
        sizes = dict(case.sizes)
        if not any(expected.value.size for expected in expectation.outputs):
            # An empty result vouches for the size that empties it, and for nothing else.
            present = [i for i in present if i.aspect is Aspect.SIZE and i.value == 0]
            sizes, layouts = {axis: 0 for axis, size in sizes.items() if not size}, set()
        self.tried.update(present)
        self.binaries |= verdict.binaries
        self.identical += expectation.is_plain
        # The screen passes only finite results, and says nothing of a tolerance.
        measured = [] if expectation.is_plain else self._add_outputs(expectation)
        telling = measured is not None and all(sharpness.telling for sharpness in measured)
        # Where 0 would pass for most of the answer, the size is not one that the kernel held at.
        vacuous = any(sharpness.vacuous for sharpness in measured or ())
        for axis, size in sizes.items():
            if vacuous:
                self._vacuous_at[axis] = max(self._vacuous_at[axis], size)
            elif telling:
                self._sizes[axis].add(size)
        is_judged = expectation.is_plain or any(each.telling for each in measured or ())
        self.configs.add(source, verdict, is_judged)
        if not telling:
            return
        self.judged += 1
        self._error.add(verdict)
        self._counts["layouts"].update(sorted(layouts))
        self.unmet = [item for item in self.unmet if item not in present]
        if self._listed:
            self._shapes.add(tuple(sizes.items()))
        if verdict.passed and len(self.shapes) < _MOST_SHAPES:
            self.shapes.append(case.sizes)
        drawn = _patterns_of(self.domain, recipe) if recipe else ()
        self._counts["values"].update(drawn)

    def _add_outputs(self, expectation: Expectation) -> list[Sharpness] | None:
        """Returns how much the case says of each output, or None if the spec leaves all open."""
        arithmetic, left_open = expectation.arithmetic, expectation.arithmetic.left_open
        if arithmetic.replayed:
            self._oracles.add("replay")
        if not arithmetic.sampled_only:
            self._oracles.add("bound")
        filled = [expected for expected in expectation.outputs if expected.value.size]
        measured = {e.name: sharpness_of(e) for e in filled if e.name not in left_open}
        # They are judged, but that 0 passes for them says nothing of how sharply.
        blunt = {name for name, sharpness in measured.items() if not sharpness.zeros_caught}
        vanishing = blunt.intersection(self.domain.operator.vanishing)
        if vanishing != measured.keys():
            measured = {name: each for name, each in measured.items() if name not in vanishing}
        self._left_open |= left_open
        by_law = laws_apply(self.domain.operator, expectation)
        blind = [n for n, s in measured.items() if not (s.judged or (by_law and s.has_answer))]
        for name, sharpness in measured.items():
            self.outputs[name].update(_counts_of([sharpness]), unjudged=name in blind)
            self._tolerances[name] += [sharpness.relative] if sharpness.has_answer else []
        # A random operator's open outputs are judged by their distribution.
        is_owed = filled and not self.domain.operator.randomness
        if blind or (is_owed and not measured):
            self.unjudged += 1
            self.ties += expectation.arithmetic.met_a_tie
        self._near_ties += expectation.arithmetic.met_a_tie
        longest = max(expectation.case.sizes.values(), default=1)
        band = next(band for band, limit in BANDS.items() if longest <= limit)
        self._bands[band].update(_counts_of(list(measured.values())))
        return list(measured.values()) if measured or not is_owed else None

    @property
    def oracle(self) -> str:
        return " and ".join(sorted(self._oracles))

    def summary(self) -> dict[str, Any]:
        def sharpness(counts: Counter[str]) -> dict[str, int]:
            return {key: int(counts[key]) for key in _SHARPNESS}

        layouts = (item for item in self._listed if item.aspect is Aspect.LAYOUT)
        limits_layouts = any(item.standing is Standing.DECLARED for item in layouts)
        bounds, gaps = bounds_of(self.domain, limits_layouts), self._gaps()
        by_axis = sorted(self._sizes.items(), key=lambda pair: self._place(pair[0]))
        return {
            **{key: dict(counts.most_common()) for key, counts in self._counts.items()},
            "sizes": {
                axis: {"min": min(sizes), "max": max(sizes), "distinct": len(sizes)}
                for axis, sizes in by_axis
            },
            "refused": self.refusals.total(),
            "unjudged": self.unjudged,
            "identical": self.identical,
            "in_known_region": self.in_known_region,
            "sharpness": {b: sharpness(self._bands[b]) for b in BANDS if self._bands[b]["cases"]},
            "outputs": {
                name: {**sharpness(counts), "detects": _typical(self._tolerances[name])}
                for name, counts in self.outputs.items()
            },
            "error": self._error.summary(),
            "properties": self._properties,
            "bounds": list(filter(None, bounds.values())),
            "gaps": gaps,
            "left_out": [*bounds, *gaps],
            "assumed": list(self.domain.operator.assumed),
            "also_held": self._also_held,
            **({"autotune": self.configs.summary()} if self.configs.kernels else {}),
        }

    def _place(self, axis: str) -> tuple[int, str]:
        return self.domain.operator.dimensions.index(axis.partition(".")[0]), axis

    def _gaps(self) -> list[str]:
        """What the domain has, or the example may, and no case could judge."""
        domain = self.domain
        refused = self._refused_layouts - self._counts["layouts"].keys()
        refused -= {item.value for item in self.unmet if item.aspect is Aspect.LAYOUT}
        left_out = [f"the layout {layout} (refused)" for layout in sorted(refused)]
        left_out += [
            f"{item} (refused)" if item in self.refused else str(item) for item in self.unmet
        ]
        longest: dict[str, int] = {}
        for item in self._listed:
            if item.aspect is Aspect.SIZE:
                longest[item.name] = max(longest.get(item.name, 0), item.value)
        together = any(longest.items() <= set(shape) for shape in self._shapes)
        if len(longest) > 1 and not together:
            left_out.append(f"{show_sizes(longest)} all at once")
        for axis, size in self._vacuous_at.items():
            if size > 2 * (held := max(self._sizes.get(axis, [size]))):
                left_out.append(f"{axis} above {held:,}, where 0 would have passed")
        if self._near_ties:
            left_out.append(f"results that depend on a near tie, in {self._near_ties} cases")
        left_out += [*domain.operator.kept, *dict.fromkeys(self._not_judged)]
        left_out += domain.operator.left_out()
        unjudged = sorted(self._left_open - self.outputs.keys())
        if domain.operator.randomness:
            return left_out + [
                f"single values of {name}, judged by their frequencies" for name in unjudged
            ]
        return left_out + [f"{name}, which the spec leaves open" for name in unjudged]


def _recent() -> deque[float]:
    return deque(maxlen=_MOST_SHAPES)


def _typical(shares: Sequence[float]) -> float | None:
    median = statistics.median_high(shares) if shares else math.inf
    return float(f"{median:.2g}") if median < math.inf else None


def _patterns_of(domain: Domain, recipe: Recipe) -> set[str]:
    drawn = set()
    for name, values in recipe.values.items():
        form, row = domain.operator.arrays[name], values.row
        is_finite = not form.unused and (form.finite or domain.max_abs < math.inf)
        drawn |= {row.pattern, row.special} - ({"inf", "-inf", "nan"} if is_finite else set())
    return drawn - {"none"}


def _counts_of(outputs: list[Sharpness]) -> dict[str, int]:
    """One case's counts. It catches an error only if each of its outputs does."""
    answered = [sharpness for sharpness in outputs if sharpness.has_answer]
    caught = all(s.zeros_caught for s in answered), all(s.one_percent_caught for s in answered)
    return dict(zip(_SHARPNESS, map(int, (True, *caught)), strict=True)) if answered else {}
