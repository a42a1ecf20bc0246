"""Solutions and their problems, as `Session.audit` and `diffcheck.audits` are given them."""

import dataclasses
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from ..declare.implementation import parse_device
from ..dtypes import float_name
from ..errors import UsageError, unknown
from ..settings import SETTINGS, Settings
from .job import Job
from .pairing import Pairing, paired

Where = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Campaign:
    solutions: tuple[Path, ...]
    against: Path
    seconds: float | None  # for each solution
    dtype: str | None
    device: str | None
    workloads: Path | None
    settings: Mapping[str, Any]  # as they were given

    @classmethod
    def of(
        cls,
        solutions: Where | Iterable[Where],
        against: Where,
        seconds: float | None,
        options: Mapping[str, Any],
    ) -> Self:
        settings = {n: str(v) if isinstance(v, os.PathLike) else v for n, v in options.items()}
        dtype, device, workloads = (settings.pop(n, None) for n in ("dtype", "device", "workloads"))
        for name in settings.keys() - set(SETTINGS):
            raise unknown("option", name, (*SETTINGS, "dtype", "device", "workloads"))
        if seconds is not None and not (isinstance(seconds, numbers.Real) and seconds > 0):
            raise UsageError(f"seconds must be a number above 0, not {seconds!r}")
        several = [solutions] if isinstance(solutions, (str, os.PathLike)) else solutions
        if not isinstance(several, Iterable):
            several = [several]
        return cls(
            tuple(_path(each, "a solution") for each in several),
            _path(against, "against"),
            seconds,
            dtype and float_name(dtype),
            None if device is None else parse_device(device),
            Path(workloads) if workloads else None,
            settings,
        )

    def in_folder(self, folder: Path) -> Self:
        """With relative paths taken from there."""
        solutions = tuple(folder / each for each in self.solutions)
        workloads = self.workloads and folder / self.workloads
        against = folder / self.against
        return dataclasses.replace(self, solutions=solutions, against=against, workloads=workloads)

    def pairing(self) -> Pairing:
        return paired(list(self.solutions), self.against, self.workloads)

    def jobs(self, pairing: Pairing | None = None, settings: Settings | None = None) -> list[Job]:
        pairs = (pairing or self.pairing()).pairs
        return [Job(pair, settings or Settings(), self.dtype, self.device) for pair in pairs]

    def name_of(self, job: Job) -> str:
        """The same on every machine."""
        solution = job.pair.solution
        root = next(each for each in self.solutions if solution.is_relative_to(each))
        inside = solution.relative_to(root if root != solution else root.parent)
        return (Path(root.name, inside) if self.solutions[1:] else inside).as_posix()

    def timed(self, job: Job, started: float) -> Job:
        """With its deadline, which a share of a pytest run's budget may bring forward."""
        own = started + (self.seconds or math.inf)
        deadline = min(own, job.deadline)
        if deadline == math.inf:
            return job
        return job._replace(
            settings=dataclasses.replace(job.settings, deadline=deadline, latest=None)
        )


def _path(given: Any, role: str) -> Path:
    if not isinstance(given, (str, os.PathLike)) or "\n" in str(given):
        shown = "source text" if isinstance(given, str) else repr(given)
        raise UsageError(f"{role} must be the path of a file or a folder, not {shown}")
    return Path(given)
