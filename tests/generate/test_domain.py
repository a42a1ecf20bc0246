"""The generator stays inside a declared domain, reaches its edges, and repeats itself."""

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import diffcheck
from diffcheck import strategies
from diffcheck.generate.domain import Domain
from diffcheck.generate.expansion import build_case
from diffcheck.generate.layouts import LAYOUTS, bits, place
from diffcheck.generate.sources import Plan


def planned(operator, count=150, dtype="float32", seed=0, **options):
    domain = Domain(diffcheck.get_operator(operator), **options)
    return [build_case(domain, dtype, recipe) for _, recipe in Plan(domain, dtype, seed)(count)]


def test_a_declared_domain_is_kept_and_its_edge_reached():
    cases = planned("softmax", dims={"n": range(8, 8193, 8), "batch": [2, 5]}, max_abs=7.3)
    assert {case.dims["batch"] for case in cases} == {2, 5}
    assert {8, 8192} <= {case.dims["n"] for case in cases} <= set(range(8, 8193, 8))
    assert all((np.abs(case.arguments["x"]) <= 7.3).all() for case in cases)


@pytest.mark.parametrize(
    ("dims", "holds"),
    [
        ({"q_heads": 6}, lambda d: d["q_heads"] == 6),
        ({"kv_heads": lambda q_heads: q_heads}, lambda d: d["q_heads"] == d["kv_heads"]),
        ({"q_len": lambda kv_len: range(1, kv_len + 1)}, lambda d: d["q_len"] <= d["kv_len"]),
        ({"q_heads": lambda kv_heads: 4 * kv_heads}, lambda d: d["q_heads"] == 4 * d["kv_heads"]),
    ],
)
def test_related_dimensions_are_solved_with_the_operators_own(dims, holds):
    seen = [case.dims for case in planned("attention", 40, dims={**dims, "head_dim": 2})]
    assert all(holds(d) and d["q_heads"] % d["kv_heads"] == 0 for d in seen)
    assert len({d["kv_heads"] for d in seen}) > 2


def test_ranks_and_params():
    cases = planned("rms_norm", 60, ranks={"batch": [0, 2]}, params={"eps": lambda n: 1 / n})
    assert {case.arguments["x"].ndim for case in cases} == {1, 3}
    assert all(case.arguments["eps"] == 1 / case.dims["n"] for case in cases)


def test_the_default_search_reaches_the_hard_cases():
    cases = planned("softmax", 500, "float16")
    widths = {case.dims["n"] for case in cases}
    assert {1, 127, 128, 129, 4097, 65_537} <= widths
    assert {0, 65_537} <= {case.dims["batch"] for case in cases}
    layouts = {layout for case in cases for layout in case.layouts.values()}
    assert layouts == set(LAYOUTS[1:]) - {"channels_last"}  # which takes four axes
    rows = [row for case in cases for row in case.arguments["x"][:8]]
    assert any(np.isneginf(row[:1024]).all() and np.isfinite(row.max()) for row in rows)
    assert any(-np.inf < row.max() < -5e4 for row in rows)
    assert any(np.isnan(row).any() for row in rows)


def test_cases_follow_from_the_seed_alone():
    def contents(seed):
        return [case.arguments["x"].tobytes() for case in planned("cumsum", 40, seed=seed)]

    assert contents(1) == contents(1) != contents(2)


def test_paged_cases_poison_what_is_unused_and_nothing_else():
    operator = diffcheck.get_operator("paged_attention")
    cases = planned(operator, 60)
    assert all(operator.accepts(case) for case in cases)
    assert sum(np.isnan(case.arguments["v_pages"]).any() for case in cases) > 5
    assert any((case.arguments["kv_lens"] == 0).any() for case in cases)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 4), (2, 3, 4), (2, 3, 5, 3)])
def test_a_layout_keeps_the_values_and_poisons_the_gaps(layout, shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    placed = place(array, layout, "nan")
    assert np.array_equal(bits(placed.view()), bits(array))
    assert np.count_nonzero(~np.isnan(placed.buffer)) == array.size
    if array.size and layout in ("contiguous", "offset"):
        assert (placed.view().ctypes.data % 16 == 0) == (layout == "contiguous")


@settings(max_examples=40)
@given(strategies.csr_graphs())
def test_graphs_are_valid(graph):
    assert graph.row_ptr[0] == 0 and graph.row_ptr[-1] == len(graph.col_idx)
    assert (np.diff(graph.row_ptr) >= 0).all()
    assert ((graph.col_idx >= 0) & (graph.col_idx < graph.sources)).all()


@given(st.integers(0, 300), st.integers(0, 300), st.data())
def test_sizes_keep_their_bounds(low, extra, data):
    assert low <= data.draw(strategies.sizes(low, low + extra)) <= low + extra


@pytest.mark.slow
def test_hypothesis_shrinks_a_case():
    case = find(strategies.cases("softmax"), lambda case: case.args[0].shape[-1] > 100)
    assert case.args[0].shape == (1, 101)
    assert not case.args[0].any()


def test_bounded_values_fill_their_interval():
    operator = diffcheck.operator(x=diffcheck.Array("n", low=100, high=200), name="bounded")(
        lambda x: x
    )
    values = np.concatenate([case.arguments["x"][:20] for case in planned(operator, 60)])
    assert values.min() >= 100 and values.max() <= 200
    assert np.mean((values > 100) & (values < 200)) > 0.7


def test_probabilities_sum_to_one_in_every_layout():
    cases = planned("softmax_backward", dims={"n": range(1, 9), "batch": [1, 3]})
    assert all(np.allclose(case.args[0].sum(axis=-1), 1) for case in cases)


def test_padding_does_not_grow_with_the_number_of_axes():
    array = np.zeros((2,) + (1,) * 19, np.float32)
    assert place(array, "padded", "nan", guard=0).buffer.size < 200


def test_a_search_that_shares_its_shapes_still_reaches_a_row_past_65536():
    plan = Plan(Domain(diffcheck.get_operator("softmax")), "float16", 0, per_signature=12)
    assert max(recipe.signature.sizes["n"] for _, recipe in plan(400)) > 65_536
