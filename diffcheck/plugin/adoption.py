"""`pytest --diffcheck`: one item for each test function, which searches around it.

A function's own items run in its place if it cannot be searched, and after it if they fail.
"""

import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..adopt.pytest_internals import tear_down_for
from ..adopt.rows import function_id, parameters_of, parametrize_names, row_id
from ..errors import UsageError, unforeseen
from .gathering import outbox_of
from .places import place_of

if TYPE_CHECKING:
    from ..adopt.client import Client
    from ..adopt.search import Search

_NOT_SEARCHED = pytest.StashKey[str]()
_NO_TIME = "got too little of --diffcheck-total-seconds for one case"


class Searched(pytest.Item):
    def __init__(self, *, rows: list[pytest.Function], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rows, self.has_begun = rows, False
        self.search: Search | None = None
        self.problem: str | None = None  # with its settings
        self.add_marker("diffcheck")
        self.own_markers += rows[0].iter_markers("diffcheck")
        self.own_markers += rows[0].iter_markers("xdist_group")

    def runtest(self) -> None:
        from ..adopt.write_up import result_of
        from ..results import Status, not_searched
        from .verdicts import conclude

        __tracebackhide__ = True
        if self.problem is not None:
            pytest.fail(self.problem, pytrace=False)
        if self.search is None:  # a skip would let a merge through that no test has seen
            result = not_searched(place_of(self).id, _NO_TIME)
            result.status = Status.INCONCLUSIVE
            return conclude(self, result)
        self.search.run()
        here = self.config.invocation_params.dir
        path = f"{os.path.relpath(self.path, here)}::{place_of(self).name}"
        marks, root = parametrize_names(self.rows[0]), self.config.rootpath
        conclude(self, result_of(self.search, marks, path, root))

    def reportinfo(self) -> tuple[Path | os.PathLike[str] | str, int | None, str]:
        file, line, name = self.rows[0].reportinfo()
        return file, line, name.partition("[")[0]


class Adoption:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._case = config, config.getoption("diffcheck_case")
        self._client: Client | None = None
        self._in_this_file: list[pytest.Function] = []  # one of each function that was searched
        self._is_extra = False  # the item that runs is one more than were collected
        self._session: pytest.Session | None = None
        if self._case is not None:
            from ..vary.variation import Variation

            try:
                self._case = Variation.parse(self._case)
            except UsageError as error:
                raise pytest.UsageError(f"--diffcheck-case: {error}") from None

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, Any]:
        """After any other plugin has chosen among the items, and marked them."""
        result = yield
        functions: dict[str, list[pytest.Function]] = {}
        kept: list[Any] = []
        for item in items:
            if not isinstance(item, pytest.Function) or hasattr(item, "before_running"):
                kept.append(item)
                continue
            rows = functions.setdefault(function_id(item), [])
            if not rows:
                kept.append(rows)
            rows.append(item)
        items[:] = [each for entry in kept for each in self._items_for(entry)]
        return result

    def _items_for(self, entry: Any) -> list[pytest.Item]:
        if not isinstance(entry, list):
            return [entry]
        if reason := _left_alone(entry):
            entry[0].stash[_NOT_SEARCHED] = reason
            return entry
        return [Searched.from_parent(entry[0].parent, name=entry[0].originalname, rows=entry)]

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Any:
        if reason := item.stash.get(_NOT_SEARCHED, None):
            self._tell(item, reason)
        if not isinstance(item, Searched) or item.has_begun:
            return None
        item.has_begun = True
        if self._prepare(item):
            item.ihook.pytest_runtest_protocol(item=item, nextitem=nextitem)
            self._is_extra = True
            rows = self._still_owed(item) if self._case is None else []
            self._in_this_file += item.rows[:1] if item.search else []
        else:
            rows = item.rows
        if not (isinstance(nextitem, Searched) and nextitem.path == item.path):
            rows = [*dict.fromkeys([*rows, *self._owed_for_teardown()])]
        item.search = None
        self._run_in_place_of(item, rows, nextitem)
        self._is_extra = False
        return True

    def _prepare(self, item: Searched) -> bool:
        """Returns whether the item is to run, and not its rows."""
        from ..adopt.function import Function
        from ..adopt.search import Search
        from ..adopt.stop import Unsearchable
        from ..run.deadline import OutOfBudget
        from .foresight import expected_checks
        from .options import settings_for

        rows = {
            row_id(row): parameters_of(row) for row in item.rows if not _is_expected_to_fail(row)
        }
        try:
            function = Function(item.nodeid, str(item.path), rows, item.rows[0].function)
            search = Search(self._connected(), function, settings_for(item), self._case)
            search.probe()
            item.search = search
        except UsageError as error:
            item.problem = str(error)
        except OutOfBudget:
            if not expected_checks(item, {}):  # no time was kept for it
                self._tell(item, "names no comparison, and the time ran out before a closer look")
                return False
        except Unsearchable as reason:
            self._tell(item, str(reason))
            return False
        except Exception as error:  # it must cost neither the run nor the test's own verdict
            self._tell(item, f"cannot be recorded ({unforeseen(error)})")
            return False
        return True

    def _connected(self) -> "Client":
        from ..adopt.client import Client

        if self._client is None:
            own = self._config.invocation_params.args
            arguments = [*own, f"--rootdir={self._config.rootpath}"]
            arguments += ["--no-cov"] if self._config.pluginmanager.has_plugin("_cov") else []
            self._client = Client(arguments)
            self._config.add_cleanup(self._client.close)
        return self._client

    def _tell(self, item: pytest.Item, reason: str) -> None:
        from ..results import not_searched

        place = place_of(item)
        if isinstance(item, pytest.Function):
            place = place._replace(id=function_id(item), name=place.name.partition("[")[0])
        outbox_of(self._config).post(not_searched(place.id, reason), place)

    def _still_owed(self, item: Searched) -> list[pytest.Function]:
        """Those that did not pass as written in the worker get pytest's own verdict."""
        passed = item.search.as_written if item.search else {}
        return [r for r in item.rows if _is_expected_to_fail(r) or passed.get(row_id(r)) is False]

    def _owed_for_teardown(self) -> list[pytest.Function]:
        """If a wider fixture fails in the worker, pytest has to see whether it does without one."""
        rows, self._in_this_file = self._in_this_file, []
        return [] if not rows or self._connected().tears_down() else rows

    def _run_in_place_of(
        self, item: Searched, rows: list[pytest.Function], nextitem: pytest.Item | None
    ) -> None:
        session = item.session
        position = session.items.index(item)
        for row, upcoming in zip(rows, [*rows[1:], nextitem], strict=False):
            session.items[position] = row  # xdist checks each report against this
            try:
                row.ihook.pytest_runtest_protocol(item=row, nextitem=upcoming)
            finally:
                session.items[position] = item
            self._is_extra = True
            if session.shouldfail or session.shouldstop:
                tear_down_for(row, None)
                break

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        if self._is_extra and report.when == "setup":
            report.diffcheck_extra = True
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Or the progress would pass 100%."""
        if self._session is not None and getattr(report, "diffcheck_extra", False):
            self._session.testscollected += 1


def _is_expected_to_fail(row: pytest.Function) -> bool:
    marks = row.iter_markers("xfail")
    return any(mark.kwargs.get("condition", mark.args[0] if mark.args else True) for mark in marks)


def _left_alone(rows: list[pytest.Function]) -> str | None:
    """Why there is no need to try it in a worker."""
    function = rows[0].function
    if not _may_use_torch(rows[0].path):
        return "does not use torch"
    if all(map(_is_expected_to_fail, rows)):
        return "is expected to fail"
    if getattr(function, "is_hypothesis_test", False):
        return "draws its input with Hypothesis"
    return "is asynchronous" if inspect.iscoroutinefunction(function) else None


@functools.cache
def _may_use_torch(file: Path) -> bool:
    is_named = b"torch" in file.read_bytes() and importlib.util.find_spec("torch") is not None
    return is_named or "torch" in sys.modules
