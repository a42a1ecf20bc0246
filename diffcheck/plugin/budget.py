"""Shares --diffcheck-total-seconds among the checks of a run, in whichever process they are."""

import contextlib
import dataclasses
import math
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from ..settings import Settings
from .foresight import expected_checks, fixture_functions

_TO_FINISH, _MOST_TO_FINISH = 0.05, 2.0  # of the total, and in seconds: for teardown and reports
_FOR_A_SLOW_START = 0.5  # of the time that is left


class Budget:
    """Each check gets the time that is left, over the checks that its process may still run."""

    def __init__(self, config: pytest.Config, total: float, started: float) -> None:
        """`started` is by `time.monotonic`."""
        self._config, self._given = config, getattr(config, "workerinput", {})
        # Other machines' monotonic clocks start elsewhere.
        offset = time.time() - time.monotonic()
        self._wall_end = self._given.get("diffcheck_end", started + total + offset)
        self._end = self._wall_end - offset
        self._margin = min(_TO_FINISH * total, _MOST_TO_FINISH)
        self._log: str | None = self._given.get("diffcheck_log")  # of the items that have begun
        self._items: list[pytest.Item] = []
        self._index: dict[pytest.Item, int] = {}
        self._waiting: dict[int, int] = {}  # the checks expected of each item that has not begun
        self._begun: set[int] = set()
        self._current, self._expected, self._made = -1, 0, 0

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["diffcheck_end"] = self._wall_end
        node.workerinput["diffcheck_dist"] = self._config.getoption("dist")  # a worker's is "no"
        if not node.gateway.spec.popen:
            return
        if self._log is None:
            descriptor, name = tempfile.mkstemp(prefix="diffcheck-")
            os.close(descriptor)
            self._log = name
            self._config.add_cleanup(lambda: Path(name).unlink(missing_ok=True))
        node.workerinput["diffcheck_log"] = self._log

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        if not self._items:
            self._foresee(item.session.items)
        self._current = self._index.get(item, -1)
        self._expected, self._made = self._waiting.pop(self._current, 0), 0
        self._begun.add(self._current)
        if self._log and self._dist != "each":
            with contextlib.suppress(OSError), Path(self._log).open("a") as log:
                log.write(f"{self._current}\n")

    def with_share(self, settings: Settings, is_whole_item: bool) -> Settings:
        """For the next check of the item that is running."""
        self._catch_up()
        if not (is_whole_item or self._expected):
            self._expect_more_like_it()
        is_the_only_one = is_whole_item or (self._expected, self._made) == (1, 0)
        # Where the count is a guess, time is always kept for one more.
        own = 1 if is_the_only_one else max(self._expected - self._made, 2)
        self._made += 1
        turns = own + later_turns(self._waiting, self._queued(), self._workers)
        now = time.monotonic()
        left = self._end - now
        deadline = now + (left - self._margin) / turns
        latest = now + (left if turns == 1 else _FOR_A_SLOW_START * left)
        if left <= self._margin:
            deadline = latest = now
        return dataclasses.replace(settings, deadline=deadline, latest=latest, total_ends=self._end)

    @property
    def _dist(self) -> str:
        return str(self._given.get("diffcheck_dist", "no"))

    @property
    def _workers(self) -> int:
        return 1 if self._dist == "each" else int(self._given.get("workercount", 1))

    def _foresee(self, items: Sequence[pytest.Item]) -> None:
        self._items, self._index = list(items), {item: n for n, item in enumerate(items)}
        plugins = self._config.pluginmanager.get_plugins()
        shared = fixture_functions([each for each in plugins if isinstance(each, ModuleType)])
        known: dict[tuple[Any, ...], dict[str, list[Any]]] = {}
        for index, item in enumerate(items):
            holders = getattr(item, "module", None), getattr(item, "cls", None)
            if holders not in known:
                known[holders] = shared | fixture_functions([h for h in holders if h is not None])
            if count := expected_checks(item, known[holders]):
                self._waiting[index] = count

    def _catch_up(self) -> None:
        """With what the other workers have begun."""
        if self._log:
            with contextlib.suppress(OSError):
                self._begun.update(map(int, Path(self._log).read_text().split("\n")[:-1]))
        self._waiting = {n: count for n, count in self._waiting.items() if n not in self._begun}

    def _expect_more_like_it(self) -> None:
        """Its code showed no check, and neither will that of the tests beside it."""
        for index in self._in_this_file():
            if index not in self._begun:
                self._waiting.setdefault(index, 1)

    def _in_this_file(self) -> list[int]:
        path = self._items[self._current].path if self._current >= 0 else None
        return [index for index, item in enumerate(self._items) if item.path == path]

    def _queued(self) -> Sequence[int]:
        """The items that xdist may have given this worker for good. It does not tell."""
        if self._dist in ("loadfile", "loadscope", "loadgroup"):
            return self._in_this_file()
        chunk = max(len(self._items) // self._workers // 2, 2)
        return range(self._current + 1, self._current + 1 + chunk)


def later_turns(waiting: dict[int, int], queued: Sequence[int], workers: int) -> int:
    """How many of the checks that are `waiting` one worker has to keep time for."""
    even = math.ceil(sum(waiting.values()) / workers)
    return max(even, sum(waiting.get(index, 0) for index in queued))
