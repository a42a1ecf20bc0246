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
from pathlib import Path
from typing import Any

import pytest

from ..errors import DiffcheckError, UsageError
from ..results import Result, in_order
from ..session.gate import Gate, gates
from ..store.atomic import write_atomically
from .options import settings_of

Parcel = dict[str, Any]

_LEDGER = "diffcheck.declare.ledger"
_NO_ANSWER = "the pytest process that ran this check ended before it did"


class Outbox(Gate):
    """Holds this process's results until a test report can take them along."""

    def __init__(self, config: pytest.Config, gatherer: "Gatherer | None") -> None:
        self._config, self._gatherer = config, gatherer
        self._parcels: list[Parcel] = []
        gates.append(self)
        config.add_cleanup(lambda: gates.remove(self))

    def receive(self, result: Result) -> None:
        self.post(result)

    def post(self, result: Result, check: str | None = None) -> None:
        """`check` is the item that it concludes."""
        self._parcels.append(self.packed(result) | {"check": check})

    def packed(self, result: Result) -> Parcel:
        """The result with its files, since the controller may be on another machine."""
        failures = (*result.failures, *result.known)
        paths = [path for f in failures for path in (f.reproducer, f.saved_case) if path]
        files = {path: Path(path).read_bytes() for path in paths if self._gatherer is None}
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
            self._begun.pop(parcel["check"], None)
            self._results.append(self._unpacked(parcel))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if begun := getattr(report, "diffcheck_begun", None):
            self._begun[report.nodeid] = begun
            if not report.passed:  # it will not run, and this is its result
                self.take([begun | {"check": report.nodeid}])
        self.take(getattr(report, "diffcheck", []))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._spool = self._spool or Path(tempfile.gettempdir(), f"diffcheck-{uuid.uuid4().hex}")
        if node.gateway.spec.popen:
            node.workerinput["diffcheck_spool"] = str(self._spool)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.take([], *getattr(node, "workeroutput", {}).get("diffcheck", ()))

    @pytest.hookimpl(trylast=True)  # after xdist has waited for its workers
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._spool is not None and self._spool.is_dir():
            for file in self._spool.glob("*.json"):
                self.take(json.loads(file.read_text()))
            shutil.rmtree(self._spool)
        if self._begun:
            from ..engine.status import decide

            interrupted = exitstatus == pytest.ExitCode.INTERRUPTED
            cause = KeyboardInterrupt() if interrupted else DiffcheckError(_NO_ANSWER)
            self._results += [decide(self._unpacked(p), (), cause) for p in self._begun.values()]
        if any(self._files):
            from ..report.files import write_reports

            try:
                write_reports(self._report(), *self._files)
            except UsageError as error:
                self._problems.append(f"error: {error}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._results or self._problems or self._declared - self._checked:
            from ..report.report import report_text

            text = report_text(self._report(), details=False)
            terminalreporter.section("diffcheck")
            terminalreporter.line("\n".join([text, *self._problems]))

    def _report(self) -> Any:
        from ..report.report import Report

        return Report(in_order(self._results), sorted(self._declared - self._checked))

    def _unpacked(self, parcel: Parcel) -> Result:
        """The files of a result from elsewhere are written where this session keeps its own."""
        result = Result.from_json(json.loads(parcel["result"]))
        is_remote = parcel["from"] != _whereabouts(self._config)
        if not is_remote or not (folder := settings_of(self._config).reproducers):
            return result
        for failure in (*result.failures, *result.known):
            for field in ("reproducer", "saved_case"):
                if (remote := getattr(failure, field)) in parcel["files"]:
                    local = folder / Path(remote).name
                    try:
                        write_atomically(local, parcel["files"][remote])
                        setattr(failure, field, str(local))
                    except UsageError as error:
                        result.notes.append(f"{remote} stays on the worker: {error}")
        return result


def _whereabouts(config: pytest.Config) -> str:
    return f"{socket.gethostname()}:{config.invocation_params.dir}"
