"""Excuses the faults that a baseline lists, and keeps account of the new and the fixed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pytest

from ..errors import UsageError
from ..results import LISTED, Result, Status
from . import baseline_file
from .baseline_file import Entry
from .matching import covers, entry_for
from .places import Place, relative

Changes = dict[str, list[dict[str, Any]]]  # entries that are "new", "seen" and "gone"

_VERDICTS = (Status.PASSED, Status.FAILED, Status.KNOWN)


class Baseline:
    """Every process has one. Only the controller's touches the file."""

    def __init__(self, config: pytest.Config) -> None:
        self.updates = bool(config.getoption("diffcheck_update_baseline"))
        self._root = config.rootpath.resolve()
        if given := getattr(config, "workerinput", {}).get("diffcheck_baseline"):
            self.path = (self._root / given["path"]).resolve()
            self._entries = set(map(Entry.from_json, given["entries"]))
        else:
            self.path = _located(config)
            self._entries = self._on_disk()
        self._by_test: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in self._entries:
            self._by_test[entry.test].append(entry)
        self._changes: list[tuple[str, Changes]] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        entries = [entry.to_json() for entry in self._entries]
        path = relative(self.path, self._root)
        node.workerinput["diffcheck_baseline"] = {"path": path, "entries": entries}

    def apply(self, result: Result, place: Place, check: str | None) -> Changes:
        """Makes the listed failures known. `check` is None if `result` is that of a whole item."""
        if result.status not in _VERDICTS or result.interrupted:
            return {}
        test = f"{relative(place.path.resolve(), self.path.parent)}::{place.name}"
        listed = [entry for entry in self._by_test[test] if entry.check == check]
        seen, new, failures = set[Entry](), set[Entry](), []
        for failure in result.failures:
            seen.update(matches := [entry for entry in listed if covers(entry, failure)])
            if not matches and self.updates:
                new.add(entry_for(failure, test, check))
            if matches or self.updates:
                failure.known = LISTED
                result.known.append(failure)
            else:
                failures.append(failure)
        if result.failures and not failures:
            result.status = Status.KNOWN
        # A search that spent its time on one fault says nothing of another.
        is_complete = result.status == Status.PASSED or not result.cut_short
        result.failures, gone = failures, set(listed) - seen if is_complete else set()
        named = {"new": new, "seen": seen, "gone": gone}
        return {name: [entry.to_json() for entry in own] for name, own in named.items()}

    def note(self, test: str, changes: Changes) -> None:
        self._changes.append((test, changes))

    def withhold(self, test: str) -> None:
        """The test fails once its faults are excused, so they are not to be recorded."""
        for own, changes in self._changes:
            if own == test:
                changes["new"] = []

    def save(self) -> None:
        """It is read again, as the file may have been changed or broken during the run."""
        before = self._on_disk()
        after = (before - self._fixed) | self._all("new")
        if after != before or not self.path.exists():
            baseline_file.write(self.path, after)

    def summary(self, was_saved: bool) -> list[str]:
        fixed, new = self._fixed, self._all("new")
        lines = sorted(f"fixed: {_described(entry)}" for entry in fixed)
        if was_saved:
            lines += sorted(f"recorded: {_described(entry)}" for entry in new)
            return [*lines, f"baseline {self.path}: {len(new)} added, {len(fixed)} removed"]
        if fixed and not self.updates:
            lines.append("to take them out of the baseline, add --diffcheck-update-baseline")
        return lines

    @property
    def _fixed(self) -> set[Entry]:
        return self._all("gone") - self._all("seen")  # a test may have run more than once

    def _all(self, name: str) -> set[Entry]:
        every: Iterable[Mapping[str, Any]] = (e for _, c in self._changes for e in c.get(name, ()))
        return set(map(Entry.from_json, every))

    def _on_disk(self) -> set[Entry]:
        if self.updates and not self.path.exists():
            folder = next(each for each in self.path.parents if each.exists())
            if not folder.is_dir():
                raise UsageError(f"the baseline {self.path} cannot be written: {folder} is a file")
            return set()
        return baseline_file.read(self.path)


def _located(config: pytest.Config) -> Path:
    """A name in `addopts` is meant from the rootdir, wherever pytest starts."""
    name = config.getoption("diffcheck_baseline")
    here, there = config.invocation_params.dir / name, config.rootpath / name
    is_configured = any(word.endswith(name) for word in config.getini("addopts"))
    is_typed = any(str(word).endswith(name) for word in config.invocation_params.args)
    path = there if is_configured and not is_typed else here
    try:
        path.exists()
        return path.resolve()
    except (OSError, RuntimeError) as error:  # as for too long a name, or a loop of links
        raise UsageError(f"the baseline {path} cannot be read: {error}") from None


def _described(entry: Entry) -> str:
    details = [entry.check, entry.exception, *(entry.trigger or ()), *(entry.compared or ())]
    more = ", ".join(" ".join(each.split()) for each in details if each)
    return f"{entry.test}: {entry.kind}" + (f" ({more})" if more else "")
