"""Brings results to the process that controls a pytest session, and reports them there."""

import contextlib
import functools
import json
import shutil
import signal
import socket
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Generator, Sequence
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..errors import DiffcheckError, UsageError
from ..results import Result, in_order
from ..store.atomic import write_atomically
from . import github
from .places import Place, place_of

if TYPE_CHECKING:
    from .baseline import Baseline

Parcel = dict[str, Any]

_LEDGER = "diffcheck.declare.ledger"
_MOST_LISTED = 60  # checks, in the summary
_NO_ANSWER = "the pytest process that ran this check ended before it did"


def outbox_of(config: pytest.Config) -> "Outbox":
    """It is made when it is first needed, so that a suite with no check pays nothing."""
    outbox: Outbox | None = config.pluginmanager.get_plugin("diffcheck-outbox")
    if outbox is None:
        gatherer = None if hasattr(config, "workerinput") else Gatherer(config)
        config.pluginmanager.register(outbox := Outbox(config, gatherer), "diffcheck-outbox")
        if gatherer is not None:
            config.pluginmanager.register(gatherer, "diffcheck-results")
    return outbox


class Outbox:
    """Holds this process's results until a test report can take them along."""

    def __init__(self, config: pytest.Config, gatherer: "Gatherer | None") -> None:
        self._config, self._gatherer = config, gatherer
        self._parcels: list[Parcel] = []

    def post(self, result: Result, place: Place | None = None, check: str | None = None) -> None:
        """`check` names a call in the test at `place`. Without it, `result` concludes that test."""
        baseline, changes = _baseline_of(self._config), {}
        if place is not None:
            result.test = place.to_json()
            changes = baseline.apply(result, place, check) if baseline else {}
        concluded = place.id if place and check is None else None
        self._parcels.append(self.packed(result) | {"concludes": concluded, "changes": changes})

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "setup" and hasattr(item, "before_running"):
            # If its process dies, this is all that the controller will know of the check.
            result = item.before_running(report)
            result.test = place_of(item).to_json()
            report.diffcheck_begun = self.packed(result)
        # xdist carries a report's extra attributes to the controller.
        if parcels := self.drain():
            report.diffcheck = parcels
        return report

    def packed(self, result: Result) -> Parcel:
        """The result with its files, since the controller may be on another machine."""
        failures = (*result.failures, *result.known, *result.unsettled)
        scripts = [Path(f.reproducer) for f in failures if f.reproducer and not self._gatherer]
        paths = (path for each in scripts for path in each.parent.glob(f"{escape(each.stem)}.*"))
        files = {str(path): path.read_bytes() for path in paths}
        text = json.dumps(result.to_json())
        return {"result": text, "files": files, "from": _whereabouts(self._config)}

    def drain(self) -> list[Parcel]:
        parcels, self._parcels = self._parcels, []
        return parcels

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """What is left was cut short by a signal, after which no report is passed on."""
        ledger = sys.modules.get(_LEDGER)
        names = [sorted(ledger.declared()), sorted(ledger.checked())] if ledger else [[], []]
        if self._gatherer is not None:
            self._gatherer.take(self.drain(), *names)
            return
        worker = vars(self._config)
        worker["workeroutput"]["diffcheck"] = names
        if (parcels := self.drain()) and (spool := worker["workerinput"].get("diffcheck_spool")):
            text = json.dumps([parcel | {"files": {}} for parcel in parcels])
            with contextlib.suppress(UsageError):
                write_atomically(Path(spool, f"{uuid.uuid4().hex}.json"), text.encode())


