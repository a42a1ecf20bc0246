"""What a session keeps, and what is cached on disk, saves work and never changes a verdict."""

import sys

import numpy as np
import pytest

import diffcheck
from diffcheck.infer.example import read_example
from diffcheck.infer.reference_worker import ReferenceWorker
from diffcheck.run.runner import WorkerRunner
from diffcheck.settings import Settings

REFERENCE = """
import numpy as np
import kept_helper

def reference(x):
    return np.tanh(x).cumsum(-1) * kept_helper.factor()
"""
KERNEL = """
import os
import numpy as np

def kernel(x):
    with open("pids", "a") as file:
        print(os.getpid(), file=file)
    return (np.tanh(x.astype("f8")).cumsum(-1) * {}).astype("f4")
"""
EXAMPLE = (np.random.default_rng(0).normal(size=(3, 8)).astype(np.float32),)
MODULES = ("kept_helper", "kept_reference", "kept_kernel")


@pytest.fixture
def status(project, monkeypatch):
    """Of a check of the files as they are now, after a reload such as a notebook would make."""
    monkeypatch.chdir(project.folder)
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    project.write("kept_helper.py", "def factor():\n    return 2\n")
    project.write("kept_reference.py", REFERENCE)
    project.write("kept_kernel.py", KERNEL.format(2))
    options = {"examples": 20, "shrink_seconds": 0.1, "explain_seconds": 0.5}
    options |= {"stop_at_first": True, "state_dir": None, "cache_dir": project.folder / "cache"}

    def checked(session=diffcheck, **more):
        pair = __import__("kept_reference").reference, __import__("kept_kernel").kernel
        try:
            return session.check(*pair, example=EXAMPLE, **options | more).results[0].status
        finally:
            for name in MODULES:
                del sys.modules[name]

    return checked


def entries(project):
    return {file: file.stat().st_ino for file in project.folder.rglob("*.answer")}


def test_a_kernel_keeps_its_worker_until_it_is_edited(project, status):
    with diffcheck.Session() as session:
        assert status(session) == status(session) == "passed"
        assert len(set((project.folder / "pids").read_text().split())) == 1
        project.write("kept_kernel.py", KERNEL.format(3))
        assert status(session) == "failed"


def test_an_edit_of_the_kernel_works_out_no_answer_again(project, status):
    assert status() == "passed" and (before := entries(project))
    project.write("kept_kernel.py", KERNEL.format("(1 + 1)"))
    assert status() == "passed" and before.items() <= entries(project).items()


@pytest.mark.parametrize("is_live", [True, False])
def test_an_edit_of_a_helper_of_the_reference_is_seen(project, status, is_live):
    with diffcheck.Session() as session:
        own = session if is_live else diffcheck
        assert status(own) == "passed"
        project.write("kept_helper.py", "def factor():\n    return 3\n")
        assert status(own) == "failed"
        project.write("kept_kernel.py", KERNEL.format(3))
        assert status(own) == "passed"


def test_so_is_one_of_a_file_that_it_reads(project, status):
    project.write("kept_helper.py", "def factor():\n    return int(open('factor').read())\n")
    project.write("factor", "2")
    with diffcheck.Session() as session:
        assert status(session) == "passed" and not entries(project)
        project.write("factor", "3")
        assert status(session) == "failed"


def test_a_damaged_cache_changes_no_verdict(project, status):
    assert status() == "passed"
    files = sorted(entries(project))
    contents = [file.read_bytes() for file in files]
    for number, file in enumerate(files):
        file.write_bytes(contents[number - 1] if number % 2 else contents[number][:-9] + bytes(9))
    assert files and status() == "passed"
    project.write("kept_kernel.py", KERNEL.format(3))
    assert status() == "failed"


def test_a_size_of_0_turns_the_cache_off(project, status):
    assert status(cache_mib=0) == "passed" and not (project.folder / "cache").exists()


def test_an_audits_references_take_turns_in_one_worker(monkeypatch):
    forked, real = [], WorkerRunner._launch
    monkeypatch.setattr(WorkerRunner, "_launch", lambda *given: forked.append(1) or real(*given))
    with diffcheck.Session() as session, session.keeping(for_an_audit=True):
        for factor in (2, 3):
            worker = ReferenceWorker(lambda x, f=factor: f * x, "numpy", "cpu", {}, Settings())
            example = read_example(lambda x: x, EXAMPLE, False)
            (result,) = worker.ask("plain", example.convention, example.arguments).outputs
            worker.close()
            assert np.array_equal(result, factor * EXAMPLE[0])
    assert len(forked) == 1
