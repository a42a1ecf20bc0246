"""The results of a run, taken together."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, final

from ..results import LISTED, Failure, Result, Status
from . import grades
from .distinct import DistinctFault, by_kernel, distinct_faults
from .text import is_audit, results_text

SCHEMA = 1


@final
@dataclass(repr=False)
class Report:
    results: list[Result]
    unchecked: list[str] = field(default_factory=list)  # declared, but never begun

    if not TYPE_CHECKING:  # or else any attribute would type-check

        def __getattribute__(self, name: str) -> Any:
            if name == "results":  # every verdict is made from them
                vars(self)["_looks"] = looks_at(self) + 1
            return object.__getattribute__(self, name)

    @property
    def passed(self) -> bool:
        """True if something passed and everything else was skipped.

        Faults in pytest's baseline pass, so that the test goes on to its further checks.
        """
        statuses = {Status.PASSED if is_listed(each) else each.status for each in self.results}
        return statuses - {Status.SKIPPED} == {Status.PASSED}

    @property
    def failures(self) -> list[Failure]:
        return [failure for result in self.results for failure in result.failures]

    @property
    def faults(self) -> list[DistinctFault]:
        """Each kernel's, worst first, with one entry for what several dtypes share."""
        return [fault for own in by_kernel(self.results) for fault in distinct_faults(own)]

    @property
    def exit_status(self) -> int:
        statuses = {result.status for result in self.results}
        if Status.ERROR in statuses or Status.FAILED in statuses:
            return 2 if Status.ERROR in statuses else 1
        return 3 if Status.INCONCLUSIVE in statuses or Status.PASSED not in statuses else 0

    def raise_for_failures(self) -> None:
        """Raises AssertionError on a failure, or if nothing was shown. Known findings pass."""
        __tracebackhide__ = True
        statuses = {result.status for result in self.results}
        if statuses - {Status.PASSED, Status.KNOWN, Status.SKIPPED} or statuses <= {Status.SKIPPED}:
            raise AssertionError(str(self))

    def to_json(self) -> dict[str, Any]:
        results = [result.to_json() for result in self.results]
        counts = {"grades": grades.counts(self.results)} if is_audit(self.results) else {}
        return {"schema": SCHEMA, "results": results, "unchecked": self.unchecked, **counts}

    def text(self, verbose: bool = False) -> str:
        """What printing it shows. With `verbose`, all that the command line's -v does."""
        return results_text(vars(self)["results"], self.unchecked, verbose)  # this is no look

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.text()


def looks_at(report: Report) -> int:
    """How often its verdict has been read. Printing it does not count."""
    return int(vars(report).get("_looks", 0))


def is_listed(result: Result) -> bool:
    """Whether it would have failed but for the baseline."""
    return result.status == Status.KNOWN and any(each.known == LISTED for each in result.known)
