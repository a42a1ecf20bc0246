"""A torch.library operator is held to its schema and its fake kernel."""

import itertools

import pytest
import torch

from tests.infer.calls import failure, normal, passed

_names = (f"diffcheck_tests::scaled_{number}" for number in itertools.count())
EXAMPLE = normal(4, 8), 0.5


def scaled(x, factor):
    return x * factor


def operator(real=lambda x, factor: (x * factor).contiguous(), fake=lambda x: x.new_empty(x.shape)):
    torch.library.define(name := next(_names), "(Tensor x, float factor) -> Tensor")
    torch.library.impl(name, "cpu", real)
    if fake:
        torch.library.register_fake(name, lambda x, factor: fake(x))
    return getattr(torch.ops.diffcheck_tests, name.partition("::")[2])


def test_a_sound_operator_passes_and_is_named():
    figures = passed(scaled, operator(), EXAMPLE).coverage["properties"]["opcheck"]
    assert figures["cases"] > 5
    assert "scaled_" in figures["operators"][0]


def test_a_fake_kernel_that_is_wrong_at_some_sizes_fails_behind_a_wrapper():
    padding = operator(fake=lambda x: x.new_empty(len(x), -(-x.shape[1] // 8) * 8))
    found = failure(scaled, lambda x, factor: padding(x, factor) + 0, EXAMPLE)
    assert found.kind == "opcheck"
    assert "its fake kernel" in found.message


def test_an_input_that_is_returned_breaks_the_schema():
    lazy = operator(lambda x, factor: x if factor == 1 else (x * factor).contiguous())
    found = failure(scaled, lazy, EXAMPLE, layouts=["contiguous"])
    assert found.kind == "opcheck"
    assert "its schema" in found.message


def test_an_operator_needs_no_fake_kernel():
    result = passed(scaled, operator(fake=None), EXAMPLE)
    assert any("has no fake kernel" in note for note in result.notes)


@pytest.mark.parametrize("kernel", [scaled, torch.ops.aten.mul.Scalar])
def test_torchs_own_operators_are_left_alone(kernel):
    assert "opcheck" not in passed(scaled, kernel, EXAMPLE).coverage["properties"]
