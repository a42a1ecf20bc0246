"""Pinned cases, captured tensors, and files that are not what they claim to be."""

import json
import os
import shutil
import zipfile

import numpy as np
import pytest

LOGITS = np.random.default_rng(0).normal(size=(3, 100)).astype(np.float32)
SUFFIXES = [".npy", ".npz", ".pt", ".safetensors"]


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("code-ran",)


def capture(path, x=LOGITS):
    if path.suffix == ".pt":
        torch = pytest.importorskip("torch")
        torch.save({"x": x[0] if x.dtype == object else torch.from_numpy(x)}, path)
    elif path.suffix == ".safetensors":
        pytest.importorskip("safetensors.numpy").save_file({"x": x}, path)
    elif path.suffix == ".npz":
        np.savez(path, x=x)
    else:
        np.save(path, x)
    return path


@pytest.fixture(autouse=True)
def kernels(project):
    project.write_kernels()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_captured_tensors_are_judged_and_shrunk(project, command_line, suffix):
    path = capture(project.folder / f"logits{suffix}")
    assert command_line(f"replay {path.name} kernels.py --in-process --json report.json") == 1
    assert project.statuses() == {"whole": "passed", "short": "failed"}
    assert project.results()["short"]["failures"][0]["shapes"] == {"x": [1, 41]}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_damaged_files(project, refusal, suffix):
    path = capture(project.folder / f"logits{suffix}")
    whole = path.read_bytes()
    for content, cause in ((whole[:-99], "truncated"), (b"<html>" * 9, "foreign"), (b"", "empty")):
        path.write_bytes(content)
        assert cause in refusal(f"replay {path.name} kernels.py")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".pt"])
def test_pickles_are_not_loaded(project, refusal, suffix):
    path = capture(project.folder / f"logits{suffix}", np.array([RunsCode()]))
    assert "pickled" in refusal(f"replay {path.name} kernels.py")
    assert not (project.folder / "code-ran").exists()


def test_saved_case_from_a_newer_version(project, refusal):
    with zipfile.ZipFile(project.folder / "case.npz", "w") as archive:
        archive.writestr("header.json", json.dumps({"format": "diffcheck-case", "version": 999}))
    for command in ("replay case.npz", "pin case.npz"):
        assert "newer" in refusal(command)


def test_pinned_case_comes_first_for_every_implementation(project, command_line):
    project.write("pyproject.toml", '[tool.diffcheck]\nexamples = 30\nseed = 7\ncases = "pinned"')
    assert command_line("run kernels.py --in-process --json report.json") == 1
    whole, short = map(project.results().get, ("whole", "short"))
    assert (whole["examples"], whole["seed"]) == (30, 7)
    assert command_line(f"pin {short['failures'][0]['reproducer']}") == 0
    shutil.rmtree(project.folder / ".diffcheck")
    (pinned,) = project.folder.glob("pinned/**/*.npz")

    # Another kernel, checked from another folder, which says what it is called with.
    project.folder /= "deeper"
    project.write("other.py", "def other(x):\n    open('shapes', 'a').write(f'{x.shape}')")
    project.diffcheck("run", "other.py::other", "--op", "softmax", "--dtype", "fp32", status=1)
    assert (project.folder / "shapes").read_text().startswith("(1, 41)")
    assert command_line(f"replay {pinned} --in-process") == 1
