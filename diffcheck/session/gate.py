"""How a test runner takes part in each `check` that its tests make. It imports no numpy."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..report.report import Report
    from ..results import Result
    from ..settings import Settings


class Gate:
    """As it is with no runner. The pytest plugin overrides each step."""

    def settings(self, file: str | None, given: Mapping[str, Any]) -> "Settings":
        """For a kernel in `file`. `given` are the settings of the call itself."""
        from ..settings import project_settings

        return project_settings(file, **given)

    def show(self, line: str) -> None:
        """While the check goes on."""
        print(line, file=sys.stderr, flush=True)

    def receive(self, result: "Result") -> None:
        """Sees each result before the caller does, and may change it."""

    def watch(self, report: "Report") -> None:
        """Sees the report that the caller gets."""


gates = [Gate()]  # the last one counts, as a pytest run may start another in its process
