"""Something that has to hold across several calls of a kernel, and that no one result shows."""

import abc
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..declare.implementation import Implementation
from ..generate.case import Case
from ..oracle.contract import Contract
from ..oracle.expectation import Expectation
from ..settings import BUDGETS, Settings
from .executor import Executor
from .verdict import Verdict


class Property(abc.ABC):
    """One is made for each search. A case that has one of its `names` is run by it."""

    names: tuple[str, ...]  # the first is the one in reports. Saved cases keep them.
    is_statistical = False  # then a small case may pass only for lack of evidence

    def __init__(self, settings: Settings) -> None:
        self.seed = settings.seed
        self.share = min((settings.examples or BUDGETS["default"]) / BUDGETS["default"], 4)

    @staticmethod
    @abc.abstractmethod
    def applies(kernel: Implementation) -> bool: ...

    @abc.abstractmethod
    def run(self, executor: Executor, case: Case, contract: Contract) -> Verdict:
        """A fault that one plain call shows too comes back as the verdict on that call."""

    def following(self, executor: Executor, passed: Verdict) -> Iterable[Case]:
        """Its cases for one that has just passed."""
        return ()

    def closing(self, executor: Executor) -> Iterable[Case]:
        """Those that it needs beyond the search's own. They are made as they are run."""
        return ()

    def axes_in_order(self, executor: Executor, case: Case) -> list[str]:
        """For shrinking."""
        return sorted(case.sizes, key=lambda axis: -case.sizes[axis])

    def summary(self) -> dict[str, Any] | None:
        """What has held: as `text`, and in figures. None if there is nothing to say."""
        return None

    def doubt(self) -> str | None:
        """Why too little of it was judged for a pass."""
        return None

    def own(self, case: Case, name: str = "") -> Case:
        return replace(case, property_name=name or self.names[0])


def plain(case: Case) -> Case:
    return replace(case, property_name="")


def held(case: Case, contract: Contract) -> Verdict:
    return Verdict(case, Expectation.empty(case, contract))


def plain_failure(executor: Executor, cases: Iterable[Case], contract: Contract) -> Verdict | None:
    """The first of those on which one call is enough to show a fault."""
    verdicts = (executor.run(plain(case), contract) for case in cases)
    return next((verdict for verdict in verdicts if verdict.fault), None)
