"""A pytest session inside a worker, which runs tests as it is asked to and reports nothing."""

import inspect
import os
import uuid
import warnings
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
import torch

from ..errors import unforeseen
from ..run.worker import serve_within
from ..vary.variation import Ending, Trial, Variation
from .background import Background
from .dataflow import Dataflow
from .facts import Facts, How, WeakAssertion
from .literals import opened, sizes_in
from .observe import Observer
from .pytest_internals import own_warning_filters, run_again, tear_down_for
from .raised import broken_device
from .rows import function_id, parameters_of, row_id
from .stack import Stack
from .stop import Stop
from .subject import Subject

# The caller's command line is used as it is, for the sake of its conftest's options.
_QUIET: dict[str, Any] = {
    **dict.fromkeys(("xmlpath", "deselect", "numprocesses", "timeout", "pastebin"), None),
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "cacheclear", "stepwise", "pyargs"), False),
    **dict.fromkeys(("usepdb", "trace", "distload", "showlocals", "diffcheck"), False),
    **dict.fromkeys(("keyword", "markexpr"), ""),
    **{"dist": "no", "tx": [], "tbstyle": "no", "log_file": os.devnull, "maxfail": 0},
}


class Host:
    """As a plugin, it makes pytest collect one file and then wait for requests."""

    def __init__(self, file: str, temporary: str) -> None:
        self._file, self._temporary = file, temporary
        self._rows: dict[str, dict[str, pytest.Function]] = {}
        self._subject: tuple[str, Subject] | None = None
        self._sizes: dict[str, int] = {}  # that the test in hand takes in place of its body's
        self._flow: Dataflow | None = None
        self._error: BaseException | None = None
        self._as_written = False
        self._background = Background(temporary)
        self.problem = "pytest did not start there"

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        options = vars(config.option)
        options.update(dict.fromkeys(name for name in options if name.startswith("diffcheck_")))
        options.update({name: value for name, value in _QUIET.items() if name in options})
        options["basetemp"] = str(Path(self._temporary, uuid.uuid4().hex))
        config.args = [self._file]
        # Plugins take this to mean that reports are another process's to write.
        mine = {"workerid": os.environ.get("PYTEST_XDIST_WORKER", "master"), "workercount": 1}
        vars(config).update(workerinput=mine | {"testrunuid": uuid.uuid4().hex}, workeroutput={})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.problem = report.longreprtext.strip().splitlines()[-1]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item in session.items:
            if isinstance(item, pytest.Function):
                self._rows.setdefault(function_id(item), {})[row_id(item)] = item
        if self._rows:
            with self._background.in_charge():
                serve_within(None, self)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: Any) -> Generator[None, Any, Any]:
        if self._flow is None or request.scope == "function":
            return (yield)
        with self._flow.paused():  # it outlasts this run, and so keeps its own values
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        counts = self._as_written or call.when != "teardown"
        if self._error is None and call.excinfo is not None and counts:
            self._error = call.excinfo.value
        return report

    def _call(self, item: pytest.Function, variation: Variation, flow: Any) -> BaseException | None:
        self._flow, self._error = flow, None
        self._as_written = variation == Variation(variation.row)
        quiet = warnings.catch_warnings(action="ignore")
        changes, own = variation.changes, parameters_of(item)
        with (
            own_warning_filters(item) if self._as_written else quiet,
            mock.patch.dict(self._sizes, {n: v for n, v in changes.items() if n not in own}),
        ):
            run_again(item, {name: value for name, value in changes.items() if name in own})
        error, self._flow, self._error = self._error, None, None
        return error

    def _subject_for(self, test: str, deadline: float) -> Subject:
        if self._subject is None or self._subject[0] != test:
            rows = self._rows[test]
            item = next(iter(rows.values()))
            self._sizes = opened(item.function) if sizes_in(item.function) else {}
            code = getattr(inspect.unwrap(item.function), "__code__", None)
            observer = Observer(
                Stack(code, item.path, item.config.rootpath),
                lambda variation, flow: self._call(rows[variation.row], variation, flow),
                vars(item.module),
            )
            self._subject = test, Subject(observer, self._background)
            if torch.cuda.is_initialized():
                torch.cuda.empty_cache()
        self._subject[1].observer.deadline = deadline
        return self._subject[1]

    def trial(self, test: str, variation: Variation, how: How) -> Trial:
        if variation.row not in self._rows.get(test, ()):
            facts = Facts(unsearchable="has other ids when it is collected again")
            return Trial(Ending.INVALID, evidence=facts)
        try:
            with np.errstate(all="ignore"):
                return self._subject_for(test, how.deadline).trial(variation, how)
        except Exception as error:  # it must not pass for a wrong kernel
            return Trial(Ending.UNJUDGED, unforeseen(error), evidence=Facts())

    def is_valid(self, test: str, variation: Variation, deadline: float) -> bool:
        return self._subject_for(test, deadline).is_valid(variation)

    def runs_bare(self, test: str, variation: Variation) -> bool:
        """With nothing recorded or guarded."""
        self._call(self._rows[test][variation.row], variation, None)
        return broken_device() is None

    def weak_assertions(self, test: str, row: str, deadline: float) -> list[WeakAssertion]:
        try:
            return self._subject_for(test, deadline).weak_assertions(row)
        except (Stop, Exception):
            return []

    def tears_down(self) -> bool:
        """Whether the wider fixtures do so without an error."""
        try:
            tear_down_for(next(iter(next(iter(self._rows.values())).values())), None)
        except (Exception, BaseExceptionGroup, pytest.fail.Exception):
            return False
        return True

    def close(self) -> None:
        raise StopIteration


def open_session(arguments: Sequence[str], file: str, temporary: str) -> str:
    """Answers None once the file is collected, and otherwise returns what went wrong."""
    host = Host(file, temporary)
    pytest.main(["--assert=plain", *arguments], plugins=[host])
    return host.problem
