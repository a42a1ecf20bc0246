"""Makes recipes for goals, out of the recipes that came nearest to them."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping

from ..generate.choices import Chooser, SeededChooser, chance, one_of
from ..generate.layouts import HUGE
from ..generate.recipe import (
    CallSignature,
    Recipe,
    draw_layouts,
    draw_recipe,
    signature_for,
    with_layout,
)
from ..generate.sources import Plan
from ..introspect.static_evaluation import Names
from ..introspect.tracing import Key
from ..limits import FAR
from .forecast import Forecast, numbers_of
from .goals import ENOUGH, Goal, goals
from .paths import Paths, Visit
from .steering import Demand, at_the_edge, steered
from .variety import Variety, nudged

_ROUND = 12  # shapes between two looks at what has been reached
_EDGE_TRIES = 2
_FIRST_TRIES = 10  # to get into a branch that depends on sizes alone
_LAST_RESTART = 3
_DEAD_ENDS = 5  # in a row, after which a goal is taken to be out of reach
_FARTHEST = 2**62
_GOAL_COST, _TOTAL_COST = 32, 128  # budgets
_RARE, _UNUSUAL = 0.2, 4  # one outcome of a comparison, over the other


class Proposals:
    def __init__(
        self, plan: Plan, paths: Paths, constants: list[int], helpers: Mapping[str, Names]
    ) -> None:
        self._helpers = helpers
        self._plan, self._paths, self._domain = plan, paths, plan.domain
        self._variety = Variety(plan.domain, constants)
        self._tries: Counter[object] = Counter()
        self._spent: Counter[object] = Counter()
        self._dead_ends: Counter[object] = Counter()
        self._drawn = 0

    def next_round(self) -> list[tuple[str, Recipe]]:
        """Empty once nothing is left to try."""
        self._paths.refit()
        self._counts = self._paths.counts()
        open_goals, found = goals(self._paths), list[tuple[str, Recipe]]()
        while not found and (open_goals := [goal for goal in open_goals if self._is_open(goal)]):
            open_goals.sort(key=lambda g: 2 * g.hidden + min(g.reached, 3) + self._tries[g.name])
            for goal in open_goals[:_ROUND]:
                self._drawn += 1
                chooser = self._plan.chooser("feedback", self._drawn)
                recipe = self._recipe(chooser, goal)
                self._tries[goal.name] += 1 if recipe else 2
                self._dead_ends[goal.name] = 0 if recipe else self._dead_ends[goal.name] + 1
                if recipe:
                    found += self._plan.group("feedback", chooser, recipe)
        return found

    def _is_open(self, goal: Goal) -> bool:
        most = _EDGE_TRIES if goal.edge else ENOUGH if goal.reached or goal.hidden else _FIRST_TRIES
        budget = self._domain.budget
        affordable = self._spent[goal.name] < _GOAL_COST * budget or self._tries[goal.name] < 3
        return (
            self._tries[goal.name] < most
            and self._dead_ends[goal.name] < _DEAD_ENDS
            and affordable
            and self._spent.total() < _TOTAL_COST * budget
        )

    def _recipe(self, chooser: SeededChooser, goal: Goal) -> Recipe | None:
        base, turn = self._base(chooser, goal), self._tries[goal.name]
        is_there = _distance(base, goal) == 0
        for restart, wanted in enumerate(self._wishes(chooser, base, goal, is_there)):
            forecasts = {key: self._forecast(base, key) for key in wanted}
            foreseen = {key: f for key, f in forecasts.items() if f and f.axes and f.exact}
            if goal.edge and goal.edge not in foreseen:
                return None
            # At the last, what cannot be foreseen is left to chance.
            steering = foreseen if restart == _LAST_RESTART else forecasts
            demands = [
                demand
                for key, forecast in steering.items()
                for demand in _demands(forecast, wanted[key], turn + restart)
            ]
            start, kept = dict(base.sizes), None
            if is_there or restart or turn:
                start, kept = self._variety.start(chooser, base, turn + (restart > 1))
            least, most = self._budgets(chooser, goal, is_there)
            sizes = steered(chooser, self._domain, start, demands, (least, most), kept)
            if sizes is not None and goal.edge:
                edge = foreseen[goal.edge]
                sizes = at_the_edge(chooser, self._domain, sizes, edge, demands, most)
            elif sizes is not None and is_there:
                sizes = nudged(chooser, self._domain, sizes, demands, most * 3 // 2)
            if sizes is not None:
                self._spent[goal.name] += self._domain.cost(sizes)
                # What no size decides, such as a flag or a stride, has to be kept or drawn anew.
                unsteered = {
                    key: outcome
                    for key, outcome in wanted.items()
                    if key not in foreseen
                    and (key in goal.wanted or self._is_rare(key, outcome, _UNUSUAL))
                }
                return self._filled(chooser, base, sizes, goal, unsteered)
        return None

    def _budgets(self, chooser: Chooser, goal: Goal, is_there: bool) -> tuple[int, int]:
        """What a case should cost, and what it may."""
        usual = self._domain.budget
        least = one_of(chooser, (usual // 8, usual // 4, usual))
        if not is_there or goal.edge:
            return least, FAR * usual
        cheapest = min(path.visits[0].cost for path in goal.paths)
        return least, min(max(3 * cheapest, 2 * usual), FAR * usual)

    def _base(self, chooser: Chooser, goal: Goal) -> Visit:
        visits = [visit for path in goal.paths for visit in path.visits]
        visits.sort(key=lambda visit: (_distance(visit, goal), visit.cost))
        tried = self._tries[goal.name]
        return visits[0] if not tried or chance(chooser, 40) else one_of(chooser, visits[:12])

    def _wishes(
        self, chooser: Chooser, base: Visit, goal: Goal, is_there: bool
    ) -> list[dict[Key, bool]]:
        """What the goal asks, with ever less of what led `base` to it."""
        met = list(base.trace.comparisons)
        end = min((met.index(key) for key in goal.wanted if key in met), default=len(met))
        outcomes = {key: base.trace.comparisons[key].holds for key in met}
        before = {key: outcomes[key] for key in met[:end]}
        rare = {key: outcome for key, outcome in before.items() if self._is_rare(key, outcome)}
        further = [k for k in met if k not in goal.wanted and self._is_rare(k, not outcomes[k])]
        extras: list[dict[Key, bool]] = [before, before, rare, {}]
        if is_there and goal.wanted and chance(chooser, 40):  # another way there may be cheaper
            extras[0] = rare
        if is_there and further and chance(chooser, 40):  # two rare things at once
            key = one_of(chooser, further)
            extras[0] = before | {key: not outcomes[key]}
        return [extra | goal.wanted for extra in extras]

    def _is_rare(self, key: Key, outcome: bool, share: float = _RARE) -> bool:
        return self._counts[key, outcome] < share * self._counts[key, not outcome]

    def _forecast(self, base: Visit, key: Key) -> Forecast | None:
        seen = base.trace.comparisons.get(key)
        if seen is None or not all(abs(number) < _FARTHEST for number in numbers_of(seen, False)):
            return None
        return self._paths.forecast(key, base, self._helpers.get(key[0], {}))

    def _filled(
        self,
        chooser: Chooser,
        base: Visit,
        sizes: dict[str, int],
        goal: Goal,
        unsteered: dict[Key, bool],
    ) -> Recipe:
        domain, before, tries = self._domain, base.recipe, self._tries[goal.name]
        space = domain.space_of(sizes)
        assert space is not None
        roomy = domain.with_budget(2 * FAR * domain.budget)
        signature = signature_for(chooser, roomy, space, sizes, [])
        fits = all(_holds(base, key) == outcome for key, outcome in unsteered.items())
        keeps = 0 if not fits else 85 if unsteered else 30 if goal.hidden else 55
        scalars = {**before.signature.scalars, **domain.computed(signature.sizes)}
        if chance(chooser, keeps) and domain.operator.admits(signature.sizes, scalars):
            signature = CallSignature(signature.sizes, scalars, before.signature.config)
        mild = not tries or chance(chooser, 35)
        recipe = draw_recipe(chooser, domain, signature, sweep=mild)
        if tries and chance(chooser, 50):  # several kinds of row in one case
            varied = {name: own._replace(varied=True) for name, own in recipe.values.items()}
            recipe = dataclasses.replace(recipe, values=varied)
        if unsteered and chance(chooser, keeps):  # it may depend on how offsets or lengths fall
            forms = domain.operator.arrays
            kept = {n: own for n, own in before.values.items() if not forms[n].is_float}
            rows = {n: recipe.values[n]._replace(row=own.row) for n, own in kept.items()}
            recipe = dataclasses.replace(recipe, values={**recipe.values, **rows})
        if chance(chooser, keeps):
            return dataclasses.replace(recipe, layouts=before.layouts)
        explores = goal.hidden or not fits
        others = [name for name in domain.layouts if name not in ("contiguous", HUGE)]
        if explores and others and tries % 2:
            return with_layout(domain, recipe, others[tries // 2 % len(others)])  # each in its turn
        layouts = draw_layouts(chooser, domain, signature, 70 if explores else 40)
        return dataclasses.replace(recipe, layouts=layouts)


def _demands(forecast: Forecast | None, outcome: bool, turn: int) -> list[Demand]:
    if forecast is None:
        return []
    relation, table = forecast.seen[2:4]
    if relation.endswith("in") and table and outcome == (relation == "in"):
        return [Demand(part, True) for part in forecast.of_member(turn) if part.axes]
    return [Demand(forecast, outcome)] if forecast.axes else []


def _holds(visit: Visit, key: Key) -> bool | None:
    seen = visit.trace.comparisons.get(key)
    return None if seen is None else seen.holds


def _distance(visit: Visit, goal: Goal) -> float:
    """From meeting the goal. A truth value that is wrong counts most, as no size can fix it."""
    total = 0.0
    for key, outcome in goal.wanted.items():
        seen = visit.trace.comparisons.get(key)
        if seen is None or (seen.holds != outcome and type(seen.left) is bool):
            total += 20
        elif seen.holds != outcome:
            is_ratio = not seen.modulus and type(seen.right) is not tuple
            sides = (seen.left, seen.right) if is_ratio else (1, 1)
            gap = abs(math.log1p(abs(sides[0])) - math.log1p(abs(sides[1])))
            total += 1 + (min(gap, 16) if gap == gap else 16) + 8 * (not seen.left)
    return total
