"""Ties each `check` call to the test or fixture that makes it.

These are the only hooks that run for every test. All else loads with the first check.
"""

import contextlib
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any

import pytest

from ..session.gate import Gate, gates

if TYPE_CHECKING:
    from ..report.report import Report
    from ..results import Result
    from ..settings import Settings
    from .in_tests import InTests


class Checks(Gate):
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._item: pytest.Item | None = None
        self._fixture: tuple[pytest.FixtureDef[Any], Any] | None = None  # that is being set up
        self._in_tests: InTests | None = None
        gates.append(self)
        config.add_cleanup(lambda: gates.remove(self))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        self._item, self._fixture = item, None

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> None:
        self._fixture = fixturedef, request

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        self._fixture = None
        yield
        if self._in_tests is not None:
            self._in_tests.conclude_call()

    def pytest_sessionfinish(self) -> None:
        self._item = self._fixture = None

    def settings(self, file: str | None, given: Mapping[str, Any]) -> "Settings":
        from .options import settings_for_call

        return settings_for_call(self._config, self._item, file, given)

    def show(self, line: str) -> None:
        """Only on a terminal, as a log has the whole report. xdist's workers have none."""
        plugins = self._config.pluginmanager
        terminal, capture = map(plugins.get_plugin, ("terminalreporter", "capturemanager"))
        if terminal is not None and terminal.isatty and not hasattr(self._config, "workerinput"):
            with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
                terminal.write_line(line)

    def receive(self, result: "Result") -> None:
        self._loaded().receive(result, self._item, self._shared_fixture())

    def watch(self, report: "Report") -> None:
        self._loaded().watch(report, self._item, self._shared_fixture())

    def _shared_fixture(self) -> tuple[pytest.FixtureDef[Any], Any] | None:
        if self._fixture is None:
            return None
        fixture, request = self._fixture
        is_shared = request.scope != "function" and fixture.cached_result is None
        return self._fixture if is_shared else None

    def _loaded(self) -> "InTests":
        if self._in_tests is None:
            from .in_tests import InTests

            self._in_tests = InTests(self._config)
            self._config.pluginmanager.register(self._in_tests, "diffcheck-in-tests")
        return self._in_tests
