"""One kernel's verdict, from its reference and its example or builder alone."""

import time
from typing import Any

import torch

import diffcheck

from . import kernels, second

SETS = {"first": kernels.ENTRIES, "second": second.ENTRIES}


def score(
    name: str, side: str, seed: int, budget: str, build: bool = False
) -> tuple[str, float, str]:
    entry = next(entry for entries in SETS.values() for entry in entries if entry.name == name)
    inputs: dict[str, Any] = {"build": entry.build} if build else {"example": entry.example}
    started = time.monotonic()
    torch.manual_seed(seed)
    try:
        report = diffcheck.check(
            entry.reference,
            getattr(entry, side),
            **inputs,
            seed=seed,
            budget=budget,
            state_dir=None,
            stop_at_first=True,
            shrink_seconds=2,  # the verdict is all that is scored
        )
        status, text = str(report.results[0].status), str(report)
    except diffcheck.DiffcheckError as error:
        status, text = "error", str(error)
    return status, time.monotonic() - started, text
