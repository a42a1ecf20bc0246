"""How compute-sanitizer's words are read, with a stand-in for the tool. Needs no GPU."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from diffcheck.backends.adapter import Adapter
from diffcheck.backends.numpy_backend import NumpyBackend
from diffcheck.errors import UsageError
from diffcheck.run import sanitizer, transport
from diffcheck.run.guarded_call import Call
from diffcheck.run.runner import Unavailable
from diffcheck.run.sanitizer_reports import objections, verdict

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in needs /proc")

STAND_IN = """#!/bin/sh
export TOOL=$2
while [ "${1#--}" != "$1" ]; do shift 2; done
echo "========= COMPUTE-SANITIZER"
export REPORTS=/proc/$$/fd/1
"""
KERNEL = """
import os

def kernel(x):
    with open(os.environ["REPORTS"], "a") as reports:
        reports.write({words!r} * (os.environ["TOOL"] == "racecheck"))
    return {result}
"""
RACE = """\
========= Error: Race reported between Write access at scan(float *)+0x90 in scan.cu:41
=========     and Read access at scan(float *)+0x1d0 in scan.cu:44 [16 hazards]
"""


@pytest.fixture
def sanitize(tmp_path):
    def run(words, result="x.cumsum(-1)", flag="--sanitizer racecheck"):
        tool = tmp_path / "compute-sanitizer"
        tool.write_text(STAND_IN + '"$@"; exit')
        tool.chmod(0o755)
        (tmp_path / "scan.py").write_text(KERNEL.format(words=words, result=result))
        line = f"run scan.py::kernel --op cumsum --dtype float32 {flag}"
        return subprocess.run(
            [sys.executable, "-m", "diffcheck", *line.split()],
            cwd=tmp_path,
            env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
            capture_output=True,
            text=True,
        )

    return run


def test_a_wrong_result_does_not_keep_the_later_tools_from_running(sanitize):
    done = sanitize(RACE, result="x + 1", flag="--sanitize")
    assert done.returncode == 1
    assert "nondeterministic" in done.stdout
    assert done.stdout.index("racecheck: Race reported at scan.cu:41") < done.stdout.index(
        "float32: wrong value"
    )


def test_a_wrong_result_is_reported_once_if_no_tool_objects(sanitize):
    done = sanitize("", result="x + 1", flag="--sanitize")
    assert done.returncode == 1
    assert done.stdout.count("float32: wrong value") == 1


def test_a_tool_that_has_stopped_watching_gives_no_pass(sanitize):
    done = sanitize("========= Internal Sanitizer Error: the launch was not tracked\n")
    assert done.returncode == 2
    assert "the launch was not tracked" in done.stdout


def judged(*lines):
    return verdict("racecheck", objections("".join(f"========= {line}\n" for line in lines)))


@pytest.mark.parametrize(
    ("headline", "kind"),
    [
        ("Invalid __global__ write of size 4 bytes", "out-of-bounds"),
        ("Host API memory access error at host access to 0x7f00", "out-of-bounds"),
        ("Uninitialized __shared__ memory read of size 4 bytes", "unwritten"),
        ("Potential invalid __shared__ read of size 4 bytes", "nondeterministic"),
        ("ERROR: Potential WAW hazard detected at __shared__ 0x0", "nondeterministic"),
        ("Warning: (Warp Level Programming) Potential RAW hazard detected", "nondeterministic"),
        ("Barrier error detected. Divergent thread(s) in warp", "nondeterministic"),
        ("Deadlock detected in Cuda::barrier wait", "timeout"),
        ("Malloc/Free error encountered : Double free", "crash"),
        ("Program hit cudaErrorMemoryAllocation (error 2)", "exception"),
    ],
)
def test_a_finding_has_its_kind_and_its_own_source_line(headline, kind):
    fault = judged(
        "COMPUTE-SANITIZER", headline, "    at f()+0x10 in a.cu:7", "", "Other in b.cu:9"
    )
    assert (fault.kind, fault.cause) == (kind, "racecheck")
    assert fault.message.endswith(" at a.cu:7")
    assert "b.cu" not in fault.detail


@pytest.mark.parametrize(
    "line",
    [
        "Warning: Detected overflow of tracked cuda::barrier structures.",
        "Detected possible deadlock in synchronization call.",
        "3 errors were skipped (error buffer overflow).",
        "Error: Target application terminated before first instrumented API call",
        "ERROR SUMMARY: 10 errors",
        "RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)",
        "Words of a later release",
        "    an indented line under a harmless one",
    ],
)
def test_any_other_report_is_an_error_that_quotes_it(line):
    with pytest.raises(UsageError, match=re.escape(line)):
        judged("COMPUTE-SANITIZER", line)


def test_harmless_notices_are_a_pass():
    notice = (
        "Variable environment CUDA_ENABLE_COREDUMP_ON_EXCEPTION is not supported by "
        "compute-sanitizer, clearing it before target process launch."
    )
    summary = "RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"
    assert judged("COMPUTE-SANITIZER", notice, "", "ERROR SUMMARY: 0 errors", summary) is None
    assert objections("a warning from Python as it starts\n") == []


MOURNING = """
"$@" && exit
echo "========= Error: process didn't terminate successfully"
echo "=========     The application may have hit an error when dereferencing Unified Memory"
echo "========= Target application returned an error"
echo "========= ERROR SUMMARY: 0 errors"
exit 9
"""


@pytest.fixture
def runner_for(tmp_path, monkeypatch):
    """Makes a runner whose kernel is the Python statement given to `run`."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    runners = []

    def make(ending, device="cpu"):
        tool = tmp_path / "compute-sanitizer"
        tool.write_text(STAND_IN + ending)
        tool.chmod(0o755)
        kernel = transport.pack(lambda code: exec(code) or np.zeros(1), None)
        adapter = Adapter(NumpyBackend())
        runners.append(sanitizer.SanitizedRunner("racecheck", kernel, adapter, device, [], {}))
        return runners[-1]

    yield make
    for runner in runners:
        runner.stop()