class Gatherer:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: list[Result] = []
        self._begun: dict[str, Parcel] = {}
        self._declared: set[str] = set()
        self._checked: set[str] = set()
        self._problems: list[str] = []
        self._has_failed: dict[str, bool] = {}  # by test
        self._baseline = _baseline_of(config)
        self._baseline_lines: list[str] = []
        self._is_on_github = github.is_on_github()
        self._spool: Path | None = None
        self._files = [config.getoption(f"diffcheck_{kind}") for kind in ("json", "html")]
        unhandled = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if any(self._files) and unhandled and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # as from a CI's time limit
            restore: Any = functools.partial(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            config.add_cleanup(restore)

    def take(self, parcels: list[Parcel], declared: Any = (), checked: Any = ()) -> None:
        self._declared.update(declared)
        self._checked.update(checked)
        for parcel in parcels:
            self._begun.pop(parcel["concludes"], None)
            self._results.append(result := self._unpacked(parcel))
            if self._baseline and result.test and parcel.get("changes"):
                self._baseline.note(result.test["id"], parcel["changes"])

    @pytest.hookimpl(tryfirst=True)  # before the terminal has the report
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if begun := getattr(report, "diffcheck_begun", None):
            self._begun[report.nodeid] = begun
            if not report.passed:  # it will not run, and this is its result
                self.take([begun | {"concludes": report.nodeid}])
        self.take(getattr(report, "diffcheck", []))
        self._has_failed[report.nodeid] = self._has_failed.get(report.nodeid) or report.failed
        if self._baseline and getattr(report, "diffcheck_withheld", False):
            self._baseline.withhold(report.nodeid)
        if self._is_on_github and self._results:
            github.defuse(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._spool = self._spool or Path(tempfile.gettempdir(), f"diffcheck-{uuid.uuid4().hex}")
        if node.gateway.spec.popen:
            node.workerinput["diffcheck_spool"] = str(self._spool)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.take([], *getattr(node, "workeroutput", {}).get("diffcheck", ()))

    def pytest_keyboard_interrupt(self) -> None:
        """xdist is about to wait ten seconds for its workers, and a CI job is killed sooner."""
        if any(self._files):
            with contextlib.suppress(UsageError):  # the final write tells of it
                self._write_reports(self._unfinished(KeyboardInterrupt()))

    @pytest.hookimpl(trylast=True)  # after xdist has waited for its workers
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._spool is not None and self._spool.is_dir():
            for file in self._spool.glob("*.json"):
                self.take(json.loads(file.read_text()))
            shutil.rmtree(self._spool)
        is_stopped = exitstatus == pytest.ExitCode.INTERRUPTED
        cause = KeyboardInterrupt() if is_stopped else DiffcheckError(_NO_ANSWER)
        self._results += self._unfinished(cause)
        self._write_files(session)
        if self._is_on_github and any(self._has_failed.values()):
            self._annotate()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        sections = []
        if self._results or self._problems or self._declared - self._checked:
            sections.append(self._summary())
        if sections or self._baseline_lines:
            from ..report.plain import printable

            text = "\n".join([*sections, *map(printable, self._baseline_lines), *self._problems])
            terminalreporter.section("diffcheck")
            terminalreporter.line(github.defused(text))

    def _summary(self) -> str:
        """Of very many checks, only those that have failed a test."""
        from ..report.text import NOTHING, results_text

        report, verbose = self._report(), self._config.get_verbosity() > 0
        results, checks = report.results, sum(each.adopted is None for each in report.results)
        if verbose or checks <= _MOST_LISTED:
            return results_text(results, report.unchecked, verbose, faults=False)
        told = [r for r in results if r.adopted is not None or self._has_failed_its_test(r)]
        rest = f"{len(results) - len(told):,} checks failed no test, and -v lists them"
        if not told and not report.unchecked:
            return rest
        text = results_text(told, report.unchecked, faults=False)
        return f"{text.removesuffix(NOTHING).rstrip()}\n{rest}"

    def _has_failed_its_test(self, result: Result) -> bool:
        """A shared fixture's check is of no one test, so it goes by whether any has failed."""
        test = result.test["id"] if result.test else ""
        return (
            self._has_failed[test] if test in self._has_failed else any(self._has_failed.values())
        )

    def _unfinished(self, cause: BaseException) -> list[Result]:
        if not self._begun:
            return []
        from ..engine.status import decide

        return [decide(self._unpacked(parcel), (), cause) for parcel in self._begun.values()]

    def _write_reports(self, more: Sequence[Result] = ()) -> None:
        from ..report.files import write_reports

        write_reports(self._report(more), *self._files)

    def _write_files(self, session: pytest.Session) -> None:
        """One that cannot be written does not cost the others."""
        if any(self._files):
            self._attempt(self._write_reports)
        if baseline := self._baseline:
            ran = bool(self._has_failed)  # not under --collect-only, or after an error in that
            was_saved = baseline.updates and ran and self._attempt(baseline.save)
            self._baseline_lines = baseline.summary(was_saved)
        if self._problems:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def _attempt(self, write: Callable[[], None]) -> bool:
        try:
            write()
        except UsageError as error:
            self._problems.append(f"error: {error}")
            return False
        return True

    def _annotate(self) -> None:
        """A test that passes has expected its failures."""
        lines = [
            github.annotation(result, failure, self._config.rootpath)
            for result in in_order(self._results)
            if self._has_failed_its_test(result)
            for failure in result.failures
        ]
        terminal: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        if lines:  # the line of dots is still open
            (terminal.write if terminal else print)("\n".join(["", *dict.fromkeys(lines), ""]))

    def _report(self, more: Sequence[Result] = ()) -> Any:
        from ..report.report import Report

        return Report(in_order([*self._results, *more]), sorted(self._declared - self._checked))

    def _unpacked(self, parcel: Parcel) -> Result:
        """The files of a result from elsewhere are written where this session keeps its own."""
        result = Result.from_json(json.loads(parcel["result"]))
        if parcel["from"] == _whereabouts(self._config):
            return result
        from .options import settings_of

        if not (folder := settings_of(self._config).reproducers):
            return result
        local: dict[str | None, str] = {}
        for remote, content in parcel["files"].items():
            try:
                write_atomically(folder / Path(remote).name, content)
                local[remote] = str(folder / Path(remote).name)
            except UsageError as error:
                result.notes.append(f"{remote} stays on the worker: {error}")
        for failure in (*result.failures, *result.known, *result.unsettled):
            failure.reproducer = local.get(failure.reproducer, failure.reproducer)
            failure.saved_case = local.get(failure.saved_case, failure.saved_case)
        return result


def _baseline_of(config: pytest.Config) -> "Baseline | None":
    return config.pluginmanager.get_plugin("diffcheck-baseline")


def _whereabouts(config: pytest.Config) -> str:
    return f"{socket.gethostname()}:{config.invocation_params.dir}"
