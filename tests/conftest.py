"""A user's own folder, away from this checkout, and the commands that they run in it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SOFTMAX = """\
import numpy as np

import diffcheck

REACH = 40


def softmax(x, reach=None):
    weights = np.exp(x.astype(np.float32) - x.max(axis=-1, keepdims=True))
    return (weights / weights[:, :reach].sum(axis=-1, keepdims=True)).astype(x.dtype)


@diffcheck.implementation("softmax", dtypes=["float32"])
def whole(x):
    return softmax(x)


@diffcheck.implementation("softmax", dtypes=["float32"])
def short(x):
    return softmax(x, REACH)
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.python = sys.executable
        # Without cached bytecode, every process would compile diffcheck and pytest's plugins anew.
        inherited = ("PYTEST_", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(inherited)}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def write_kernels(self, name="kernels.py", *, fixed=False):
        """`whole` is right. Until it is fixed, `short` is wrong from 41 columns on."""
        return self.write(name, SOFTMAX.replace("= 40", "= None") if fixed else SOFTMAX)

    def start(self, *words, **options):
        return subprocess.Popen(
            [self.python, *map(str, words)],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def run(self, *words, status=0):
        """What Python prints, given these arguments."""
        with self.start(*words) as process:
            try:
                printed = process.communicate(timeout=600)[0]
            finally:
                process.kill()
        assert process.returncode == status, printed
        return printed

    def diffcheck(self, *words, status=0):
        # As with the console script, the current folder is not on the path.
        return self.run("-P", "-m", "diffcheck", *words, status=status)

    def install(self, source):
        """Makes a package importable in this project alone, without the network."""
        site = self.folder / "site"
        offline = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
        self.run("-m", "pip", "install", *offline, "--target", site, source)
        self.environment["PYTHONPATH"] = str(site)

    def results(self, name="report.json"):
        report = json.loads((self.folder / name).read_text())
        return {result["implementation"]: result for result in report["results"]}

    def statuses(self):
        return {name: result["status"] for name, result in self.results().items()}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def checkout():
    return Path(__file__).resolve().parents[1]


@pytest.fixture
def command_line(project, monkeypatch):
    """The command line's `main`, in the project's folder but in this process: it costs far less."""
    from diffcheck.cli import main

    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda command: main(command.split())


@pytest.fixture
def refusal(command_line, capsys):
    """The message of a command that must exit 2."""

    def refuse(command):
        status = command_line(command)
        printed = capsys.readouterr()
        assert status == 2, printed
        assert printed.err.count("diffcheck: error: ") == 1
        assert "Traceback" not in printed.out + printed.err
        return printed.err

    return refuse
