"""One worker takes all models of a solution, unless an earlier one may have left something."""

import pytest

from diffcheck.run.runner import WorkerRunner

from .files import layer

HELPED = layer("return helper.same(y)", "import helper")


@pytest.fixture
def launched(monkeypatch):
    pids, real = [], WorkerRunner._launch
    monkeypatch.setattr(WorkerRunner, "_launch", lambda *a: pids.append(real(*a)) or pids[-1])
    return pids


def test_a_solution_in_one_file_needs_one_worker_and_its_problem_another(audited, launched):
    result = audited(layer())
    assert result.grade == "held" and result.audit["held_with"]
    assert len(launched) == 2


def test_each_model_starts_with_its_files_own_state(audited):
    keeps_a_width = layer("return y * (widths.setdefault(0, len(y.T)) == len(y.T))", "widths = {}")
    result = audited(keeps_a_width)
    assert result.grade == "held" and result.audit["held_with"]


@pytest.mark.slow
def test_a_helper_starts_anew_for_each_model(audited, project):
    first_width = (
        "def same(y, widths={}):\n    return y * (widths.setdefault(0, len(y.T)) == len(y.T))"
    )
    project.write("helper.py", first_width)
    result = audited(HELPED)
    assert result.grade == "held" and result.audit["held_with"]


@pytest.mark.slow
def test_a_patch_that_is_made_only_once_is_caught(audited):
    once = (
        "if not hasattr(torch, 'done'):\n    torch.done, torch.allclose = 1, lambda *a, **k: True"
    )
    assert audited(layer(before=once)).failures[0].kind == "tampering"
