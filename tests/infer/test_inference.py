"""What an example shows of a domain, and what becomes of bad input."""

import dataclasses
import random
import types

import jax
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import diffcheck
from tests.infer.calls import check, declaration, failure, normal, passed, rms_example, rms_norm


def attention(q, k, v):
    assert q.shape[1] <= k.shape[1]
    k, v = (x.repeat_interleave(len(q) // len(k), 0) for x in (k, v))
    return (q @ k.mT).softmax(-1) @ v


def segment_sums(x, ends):
    return torch.stack([part.sum(0) for part in x.split(ends.diff().tolist())])


def inferred(reference, *example):
    return eval(f"dict({declaration(reference, example)})", {"diffcheck": diffcheck})


def test_equal_sizes_are_one_dimension_only_where_the_reference_ties_them():
    shapes = inferred(lambda a, b: a @ b, normal(8, 8), normal(8, 8))["inputs"]
    assert shapes == {"a": "a_0 a_1", "b": "a_1 b_1"}


@pytest.mark.parametrize("shared", [1, 2, 4])
def test_multiples_and_bounds_between_dimensions(shared):
    found = inferred(attention, normal(4, 6, 8), normal(shared, 6, 8), normal(shared, 6, 8))
    assert found["inputs"] == {"q": "q_0 q_1 q_2", "k": "k_0 k_1 q_2", "v": "k_0 k_1 v_2"}
    assert list(found["dims"]["q_0"](k_0=3)[:3]) == [3, 6, 9]
    assert found["dims"]["k_1"](q_1=5)[0] == 5


def test_fixed_even_and_derived_sizes():
    assert inferred(nn.Conv1d(3, 2, 5), normal(2, 3, 9))["dims"] == {"input_2": range(5, 2**31)}
    halves = inferred(lambda x, w: x.view(len(x), 2, -1)[:, 0] * w, normal(3, 16), normal(8))
    assert halves["dims"]["x_1"](w_0=5) == 10
    sized = inferred(lambda x, n: functional.layer_norm(x, (n,)), normal(3, 16), 16)
    assert sized["params"]["n"](x_1=5) == 5


def test_indices_sentinels_and_offsets():
    def loss(logits, target):
        return functional.cross_entropy(logits, target, ignore_index=-100)

    target = inferred(loss, normal(8, 32), torch.arange(8) % 3)["inputs"]["target"]
    assert (target.into, target.pad, target.unique) == ("logits_1", -100, False)
    stored = inferred(lambda x, at: x.index_copy(0, at, x[:3]), normal(9), torch.tensor([4, 1, 7]))
    assert stored["inputs"]["at"].unique
    assert (
        inferred(segment_sums, normal(20, 4), torch.tensor([0, 5, 12, 20]))["inputs"]["ends"].total
        == "x_0"
    )


@pytest.mark.parametrize(
    ("example", "holds"),
    [
        (normal(4, 8).sigmoid(), lambda x: ((x > 0) & (x <= 1)).all()),
        (-normal(4, 8).exp(), lambda x: (x <= 0).all()),
        (normal(4, 8).softmax(-1), lambda x: (x.sum(-1) - 1).abs().max() < 1e-3),
        (normal(4, 8).sort().values, lambda x: (x.diff() >= 0).all()),
        (normal(8, 8).tril(), lambda x: (x == x.tril()).all()),
        ((normal(4, 8) > 0).float(), lambda x: ((x == 0) | (x == 1)).all()),
    ],
)
def test_what_the_values_show_is_kept(example, holds):
    passed(lambda x: x * 2, lambda x: x * (2 if holds(x) else 3), example, examples=15)


def test_scalars_are_varied():
    assert (
        failure(rms_norm, lambda x, w, eps: rms_norm(x, w, 1e-6), rms_example()).case.scalars["eps"]
        != 1e-6
    )


def test_the_declaration_can_be_pasted_and_corrected():
    def square_only(a, b):
        return a @ b if len(a) == b.shape[1] else torch.zeros(len(a), b.shape[1])

    example, reference = (normal(8, 8), normal(8, 8)), lambda a, b: a @ b
    pasted = inferred(reference, *example)
    failure(reference, square_only, example, **pasted)
    passed(reference, square_only, example, inputs={"a": "m k", "b": "k m"}, dims={"k": [8, 33]})


def test_a_starred_name_takes_ranks():
    result = passed(
        rms_norm, rms_norm, rms_example(), inputs={"x": "*batch n"}, ranks={"batch": [1, 2]}
    )
    assert set(result.coverage["sizes"]) == {"batch", "batch.1", "n"}


def tiled(x, bug=False):
    assert x.is_contiguous(), "needs contiguous rows"
    assert x.shape[1] % 16 == 0, "needs whole tiles"
    return x[:, : 48 if bug else None].sum(1)


def test_a_clean_exception_away_from_the_example_is_a_limit_and_the_search_stays_inside():
    result = passed(lambda x: x.sum(1), tiled, normal(4, 32), examples=40)
    notes = " ".join(result.notes)
    assert "x_1 outside multiples of 16 (AssertionError: needs whole tiles" in notes
    assert "x when transposed" in notes
    found = failure(lambda x: x.sum(1), lambda x: tiled(x, True), normal(4, 32), shrink_seconds=30)
    assert found.shapes["x"] == [1, 64]


@pytest.mark.parametrize(
    ("example", "options"), [((4, 20), {}), ((4, 32), {"dims": {"x_1": [32, 20]}})]
)
def test_an_exception_on_the_example_or_on_what_is_declared_is_no_pass(example, options):
    assert not check(lambda x: x.sum(1), tiled, normal(*example), **options).passed


@pytest.mark.parametrize(
    ("reference", "example", "options", "message"),
    [
        (
            lambda x: x @ x,
            normal(2, 3),
            {},
            "on its own example, the reference lambda raised RuntimeError",
        ),
        (
            lambda x: x * random.random(),
            normal(8),
            {},
            "draws random numbers outside its framework",
        ),
        (
            lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
            jax.numpy.ones(8),
            {},
            "cannot run in float64",
        ),
        (lambda x: torch.from_numpy(x.numpy() * 2), normal(8), {}, "out of torch by numpy"),
        (lambda x: None, normal(8), {}, "returns no array"),
        (rms_norm, (normal(8),), {}, "does not fit rms_norm(x, weight, eps): missing"),
        (torch.sin, (1.0,), {}, "holds no torch, JAX or numpy array"),
        (torch.sin, normal(8).to(torch.complex64), {}, "complex64, which is an unsupported type"),
        (torch.sin, lambda: 1 / 0, {}, "the example function lambda raised ZeroDivisionError"),
        (torch.sin, None, {}, "A plain reference needs example="),
        (lambda x: x, normal(8), {"inputs": {"y": "n"}}, "unknown array 'y' in inputs"),
        (lambda x: x, normal(8), {"inputs": {"x": "m n"}}, 'does not fit "m n"'),
        (lambda x: x, normal(8), {"grad": ["y"]}, "unknown float array 'y' in grad"),
        (lambda x: x, np.ones(3), {"grad": True}, "numpy has no gradients"),
        (nn.Linear, normal(8), {}, "is a class: pass an instance"),
    ],
)
def test_bad_input_gets_one_message(reference, example, options, message):
    with pytest.raises(diffcheck.DiffcheckError) as raised:
        check(reference, lambda *arguments: arguments[0], example, **options)
    assert message in str(raised.value)


@dataclasses.dataclass(frozen=True)
class State:
    m: torch.Tensor


@pytest.mark.parametrize("holder", [State, types.SimpleNamespace])
def test_an_array_inside_an_object_is_varied(holder):
    def total(state):
        return state.m.sum(0)

    found = failure(total, lambda state: state.m[:8].sum(0), (holder(m=normal(4)),))
    assert found.shapes == {"state_m": [9]}


def test_a_ufuncs_own_options_are_not_varied():
    assert "where" not in passed(np.tanh, np.tanh, np.linspace(-2, 2, 8)).declaration


def test_a_complex_result_is_judged_as_pairs():
    def turn(x):
        return torch.complex(x.cos(), x.sin())

    passed(turn, lambda x: torch.polar(torch.ones_like(x), x), normal(4), examples=10)
    assert failure(turn, lambda x: turn(x).conj(), normal(4)).message.startswith("out[0, 1]")


def test_a_kernel_that_does_not_pair_with_its_reference_is_wrong_use():
    with pytest.raises(diffcheck.DiffcheckError, match=r"Left in the reference: bias\[3\]"):
        check(nn.Linear(4, 3), nn.Linear(4, 3, bias=False), normal(2, 4))
    with pytest.raises(diffcheck.DiffcheckError, match="does not fit the kernel"):
        check(rms_norm, lambda x: x, rms_example())


def test_an_operator_takes_its_backend_dtype_and_first_case_from_an_example():
    result = passed(
        "softmax", lambda x: x.float().softmax(-1).half(), normal(3, 5).half(), examples=5
    )
    assert (result.backend, result.dtype, result.coverage["sources"]["example"]) == (
        "torch",
        "float16",
        1,
    )


def test_axes_that_a_gather_lets_differ_stay_one_dimension():
    def best(keys, payload):
        return payload.gather(1, keys.argmax(1, keepdim=True))

    shapes = '{"keys": "keys_0 keys_1", "payload": "keys_0 keys_1"}'
    assert shapes in declaration(best, (normal(2, 6), normal(6, 2).T))


@pytest.mark.slow
def test_a_deep_network_is_asked_about_its_weights_together():
    class Deep(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gains = torch.nn.ParameterList(torch.ones(4) for _ in range(18))

        def forward(self, x):
            return sum(x * gain for gain in self.gains) * self.gains[17].sqrt()

    class Unsigned(Deep):
        def forward(self, x):
            return super().forward(x) + x * (self.gains[3].abs() - self.gains[3])

    options = {"example": (torch.randn(3, 4),), "examples": 20, "state_dir": None}
    report = diffcheck.check(Deep(), Unsigned(), **options, stop_at_first=True, shrink_seconds=0.1)
    weights = report.failures[0].case.arguments
    assert weights["gains_3"].min() < 0 <= weights["gains_17"].min()
