"""The pytest plugin. It imports no numpy until a test file declares or checks a kernel."""

import argparse
import contextlib
import functools
import math
import sys
import time
from collections.abc import Generator
from typing import Any

import pytest

from .checks import Checks

_DECLARED = "__diffcheck__"  # as in declare/implementation.py, which imports numpy
_CAMPAIGNS = "diffcheck.audit.campaign"
_BUDGETS = ("quick", "default", "thorough")  # as in settings.py, which takes milliseconds to import
_STARTED = pytest.StashKey[float]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("diffcheck").addoption
    around = "rerun each test that compares a kernel's tensors, with other sizes and values"
    add("--diffcheck", action="store_true", dest="diffcheck", help=around)
    rerun = "rerun one case of --diffcheck, as a failure prints it"
    add("--diffcheck-case", metavar="TEXT", dest="diffcheck_case", help=rerun)
    add("--diffcheck-seed", type=int, metavar="N", help="seed of the search")
    add("--diffcheck-examples", type=int, metavar="N", help="cases for each kernel and dtype")
    add("--diffcheck-seconds", type=float, metavar="S", help="time for each kernel and dtype")
    add("--diffcheck-budget", choices=_BUDGETS, help="a named number of cases")
    total = "time for the whole run, shared among its checks"
    add("--diffcheck-total-seconds", type=_seconds, metavar="S", help=total)
    switch = functools.partial(add, action="store_true", default=None)
    switch("--diffcheck-in-process", help="no worker, for debuggers")
    switch("--diffcheck-stop-at-first", help="end each check at its first fault")
    add("--diffcheck-baseline", metavar="FILE", help="the faults that it lists are xfail")
    switch("--diffcheck-update-baseline", help="write the faults that are found to the baseline")
    add("--diffcheck-out", metavar="DIR", help="where reproducers go")
    add("--diffcheck-json", metavar="FILE", help="write the results as JSON")
    add("--diffcheck-html", metavar="FILE", help="write the results as one HTML page")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Python's own start counts too, unless a program that has long been running calls pytest."""
    is_the_program = list(early_config.invocation_params.args) == sys.argv[1:]
    early_config.stash[_STARTED] = time.monotonic() - (time.process_time() if is_the_program else 0)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "diffcheck(**settings): a test that checks a kernel")
    option = config.getoption
    config.pluginmanager.register(Checks(config), "diffcheck-checks")
    if (total := option("diffcheck_total_seconds")) is not None:
        from .budget import Budget

        budget = Budget(config, total, config.stash.get(_STARTED, time.monotonic()))
        config.pluginmanager.register(budget, "diffcheck-budget")
    if option("diffcheck_baseline") is not None or option("diffcheck_update_baseline"):
        _register_baseline(config)
    adopts = option("diffcheck") or option("diffcheck_case") is not None
    writes = any(option(f"diffcheck_{name}") for name in ("json", "html", "baseline"))
    if adopts or writes or option("dist", "no") != "no":  # a controller runs no check of its own
        from .gathering import outbox_of

        outbox_of(config)
    if adopts:
        from .adoption import Adoption

        config.pluginmanager.register(Adoption(config), "diffcheck-adoption")


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: object) -> Any:
    if type(obj).__module__ == _CAMPAIGNS:
        from .audits import audit_items

        return audit_items(collector, name, obj)  # type: ignore[arg-type]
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
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    try:
        return (yield)
    finally:
        if "diffcheck.declare.ledger" in sys.modules:  # some kernel may never have been checked
            from .gathering import outbox_of

            outbox_of(session.config)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, not {text!r}")


def _register_baseline(config: pytest.Config) -> None:
    from ..errors import UsageError
    from .baseline import Baseline

    if not config.getoption("diffcheck_baseline"):
        raise pytest.UsageError("name the baseline's file with --diffcheck-baseline FILE")
    try:
        config.pluginmanager.register(Baseline(config), "diffcheck-baseline")
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
