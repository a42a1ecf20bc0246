"""batch_invariant: a row's bits alone, in any batch and at any position."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import diffcheck
from diffcheck.oracle.same_rows import SameRows
from tests.builders import calls as built
from tests.builders.calls import row_sums
from tests.infer.calls import check, failure, normal, passed

PATIENT = {"batch_invariant": True, "shrink_seconds": 600}


def in_lanes(x, lanes):
    """Each lane adds up its own columns in order, and then the lanes are added."""
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % lanes)])
    steps = padded.reshape(len(x), padded.shape[1] // lanes, lanes)
    return steps.cumsum(1)[:, -1].cumsum(1)[:, -1].copy()


def steady(x):
    return in_lanes(x, 8)


def fewer_lanes_from(rows):
    return lambda x: in_lanes(x, 8 if len(x) < rows else 2)


def other_order_in_the_tail(x):
    whole = len(x) // 4 * 4
    parts = (x[:whole], 8), (x[whole:], 2)
    return np.concatenate([in_lanes(rows, lanes) for rows, lanes in parts if len(rows)])


def matrix(rows=4, width=64):
    return np.random.randn(rows, width).astype(np.float32)


EXAMPLE = (normal(4, 64).numpy(),)


def test_a_fixed_order_passes_and_says_how_far():
    result = passed(row_sums, steady, EXAMPLE, batch_invariant=True)
    figures = result.coverage["properties"]["batch_invariant"]
    assert figures["largest"]["x_0"] > 8192
    assert figures["text"].startswith("batch invariant along x_0")


@pytest.mark.parametrize("rows", [2, 256, 3000])
def test_the_least_batch_that_changes_the_bits_is_given(rows):
    found = failure(row_sums, fewer_lanes_from(rows), EXAMPLE, **PATIENT)
    assert (found.kind, found.shapes["x"][0]) == ("batch-dependent", rows)
    assert f"in a batch of {rows}," in found.message


def test_nothing_is_promised_without_the_option():
    result = passed(row_sums, fewer_lanes_from(2), EXAMPLE)
    assert not result.coverage["properties"]


def test_the_position_in_a_batch_counts_too():
    assert failure(row_sums, other_order_in_the_tail, EXAMPLE, **PATIENT).kind == "batch-dependent"


def test_a_wrong_value_is_reported_as_such():
    found = failure(row_sums, lambda x: x[:, :40].sum(-1), EXAMPLE, batch_invariant=True)
    assert found.kind == "value"


def test_it_holds_for_a_builder():
    built.passed(row_sums, steady, matrix, batch_invariant=True)
    found = built.failure(row_sums, fewer_lanes_from(20), matrix, batch_invariant="rows")
    assert (found.kind, found.parameters["rows"]) == ("batch-dependent", "20")


def test_it_holds_for_a_spec():
    def softmax(x, summed):
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / summed(weights)[:, None]

    options = {"dtypes": ["float32"], "examples": 25, "state_dir": None, "in_process": True}
    options |= PATIENT
    assert diffcheck.check("softmax", lambda x: softmax(x, steady), **options).passed
    split = fewer_lanes_from(100)
    (found,) = diffcheck.check("softmax", lambda x: softmax(x, split), **options).failures
    assert (found.kind, found.shapes["x"][0]) == ("batch-dependent", 100)


@pytest.mark.slow
def test_it_holds_in_jax():
    def split(x):
        return x.sum(-1) if len(x) < 17 else x[:, ::2].sum(-1) + x[:, 1::2].sum(-1)

    found = failure(row_sums, split, (jnp.asarray(EXAMPLE[0]),), batch_invariant=True, examples=25)
    assert found.kind == "batch-dependent"


def residual_norm(x, residual, weight, eps):
    total = x + residual
    return total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * weight, total


@pytest.mark.slow
def test_a_norm_that_takes_fewer_threads_from_256_tokens():
    def norm_with(summed):
        def kernel(x, residual, weight, eps):
            total = x + residual
            squares = torch.from_numpy(summed(total.square().numpy()))[:, None]
            return total / (squares / x.shape[1] + eps).sqrt() * weight, total

        return kernel

    example = normal(4, 1024), normal(4, 1024).flip(0), normal(1024), 1e-6
    passed(residual_norm, norm_with(steady), example, batch_invariant=True)
    found = failure(residual_norm, norm_with(fewer_lanes_from(256)), example, **PATIENT)
    assert (found.kind, found.shapes["x"][0]) == ("batch-dependent", 256)


@pytest.mark.parametrize(
    ("reference", "given", "message"),
    [
        (lambda x: x - x.mean(), True, "not independent along their leading axes"),
        (lambda x: x - x.mean(0), True, "They are along x_1: name that"),
        (row_sums, "x_1", "not independent along x_1"),
        (row_sums, "tokens", "dimension 'tokens'"),
        (row_sums, 3, "takes True or the name of a dimension"),
        (lambda x: x * (np.random.rand(*x.shape) > 0.5), True, "is random"),
    ],
)
def test_where_it_does_not_apply_the_error_says_why(reference, given, message):
    with pytest.raises(diffcheck.DiffcheckError, match=message):
        check(reference, reference, EXAMPLE, batch_invariant=given)


def test_any_two_nans_are_alike_but_the_two_zeros_are_not():
    judge = SameRows("out", 0, 0, np.array([1]), (2, 1))
    assert judge.problem([[np.float32([5, np.nan])], [-np.float32([np.nan])]]) is None
    problem = judge.problem([[np.float32([5, 0])], [np.float32([-0.0])]])
    assert problem == "out[1] is 0 in a batch of 2, but -0 alone"
