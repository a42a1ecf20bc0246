"""Counterexamples are minimal, valid, inside the domain, and say what they depend on."""

import numpy as np
import pytest
from hypothesis import strategies as st

import diffcheck
from tests.kernels import failure, softmax, wrong_when


@pytest.mark.parametrize(
    ("condition", "shape"),
    [
        (lambda x: x.shape[-1] > 1000, [1, 1001]),
        (lambda x: x.shape[-1] > 96 and x.shape[-1] % 96 == 1, [1, 97]),
        (lambda x: x.shape[-1] % 320 == 0, [1, 320]),
        (lambda x: x.shape[0] > 16 and x.shape[1] > 40, [17, 41]),
        (lambda x: x.shape[0] == x.shape[1] > 2, [3, 3]),
        (lambda x: x.size and x.argmax(axis=-1).max() >= 200, [1, 201]),
        (lambda x: x.shape[-1] > 48 and np.isneginf(x[:, :48]).all(axis=-1).any(), [1, 49]),
    ],
)
def test_the_minimal_shape_is_found(condition, shape):
    assert failure("softmax", wrong_when(condition), examples=500).shapes == {"x": shape}


def test_shrinking_stays_inside_the_domain():
    def kernel(x):
        assert x.shape[-1] % 8 == 0 and len(x) >= 3
        return wrong_when(lambda x: x.shape[-1] > 20)(x)

    found = failure("softmax", kernel, dims={"n": range(8, 999, 8), "batch": range(3, 9)})
    assert (found.kind, found.shapes) == ("value", {"x": [3, 24]})
    assert "passes at n=16" in found.depends


def test_values_become_simple():
    found = failure("softmax", wrong_when(lambda x: (x[np.isfinite(x)] > 50).any()))
    assert found.case.args[0].tolist() == [[100.0]]


def test_a_layout_is_kept_only_if_the_failure_needs_it():
    found = failure("softmax", wrong_when(lambda x: not x.flags.c_contiguous))
    assert found.elements == 2 and "passes when contiguous" in found.depends
    assert not failure("softmax", wrong_when(lambda x: x.size > 500)).case.layouts


def test_config_is_drawn_and_named():
    def kernel(x, tile):
        return softmax(x) * np.float32(tile != 24)

    found = failure("softmax", kernel, config={"tile": st.sampled_from([8, 16, 24])})
    assert found.case.config == {"tile": 24} and "passes with tile=8" in found.depends


def test_a_graph_stays_valid_while_it_shrinks():
    spec = diffcheck.get_operator("csr_attention")

    def kernel(row_ptr, col_idx, scores, values):
        assert row_ptr[-1] == len(col_idx) and (col_idx < len(values)).all()
        out = spec(row_ptr, col_idx, scores, values)
        out[np.diff(row_ptr) > 32] += 1
        return out

    found = failure("csr_attention", kernel, examples=200)
    assert found.kind == "value"
    assert found.case.arguments["row_ptr"].tolist() == [0, 33]
    assert found.shapes["node_value"] == [1, 1]


def test_a_lookalike_is_named():
    spec = diffcheck.get_operator("attention").lookalikes[0]

    def top_left(q, k, v, scale, causal):
        return spec(*(a.astype(float) for a in (q, k, v)), scale, causal).astype(q.dtype)

    found = failure("attention", top_left)
    assert "top-left" in found.hints[0] and found.elements <= 5
