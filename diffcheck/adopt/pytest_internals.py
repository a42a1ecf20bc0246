"""All that diffcheck uses of pytest beyond its documented API.

It has no public way to run one item again with other parameters. tests/adopt/ holds this, with
fixtures of each scope.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import pytest
from _pytest.runner import runtestprotocol
from _pytest.warnings import catch_warnings_for_item


def run_again(item: Any, changes: Mapping[str, Any]) -> list[pytest.TestReport]:
    """Sets it up, calls it and tears it down, and reports nothing. Wider fixtures are kept."""
    item.session._setupstate.teardown_exact(item.parent)
    item._report_sections.clear()
    with _with_parameters(item, changes):
        return runtestprotocol(item, log=False, nextitem=item.parent)


def own_warning_filters(item: pytest.Item) -> contextlib.AbstractContextManager[None]:
    """Those of its marks, the settings and the command line, which may make a warning an error."""
    return catch_warnings_for_item(item.config, item.ihook, "runtest", item)


def tear_down_for(item: pytest.Item, upcoming: pytest.Item | None) -> None:
    """For where another item runs than the one that the last was told would come next."""
    item.session._setupstate.teardown_exact(upcoming)


@contextlib.contextmanager
def _with_parameters(item: Any, changes: Mapping[str, Any]) -> Iterator[None]:
    parameters = item.callspec.params if changes else {}
    own = dict(parameters)
    parameters.update(changes)
    try:
        yield
    finally:
        parameters.update(own)
