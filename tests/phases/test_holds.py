"""The options under which a kernel held, which a second search has to bear out."""

from diffcheck.engine.search import Phase, When
from diffcheck.model.events import HeldAt, HeldUnder
from diffcheck.phases.holds import find_what_holds
from tests.fakes import CRASHES, RAISES, REFUSES, case_at, cases_in, fake_search, of_type, run_cases

DIMS = {"m": range(1, 4), "n": range(1, 65)}
FIRST = case_at(2, 5), case_at(1, 50)


def what_holds(decide, first=FIRST, held_at=(), **options):
    """The options, if any, and the cases of the second searches."""
    search, events = fake_search(decide, dims=DIMS, **options)
    run_cases(search, *first)
    for entry in held_at:
        search.emit(HeldAt(entry))
    events.clear()
    search.run_phases([Phase(find_what_holds, When.ALWAYS)])
    held = [event.options for event in of_type(events, HeldUnder)]
    assert len(held) <= 1
    return held[0] if held else None, cases_in(events)


def test_a_pass_holds_under_no_further_option_and_needs_no_second_search():
    assert what_holds(lambda: None) == ("", [])


def test_a_fault_of_size_is_kept_out_and_half_the_count_runs_inside():
    held, cases = what_holds(lambda n: n > 40 and RAISES)
    assert held == 'dims={"m": range(1, 4), "n": range(1, 41)}'
    assert len(cases) == 10
    assert all(case.sizes["n"] <= 40 for case in cases)


def test_a_fault_of_layout_is_kept_out_by_the_layouts():
    held, _ = what_holds(
        lambda case: case.layouts.get("x") == "reversed" and RAISES,
        [case_at(2, 5), case_at(3, 3, layouts={"x": "reversed"})],
    )
    assert list(held.keys()) == ["layouts"]
    assert "reversed" not in held["layouts"]
    assert {"contiguous", "transposed"} <= set(held["layouts"])


def test_a_fault_that_the_second_search_finds_is_kept_out_too():
    def decide(case, n):
        if case.config["block"] == 64:
            return CRASHES
        return n > 40 and RAISES

    first = [case_at(1, n, config={"block": 32}) for n in (5, 50)]
    held, _ = what_holds(decide, first, config={"block": [32, 64]}, examples=60)
    assert (held["dims"]["n"], held["config"]) == (range(1, 41), {"block": [32]})


def test_nothing_is_said_to_hold_where_the_kernel_only_refuses():
    held, cases = what_holds(lambda n: RAISES if n > 40 else REFUSES if n != 8 else None)
    assert cases and held is None


def test_nothing_is_said_to_hold_past_a_final_fault():
    assert what_holds(lambda: RAISES) == (None, [])
    assert what_holds(lambda n: n > 40 and RAISES, stop_at_first=True) == (None, [])


def test_only_the_required_sizes_that_held_inside_the_options_are_kept():
    at = [{"n": 8}, {"n": 16}, {"n": 60}]
    held, _ = what_holds(lambda n: n > 40 and RAISES, at=at, held_at=[at[0], at[2]])
    assert held["at"] == [{"n": 8}]
