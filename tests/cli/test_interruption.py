"""However a run is stopped, it reports what it has, and leaves no process or shared memory."""

import contextlib
import os
import signal
import time
from pathlib import Path

import psutil
import pytest

# It stalls, so that the signal comes at a known point of the run.
STALLING = """\
import pathlib, time
import numpy as np
import diffcheck

sizes = []

@diffcheck.implementation("cumsum", dtypes=["float32", "float16"], timeout=600,
                          dims=dict(batch=2, n=50))
def kernel(x):
    sizes.append(x.size)
    if {stalls}:
        pathlib.Path("stalled").touch()
        time.sleep(600)
    return np.cumsum(x, -1, np.float32).astype(x.dtype) * {factor}
"""
SEARCHING = STALLING.format(stalls="len(sizes) == 5", factor=1)
# Its first case fails, so the calls after it are the shrinker's.
SHRINKING = STALLING.format(stalls="len(sizes) == 4", factor=2)


def wait_until(condition, what):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"still waiting until {what}"
        time.sleep(0.05)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def shared_files(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        paths = [entry.path for entry in (*process.memory_maps(), *process.open_files())]
        return [Path(path) for path in paths if path.startswith("/dev/shm/")]
    return []


RUN = ("diffcheck", "run", "kernel.py", "--json", "report.json")
PYTEST = ("pytest", "kernel.py", "--diffcheck-json", "report.json")


def stop(project, source, send, *options, program=RUN):
    """Returns the exit status of a run that gets a signal, once all its processes are gone."""
    project.write("kernel.py", source)
    command = ["-m", *program, *options]

    def hear_ctrl_c():  # a shell's background jobs inherit an ignored SIGINT
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with project.start(*command, start_new_session=True, preexec_fn=hear_ctrl_c) as run:
        family = [psutil.Process(run.pid)]
        try:
            stalled = project.folder / "stalled"
            wait_until(lambda: stalled.exists() or run.poll() is not None, "the kernel stalls")
            assert run.poll() is None, run.stdout.read()
            family += family[0].children(recursive=True)
            shared = [path for process in family for path in shared_files(process)]
            assert len(family) >= 3  # the search, the fork server and a worker
            send(run.pid)
            wait_until(lambda: not any(map(is_running, family)), "every process has ended")
        finally:
            for process in filter(is_running, family):
                process.kill()
        assert "Traceback" not in run.stdout.read()
    assert not [path for path in shared if path.exists()]
    return run.returncode


def ctrl_c(pid):
    os.killpg(pid, signal.SIGINT)


def terminate(pid):
    os.kill(pid, signal.SIGTERM)


@pytest.mark.slow
@pytest.mark.parametrize(("send", "processes"), [(ctrl_c, 0), (terminate, 2)])
def test_a_signal_during_the_search(project, send, processes):
    assert stop(project, SEARCHING, send, "-n", processes) == 130
    assert set(project.statuses().values()) == {"inconclusive"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "send", "processes", "status"),
    [
        pytest.param(RUN, terminate, 0, 130, marks=pytest.mark.slow),
        (RUN, ctrl_c, 2, 130),
        (PYTEST, terminate, 0, 2),
        pytest.param(PYTEST, ctrl_c, 1, 2, marks=pytest.mark.slow),
    ],
)
def test_a_signal_during_shrinking_keeps_the_smallest_failure(
    project, program, send, processes, status
):
    source = SHRINKING.replace(', "float16"', "")
    assert stop(project, source, send, "-n", processes, program=program) == status
    (failure,) = project.results()["kernel"]["failures"]
    assert not failure["minimal"]
    project.run(failure["reproducer"], status=1)


@pytest.mark.slow
@pytest.mark.parametrize("processes", [0, 2])
def test_kill_of_the_parent(project, processes):
    status = stop(project, SEARCHING, lambda pid: os.kill(pid, signal.SIGKILL), "-n", processes)
    assert status == -signal.SIGKILL