def run(runner, code="pass", seconds=5):
    call = Call({"code": code}, {}, {}, "nan", None, False, {}, ())
    return runner.run(call, lambda: seconds).fault


def test_a_crash_or_a_hang_stays_the_kernels_failure(runner_for):
    runner = runner_for(MOURNING)
    assert run(runner, "import os; os.abort()").kind == "crash"
    assert run(runner, "import time; time.sleep(60)", seconds=0.005).kind == "timeout"
    assert runner.close() is None


def test_a_late_finding_of_a_replaced_worker_is_returned_once(runner_for):
    runner = runner_for(f'"$@"; sleep 0.1; printf "{RACE}"')
    assert run(runner) is None
    runner.stop()
    assert runner.close().message == "racecheck: Race reported at scan.cu:41"
    assert runner.close() is None


def test_the_worker_runs_its_exit_handlers_where_the_tool_may_report(runner_for):
    runner = runner_for('"$@"')
    reports = "os.open(os.environ['REPORTS'], os.O_WRONLY | os.O_APPEND)"
    code = f"import atexit, os; atexit.register(os.write, {reports}, {RACE.encode()!r})"
    assert run(runner, code) is None
    assert runner.close().kind == "nondeterministic"


def test_a_finding_written_after_a_crash_explains_it(runner_for):
    runner = runner_for(f'"$@"; sleep 0.1; printf "{RACE}"')
    assert run(runner, "raise SystemExit").kind == "nondeterministic"
    assert runner.close() is None


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ('echo "========= ERROR SUMMARY: 2 errors"', "2 errors"),
        ("exit 3", "status 3"),
        ("exec sleep 60", "still running"),
    ],
)
def test_a_doubtful_ending_is_an_error(runner_for, monkeypatch, ending, words):
    if "sleep" in ending:
        monkeypatch.setattr(sanitizer, "_ENDING_SECONDS", 0.1)
    runner = runner_for(f'"$@"; {ending}')
    assert run(runner) is None
    with pytest.raises(UsageError, match=words):
        runner.close()


def test_a_missing_device_is_still_a_skip(runner_for):
    last = "========= Error: Target application terminated before first instrumented API call"
    runner = runner_for(f'"$@"; echo "{last}"; exit 255', device="cuda")
    with pytest.raises(Unavailable):
        runner.start()
    assert runner.close() is None


@pytest.mark.parametrize("words", ["Device not supported", "process didn't terminate successfully"])
def test_a_tool_that_cannot_start_is_quoted(runner_for, words):
    with pytest.raises(UsageError, match=words):
        runner_for(f'echo "========= Error: {words}"; exit 255').start()
