"""`strategies.cases` in anyone's @given, and as the source of a search's random cases."""

import numpy as np
import pytest
from hypothesis import currently_in_test_context, find, given, settings
from hypothesis import strategies as st

import diffcheck
from diffcheck import assert_matches
from diffcheck.model.events import Ran
from diffcheck.strategies import cases

torch = pytest.importorskip("torch")


def rms_norm(x, weight, eps=1e-6):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight


def rms_example():
    return torch.randn(4, 32), torch.randn(32)


def is_caught(reference, kernel):
    def fails(case):
        try:
            assert_matches(reference, case, kernel(*case.args, **case.kwargs))
        except AssertionError:
            return True
        return False

    return fails


@settings(max_examples=25)
@given(cases(rms_norm, example=rms_example))
def test_a_reference_gives_torch_tensors_that_a_right_kernel_passes_on(case):
    x, weight = case.args
    assert type(x) is type(weight) is torch.Tensor and x.shape[-1] == len(weight)
    assert_matches(rms_norm, case, torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6))


@pytest.mark.slow
def test_hypothesis_shrinks_a_references_case_to_the_edge_of_the_fault():
    def kernel(x, weight):
        return rms_norm(x, weight) + (x.shape[-1] > 70)

    case = find(cases(rms_norm, example=rms_example), is_caught(rms_norm, kernel))
    assert case.args[0].shape == (1, 71)


def test_layouts_reach_the_tensors():
    case = find(cases(rms_norm, example=rms_example, layouts="stepped"), lambda c: c.elements > 4)
    assert not case.args[0].is_contiguous()


@settings(max_examples=15)
@given(
    cases(
        lambda table, ids: table[ids],
        example={"table": np.ones((9, 4), "f"), "ids": np.array([8, 0, 3])},
    )
)
def test_an_example_by_name_gives_keywords_and_keeps_its_indices_valid(case):
    assert case.args == () and (case.kwargs["ids"] < len(case.kwargs["table"])).all()


@pytest.mark.slow
def test_a_jax_reference_gives_jax_arrays():
    jax = pytest.importorskip("jax")
    drawn = cases(jax.nn.softmax, example=(jax.numpy.linspace(-3, 3, 12).reshape(3, 4),))
    case = find(drawn, lambda case: case.elements > 5)
    assert isinstance(case.args[0], jax.Array)
    assert not is_caught(jax.nn.softmax, jax.nn.softmax)(case)
    assert is_caught(jax.nn.softmax, jax.nn.sigmoid)(case)


@pytest.mark.slow
def test_a_module_is_judged_with_the_weights_that_it_has_now():
    layer = torch.nn.Linear(8, 3)
    case = find(cases(layer, example=(torch.randn(5, 8),)), lambda case: len(case.args[0]) > 2)
    stale = layer(*case.args)
    with torch.no_grad():
        layer.bias += 1
    assert_matches(layer, case, layer(*case.args))
    with pytest.raises(AssertionError, match="value"):
        assert_matches(layer, case, stale)


@pytest.mark.parametrize("size", [17, 65, 130])
def test_shapes_of_whole_tiles_shrink_too(size):
    case = find(cases("matmul"), lambda case: case.dims["k"] >= size)
    assert case.dims == {"m": 1, "k": size, "n": 1}


@pytest.mark.parametrize(
    ("operator", "options", "words"),
    [
        ("softmax", {"example": rms_example}, "is for a reference"),
        ("softmax", {"inputs": {"x": "n"}}, "need a reference"),
        (rms_norm, {}, "example"),
    ],
)
def test_wrong_use_is_told(operator, options, words):
    with pytest.raises(diffcheck.UsageError, match=words):
        cases(operator, **options)


def test_a_search_draws_a_users_strategy_through_hypothesis_for_each_random_case():
    drawn, seen = set(), []

    @st.composite
    def factors(draw):
        value = draw(st.floats(1, 2))
        drawn.add(value if currently_in_test_context() else None)
        return value

    scaled = diffcheck.operator(x="n", factor=factors())(lambda x, factor: x * factor)
    with diffcheck.Session(state_dir=None, in_process=True, examples=100) as session:
        session.listeners.append(seen.append)
        assert session.check(scaled, lambda x, factor: x * factor, dtypes="float32").passed
    ran = [event for event in seen if isinstance(event, Ran) and event.step.source == "wide"]
    values = {event.verdict.case.arguments["factor"] for event in ran}
    assert len(values) > 35 and values <= drawn
