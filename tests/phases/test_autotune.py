"""Searches of kernels with Triton's autotuner."""

import subprocess
import sys
from pathlib import Path

import pytest

import diffcheck
from diffcheck.engine.config_coverage import ConfigCoverage
from diffcheck.generate.case import Case
from diffcheck.model.verdict import Verdict
from diffcheck.run.tuned_call import Launch
from diffcheck.store import case_file
from tests import tuned_kernels as kernels
from tests.tuned_kernels import torch


def check(kernel, grad=False, **options):
    x = torch.randn(3, 40, generator=torch.Generator().manual_seed(0)).requires_grad_(grad)
    usual = {"examples": 20, "shrink_seconds": 0.2, "state_dir": None, "in_process": True}
    options = usual | {"stop_at_first": True} | options
    return diffcheck.check(kernels.double, kernel, example=(x,), **options)


def test_a_pass_counts_the_configs_and_leaves_the_tuner_as_it_was():
    before = dict(vars(kernels._right))
    report = check(kernels.right)
    assert report.passed
    assert "_right: 3 of 5 configs checked, 1 always pruned, 1 discarded" in str(report)
    assert vars(kernels._right) == before
    assert not kernels._right.cache


def test_a_config_is_tried_at_the_edges_of_its_own_tiles():
    (failure,) = check(kernels.wrong_at_an_edge, examples=5).failures
    assert failure.case.tuning["_wrong_at_an_edge"][0].startswith("BLOCK=512,")
    assert failure.shapes["x"][-1] % 512 == 1


def test_a_config_is_tried_where_only_a_smaller_tile_would_fit():
    (failure,) = check(kernels.even_for_another_config, examples=5).failures
    assert failure.shapes["x"][-1] % 512 == 256


def test_a_config_is_tried_with_the_other_value_of_a_flag():
    options = {"examples": 5, "shrink_seconds": 0.1, "state_dir": None, "stop_at_first": True}
    example = torch.linspace(-1, 1, 40), False
    report = diffcheck.check(
        kernels.signed, kernels.wrong_with_a_flag, example=example, in_process=True, **options
    )
    assert report.failures[0].case.tuning["_signed"][0].startswith("BLOCK=128,")


def test_a_failure_names_the_launch_and_a_config_that_passes():
    (failure,) = check(kernels.WrongBackward.apply, grad=True).failures
    assert "grad_x was written by launch 2 of 2, _backward (BLOCK=64," in failure.where
    assert any("_backward has the config BLOCK=16" in line for line in failure.depends)


def test_a_kernel_that_the_example_does_not_launch_gets_every_config():
    (failure,) = check(kernels.wrong_in_a_rare_kernel).failures
    assert failure.case.tuning["_for_long_rows"][0].startswith("BLOCK=32,")


def test_two_kernels_are_tried_in_configs_that_differ():
    (failure,) = check(kernels.needs_equal_configs).failures
    assert failure.case.tuning["_scale"] != failure.case.tuning["_unscale"]


@pytest.mark.parametrize(
    ("kernel", "cure"),
    [
        (kernels.adds_to_zeros, "add reset_to_zero=['y']"),
        (kernels.adds_to_a_copy, "add restore_value=['y']"),
        (kernels.erases_its_copy, "in place of reset_to_zero"),
    ],
)
def test_tuning_that_spoils_a_tensor_is_named_with_its_cure(kernel, cure):
    (failure,) = check(kernel).failures
    assert "the first call at each autotune key is wrong" in failure.hints[0]
    assert cure in failure.hints[1]


@pytest.mark.parametrize("kernel", [kernels.resets_zeros, kernels.restores_its_copy])
def test_the_cures_work(kernel):
    assert check(kernel).passed


def test_reset_to_zero_does_nothing_for_later_calls():
    (failure,) = check(kernels.relies_on_the_reset).failures
    assert "zero y before each launch of _add" in failure.hints[0]


def test_a_config_that_was_never_judged_is_a_gap():
    coverage, case = ConfigCoverage(), Case("double", "float32", {}, {})
    configs = ("BLOCK=16", "BLOCK=32", "BLOCK=64")
    for config, is_judged in (("BLOCK=16", True), ("BLOCK=32", False)):
        launch = Launch("kernel", config, configs, configs, discarded=("BLOCK=64",))
        coverage.add("example", Verdict(case, None, [], launches=(launch,)), is_judged)
    (gap,) = coverage.gaps()
    assert "(BLOCK=32)" in gap


def test_configs_that_torch_compile_keeps_to_itself_are_a_gap():
    coverage, launch = ConfigCoverage(), Launch("kernel", listed=("BLOCK=16", "BLOCK=32"))
    attempt = Verdict(Case("double", "float32", {}, {}), None, [], launches=(launch,))
    coverage.add("example", attempt, is_judged=True)
    (gap,) = coverage.gaps()
    assert "Check the uncompiled function" in gap


@pytest.mark.slow
def test_a_config_that_ends_its_process_is_named():
    (failure,) = check(kernels.dies, in_process=False).failures
    assert failure.kind == "crash"
    assert not failure.case.tuning["_dies"][0].startswith("BLOCK=16,")


@pytest.mark.slow
def test_a_listed_size_gets_every_config():
    sizes = {"dims": {"x_1": range(1, 100_000)}, "at": [{"x_0": 300, "x_1": 70_001}]}
    (failure,) = check(kernels.wrong_when_large, **sizes).failures
    assert failure.case.tuning["_wrong_when_large"][0].startswith("BLOCK=32,")


def test_a_saved_case_is_replayed_in_its_config(tmp_path):
    assert check(kernels.wrong_at_an_edge, state_dir=str(tmp_path), examples=5).failures
    again = check(kernels.wrong_at_an_edge, state_dir=str(tmp_path), examples=5)
    assert again.results[0].coverage["sources"]["saved"] == 1
    assert "configs" not in again.results[0].coverage["sources"]
    assert again.failures


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernel",
    [kernels.wrong_at_an_edge, kernels.adds_to_a_copy],
)
def test_the_config_is_saved_and_forced_by_the_reproducer(kernel, tmp_path):
    (failure,) = check(kernel, state_dir=str(tmp_path)).failures
    assert case_file.read(Path(failure.saved_case)).case.tuning == failure.case.tuning
    run = subprocess.run([sys.executable, failure.reproducer], capture_output=True, text=True)
    assert (run.returncode, "expected" in run.stdout) == (1, True), run.stdout + run.stderr
    is_short = len(Path(failure.reproducer).read_text().splitlines()) <= 40
    assert is_short == (kernel is kernels.wrong_at_an_edge)  # the other needs the tuner's own calls
