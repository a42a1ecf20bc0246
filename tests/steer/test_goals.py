"""What the paths of past cases make worth a further one."""

import sys

import pytest

from diffcheck.generate.choices import SeededChooser
from diffcheck.generate.domain import Domain
from diffcheck.generate.recipe import CallSignature, draw_recipe
from diffcheck.generate.sources import Plan
from diffcheck.introspect.tracing import Tracer
from diffcheck.phases import sources
from diffcheck.phases.sources import Drawing
from diffcheck.steer.goals import goals
from diffcheck.steer.paths import Paths
from tests.fakes import case_at, fake_search, operator_of

pytestmark = pytest.mark.skipif(sys.gettrace() is not None, reason="another tool is tracing")


def two_ways(x):
    m, n = x.shape
    if m * n > 300:
        return "wide"
    return "plain"


def conjunction(x):
    m, n = x.shape
    if m == 7 and n == 53:
        return "special"
    return "plain"


def guarded(x):
    if x.shape[1] > 300:
        raise ValueError("too wide")
    return "plain"


def straight(x):
    return "plain"


def traced(kernel, x):
    with Tracer(kernel).following() as trace:
        kernel(x)
    return trace()


def recipe_at(domain, m, n):
    return draw_recipe(SeededChooser(0), domain, CallSignature({"m": m, "n": n}, {}, {}))


def paths_of(kernel, shapes):
    paths, domain = Paths(), Domain(operator_of())
    for m, n in shapes:
        paths.add(traced(kernel, case_at(m, n).arguments["x"]), recipe_at(domain, m, n), m * n)
    return paths


SMALL = [(m, n) for m in (1, 2, 3, 5) for n in (2, 3, 7, 11)]
WIDE = [(m, 400 + n) for m, n in SMALL]


def wanted_in(found):
    return [list(goal.wanted.values()) for goal in found if goal.wanted]


def test_code_with_no_choice_has_no_goal_and_needs_no_tracing():
    paths = paths_of(straight, SMALL)
    assert (goals(paths), paths.is_straight) == ([], True)


def test_a_way_that_no_case_took_is_a_goal_and_is_reported():
    paths = paths_of(two_ways, SMALL)
    assert wanted_in(goal for goal in goals(paths) if not goal.reached) == [[True]]
    (branch,) = paths.gaps(set())["unreached"]
    assert branch == f"test_goals.py:{two_ways.__code__.co_firstlineno + 2} (if m * n > 300)"
    assert not paths.is_straight


def test_a_branch_that_only_raises_is_not_reported():
    assert paths_of(guarded, SMALL).gaps(set())["unreached"] == []


def test_a_rare_way_stays_a_goal_until_it_is_usual():
    def plain_goals(shapes):
        return [goal for goal in goals(paths_of(two_ways, shapes)) if not goal.edge]

    (rare,) = plain_goals(SMALL + WIDE[:2])
    assert (rare.reached, wanted_in([rare])) == (2, [[True]])
    assert plain_goals(SMALL + WIDE) == []


def test_the_edge_of_a_comparison_is_a_goal_until_a_case_has_met_it():
    def edges(shapes):
        return wanted_in(goal for goal in goals(paths_of(two_ways, shapes)) if goal.edge)

    assert [True] in edges(SMALL + WIDE)
    assert [True] not in edges([*SMALL, *WIDE, (1, 301)])


def test_a_conjunction_is_wanted_as_a_whole():
    assert [True, True] in wanted_in(goals(paths_of(conjunction, SMALL)))


def test_a_case_with_no_recipe_counts_as_reaching_but_starts_no_goal():
    paths = Paths()
    paths.add(traced(two_ways, case_at().arguments["x"]), None, 1)
    assert paths.gaps(set())["unreached"] and goals(paths) == []


def test_a_comparison_is_forecast_at_sizes_that_never_ran():
    (path,) = (paths := paths_of(two_ways, SMALL)).all.values()
    (key,) = path.outcomes
    forecast = paths.forecast(key, path.visits[0], globals())
    assert [forecast({"m": 10, "n": n}).holds for n in (30, 31)] == [False, True]


def test_feedback_proposes_the_one_shape_that_takes_a_branch():
    search, _ = fake_search(kernel=conjunction)
    search.coverage.paths = paths_of(conjunction, SMALL)
    drawing = Drawing(search, Plan(search.domain, "float32", 0), 40)
    proposed = [recipe.signature.sizes for _, recipe in next(sources.feedback(drawing))]
    assert {"m": 7, "n": 53} in proposed
