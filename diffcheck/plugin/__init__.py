"""The pytest plugin. It imports no numpy until a test file declares or checks a kernel."""

import functools
from collections.abc import Generator
from typing import Any

import pytest

from ..settings import BUDGETS
from .gathering import Gatherer, Outbox

_DECLARED = "__diffcheck__"  # as in declare/implementation.py, which imports numpy


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("diffcheck").addoption
    around = "search around each test that compares a kernel's tensors"
    add("--diffcheck", action="store_true", dest="diffcheck", help=around)
    rerun = "rerun one case of --diffcheck, as a failure prints it"
    add("--diffcheck-case", metavar="TEXT", dest="diffcheck_case", help=rerun)
    add("--diffcheck-seed", type=int, metavar="N", help="seed of the search")
    add("--diffcheck-examples", type=int, metavar="N", help="cases for each kernel and dtype")
    add("--diffcheck-seconds", type=float, metavar="S", help="time for each kernel and dtype")
    add("--diffcheck-budget", choices=list(BUDGETS), help="a named number of cases")
    switch = functools.partial(add, action="store_true", default=None)
    switch("--diffcheck-in-process", help="no worker, for debuggers")
    switch("--diffcheck-stop-at-first", help="end each check at its first fault")
    add("--diffcheck-out", metavar="DIR", help="where reproducers go")
    add("--diffcheck-json", metavar="FILE", help="write the results as JSON")
    add("--diffcheck-html", metavar="FILE", help="write the results as one HTML page")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "diffcheck(**settings): a check of a declared kernel")
    gatherer = None if hasattr(config, "workerinput") else Gatherer(config)
    config.pluginmanager.register(Outbox(config, gatherer), "diffcheck-outbox")
    if gatherer is not None:
        config.pluginmanager.register(gatherer, "diffcheck-results")
    if config.getoption("diffcheck") or config.getoption("diffcheck_case") is not None:
        from .adoption import Adoption

        config.pluginmanager.register(Adoption(config), "diffcheck-adoption")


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
    wrapped = getattr(obj, "__wrapped__", None) if name.startswith("test") else obj
    return [] if any(d.kernel is obj or d.kernel is wrapped for d in declared) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    outbox: Any = item.config.pluginmanager.get_plugin("diffcheck-outbox")
    if report.when == "setup" and hasattr(item, "before_running"):
        # If its process dies, this is all that the controller will know of the check.
        report.diffcheck_begun = outbox.packed(item.before_running(report))
    # xdist carries a report's extra attributes to the controller.
    if parcels := outbox.drain():
        report.diffcheck = parcels
    return report
