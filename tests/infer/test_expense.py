"""The replay's own time and memory never end a check."""

import numpy as np
import pytest
from torch.nn import functional

import diffcheck
from diffcheck.infer.example import read_example
from diffcheck.infer.expense import Expenses, TooExpensive
from diffcheck.infer.replayer import Replayer
from diffcheck.infer.work import Work
from diffcheck.oracle.replay.aten import TorchFrontEnd
from diffcheck.oracle.replay.aten_tape import Tape
from tests.infer.calls import check, failure, normal, passed
from tests.oracle.replay.judging import study_of


def double(x):
    return x * 2


def run_out_past(elements, monkeypatch):
    replay = Tape.replay

    def limited(tape, *given):
        if tape.arguments["x"].size > elements:
            raise MemoryError
        return replay(tape, *given)

    monkeypatch.setattr(Tape, "replay", limited)


@pytest.mark.parametrize("example", [8, 5000])
def test_a_check_goes_on_below_what_ran_out(monkeypatch, example):
    run_out_past(3000, monkeypatch)
    result = passed(double, double, normal(example), examples=80)
    assert "the replay ran out of memory at x[" in " ".join(result.coverage["left_out"])
    assert failure(double, lambda x: x * 2.02, normal(example)).kind == "value"


def test_a_reference_that_runs_out_on_its_example_is_at_fault():
    def hoards(x):
        raise MemoryError

    with pytest.raises(diffcheck.DiffcheckError, match="reference hoards raised MemoryError"):
        check(hoards, double, normal(8))


def test_a_gross_error_fails_though_sampling_runs_out(monkeypatch):
    def settle(*_):
        raise MemoryError

    monkeypatch.setattr(Replayer, "settle", settle)
    with pytest.raises(AssertionError):
        diffcheck.assert_matches(double, (normal(8),), normal(8) * 2.02)


def test_only_the_axes_that_grew_are_limited():
    expenses = Expenses()
    expenses.example = {"x": np.empty((4, 8))}
    expenses.ran_out({"x": np.empty((6, 8000))}, True, "ran out of memory")
    expenses.require_affordable({"x": np.empty((9000, 900))}, True)
    expenses.require_affordable({"x": np.empty((6, 8000))}, False)
    with pytest.raises(TooExpensive):
        expenses.require_affordable({"x": np.empty((1, 2000))}, True)


@pytest.mark.parametrize(
    "outer",
    [lambda x: x[:, None] * x, lambda x: x[:, None] @ x[None], lambda x: x.repeat(len(x), 1)],
)
def test_the_shape_of_a_huge_result_is_found_without_computing_it(outer):
    example = read_example(outer, (normal(8),), grad=False)
    arguments = {"x": np.zeros(2**20, np.float32)}
    described = TorchFrontEnd(outer, "cpu").describe(example.convention, arguments)
    assert list(described.values()) == [((2**20, 2**20), "float32")]


def test_a_padded_convolution_costs_the_square_of_its_filter():
    def causal(x, w):
        return functional.conv1d(x, w, padding=w.shape[-1] - 1)

    short, long = (study_of(causal, (normal(1, 1, 1), normal(1, 1, n))).work for n in (1, 2))
    assert Work({"taps": 1}, short, {"taps": (2, long)})({"taps": 2**16}) > 2**26
