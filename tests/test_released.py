"""What the released docs show keeps working: names, signatures, flags and reports."""

import hashlib
import inspect
import json
import pkgutil
import shutil
from pathlib import Path

import pytest

import diffcheck
from diffcheck.cli import main

HERE = Path(__file__).with_name("released")
RELEASED = json.loads((HERE / "interface.json").read_text())
KERNELS = """\
import numpy as np

import diffcheck


def reference(x, gain):
    return np.tanh(x) * gain


@diffcheck.implementation(reference, example=(np.linspace(-2, 2, 24, dtype="f").reshape(3, 8), 1.5))
def short(x, gain):
    out = np.tanh(x) * np.float32(gain)
    out[:, 40:] = 9
    return out
"""


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_public_name_keeps_its_parameters_in_their_order(name):
    released = RELEASED["signatures"][name].split()
    now = inspect.signature(pkgutil.resolve_name(name)).parameters
    assert [parameter for parameter in now if parameter in released] == released
    for position, parameter in enumerate(now.values()):
        if parameter.name not in released:
            assert parameter.default is not parameter.empty
            assert parameter.kind == parameter.KEYWORD_ONLY or position >= len(released)


def test_the_top_level_names_stay():
    assert set(RELEASED["all"].split()) <= set(diffcheck.__all__)
    assert all(hasattr(diffcheck, name) for name in diffcheck.__all__)


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(RELEASED["flags"][command].split()) <= set(capsys.readouterr().out.split())


def test_pytest_keeps_its_options(pytestconfig):
    for name in ("seed", "examples", "seconds", "budget", "in-process", "out", "json", "html"):
        assert pytestconfig.getoption(f"--diffcheck-{name}", "missing") != "missing"


def test_a_report_of_schema_1_opens_whole():
    stored = json.loads((HERE / "report.json").read_text())["results"]
    report = diffcheck.Report([diffcheck.Result.from_json(result) for result in stored])
    for before, after in zip(stored, report.to_json()["results"], strict=True):
        for failure in (*before["failures"], *before["known"]):
            failure |= {"trigger": [], "grade": None, "guess": None}  # not looked for then
            failure |= {"parameters": {}, "restrict": [], "compared": []}
            failure |= dict.fromkeys(["file", "line", "command", "row"])
        assert before.items() <= after.items()
    assert (report.exit_status, report.failures[0].kind) == (1, "value")
    assert "1 failed, 1 passed" in str(report)
    assert "from 1 to" in str(diffcheck.Report(report.results[:1]))


def test_kinds_and_statuses_are_still_strings():
    report = diffcheck.check("cumsum", lambda x: -x, dtypes="f32", examples=5, state_dir=None)
    words = [report.results[0].status, report.failures[0].kind]
    assert (repr(words), json.dumps(words)) == ("['failed', 'value']", '["failed", "value"]')


def test_a_case_that_c9c471d_saved_against_a_reference_replays(project):
    project.write("kernels.py", KERNELS)
    words = "replay", HERE / "case_c9c471d.npz", "kernels.py", "--json", "report.json"
    project.diffcheck(*words, status=1)
    assert project.results()["short"]["failures"][0]["shapes"] == {"x": [1, 41]}
    project.write("kernels.py", KERNELS.replace("out[:, 40:] = 9", "pass"))
    project.diffcheck(*words)


def test_a_past_failure_that_c9c471d_stored_is_tried_first(project):
    file = project.write("kernels.py", KERNELS)
    owner = hashlib.sha1(str(file).encode()).hexdigest()[:6]
    name = f"reference-short-{owner}-float32-value_shape.npz"
    stored = project.write(f".diffcheck/failures/{name}", "")
    shutil.copy(HERE / "case_c9c471d.npz", stored)
    project.diffcheck("run", "kernels.py", "--stop-at-first", "--json", "report.json", status=1)
    assert project.results()["short"]["coverage"]["sources"] == {"example": 1, "saved": 1}
