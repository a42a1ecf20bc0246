"""A session: it owns the workers, and runs one search after another."""

import atexit
import contextlib
import dataclasses
import functools
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import threadpoolctl

from ..builders.subject import Subject
from ..declare import ledger
from ..declare.binding import as_called
from ..declare.built import Built
from ..declare.decorator import declare_all
from ..declare.implementation import Implementation
from ..declare.pending import UNKNOWN_DTYPE
from ..declare.ranks import with_named_ranks
from ..declare.registry import get_operator
from ..engine.coverage import Coverage
from ..engine.search import Search
from ..engine.share import in_parts, once_loaded
from ..engine.status import decide, unstarted
from ..errors import DiffcheckError, unforeseen, unknown
from ..executor.kernel_executor import KernelExecutor
from ..executor.loaded import LoadedKernel
from ..faults import Fault
from ..generate.operator import Operator
from ..generate.watchdog import watched
from ..model import Problem
from ..model.events import Event, Listener, Progress
from ..phases import FOLLOW_UPS, PHASES
from ..properties import PROPERTIES
from ..report.report import Report
from ..results import Headline, Result, Status
from ..run.deadline import OutOfBudget, require_time, until
from ..run.pool import Pool, Role, current_pool
from ..run.runner import Unavailable
from ..run.server import stop_spares
from ..settings import SETTINGS, Settings
from ..store.case_file import Saved
from ..triage.findings import Triage
from .built_search import search_built
from .gate import gates
from .summary import Summary


