"""diffcheck run SOLUTIONS --against PROBLEM, killed and started again."""

import json
import os
import signal
import time

import pytest

from .files import LAYER, layer

AUDIT = ("run", "solutions", "--against", "layer.py", "-n", 1, "--json", "report.json")
SETTINGS = """
[tool.diffcheck]
examples = 12
shrink_seconds = 0.3
spec_seconds = 3
stop_at_first = true
"""
WAITS = "while not os.path.exists('go'): open('waiting', 'w'); time.sleep(0.05)"
SOLUTIONS = {
    "a_right": (layer(before="open('loaded', 'w')"), "held"),
    "b_bias": (layer("return y + 0.003", WAITS), "own-input"),
    "c_crash": (layer(before="os.abort()"), None),
    "d_hang": (layer(before="time.sleep(600)"), None),
    "e_positive": (layer("return x * self.weight"), "other-values"),
    "f_one_tile": (layer("y[8:] = 0\nreturn y"), "other-shapes"),
}
# A solution that is loading gets two minutes, as it may be compiling.
IMPATIENT = """
from diffcheck.cli import main
from diffcheck.run import limits
limits.COLD_SECONDS = 1
raise SystemExit(main())
"""


def kill_while_it_waits(project):
    with project.start("-c", IMPATIENT, *AUDIT, start_new_session=True) as process:
        while not (project.folder / "waiting").exists():
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_campaign_outlives_a_kill_a_crash_and_a_hang_and_tells_the_grades_apart(project):
    project.write("layer.py", LAYER)
    project.write("pyproject.toml", SETTINGS)
    for name, (text, _) in SOLUTIONS.items():
        project.write(f"solutions/{name}.py", text)
    kill_while_it_waits(project)
    (project.folder / "loaded").unlink()
    project.write("go", "")

    printed = project.run("-c", IMPATIENT, *AUDIT, "--html", "report.html", status=2)
    assert "1 of 6 results are from an earlier run" in printed
    assert not (project.folder / "loaded").exists()
    results = project.results()
    assert {n: r["grade"] for n, r in results.items()} == {n: s[1] for n, s in SOLUTIONS.items()}
    assert "SIGABRT" in results["c_crash"]["reason"]
    assert "did not return" in results["d_hang"]["reason"]
    assert any("no kernel of its own" in note for note in results["a_right"]["notes"])
    counts = json.loads((project.folder / "report.json").read_text())["grades"]
    assert (counts["held"], counts["less-precise"], counts["error"]) == (1, 0, 2)
    for words in ("wrong at its own shape and values", "wrong on other values", "at other shapes"):
        assert words in printed
        assert words in (project.folder / "report.html").read_text()

    reproducer = results["e_positive"]["failures"][0]["reproducer"]
    assert "expected" in project.run(reproducer, status=1)
    project.write("solutions/e_positive.py", layer())
    project.run(reproducer, status=0)
