"""One pytest item for each implementation and dtype."""

import functools
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from ..declare import ledger
from ..declare.binding import refuse_dropped_marks
from ..declare.implementation import Implementation
from ..engine.status import decide, unstarted
from ..errors import DiffcheckError, UsageError
from ..results import Result
from ..run.runner import Unavailable
from ..session.session import Session, show_headline
from .gathering import outbox_of
from .options import settings_for
from .verdicts import conclude

_SESSION = pytest.StashKey[Session]()


def _session_of(config: pytest.Config) -> Session:
    if _SESSION not in config.stash:
        config.stash[_SESSION] = Session()
        config.add_cleanup(config.stash[_SESSION].close)
    return config.stash[_SESSION]


def items_for(collector: pytest.Collector, declared: list[Implementation]) -> list[pytest.Item]:
    outbox_of(collector.config)  # it has to see their set-up
    items: list[pytest.Item] = []
    seen: Counter[str] = Counter()
    for implementation in declared:
        ledger.tick(implementation)
        for dtype in implementation.dtypes:
            name = f"{implementation.name}[{dtype}]"
            seen[name] += 1
            name = name if seen[name] == 1 else f"{name[:-1]}-{seen[name]}]"
            items += _checks(collector, name, implementation, dtype)
    return items


def _checks(
    collector: Any, name: str, implementation: Implementation, dtype: str
) -> list[pytest.Item]:
    """One, or one for each parameter of the fixtures that a test function there would get."""

    def stand_in() -> None:
        """Fixtures and marks attach to a function, so each check has one."""

    marks = getattr(implementation.kernel, "pytestmark", [])
    vars(stand_in).update(__test__=True, pytestmark=marks)
    check = functools.partial(
        Check.from_parent, collector, implementation=implementation, dtype=dtype, callobj=stand_in
    )
    if any(mark.name == "parametrize" for mark in (*marks, *collector.iter_markers())):
        return [check(name=name, originalname=name)]  # which will refuse to run
    with pytest.MonkeyPatch.context() as patch:  # pytest looks the function up by its name
        patch.setattr(collector.obj, name, stand_in, raising=False)
        make = collector.ihook.pytest_pycollect_makeitem
        tests = make(collector=collector, name=name, obj=stand_in)
    return [
        check(name=t.name, originalname=name, callspec=getattr(t, "callspec", None)) for t in tests
    ]


class Check(pytest.Function):
    def __init__(self, *, implementation: Implementation, dtype: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.implementation, self.dtype = implementation, dtype
        self.add_marker("diffcheck")
        keywords = implementation.operator.name, implementation.backend, implementation.device
        self.extra_keyword_matches.update(keywords)

    def before_running(self, setup: pytest.TestReport) -> Result:
        result = unstarted(self.implementation, self.dtype)
        if setup.skipped:
            said = setup.longrepr[-1] if isinstance(setup.longrepr, tuple) else "not run"
            return decide(result, (), Unavailable(said.removeprefix("Skipped: ")))
        return decide(result, (), DiffcheckError("its set-up failed")) if setup.failed else result

    def _searched(self) -> Result:
        try:
            refuse_dropped_marks(self.implementation, self.iter_markers())
            settings = settings_for(self)
        except UsageError as error:
            return decide(unstarted(self.implementation, self.dtype), (), error)
        session = _session_of(self.config)
        if self.fixturenames:
            session.close()  # the last check's worker has the state that its own fixtures set
        return session.search(self.implementation, self.dtype, settings, show_headline)

    def runtest(self) -> None:
        conclude(self, self._searched())

    def reportinfo(self) -> tuple[Path, int, str]:
        code = getattr(self.implementation.kernel, "__code__", None)
        here = code is not None and code.co_filename == str(self.path)
        return self.path, code.co_firstlineno - 1 if code and here else 0, self.name
