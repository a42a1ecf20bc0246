"""What the `check` calls in a test or fixture mean for its outcome."""

from collections import Counter
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from ..report.report import Report, is_listed, looks_at
from ..results import LISTED, Result, Status
from .gathering import outbox_of
from .places import place_of, place_of_fixture
from .verdicts import print_known

Fixture = tuple[pytest.FixtureDef[Any], Any]  # with its request

_BAD = (Status.FAILED, Status.INCONCLUSIVE, Status.ERROR)
_UNREAD = "this check did not pass, and nothing looked at its report:"
_WITHHELD = (
    "This test fails while its faults are excused, as one does that expects them, "
    "so they were not recorded in the baseline."
)


class _Watched:
    def __init__(self, report: Report) -> None:
        self.report, self.results = report, list(report.results)
        self.looks = looks_at(report)

    @property
    def was_read(self) -> bool:
        return looks_at(self.report) > self.looks

    @property
    def is_bad(self) -> bool:
        return any(result.status in _BAD for result in self.results)


class InTests:
    def __init__(self, config: pytest.Config) -> None:
        self._outbox = outbox_of(config)
        self._updates = config.getoption("diffcheck_update_baseline")
        self._own: list[_Watched] = []  # of the running test and its own fixtures
        # Of fixtures with a wider scope, each with its looks when the running test began.
        self._shared: dict[_Watched, int] = {}
        self._calls: Counter[tuple[str, str]] = Counter()

    def receive(self, result: Result, item: pytest.Item | None, fixture: Fixture | None) -> None:
        if item is None:  # as while a file is imported
            return self._outbox.post(result)
        place = place_of_fixture(*fixture) if fixture else place_of(item)
        check = f"{result.operator} / {result.implementation} / {result.dtype}"
        self._calls[place.id, check] += 1
        count = self._calls[place.id, check]
        self._outbox.post(result, place, check if count == 1 else f"{check} #{count}")

    def watch(self, report: Report, item: pytest.Item | None, fixture: Fixture | None) -> None:
        watched = _Watched(report)
        if fixture is None:
            self._own += [watched] if item else []
            return
        self._shared[watched] = watched.looks

        def finish() -> None:
            __tracebackhide__ = True
            del self._shared[watched]
            _fail_if_unread([watched])

        fixture[1].addfinalizer(finish)  # any later test may look at it

    def conclude_call(self) -> None:
        """After a test function that has raised nothing."""
        __tracebackhide__ = True
        read = [each for each, before in self._shared.items() if looks_at(each.report) > before]
        _fail_if_unread(self._own)
        if listed := [r for each in (*self._own, *read) for r in each.results if is_listed(r)]:
            print_known(listed)
            pytest.xfail(LISTED)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.when == "teardown":
            self._conclude_teardown(call)
        report = yield
        if report.failed and self._updates and self._fails_for_want_of_a_fault():
            vars(report)["diffcheck_withheld"] = True
            report.sections.append(("diffcheck", _WITHHELD))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._own = []  # they have had their say in the test's outcome

    def _conclude_teardown(self, call: pytest.CallInfo[None]) -> None:
        own, self._own = self._own, []
        self._shared = {each: looks_at(each.report) for each in self._shared}
        self._calls.clear()
        try:
            _fail_if_unread(own)
        except pytest.fail.Exception:
            call.excinfo = call.excinfo or pytest.ExceptionInfo.from_current()

    def _fails_for_want_of_a_fault(self) -> bool:
        is_excused = any(each.was_read and any(map(is_listed, each.results)) for each in self._own)
        return is_excused and not any(each.is_bad for each in self._own)


def _fail_if_unread(watched: Iterable[_Watched]) -> None:
    __tracebackhide__ = True
    if unread := [str(Report(w.results)) for w in watched if w.is_bad and not w.was_read]:
        pytest.fail("\n\n".join([_UNREAD, *unread]), pytrace=False)
