"""Reads what compute-sanitizer prints. A report that is not recognised is never a pass."""

import re
from typing import NamedTuple

from ..errors import UsageError
from ..faults import Fault, Kind

_MARK = "========="
_SHOWN_LINES = 6
_SHOWN_REPORTS = 3
_SEVERITY = re.compile(r"^(error|warning|fatal|info): ", re.IGNORECASE)

_FINDINGS = {
    r"Invalid __|Misaligned|Out-of-range|Tensor Memory column": Kind.OUT_OF_BOUNDS,
    r"Uninitialized ": Kind.UNWRITTEN,
    r"Race reported|(\(.*\) )?(Potential )?\w+ hazard detected": Kind.NONDETERMINISTIC,
    # The first is an access to a block of the cluster that may not be running at that moment.
    r"Potential invalid __|Barrier error detected": Kind.NONDETERMINISTIC,
    r"Deadlock detected": Kind.TIMEOUT,
    r"Malloc/Free error|Stack overflow|Illegal instruction": Kind.CRASH,
    r"Program hit ": Kind.EXCEPTION,
}
_HARMLESS = re.compile(
    r"COMPUTE-SANITIZER"
    r"|ERROR SUMMARY: 0 errors"
    r"|RACECHECK SUMMARY: 0 hazards displayed \(0 errors, 0 warnings\)"
    r"|LEAK SUMMARY: 0 bytes leaked in 0 allocations"
    r"|Variable environment CUDA_\w+ is not supported by compute-sanitizer, "
    r"clearing it before target process launch\."
)
_UNCLEAN_END = "it did not end cleanly, so reports may be missing"
_AFTERMATH = re.compile(
    r"process didn't terminate successfully"
    r"|Target application (returned an error|terminated before first instrumented)"
    r"|The Sanitizer failed to handle a hardware exception"
    rf"|Program hit |ERROR SUMMARY: |{_UNCLEAN_END}"
)


class Report(NamedTuple):
    """A headline, and the indented lines under it."""

    lines: list[str]

    @property
    def headline(self) -> str:
        return _SEVERITY.sub("", self.lines[0].strip())

    @property
    def kind(self) -> Kind | None:
        """The kind of failure that it shows, if it is a finding."""
        if self.headline.startswith("Host API memory access error"):  # both tools say this
            unwritten = any("Uninitialized" in line for line in self.lines)
            return Kind.UNWRITTEN if unwritten else Kind.OUT_OF_BOUNDS
        return next((k for words, k in _FINDINGS.items() if re.match(words, self.headline)), None)

    def __str__(self) -> str:
        return "\n".join(self.lines[:_SHOWN_LINES])


def objections(printed: str) -> list[Report]:
    """Every report but those known to be harmless. Lines without the mark are not the tool's."""
    reports: list[Report] = []
    for raw in printed.splitlines():
        line = raw.partition(_MARK)[2].removeprefix(" ").rstrip()
        if line.startswith(("  ", "\t")) and reports:
            reports[-1].lines.append(line)
        elif line.strip("="):
            reports.append(Report([line]))
    return [r for r in reports if len(r.lines) > 1 or not _HARMLESS.fullmatch(r.headline)]


def unclean_end(how: str) -> Report:
    return Report([f"{_UNCLEAN_END} ({how})"])


def without_aftermath(reports: list[Report]) -> list[Report]:
    """Leaves out what only follows from a crash or a kill, which is a failure already."""
    return [report for report in reports if not _AFTERMATH.match(report.headline)]


def verdict(tool: str, reports: list[Report]) -> Fault | None:
    """The first finding among some objections. If there are only others, raises UsageError."""
    for report in reports:
        if kind := report.kind:
            source = re.search(r" in (\S+:\d+)", str(report))
            message = f"{tool}: {re.sub(r' (between|at|called by) .*', '', report.headline)}"
            message += f" at {source[1]}" if source else ""
            return Fault(kind, message, tool, detail=str(report))
    if reports:
        quoted = "\n".join(list(dict.fromkeys(map(str, reports)))[:_SHOWN_REPORTS])
        raise UsageError(f"compute-sanitizer's {tool} cannot vouch for this kernel: {quoted}")
    return None
