"""References whose examples are on a GPU, where the replay then runs too."""

import warnings

import pytest

import diffcheck


def check(reference, kernel, example, **options):
    return diffcheck.check(
        reference, kernel, example=example, examples=40, state_dir=None, **options
    )


def test_fused_attention_passes_forward_and_backward_and_a_wrong_scale_does_not(torch):
    def reference(q, k, v):
        return (q @ k.mT / 8).softmax(-1) @ v

    def fused(scale):
        return lambda *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv, scale=scale)

    example = tuple(
        torch.randn(2, 2, 16, 64, device="cuda").bfloat16().requires_grad_() for _ in "qkv"
    )
    options = {"layouts": ["contiguous"], "max_abs": 30, "shrink_seconds": 1}
    report = check(reference, fused(1 / 8), example, **options)
    assert report.passed, str(report)
    assert report.results[0].device == "cuda"
    with pytest.raises(AssertionError, match="value"):
        diffcheck.assert_matches(reference, example, fused(1 / 7)(*example))


def test_indices_never_leave_their_table(torch):
    example = torch.randint(50, (4, 8), device="cuda"), torch.randn(50, 16, device="cuda")
    report = check(torch.nn.functional.embedding, lambda ids, table: table[ids], example, grad=True)
    assert report.passed, str(report)


def test_a_label_out_of_range_is_refused_before_it_reaches_the_device(torch):
    def picked(x, labels):
        return torch.nn.functional.nll_loss(x, labels, reduction="none")

    def kernel(x, labels):
        return torch.where(labels < 0, 0, -x.gather(1, labels.clamp(min=0)[:, None])[:, 0])

    example = torch.randn(6, 50, device="cuda"), torch.arange(44, 50, device="cuda")
    report = check(picked, kernel, example)
    assert report.passed, str(report)
    assert "labels holding -100" in report.results[0].coverage["also_held"]


def test_tf32_is_admitted_only_where_the_reference_would_use_it(torch):
    def tf32_product(a, b):
        torch.backends.cuda.matmul.allow_tf32 = True
        return a @ b

    example = torch.randn(64, 64, device="cuda"), torch.randn(64, 64, device="cuda")
    (failure,) = check(lambda a, b: a @ b, tf32_product, example, shrink_seconds=1).failures
    assert (failure.kind, "TF32" in failure.hints[0]) == ("precision", True)
    layers = [torch.nn.Conv2d(32, 32, 3).cuda() for _ in range(2)]
    report = check(*layers, x := torch.randn(2, 32, 16, 16, device="cuda"))
    assert report.passed, str(report)
    with warnings.catch_warnings(action="error", category=UserWarning):  # as for a widened bound
        diffcheck.assert_matches(layers[0], x, layers[0](x))


def test_a_jax_reference(torch):
    jax = pytest.importorskip("jax")

    def example():
        return (jax.numpy.linspace(-3, 3, 64).reshape(4, 16),)

    def kernel(x):
        return x * jax.lax.stop_gradient(jax.nn.sigmoid(x))

    report = check(jax.nn.silu, kernel, example, grad=True, shrink_seconds=1)
    assert report.failures[0].message.startswith("grad_x[")


def test_a_small_case_is_replayed_on_the_host_whatever_names_the_device(torch):
    gain = torch.tensor([1.5], device="cuda")

    def reference(x):
        steps = torch.arange(x.shape[-1], device=x.device)
        kept = torch.zeros(x.shape, dtype=x.dtype, device="cuda").copy_(x).masked_fill(steps > 5, 0)
        return (kept * gain + x.new_ones(1).cpu().to(x.device)).softmax(-1)

    example = (torch.randn(4, 8, device="cuda", requires_grad=True),)
    report = check(reference, lambda x: reference(x.double()).float(), example)
    assert report.passed, str(report)
    with pytest.raises(AssertionError, match="value"):
        diffcheck.assert_matches(reference, example, reference(*example) * 1.001)
