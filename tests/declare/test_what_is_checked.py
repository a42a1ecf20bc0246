"""Every declared kernel is checked as it is called, in this checkout, or else is named."""

import json
import os
import shutil

import numpy as np
import pytest

HEAD = """\
import functools, os, sys, time
import numpy as np, pytest, diffcheck
declared = functools.partial(diffcheck.implementation, "cumsum", dtypes=["float32"])
"""
FEW = ("--examples", 20)


@pytest.mark.slow
def test_pytest_checks_or_names_every_declaration(project):
    project.write("conftest.py", HEAD + "@declared()\ndef in_conftest(x): return x")
    project.write(
        "helpers.py", HEAD + "def kernel(f): return declared()(f)\n@kernel\ndef unused(x): 0"
    )
    tests = """
from helpers import kernel

@kernel
def via_a_helper(x): return x

@(lambda f: lambda x: -f(x))
@declared()
def wrapped(x): return x.cumsum(-1)

@pytest.mark.parametrize("block", [1, 2])
@declared()
def test_parametrized(x, block=1): return x.cumsum(-1)

@pytest.mark.skip(reason="later")
@declared()
def skipped(x): return x

def test_inner():
    @declared()
    def in_a_test(x): return x

def test_called():
    @declared()
    def called(x): return x.cumsum(-1)
    diffcheck.check("cumsum", called, examples=20).raise_for_failures()
"""
    project.write("test_all.py", HEAD + tests)
    options = ["-n", 2, "--diffcheck-examples=20", "--diffcheck-json=report.json"]
    printed = project.run("-m", "pytest", *options, status=1)
    assert project.statuses() == {
        "via_a_helper": "failed",
        "wrapped": "failed",
        "test_parametrized": "error",
        "skipped": "skipped",
        "called": "passed",
    }
    unchecked = json.loads((project.folder / "report.json").read_text())["unchecked"]
    assert [name.split()[0] for name in unchecked] == ["in_a_test", "in_conftest", "unused"]
    assert "never checked: in_a_test" in printed and "config={...}" in printed


@pytest.mark.slow
def test_a_pin_is_replayed_from_any_folder_and_may_not_be_refused(project):
    kernel = (
        HEAD + "@declared()\ndef scan(x):\n    if x.shape[-1] == 1025: {}\n    return x.cumsum(-1)"
    )
    project.write("inner/pyproject.toml", "[tool.diffcheck]\nshrink_seconds = 1\n")
    project.write("inner/test_scan.py", kernel.format("return x - 1"))
    project.folder /= "inner"
    project.diffcheck("run", "test_scan.py", "--examples", 40, "--json", "report.json", status=1)
    reproducer = project.folder / project.results()["scan"]["failures"][0]["reproducer"]
    project.diffcheck("pin", reproducer)
    shutil.rmtree(project.folder / ".diffcheck" / "failures")
    project.write("test_scan.py", kernel.format("raise diffcheck.Unsupported('later')"))
    project.folder = project.folder.parent
    printed = project.run("-m", "pytest", "inner", "--diffcheck-examples=5", status=1)
    assert "refused the pinned case" in printed
    assert "Unsupported: later" in project.run(reproducer, status=3)


@pytest.mark.slow
def test_replay_uses_the_kernel_of_this_checkout(project):
    top = project.folder
    project.folder = top / "first"
    project.write_kernels()
    project.diffcheck("run", "kernels.py::short", *FEW, status=1)
    shutil.copytree(project.folder, top / "second")
    project.write_kernels(fixed=True)
    project.folder = top / "second"
    project.diffcheck("replay", *project.folder.glob(".diffcheck/reproducers/*.npz"), status=1)


def test_an_edit_within_the_second_is_seen_in_a_lazy_import(project):
    project.write(
        "k.py",
        HEAD + "@declared()\ndef k(x):\n    import helper\n    return x.cumsum(-1) * helper.S",
    )
    helper = project.write("helper.py", "S = 1\n")
    os.utime(helper, (1000.1, 1000.1))
    project.run("-m", "py_compile", helper)
    os.utime(next(project.folder.glob("__pycache__/helper*")), (1000.2, 1000.2))
    os.utime(project.write("helper.py", "S = 2\n"), (1000.5, 1000.5))
    project.diffcheck("run", "k.py", *FEW, status=1)


@pytest.mark.slow
def test_a_kernel_gets_its_fixtures_and_a_static_methods_wrapper(project):
    tests = """
FACTOR = 1

@pytest.fixture(autouse=True, params=[1, 2])
def factor(request, monkeypatch):
    monkeypatch.setitem(globals(), "FACTOR", request.param)

@pytest.fixture
def variable(monkeypatch):
    monkeypatch.setenv("SCAN_IS_OFF", "1")

@declared()
def patched(x): return x.cumsum(-1) * FACTOR

@pytest.mark.usefixtures("variable")
@declared()
def switched(x): return x if "SCAN_IS_OFF" in os.environ else x.cumsum(-1)

class Kernels:
    @staticmethod
    @(lambda f: lambda x: -f(x))
    @declared(name="wrapped")
    def wrapped(x): return x.cumsum(-1)

    @declared(name="plain")
    @staticmethod
    def plain(x): return x.cumsum(-1)
"""
    project.write("test_all.py", HEAD + tests)
    printed = project.run("-m", "pytest", "-rp", "--diffcheck-examples=20", status=1)
    passed = [line.split("::")[1] for line in printed.splitlines() if line.startswith("PASSED")]
    assert passed == ["patched[float32][1]", "plain[float32][1]", "plain[float32][2]"]
    assert "5 failed" in printed and "something other" not in printed


@pytest.mark.slow
def test_given_tensors_run_in_every_config_and_what_is_dropped_is_named(project):
    kernel = "@declared(config={'block': [1, 2]})\ndef scan(x, block): return x.cumsum(-1) * block"
    project.write("scan.py", HEAD + kernel)
    np.save(project.folder / "x.npy", np.ones((2, 3), np.float32))
    assert "block=2" in project.diffcheck("replay", "x.npy", "scan.py", status=1)
    project.write("pyproject.toml", "[tool.diffcheck]\ncases = 'pins'\n")
    printed = project.diffcheck("run", "scan.py", "--dtype", "fp32,fp16", *FEW, status=1)
    said = " ".join(printed.split())
    assert "not checked in float16" in said and "pins does not exist" in said
