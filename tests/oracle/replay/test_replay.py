"""The replay oracle: what it admits and what it catches, through each front end."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import diffcheck
from diffcheck import Array, assert_matches
from tests.infer.calls import failure, normal, passed
from tests.kernels import rejects


def layers(x, *weights):
    for weight in weights:
        x = (x @ weight).clip(0, None)
    return x


@diffcheck.operator(x="rows n", a="n n", b="n n", c="n n", d="n n", e="n n")
def five_layers(x, a, b, c, d, e):
    return layers(x, a, b, c, d, e)


@pytest.mark.slow
def test_one_percent_shows_through_five_layers_of_1024():
    torch.manual_seed(0)
    tensors = (torch.randn(4, 1024), *(torch.randn(1024, 1024) / 23 for _ in range(5)))
    for reference in (layers, five_layers):
        assert_matches(reference, tensors, layers(*tensors))
        assert rejects(reference, tensors, layers(*tensors) * 1.01)


def recurrence(zeros, k, g):
    state, states = zeros, []
    for step in range(len(k)):
        state = state * (torch.exp if torch.is_tensor(g) else np.exp)(g[step]) + k[step]
        states.append(state)
    return states


@diffcheck.operator(
    k=Array("t d", finite=True), g=Array("t d", low=-8, high=0), dims={"t": range(1, 70), "d": [4]}
)
def gated(k, g):
    return np.stack(recurrence(0, k, g))


def chunked(k, g, bug=None):
    state, parts = torch.zeros(k.shape[1]), []
    for keys, gates in zip(k.split(32), g.split(32), strict=True):
        total = gates.cumsum(0).half().float() if bug == "half" else gates.cumsum(0)
        unseen = ~torch.ones(len(keys), len(keys), 1, dtype=bool).permute(2, 0, 1).tril().permute(
            1, 2, 0
        )
        weights = (total[:, None] - total).masked_fill(unseen, -torch.inf).exp()
        parts.append(state * total.exp() + (weights * keys).sum(1))
        state = state if bug == "no carry" else parts[-1][-1]
    return torch.cat(parts)


def test_a_recurrence_may_be_run_in_chunks():
    result = passed(gated, chunked, None, backend="torch", dtypes=["float32"])
    assert result.oracle == "bound and replay"


@pytest.mark.parametrize("bug", [None, "no carry", "half"])
@pytest.mark.parametrize("reference", [gated, lambda k, g: torch.stack(recurrence(0, k, g))])
def test_but_not_wrongly(reference, bug):
    k, g = normal(40, 4), -8 * normal(40, 4).flip(0).sigmoid()
    assert rejects(reference, (k, g), chunked(k, g, bug)) == bool(bug)


def test_another_algorithm_is_admitted_only_on_request():
    def convolution(x, w):
        return functional.conv1d(x[None, None], w.flip(0)[None, None], padding=len(w) - 1)[0, 0]

    x, w = normal(64) * torch.logspace(0, -8, 64), normal(8)
    by_fft = torch.fft.irfft(torch.fft.rfft(x, 128) * torch.fft.rfft(w, 128))[:71]
    assert rejects(convolution, (x, w), by_fft)
    assert not rejects(convolution, (x, w), by_fft, allow=["reformulated"])
    assert rejects(convolution, (x, w), by_fft * 1.001, allow=["reformulated"])


def test_at_a_jump_either_side_is_right_only_near_the_edge():
    def gate(x):
        return torch.where(x * 0.1 * 10 > 3, x, -x)

    x = torch.tensor([3.0, 3.001, 5.0])
    assert not rejects(gate, (x,), torch.tensor([3.0, 3.001, 5.0]))
    assert not rejects(gate, (x,), torch.tensor([-3.0, 3.001, 5.0]))
    assert rejects(gate, (x,), torch.tensor([3.0, -3.001, 5.0]))


def test_a_backward_may_take_its_row_term_from_the_rounded_output():
    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, scores, v):
            weights = scores.float().softmax(-1)
            out = (weights @ v.float()).to(v.dtype)
            ctx.save_for_backward(weights, v, out)
            return out

        @staticmethod
        def backward(ctx, g):
            weights, v, out = ctx.saved_tensors
            row = (g.float() * out).sum(-1, keepdim=True)
            return (weights * (g.float() @ v.float().T - row) * 2 / 2).to(v.dtype), None

    def reference(scores, v):
        return ((scores.float() * 2 / 2).softmax(-1) @ v.float()).to(v.dtype)

    example = normal(2048, 2, dtype=torch.bfloat16).mul(4).requires_grad_(), normal(2, 8).bfloat16()
    assert not passed(reference, Fused.apply, example, examples=5).notes


def test_a_mask_of_floats_costs_no_sharpness():
    def masked(x, keep):
        return (x + (1 - keep.float()) * torch.finfo(x.dtype).min).softmax(-1)

    example = normal(4, 8), torch.arange(8) < 5
    assert rejects(masked, example, masked(*example) * 1.0001)


def test_what_the_reference_computes_in_float32_stays_so():
    def rotate(x):
        return (x.float() * torch.arange(len(x)).float().mul(0.37).cos()).to(x.dtype)

    x = normal(512, dtype=torch.bfloat16)
    assert rejects(rotate, (x,), x * torch.arange(512).bfloat16().mul(0.37).cos())


def test_an_error_that_is_inside_each_tolerance_shows_in_bulk():
    a, b = normal(64, 32, dtype=torch.bfloat16), normal(32, 48, dtype=torch.bfloat16)
    exact = a.double() @ b.double()
    spread = 2.0**-8 * (a.double().square() @ b.double().square()).sqrt()
    assert_matches(torch.mm, (a, b), exact.bfloat16())
    with pytest.raises(AssertionError):
        assert_matches(torch.mm, (a, b), (exact + 5 * spread).bfloat16())


def test_a_narrow_accumulator_has_to_be_declared():
    def split(a, b):
        out = torch.zeros(len(a), b.shape[1], dtype=a.dtype)
        for start in range(0, len(b), 2):
            out += (a[:, start : start + 2].float() @ b[start : start + 2].float()).to(a.dtype)
        return out

    example = normal(4, 1024).abs().bfloat16(), normal(1024, 4).abs().bfloat16()
    assert rejects(torch.mm, example, split(*example))
    assert not rejects(torch.mm, example, split(*example), accumulate="bfloat16")


def test_an_operation_without_a_rule_is_noted():
    with pytest.warns(UserWarning, match="no rule for aten.linalg_matrix_exp"):
        assert_matches(torch.linalg.matrix_exp, (normal(4, 4),), normal(4, 4).matrix_exp())


def test_a_numpy_reference():
    def reference(x, total):
        weights = np.exp(x - x.max(-1, keepdims=True))
        total += weights.sum(-1)
        return weights / weights.sum(-1, keepdims=True)

    def unshifted(x, total):
        reference(x, total)
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    example = normal(4, 8).numpy(), np.zeros(4, np.float32)
    assert list(passed(reference, reference, example).coverage["outputs"]) == ["out", "total"]
    assert failure(reference, unshifted, example).kind == "non-finite"


@pytest.mark.slow
def test_jax_control_flow_and_a_custom_backward():
    jax = pytest.importorskip("jax")
    jnp, lax = jax.numpy, jax.lax

    def reference(x):
        sums = lax.scan(lambda carry, row: (0.5 * carry + row,) * 2, 0 * x[0], x)[1]
        return lax.cond(x.sum() > 0, jnp.tanh, jnp.negative, sums)

    def halved(x):
        return lax.while_loop(lambda y: jnp.abs(y).max() > 1, lambda y: y / 2, x)

    wrong = jax.custom_vjp(lambda x: reference(x))
    wrong.defvjp(lambda x: jax.vjp(reference, x), lambda back, g: back(g.at[0].set(0)))
    x, fixed = jnp.asarray(normal(6, 4).numpy()), {"inputs": {"x": "6 4"}}
    passed(reference, reference, x, grad=True, **fixed)
    assert failure(reference, wrong, x, grad=True, **fixed).message.startswith("grad_x[")
    assert not rejects(halved, (9 * x,), halved(9 * x))
    assert rejects(halved, (9 * x,), halved(9 * x) / 2)
    with pytest.raises(diffcheck.DiffcheckError, match="is random"):
        assert_matches(lambda x: x + jax.random.normal(jax.random.key(0), x.shape), (x,), x)


def test_reformulated_admits_a_difference_for_an_output_that_is_exactly_zero():
    def reference(x):
        return x * 3, torch.zeros_like(x)

    x = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
    result = x * 3, (x * 3) / 7 * 7 - x * 3
    assert result[1].any()
    diffcheck.assert_matches(reference, (x,), result, allow=["reformulated"])
    with pytest.raises(AssertionError):
        diffcheck.assert_matches(reference, (x,), result)


def test_a_kernel_may_flush_one_of_two_tiny_terms_that_cancel():
    def weighted(x, v):
        return (x.exp() * v).sum(-1)

    x, v = torch.tensor([-86.0, -88.0]), torch.tensor([-1e10, 1e10 * np.exp(2)]).float()
    assert not rejects(weighted, (x, v), x[0].exp() * v[0])
    assert rejects(weighted, (x + 20, v), (x[0] + 20).exp() * v[0])
