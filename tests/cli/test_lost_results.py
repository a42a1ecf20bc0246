"""Whatever goes wrong around a check, the results so far are reported, and exit 1 means a fault."""

import json
import shlex
import subprocess
import sys

import pytest

import diffcheck
from tests.kernels import check

ACCIDENTS = """\
import ctypes, os, signal, sys, time
import numpy as np, diffcheck

def declare(name, accident):
    @diffcheck.operator(x="n", name=name, dtypes=["float32"])
    def spec(x):
        if len(x) > 5:
            accident()
        return x
    diffcheck.implementation(spec, name=name)(lambda x: x)

declare("exits", sys.exit)
declare("leaves", lambda: os._exit(0))
declare("crashes", lambda: ctypes.string_at(0))
declare("hangs", lambda: time.sleep(600))
declare("fine", lambda: None)

@diffcheck.implementation("cumsum", dtypes=["float32"], dims=dict(n=1, batch=1))
def signalled(x):
    os.kill(os.getpid(), signal.SIGRTMIN + 3)

def unsendable(pending=(n for n in range(3))):
    declare = diffcheck.implementation("cumsum", name="locked", dtypes="f32")
    declare(lambda x: pending and os._exit(0))

unsendable()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs real-time signals")
def test_a_spec_that_exits_crashes_or_hangs_is_named_and_costs_only_its_check(project):
    project.write("accidents.py", ACCIDENTS)
    project.write("pyproject.toml", "[tool.diffcheck]\nspec_seconds = 1\nexamples = 20\n")
    printed = project.diffcheck("run", "accidents.py", "--json", "report.json", status=2)
    results = project.results()
    for name in ("exits", "leaves", "crashes", "hangs"):
        assert results[name]["status"] == "error"
        assert results[name]["reason"].startswith(f"the spec of {name} ")
    assert results["fine"]["status"] == "passed"
    assert [results[name]["failures"][0]["kind"] for name in ("signalled", "locked")] == [
        "crash"
    ] * 2
    assert 'Traceback (most recent call last):\n  File "<frozen' not in printed


def test_a_hook_that_raises_is_an_error_in_a_script_too():
    operator = diffcheck.operator(x="n", name="picky")(lambda x: x)
    operator.requires(lambda x: x.no_such_attribute)
    with pytest.raises(diffcheck.DiffcheckError, match="a requirement of picky raised"):
        check(operator, lambda x: x)


def shell(project, line):
    command = f"{shlex.quote(sys.executable)} -u -m diffcheck run kernels.py::short --examples 20"
    options = {"cwd": project.folder, "env": project.environment, "capture_output": True}
    return subprocess.run(["bash", "-o", "pipefail", "-c", line.format(command)], **options)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["2>&1 | true", ">&- 2>&- <&-"])
def test_a_closed_stream_costs_neither_the_json_nor_the_exit_status(project, ending):
    project.write_kernels()
    assert shell(project, f"{{}} --json report.json {ending}").returncode == 1
    assert project.statuses() == {"short": "failed"}


def test_a_report_is_written_through_a_link(project):
    project.write_kernels()
    (project.folder / "link.html").symlink_to("real.html")
    shell(project, "{} --html link.html --json /dev/stdout > printed")
    assert "short" in (project.folder / "real.html").read_text()
    printed = (project.folder / "printed").read_text()
    assert json.JSONDecoder().raw_decode(printed)[0]["schema"] == 1 and "1 failed" in printed


def test_a_folder_that_is_gone_is_one_message(project):
    done = shell(project, "mkdir gone; cd gone; rmdir ../gone; {}")
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)


@pytest.mark.slow
def test_a_dead_xdist_worker_leaves_an_error_in_the_report(project):
    source = ACCIDENTS.partition('declare("exits"')[0]
    project.write("test_dies.py", f'{source}declare("dies", os.abort)\ndeclare("fine", int)')
    options = ["-n", 1, "--diffcheck-examples=20", "--diffcheck-json=report.json"]
    project.run("-m", "pytest", *options, status=1)
    assert project.statuses() == {"dies": "error", "fine": "passed"}
