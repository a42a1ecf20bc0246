"""Which parameters are sizes, and what a change to one does to the others."""

import pytest

from diffcheck.vary.parameters import Axis, Parameters, form_of
from diffcheck.vary.variation import Variation
from tests.vary.fakes import parameters_of

START = Variation()


@pytest.mark.parametrize(
    ("name", "value", "sizes", "is_ragged"),
    [
        ("n", 8, [8], False),
        ("dim", 64, [64], False),
        ("shape", (2, 3), [2, 3], False),
        ("seq_lens", [5, 2], [5, 2], True),
        ("cu_seqlens", [0, 5, 7], [5, 2], True),
    ],
)
def test_a_value_gives_its_sizes_and_is_made_of_them_again(name, value, sizes, is_ragged):
    form = form_of(name, value)
    assert (form.sizes(value), form.is_ragged) == (sizes, is_ragged)
    assert form.value(sizes, value) == value


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", 42),
        ("num_warps", 4),
        ("ignore_index", 100),
        ("dim", 1),
        ("axes", (1, 2)),
        ("order", [0, 1, 2]),
        ("window", -1),
        ("causal", True),
        ("eps", 1.0),
        ("shape", ()),
    ],
)
def test_what_is_no_size(name, value):
    assert form_of(name, value) is None


def test_a_number_that_is_zero_in_one_row_is_a_switch():
    parameters = Parameters({"a": {"n": 4, "window": 16}, "b": {"n": 9, "window": 0}})
    assert parameters.sizes(Variation("a")) == {Axis("n", 0): 4}
    assert parameters.listed_sizes("n") == [4, 9]


def test_a_variation_holds_only_what_differs_from_its_row():
    parameters = parameters_of({"n": 4, "shape": (2, 3)})
    wider = parameters.resized(START, Axis("shape", 1), 7)
    assert wider.changes == {"shape": (2, 7)}
    assert parameters.resized(wider, Axis("shape", 1), 3) == START
    assert parameters.resized(START, Axis("shape", 2), 3) is None


def test_a_rule_moves_the_size_that_depends_on_a_changed_one():
    parameters = parameters_of({"heads": 8, "kv": 2}, {"heads": lambda kv: range(kv, 65, kv)})
    assert parameters.resized(START, Axis("kv", 0), 3).changes == {"heads": 9, "kv": 3}
    assert parameters.resized(START, Axis("kv", 0), 100) is None


def test_totals_follow_their_lengths():
    row = {"cu_seqlens": [0, 5, 12], "total": 12, "longest": 7, "width": 16}
    parameters = parameters_of(row)
    assert {axis.name for axis in parameters.sizes(START)} == {"cu_seqlens", "width"}
    longer = parameters.resized(START, Axis("cu_seqlens", 0), 9)
    assert longer.changes == {"cu_seqlens": [0, 9, 16], "total": 16, "longest": 9}
    assert parameters.weight(longer) == 16 * 16


def test_a_computed_parameter_is_no_size_of_its_own():
    parameters = parameters_of({"d": 8, "half": 4}, computed={"half": lambda row: row["d"] // 2})
    assert list(parameters.sizes(START)) == [Axis("d", 0)]
    assert parameters.resized(START, Axis("d", 0), 20).changes == {"d": 20, "half": 10}


def test_rows_lend_switches_but_no_sizes_or_tolerances():
    first, second = {"n": 4, "causal": True, "atol": 0.1}, {"n": 8, "causal": False, "atol": 0.2}
    parameters = Parameters({"a": first, "b": second})
    parameters.cross()
    assert parameters.crossings == {"causal": [True, False]}


def test_a_number_that_fits_some_lengths_by_chance_stays_a_size_of_its_own():
    parameters = Parameters({"": {"lens": (3, 4, 2), "width": 4, "heads": 3, "max_len": 4}})
    assert {axis.name for axis in parameters.sizes(Variation())} == {"lens", "width", "heads"}


def test_a_size_below_those_that_are_allowed_becomes_the_least():
    parameters = parameters_of({"d": 8}, {"d": [16, 32, 48]})
    assert parameters.changed(Variation(), {}).changes == {"d": 16}
