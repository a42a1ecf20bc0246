"""The pytest plugin. It imports only pytest until a test file declares an implementation."""

from collections.abc import Generator
from typing import Any

import pytest

from ..settings import BUDGETS

_DECLARED = "__diffcheck__"  # as in declare/implementation.py, which imports numpy


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("diffcheck").addoption
    add("--diffcheck-seed", type=int, metavar="N", help="seed of the search")
    add("--diffcheck-examples", type=int, metavar="N", help="cases for each kernel and dtype")
    add("--diffcheck-seconds", type=float, metavar="S", help="time for each kernel and dtype")
    add("--diffcheck-budget", choices=list(BUDGETS), help="a named number of cases")
    add(
        "--diffcheck-in-process", action="store_true", default=None, help="no worker, for debuggers"
    )
    add("--diffcheck-out", metavar="DIR", help="where reproducers go")
    add("--diffcheck-json", metavar="FILE", help="write the results as JSON")
    add("--diffcheck-html", metavar="FILE", help="write the results as one HTML page")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "diffcheck(**settings): a check of a declared kernel")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Collector(config), "diffcheck-results")


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: object) -> Any:
    module = collector.getparent(pytest.Module)
    declared = vars(module.obj).get(_DECLARED) if module else None
    if not declared:
        return None
    if name == _DECLARED:
        from .items import items_for

        return items_for(collector, declared)
    # A kernel whose name starts with "test" is no test function.
    return [] if any(implementation.kernel is obj for implementation in declared) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    # xdist carries a report's extra attributes to the controller.
    if report.when == "call" and (parcel := vars(item).pop("diffcheck_parcel", None)):
        report.diffcheck = parcel
    return report


class _Collector:
    """Gathers results where the session is controlled, from this process or from xdist's."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: list[Any] = []
        self._problems: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if parcel := getattr(report, "diffcheck", None):
            from .items import unpack

            self._results.append(unpack(parcel, self._config))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        json, html = (self._config.getoption(f"diffcheck_{kind}") for kind in ("json", "html"))
        if json or html:
            from ..errors import UsageError
            from ..reporting.files import write_reports

            try:
                write_reports(self._report(), json, html)
            except UsageError as error:
                self._problems.append(f"error: {error}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._results or self._problems:
            from ..reporting.report import report_text

            terminalreporter.section("diffcheck")
            terminalreporter.line(
                "\n".join([report_text(self._report(), details=False), *self._problems])
            )

    def _report(self) -> Any:
        from ..reporting.report import Report
        from ..results import in_order

        return Report(in_order(self._results))
