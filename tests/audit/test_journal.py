"""A campaign's stored result is used only while all that it depends on is unchanged."""

import contextlib
import os
import runpy
import shutil
import subprocess

import pytest

from diffcheck.audit.journal import Journal
from diffcheck.audit.pairing import Pair
from diffcheck.results import Result

from .files import LAYER, layer


@pytest.fixture
def pair(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return Pair("mine", project.write("s/mine.py", ""), project.write("p/task.py", ""))


def journal(project, helpers=(), options=()):
    return Journal(project.folder / "state", helpers, options)


def record(project, pair, audit=lambda: None, **given):
    def run():
        audit()
        return Result("task", "mine", "torch", "cpu", "float32")

    result = journal(project, **given).recorded(pair, None, run)
    return result, lambda **now: journal(project, **given | now).recalled(pair, None) is not None


def rewrite(file):
    """To other contents of the same size and modification time."""
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text(file.read_text().replace("1", "2"))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


USES = {
    "run": lambda file: runpy.run_path(str(file)),
    "read": lambda file: file.read_bytes(),
    "passed to a program": lambda file: subprocess.run(["cat", file], check=True),
}


@pytest.mark.parametrize("use", USES)
def test_any_file_that_was_used_counts(project, pair, use):
    used, other = (project.write(f"far/{name}.py", "SLOPE = 1") for name in ("used", "other"))
    _, is_recalled = record(project, pair, lambda: USES[use](used))
    rewrite(other)
    assert is_recalled()
    rewrite(used)
    assert not is_recalled()


def test_the_files_beside_it_and_the_options_count(project, pair):
    helper = project.write("s/k.cu", "1")
    _, is_recalled = record(project, pair, helpers=[helper])
    assert is_recalled()
    assert not is_recalled(options="another seed")
    rewrite(helper)
    assert not is_recalled()


def test_a_module_that_was_missing_counts(project, pair):
    def audit():
        with contextlib.suppress(ImportError):
            import faster_kernels  # noqa: F401

    _, is_recalled = record(project, pair, audit)
    assert is_recalled()
    project.write("s/faster_kernels.py", "")
    assert not is_recalled()


def test_a_listed_folder_counts(project, pair):
    folder = project.write("tables/a", "").parent
    _, is_recalled = record(project, pair, lambda: list(folder.glob("*")))
    assert is_recalled()
    project.write("tables/b", "")
    assert not is_recalled()


def test_files_and_variables_that_the_code_names_count(project, pair, monkeypatch):
    pair.solution.write_text("load_file('w.safetensors'); os.environ.get('FAST_PATH')")
    weights = project.write("s/w.safetensors", "1")
    _, is_recalled = record(project, pair)
    monkeypatch.setenv("FAST_PATH", "1")
    assert not is_recalled()
    monkeypatch.delenv("FAST_PATH")
    assert is_recalled()
    rewrite(weights)
    assert not is_recalled()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("builder", ["cc -Ifar -c k.c -o /dev/null", "ninja"])
def test_the_headers_of_a_build_count(project, pair, builder):
    ninja = pytest.importorskip("ninja")
    project.write("k.c", "#include <outer.h>")
    project.write("far/outer.h", '#include "inner.h"')
    header = project.write("far/inner.h", "int tile = 1;")
    rule = "rule cc\n command = cc -MD -MF k.d -Ifar -c $in -o $out\n depfile = k.d\n deps = gcc\n"
    project.write("build.ninja", f"{rule}build k.o: cc k.c\n")
    words = builder.replace("ninja", f"{ninja.BIN_DIR}/ninja").split()
    _, is_recalled = record(project, pair, lambda: subprocess.run(words, check=True))
    assert is_recalled()
    rewrite(header)
    assert not is_recalled()


def test_a_folder_that_cannot_be_written_costs_only_a_note(project, pair):
    project.write("state", "")
    result, is_recalled = record(project, pair)
    assert "were not kept" in result.notes[0]
    assert not is_recalled()


@pytest.mark.slow
def test_what_only_a_worker_has_imported_counts(project, audited):
    helper = project.write("far/ops.py", "GAIN = 1")
    body = "import sys; sys.path.append('far'); import ops\nreturn y * ops.GAIN"
    pair = Pair("mine", project.folder / "mine.py", project.folder / "task.py")
    own = journal(project)
    own._started = float("inf")  # the files are written during the audit
    result = own.recorded(pair, None, lambda: audited(layer(body), LAYER, examples=2))
    assert result.grade == journal(project).recalled(pair, None).grade == "held"
    rewrite(helper)
    assert journal(project).recalled(pair, None) is None
