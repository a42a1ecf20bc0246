"""The main job through the real command: find, shrink, reproduce, fix."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from diffcheck.store import case_file

EXAMPLE = Path(__file__).parents[2] / "examples" / "padded_softmax.py"
SAVED_IN_VERSION_1 = Path(__file__).parents[1] / "released" / "case_3b289a0.npz"


@pytest.fixture
def project(tmp_path):
    shutil.copy(EXAMPLE, tmp_path / "kernel.py")
    return tmp_path


def python(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)


def results(folder, *words):
    run = python(folder, "-m", "diffcheck", *words, "--json", "report.json")
    return run.returncode, json.loads((folder / "report.json").read_text())["results"]


@pytest.mark.slow
def test_find_reproduce_and_fix(project):
    status, found = results(project, "run", "kernel.py", "--examples", "40")
    assert status == 1
    assert [result["failures"][0]["shapes"] for result in found] == [{"x": [1, 129]}] * 3
    reproducer = found[2]["failures"][0]["reproducer"]
    assert python(project, reproducer).returncode == 1

    kernel = project / "kernel.py"
    kernel.write_text(kernel.read_text().replace("constant_values=0", "constant_values=-np.inf"))
    assert python(project, reproducer).returncode == 0
    assert results(project, "run", "kernel.py", "--examples", "30")[0] == 0
    kernel.unlink()
    assert python(project, reproducer).returncode == 2


@pytest.mark.slow
def test_the_same_seed_gives_the_same_search_with_any_n(project):
    def search(*words):
        shutil.rmtree(project / ".diffcheck", ignore_errors=True)
        found = results(project, "run", "kernel.py", "--seed", "7", "--examples", "20", *words)[1]
        return [(r["examples"], r["coverage"], r["failures"][0]["message"]) for r in found]

    assert search() == search("-n", "2")


def test_a_case_saved_in_format_version_1_opens_whole(project):
    saved = case_file.read(SAVED_IN_VERSION_1)
    assert (saved.case.dtype, saved.case.shapes, saved.kind) == (
        "bfloat16",
        {"x": [1, 129]},
        "value",
    )
    status, (result,) = results(project, "replay", str(SAVED_IN_VERSION_1), "kernel.py")
    assert (status, result["failures"][0]["elements"]) == (1, 129)


@pytest.mark.slow
def test_a_reproducer_carries_the_law_that_was_broken(project):
    source = (
        "import numpy as np, diffcheck\n"
        "def kernel(q, k, v, scale, causal, MASK=-1e9):\n"
        "    k, v = (np.repeat(a, q.shape[1] // a.shape[1], 1).astype(float) for a in (k, v))\n"
        "    scores = scale * q @ k.swapaxes(-1, -2)\n"
        "    seen = np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2], bool) | (not causal)\n"
        "    scores = np.where(seen, scores, MASK)\n"
        "    weights = np.exp(scores - scores.max(-1, keepdims=True))\n"
        "    out = weights @ v / weights.sum(-1, keepdims=True)\n"
        "    return np.where(seen.any(-1)[:, None], out, 0).astype(q.dtype)\n"
    )
    (project / "masked.py").write_text(source)
    words = ("run", "masked.py::kernel", "--op", "attention", "--dtype", "fp32", "--stop-at-first")
    (failure,) = results(project, *words)[1][0]["failures"]
    assert failure["kind"] == "law"
    assert "breaks the law" in python(project, failure["reproducer"]).stdout
    (project / "masked.py").write_text(source.replace("-1e9", "-np.inf"))
    assert python(project, failure["reproducer"]).returncode == 0


@pytest.mark.slow
def test_a_replay_does_not_leave_the_domain_that_check_was_given(project):
    source = (
        "import numpy as np\n"
        "def scan(x):\n"
        "    return np.cumsum(x, -1) + np.float32(x.shape[-1] % 8 or x.shape[-1] > 16)\n"
    )
    (project / "vector.py").write_text(source)
    options = "dims={'n': range(8, 65, 8)}, ranks={'batch': [2]}, dtypes='f32'"
    python(
        project,
        "-c",
        f"import diffcheck, vector; diffcheck.check('cumsum', vector.scan, {options})",
    )
    (saved,) = (project / ".diffcheck" / "reproducers").glob("*.npz")
    assert results(project, "replay", str(saved))[1][0]["failures"][0]["shapes"] == {
        "x": [1, 1, 24]
    }
