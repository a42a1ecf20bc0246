"""Backward passes, modules, and references that write into their arguments."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

import diffcheck
from tests.infer.calls import check, failure, fused_rms_norm, normal, passed, rms_example, rms_norm


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_rearranged_backward_passes_and_each_gradient_is_judged(dtype):
    result = passed(rms_norm, fused_rms_norm(), rms_example(dtype))
    assert (result.dtype, result.oracle) == (str(dtype).removeprefix("torch."), "replay")
    assert list(result.coverage["outputs"]) == ["out", "grad_x", "grad_weight"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "kind", "named"),
    [
        ("forgets the weight", "value", "grad_x["),
        ("drops rows", "value", "grad_weight["),
        ("leaves a row", "unwritten", "grad_x["),
        ("writes upstream", "input-mutated", "grad_out"),
    ],
)
def test_a_fault_in_the_backward_alone_is_named(bug, kind, named):
    found = failure(rms_norm, fused_rms_norm(bug), rms_example())
    assert found.kind == kind
    assert named in found.message


def test_the_upstream_gradient_gets_layouts():
    assert (
        "grad_out"
        in failure(rms_norm, fused_rms_norm("assumes contiguous"), rms_example()).case.layouts
    )


def test_what_is_saved_must_survive_another_forward():
    found = failure(rms_norm, fused_rms_norm("shared workspace"), rms_example())
    assert "passes with second_forward=False" in found.depends


def test_an_overwritten_input_is_admitted_by_the_advice():
    kernel = fused_rms_norm("writes upstream")
    assert 'inplace=["grad_out"]' in failure(rms_norm, kernel, rms_example()).hints[0]
    passed(rms_norm, kernel, rms_example(), inplace=["grad_out"])


def test_grad_chooses_what_is_judged():
    kernel = fused_rms_norm("forgets the weight")
    assert list(passed(rms_norm, kernel, rms_example(), grad=False).coverage["outputs"]) == ["out"]
    passed(rms_norm, kernel, rms_example(), grad=["weight"])
    failure(rms_norm, kernel, (normal(8, 64), torch.ones(64), 1e-6), grad=True)


def test_a_kernel_without_a_backward_is_told_so():
    found = failure(torch.sin, lambda x: x.detach().sin(), normal(8, grad=True))
    assert "has no backward" in found.message


def test_a_custom_op_is_checked_through_its_registered_backward():
    @torch.library.custom_op("diffcheck_tests::cube", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return x * x * x

    cube.register_autograd(
        lambda ctx, g: 3 * g * ctx.saved_tensors[0].abs() * ctx.saved_tensors[0],
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    assert "grad_x" in failure(lambda x: x**3, cube, normal(8, grad=True)).message


class Affine(nn.Module):
    """As a BatchNorm1d in training, with other names."""

    def __init__(self, bug=None):
        super().__init__()
        self.gain, self.shift, self.bug = (
            nn.Parameter(torch.rand(4)),
            nn.Parameter(torch.rand(4)),
            bug,
        )
        self.register_buffer("mean", torch.zeros(4))
        self.register_buffer("variance", torch.ones(4))

    def forward(self, x):
        variance, mean = torch.var_mean(x, 0, correction=0)
        with torch.no_grad():
            self.mean = self.mean.lerp(mean, 0.1)
            self.variance.lerp_(variance if self.bug == "biased" else x.var(0), 0.1)
        unit = (x - mean) * (variance + 1e-5).rsqrt() * self.get_parameter("gain")
        return unit if self.bug == "no bias" else unit + self.shift


@pytest.mark.slow
def test_a_module_gets_the_parameters_by_order_and_its_buffers_are_outputs():
    result = passed(nn.BatchNorm1d(4), Affine(), normal(8, 4, grad=True))
    assert {"running_var", "grad_weight", "grad_bias"} <= result.coverage["outputs"].keys()
    assert "no buffer for num_batches_tracked" in " ".join(result.notes)
    assert "running_var" in failure(nn.BatchNorm1d(4), Affine("biased"), normal(8, 4)).message


def test_a_bias_of_zeros_is_redrawn():
    found = failure(nn.BatchNorm1d(4), Affine("no bias"), normal(8, 4))
    assert found.case.arguments["bias"].any() and found.trigger == []


def test_a_gradient_that_cancels_to_zero_does_not_keep_a_pass_away():
    def network():
        return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))

    passed(network(), network(), normal(8, 4, grad=True), examples=15)


def test_against_a_plain_function_a_modules_parameters_are_held_and_it_is_said():
    layer = nn.Linear(4, 3)
    result = passed(layer, lambda x: x @ layer.weight.T + layer.bias, normal(8, 4))
    assert "held at their values" in " ".join(result.notes)


def adam(p, g, state, beta=0.999, step=3):
    state["v"].mul_(beta).addcmul_(g, g, value=1 - beta)
    p.addcdiv_(g, (state["v"] / (1 - beta**step)).sqrt().add_(1e-8), value=-1e-3)


def adam_example():
    return {"p": normal(4, 8), "g": normal(4, 8) * 2, "state": {"v": torch.zeros(4, 8)}, "step": 3}


def test_what_the_reference_writes_is_judged_and_its_scalars_may_be_float32():
    def fused(p, g, state, beta=0.999, step=3, stores=True):
        beta = torch.tensor(beta)
        v = beta * state["v"] + (1 - beta) * g * g
        p -= 1e-3 * g / ((v / (1 - beta**step)).sqrt() + 1e-8)
        if stores:
            state["v"].copy_(v)

    assert list(passed(adam, fused, adam_example).coverage["outputs"]) == ["p", "state_v"]
    found = failure(adam, lambda **given: fused(**given, stores=False), adam_example)
    assert found.message.startswith("state_v[")


BETAS = 0.9, 0.999


def by_a_global(v, g):
    return BETAS[1] * v + (1 - BETAS[1]) * g * g


def by_a_local(v, g):
    beta = 0.999
    return beta * v + (1 - beta) * g * g


def folded(v, g):
    return 0.999 * v + (1 - 0.999) * g * g


class Averager:
    def __init__(self):
        self.beta = 0.999

    def __call__(self, v, g):
        return self.beta * v + (1 - self.beta) * g * g


@pytest.mark.parametrize("array", [torch.tensor, jnp.asarray, np.asarray])
@pytest.mark.parametrize("reference", [by_a_global, by_a_local, folded, Averager()])
def test_a_decay_rate_in_the_references_code_may_be_float32(reference, array):
    v, g = np.zeros(600, "float32"), normal(600).numpy()
    args, right = (array(v), array(g)), (1 - np.float32(0.999)) * g * g
    diffcheck.assert_matches(reference, args, array(right))
    diffcheck.assert_matches(reference, args, array(right * 1.00005))  # by another rounding
    with pytest.raises(AssertionError):
        diffcheck.assert_matches(reference, args, array(right * 1.001))
    assert type(BETAS[1]) is float


def test_nested_results_none_and_keywords():
    def reference(x, *, mask=None, both):
        return {"sum": (x + both[0], None), "top": x.amax(-1) * both[1]}

    example = {"x": normal(3, 8, grad=True), "mask": None, "both": (normal(8), 2.0)}
    result = passed(reference, reference, example)
    assert list(result.coverage["outputs"]) == ["sum_0", "top", "grad_x"]
    found = failure(reference, lambda **given: reference(**given)["top"], example)
    assert (found.kind, found.message.startswith("returned result,")) == ("shape", True)


def test_each_of_several_examples_has_a_result():
    def reference(x, bias=None):
        return x if bias is None else x + bias

    report = check(reference, lambda x, bias=None: x, [(normal(4),), (normal(4), normal(4) + 1)])
    assert [result.status for result in report.results] == ["passed", "failed"]
