"""Tests a kernel's properties on the cases of a builder."""

from dataclasses import replace

from ..model import Executor, Verdict


class PropertyRuns:
    def __init__(self) -> None:
        self._broken: dict[str, None] = {}  # the names of cases that have failed

    def after(self, executor: Executor, passed: Verdict) -> Verdict:
        """The first failure that follows from that pass, or else the pass.

        What has failed once is tried on every later case, so that the failure can be shrunk.
        """
        for own in executor.properties:
            again = [replace(passed.case, property_name=n) for n in self._broken if n in own.names]
            for case in again or own.following(executor, passed):
                if (verdict := executor.run(case)).fault:
                    self._broken[verdict.case.property_name] = None
                    return verdict
        return passed
