"""A pytest run inside this process, whose checks find what the test tells them to."""

import json
import os
import sys
import textwrap

import pytest

from diffcheck.engine.status import unstarted
from diffcheck.faults import Kind, Trigger
from diffcheck.results import Failure, Status
from diffcheck.session.session import Session

HEADER = """\
import pytest

import diffcheck


def check(name, **options):
    return diffcheck.check("softmax", lambda x: x, name=name, **{"dtypes": "f32"} | options)

"""


class Suite:
    """`finds` has for a kernel's name its failure's fields, or a status. Any other passes."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        self.finds = {"wrong": {}, "starved": Status.INCONCLUSIVE}
        self.settings, self.outcomes, self.printed = [], {}, ""

    def write(self, text, name="test_own.py"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(HEADER + textwrap.dedent(text))

    def run(self, *words):
        """The exit status. `outcomes` then has each test's, by its name."""
        self.settings, self.outcomes, before = [], {}, set(sys.modules)
        usual = ["-p", "diffcheck.plugin", "--import-mode=importlib", "--assert=plain", "-q"]
        status = pytest.main([*usual, "--capture=sys", *words], plugins=[self])
        for name in set(sys.modules) - before:
            if str(getattr(sys.modules[name], "__file__", "")).startswith(str(self.folder)):
                del sys.modules[name]
        self.printed = "".join(self._capsys.readouterr())
        return status

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def search(self, declared, dtype, settings, progress=None):
        self.settings.append(settings)
        result, found = unstarted(declared, dtype), self.finds.get(declared.name, Status.PASSED)
        if isinstance(found, dict):
            usual = {"kind": Kind.VALUE, "message": "wrong", "trigger": [Trigger.SHAPE]}
            result.failures = [Failure(shapes={}, elements=41, ratio=9.0, **usual | found)]
            found = Status.FAILED
        if found == Status.PASSED:
            result.coverage = {"sizes": {}, "layouts": {}, "sharpness": {}}
            result.coverage |= {"refused": 0, "unjudged": 0, "left_out": []}
        result.status = found
        return result

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            word = "xfailed" if hasattr(report, "wasxfail") else report.outcome
            word = "error" if report.failed and report.when != "call" else word
            self.outcomes[report.nodeid.partition("::")[2]] = word


@pytest.fixture
def inner(tmp_path, monkeypatch, capsys):
    suite = Suite(tmp_path, capsys)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Session, "search", lambda _, *given: suite.search(*given))
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "PYTEST_ADDOPTS"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "outer")  # the inner run removes it
    return suite
