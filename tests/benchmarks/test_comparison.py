"""The comparison command and its baselines."""

import json
from dataclasses import replace

import numpy as np
import pytest

import diffcheck
from benchmarks.zoo.__main__ import main
from benchmarks.zoo.baselines.arguments import build
from benchmarks.zoo.baselines.fixed import random_source
from benchmarks.zoo.baselines.sizes import sizes_of
from benchmarks.zoo.catalogue import CORRECT, FAULTY, OPERATORS
from benchmarks.zoo.outcome import Outcome, Rejection
from benchmarks.zoo.summary import lines
from benchmarks.zoo.tools import run


@pytest.mark.parametrize("operator", OPERATORS)
def test_baselines_build_valid_cases(operator):
    entry = next(entry for entry in CORRECT if entry.operator == operator)
    rng = np.random.default_rng(0)
    source = random_source(entry, "float16", rng, rng.standard_normal)
    for sizes in sizes_of(operator).listed[:6]:
        args = build(operator, source, sizes)
        diffcheck.assert_matches(operator, args, entry.kernel()(*args))


def test_kernelbench_passes_a_correct_kernel_in_five_trials():
    outcome = run("kernelbench", replace(CORRECT[0], dtypes=("float32",)), seed=0)
    assert (outcome.rejection, outcome.examples) == (None, 5)


def test_opinfo_tries_strided_inputs():
    fault = next(fault for fault in FAULTY if fault.name == "softmax.assumes_contiguous")
    assert run("opinfo", fault, seed=0).rejection.detail == "value"


def test_plain_hypothesis_shrinks():
    fault = next(fault for fault in FAULTY if fault.name == "softmax.no_max")
    assert run("hypothesis", fault, seed=0).rejection.elements == 1


def test_summary_counts_and_names():
    outcomes = [
        Outcome("tool", "small", 0, 10, 1.0, 5, Rejection(20, 0.25, "value")),
        Outcome("tool", "large", 0, 10, 1.0, 5, Rejection(40, 0.75, "value")),
        Outcome("tool", "hidden", 0, 10, 1.0, 5, None),
        Outcome("tool", "blamed", 0, None, 1.0, 7, Rejection(1, 9.0, "law")),
    ]
    text = "\n".join(lines(outcomes))
    assert "| tool | 2 of 3 | 1 of 1 | 7 | 0.500 s | 3.0 s | 4.0 s | 30 (10) | 50% |" in text
    assert "missed:\n\n- hidden (seed 0)" in text
    assert "false alarms:\n\n- blamed (seed 0: law)" in text
    assert text.endswith("twice the witness:\n\n- large (seed 0: 40 against 10)")


def test_command_prints_a_table_and_writes_json(tmp_path, capsys):
    path = tmp_path / "outcomes.json"
    main(["--tools", "diffcheck", "opinfo", "--only", "softmax.no_max", "--json", str(path)])
    table = capsys.readouterr().out
    assert "| diffcheck | 1 of 1 |" in table
    assert "| opinfo | 0 of 1 |" in table
    assert [outcome["tool"] for outcome in json.loads(path.read_text())] == ["diffcheck", "opinfo"]
