"""`pytest --diffcheck` on Triton kernels that run on the card."""

import pytest

from tests.adopt.runs import assert_the_examples_faults_are_found

pytestmark = pytest.mark.usefixtures("torch")


def test_the_example_project_has_two_faults(tmp_path):
    pytest.importorskip("triton")
    assert_the_examples_faults_are_found(tmp_path, "cuda")
