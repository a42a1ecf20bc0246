"""One kernel's verdict, from its reference and example alone."""

import time
from typing import NamedTuple

import diffcheck

from .kernels import entries


class Score(NamedTuple):
    name: str
    faulty: bool
    backward_only: bool
    status: str
    seconds: float
    text: str

    @property
    def right(self) -> bool:
        return self.status == ("failed" if self.faulty else "passed")


def score(name: str, seed: int) -> Score:
    entry, started = next(entry for entry in entries() if entry.name == name), time.monotonic()
    try:
        report = diffcheck.check(
            entry.reference,
            entry.kernel,
            example=entry.example,
            grad=entry.grad,
            seed=seed,
            state_dir=None,
            stop_at_first=True,
            shrink_seconds=1,  # the verdict is all that is scored
        )
        status, text = str(report.results[0].status), str(report)
    except diffcheck.DiffcheckError as error:
        status, text = "error", str(error)
    seconds = time.monotonic() - started
    return Score(name, entry.fault is not None, entry.backward_only, status, seconds, text)
