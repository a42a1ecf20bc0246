"""A kernel that often refuses has its limits learned, and the search goes on inside them."""

from diffcheck.engine.search import Phase
from diffcheck.engine.status import is_earned
from diffcheck.generate.expansion import build_case
from diffcheck.model.events import LearnedLimits
from diffcheck.phases.drawn import drawn
from diffcheck.phases.stated_limits import StatedLimits, refuses_often
from tests.fakes import (
    REFUSES,
    case_at,
    cases_in,
    fake_executor,
    fake_search,
    of_type,
    operator_of,
    run_cases,
    sources_in,
)


def with_example(m=2, n=16):
    operator = operator_of()
    operator.example = case_at(m, n)
    operator.small_sizes = operator.example.sizes
    return operator


def learned(decide, operator=None):
    executor = fake_executor(decide, operator=operator or with_example())
    domain = executor.domain
    limits = StatedLimits(domain, lambda r: executor.run(build_case(domain, "float32", r)).refusal)
    return limits.narrowed(), limits.found


def test_limits_are_worth_learning_from_four_refusals_that_are_a_tenth_of_the_cases():
    def is_worth(passes, refusals, operator):
        search, _ = fake_search(lambda n: n == 2 and REFUSES, operator=operator)
        run_cases(search, *[case_at(1, 1)] * passes, *[case_at(1, 2)] * refusals)
        return refuses_often(search.coverage)

    assert is_worth(30, 4, with_example())
    assert not is_worth(0, 3, with_example())
    assert not is_worth(40, 4, with_example())
    assert not is_worth(0, 4, operator_of())


def test_a_kernel_that_refuses_nothing_has_no_limits():
    assert learned(lambda: None)[1] == []


def test_a_step_and_an_upper_limit_are_learned_with_the_kernels_reason():
    domain, found = learned(lambda n: (n % 8 or n > 48) and REFUSES)
    taken = [n for n in range(1, 99) if domain.excludes(case_at(5, n)) is None]
    assert taken == [8, 16, 24, 32, 40, 48]
    assert found == [
        "it refuses n outside range(8, 49, 8) (not supported), so the search left that out"
    ]


def test_two_sizes_that_have_to_be_equal_stay_free_together():
    domain, found = learned(lambda m, n: m != n and REFUSES, with_example(4, 4))
    assert domain.excludes(case_at(7, 7)) is None
    assert domain.excludes(case_at(7, 4)) is not None
    assert found[0].startswith("it refuses n other than m")


def test_no_probe_is_large_where_the_domain_ties_two_sizes():
    operator = operator_of(dims={"n": lambda m: m})
    operator.example = case_at(4, 4)
    operator.small_sizes, sizes = operator.example.sizes, []
    domain, _ = learned(lambda m, n: sizes.append({"m": m, "n": n}), operator)
    assert 4 * 4 < max(map(domain.cost, sizes)) <= 8 * domain.budget


def test_a_refused_layout_is_left_out_for_its_argument():
    domain, found = learned(lambda case: case.layouts.get("x") == "reversed" and REFUSES)
    assert domain.refused_layouts == {("x", "reversed")}
    assert found[0].startswith("it refuses x when reversed")


def test_the_search_starts_again_inside_the_limits_and_earns_its_pass():
    search, events = fake_search(lambda n: n % 16 and REFUSES, operator=with_example(), examples=40)
    search.run_phases([Phase(drawn)])
    (limits,) = of_type(events, LearnedLimits)
    after = events[events.index(limits) :]
    assert "limits" in sources_in(events) and "limits" not in sources_in(after)
    assert len(cases_in(after)) == 40
    assert all(case.sizes["n"] % 16 == 0 for case in cases_in(after))
    assert is_earned(search.coverage)