class Session:
    """All of `diffcheck.Session` but its audits, which are made of searches."""

    def __init__(self, **settings: Any) -> None:
        for name in settings.keys() - set(SETTINGS):
            raise unknown("setting", name, SETTINGS)
        self._settings = settings
        self.listeners: list[Listener] = []
        self._loaded: LoadedKernel | None = None
        self._prepared: tuple[Implementation, Implementation] | None = None
        self._pid = os.getpid()
        self._pool = Pool()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """A later check starts another worker."""
        is_own = self._pid == os.getpid()
        self._unload()
        self._prepared = None
        atexit.unregister(self.close)
        if is_own:
            self._pool.stop(*Role)
            stop_spares()
        if self._scratch is not None and is_own:
            self._scratch.cleanup()
        self._scratch = None

    @contextlib.contextmanager
    def keeping(self, for_an_audit: bool = False) -> Iterator[None]:
        """The workers of the searches within it are kept, for later ones of the same code."""
        self._unload()
        with self._pool.in_use(for_an_audit):
            try:
                yield
            finally:
                self._unload()
                self._prepared = None

    def unload(self, keeps_its_worker: bool) -> None:
        """Ends the use of the last search's kernel."""
        self._unload()
        if not keeps_its_worker:
            self._pool.stop(Role.KERNEL)

    def with_cache(self, settings: Settings) -> Settings:
        """Where nothing may be saved, the cache lasts as long as the session."""
        if settings.cache_dir is not None:
            return settings
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="diffcheck-")
        return dataclasses.replace(settings, cache_dir=self._scratch.name)

    def check(
        self,
        operator: str | Operator | Callable[..., Any],
        kernel: Callable[..., Any],
        **options: Any,
    ) -> Report:
        """As `diffcheck.check`."""
        __tracebackhide__ = True
        with self.keeping():
            return self.check_from(sys._getframe(1).f_globals, operator, kernel, options)

    def settings_with(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The session's, under those among `options`."""
        given = self._settings | {key: options[key] for key in SETTINGS if key in options}
        return {k: str(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}

    def check_from(
        self, namespace: Mapping[str, Any], operator: Any, kernel: Any, options: Mapping[str, Any]
    ) -> Report:
        """`namespace` has the caller's globals, in which the kernel may have a name."""
        __tracebackhide__ = True
        given = self.settings_with(options)
        origin = get_operator(operator) if isinstance(operator, str) else operator
        own = {key: value for key, value in options.items() if key not in SETTINGS}
        each = declare_all(operator, kernel, namespace, ledger.options_of(kernel, origin) | own)
        gate, due = gates[-1], [(one, dtype) for one in each for dtype in one.dtypes]
        whole = gate.settings(each[0].file, given)
        whole = self.with_cache(whole) if current_pool.get() is self._pool else whole
        parts, results = in_parts(whole, len(due)), []
        progress: Callable[[str], None] = show_headline
        for (declared, dtype), settings in zip(due, parts, strict=True):
            results.append(result := self.search(declared, dtype, settings, progress))
            progress = progress if not result.failures else lambda text: None
            gate.receive(result)
            if result.status == Status.ERROR and not any(each.failures for each in results):
                raise DiffcheckError(result.reason)
            if result.interrupted:
                print(Report(results), file=sys.stderr)
                raise KeyboardInterrupt
            if settings.stop_at_first and result.failures:
                break
        gate.watch(report := Report(results))
        return report

    def search(
        self,
        declared: Implementation,
        dtype: str,
        settings: Settings,
        progress: Callable[[str], None] = lambda text: None,
        given: Sequence[Saved] | None = None,
    ) -> Result:
        """Checks one implementation at one dtype, on the `given` cases alone if there are any."""
        result, started = unstarted(declared, dtype, settings.seed), time.monotonic()
        coverages: list[Coverage] = []
        stopped_by: BaseException | None = None
        try:
            with (
                # The oracle's products are small, and idle BLAS threads spin against the kernel.
                _thread_pools().limit(limits=1, user_api="blas"),
                np.errstate(all="ignore"),
                watched(math.inf if settings.in_process else settings.spec_seconds),
            ):
                ledger.tick(declared)
                require_time(settings.cutoff)
                progress("loading")
                if isinstance(declared, Built):
                    self._search_built(declared, result, settings, progress, coverages)
                    return _decided(result, coverages, None, settings, started, given)
                declared = self._ready(declared, settings)
                result.backend, result.device = declared.backend, declared.device
                result.dtype = declared.dtypes[0] if dtype == UNKNOWN_DTYPE else dtype
                result.declaration = declared.operator.declaration
                for sanitizer in settings.sanitize or [None]:
                    summary = Summary(result, settings)
                    emit = functools.partial(self._emit, summary, progress)
                    executor = self.executor(declared, result.dtype, settings, emit, sanitizer)
                    own = once_loaded(settings, started)
                    search = _search_on(executor, own, given, bool(result.failures))
                    coverages.append(search.coverage)
                    _run(search, executor, summary)
                    if any(found.fault.cause == sanitizer for found in search.triage.faults):
                        break  # this tool has named the fault
        except (Unavailable, DiffcheckError, OutOfBudget, KeyboardInterrupt) as error:
            stopped_by = error
        except Exception as error:  # it must not pass for a wrong kernel, nor cost the other checks
            stopped_by = DiffcheckError(unforeseen(error))
        return _decided(result, coverages, stopped_by, settings, started, given)

    def _search_built(
        self,
        declared: Built,
        result: Result,
        settings: Settings,
        progress: Callable[[str], None],
        coverages: list[Coverage],
    ) -> None:
        started = time.monotonic()
        subject = Subject(
            declared, None if result.dtype == UNKNOWN_DTYPE else result.dtype, settings
        )
        with contextlib.closing(subject):
            own = subject.implementation()
            own.options = declared.options
            result.backend, result.device, (result.dtype,) = own.backend, own.device, own.dtypes
            subject.executor = self.executor(own, result.dtype, settings)
            subject.coverage = Coverage(own.domain, ())
            coverages.append(subject.coverage)
            search_built(subject, result, once_loaded(settings, started), progress)

    def executor(
        self,
        declared: Implementation,
        dtype: str,
        settings: Settings,
        emit: Listener = lambda event: None,
        sanitizer: str | None = None,
    ) -> KernelExecutor:
        """In the last search's worker, if that would be started alike."""
        try:
            loaded = LoadedKernel(declared, dtype, settings.in_process, sanitizer)
            if self._loaded is None or self._loaded.key != loaded.key or self._pid != os.getpid():
                self._unload(keeping=declared.operator)
                self._loaded = loaded
                atexit.unregister(self.close)
                atexit.register(self.close)
            self._loaded.start()
            executor = KernelExecutor(Problem.of(declared), self._loaded, dtype, emit)
            executor.properties = [each(settings) for each in PROPERTIES if each.applies(declared)]
            return executor
        except (Unavailable, DiffcheckError):
            declared.operator.close()
            raise

    def _ready(self, declared: Implementation, settings: Settings) -> Implementation:
        """The next dtype gets the same one, and so the same worker."""
        if self._prepared is None or self._prepared[0] is not declared:
            self._prepared = declared, with_named_ranks(as_called(declared).resolved(settings))
        return self._prepared[1]

    def _unload(self, keeping: Operator | None = None) -> None:
        loaded, self._loaded = self._loaded, None
        if self._pid != os.getpid():  # the workers are the parent's
            self._pool = Pool()
        elif loaded is not None:
            loaded.stop()
            if loaded.declared.operator is not keeping:
                loaded.declared.operator.close()
        self._pid = os.getpid()

    def _emit(self, summary: Summary, progress: Callable[[str], None], event: Event) -> None:
        summary.add(event)
        if isinstance(event, Progress):
            progress(event.text)
        elif line := summary.headline(event):
            progress(line)
        for listener in self.listeners:
            listener(event)


def show_headline(progress: str) -> None:
    if isinstance(progress, Headline):
        gates[-1].show(progress)


def _decided(
    result: Result,
    coverages: list[Coverage],
    stopped_by: BaseException | None,
    settings: Settings,
    started: float,
    given: Sequence[Saved] | None,
) -> Result:
    result.seconds = round(time.monotonic() - started, 3)
    decide(result, coverages, stopped_by, searched=given is None)
    result.cut_short |= settings.stop_at_first and bool(result.failures)
    return result


def _search_on(
    executor: KernelExecutor, settings: Settings, given: Sequence[Saved] | None, has_failed: bool
) -> Search:
    sanitizer = executor.loaded.sanitizer

    def is_news(fault: Fault) -> bool:
        """An earlier tool's turn has reported what shows without a tool."""
        return not has_failed or fault.cause == sanitizer

    goes_on = not (settings.stop_at_first or sanitizer or given is not None)
    triage = Triage(executor, settings.shrink_seconds, goes_on, is_news, settings.explain_seconds)
    return Search(executor, settings, triage, FOLLOW_UPS, given)


def _run(search: Search, executor: KernelExecutor, summary: Summary) -> None:
    ran_to_its_end, was_stopped = False, True
    try:
        with until(search.settings.cutoff):
            is_complete = search.run_phases(PHASES)
        if is_complete:
            # A sanitizer may keep a report until its process ends, when no case can be named.
            late = executor.loaded.runner.close()
            if late is not None and not search.triage.known.reproduced:
                raise DiffcheckError(f"after its last case: {late.message}\n{late.detail}")
            ran_to_its_end = True
        was_stopped = False
    except OutOfBudget:
        for finding in search.triage.faults:
            finding.minimal &= bool(finding.trigger)  # or else it was still being looked into
        raise
    finally:
        executor.loaded.compiling.stop()
        with until(math.inf):  # what has been found is written up, whatever time is left
            try:
                summary.conclude(search, executor, ran_to_its_end, was_stopped)
            except KeyboardInterrupt:  # it is worth the moment that it takes to save
                summary.conclude(search, executor, ran_to_its_end, True)
                raise


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
