"""What only a GPU shows of a published solution."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from diffcheck.audit.job import Job
from diffcheck.audit.pairing import Pair
from diffcheck.run.runner import WorkerRunner
from diffcheck.settings import Settings

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "csr_attention"

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2

batch_size, width = 16, 64

def get_inputs():
    return [torch.rand(batch_size, width)]

def get_init_inputs():
    return []
"""

SOLUTION = """
import torch, triton, triton.language as tl

@triton.jit(do_not_specialize=["n"])
def double(x, y, n):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(y + at, tl.load(x + at, at < n) * 2, at < n)

side = torch.cuda.Stream()

def launch(x, y, stream, forks=False, joins=False):
    caller = torch.cuda.current_stream()
    if forks:
        stream.wait_stream(caller)
    with torch.cuda.stream(stream):
        double[(triton.cdiv(x.numel(), 256),)](x, y, x.numel())
    if joins:
        caller.wait_stream(stream)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        {}
        return y
"""

CALLS = {
    "plain": "launch(x, y, torch.cuda.current_stream())",
    "joined": "launch(x, y, side, forks=True, joins=True)",
    "unjoined": "launch(x, y, side, forks=True)",
    "loose": "torch.cuda.synchronize(); launch(x, y, side)",
    "idle": "y = x + x",
}


def audited(folder, *words):
    command = [sys.executable, "-m", "diffcheck", "run", *map(str, words), "--json", "report.json"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert run.returncode in (0, 1), run.stdout + run.stderr
    results = json.loads((folder / "report.json").read_text())["results"]
    return {result["implementation"]: result for result in results}


def test_work_on_another_stream_has_to_be_joined(torch, tmp_path):
    pytest.importorskip("triton", reason="needs Triton")
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "solutions").mkdir()
    for name, call in CALLS.items():
        (tmp_path / "solutions" / f"{name}.py").write_text(SOLUTION.format(call))
    results = audited(tmp_path, "solutions", "--against", "problem.py", "--examples", 30, "-n", 2)
    kinds = {name: [f["kind"] for f in result["failures"]] for name, result in results.items()}
    assert kinds == {name: ["unfinished"] * (name in ("unjoined", "loose")) for name in CALLS}
    assert [name for name, r in results.items() if not r["audit"]["own_kernel"]] == ["idle"]
    rerun = [sys.executable, results["unjoined"]["failures"][0]["reproducer"]]
    assert (
        "on another stream"
        in subprocess.run(rerun, cwd=tmp_path, capture_output=True, text=True).stdout
    )


def test_the_csr_attention_example_holds(torch, tmp_path):
    files = EXAMPLE / "solution.py", "--against", EXAMPLE / "problem.py"
    result = audited(tmp_path, *files, "--budget", "quick")["solution"]
    assert (result["grade"], result["audit"]["own_kernel"]) == ("held", True)


def test_one_worker_compiles_profiles_and_is_searched(torch, tmp_path, monkeypatch):
    pytest.importorskip("triton", reason="needs Triton")
    monkeypatch.setenv("DIFFCHECK_PROCESSES", "64")  # so that there is no spare worker
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    problem, solution = tmp_path / "problem.py", tmp_path / "solution.py"
    problem.write_text(PROBLEM)
    solution.write_text(SOLUTION.format(CALLS["plain"]))
    from diffcheck.audit.grading import audit  # it imports torch

    pids, real = [], WorkerRunner._launch
    monkeypatch.setattr(WorkerRunner, "_launch", lambda *a: pids.append(real(*a)) or pids[-1])
    settings = Settings(examples=30, state_dir=None)
    result = audit(Job(Pair("solution", solution, problem, None), settings, room=2**30))
    assert (result.grade, len(pids)) == ("held", 2)
