"""One kernel's verdict, from its reference and example alone."""

import time

import torch

import diffcheck

from .kernels import ENTRIES


def score(name: str, side: str, seed: int) -> tuple[str, float, str]:
    entry, started = next(entry for entry in ENTRIES if entry.name == name), time.monotonic()
    torch.manual_seed(seed)
    try:
        report = diffcheck.check(
            entry.reference,
            getattr(entry, side),
            example=entry.example,
            seed=seed,
            state_dir=None,
            stop_at_first=True,
            shrink_seconds=2,  # the verdict is all that is scored
        )
        status, text = str(report.results[0].status), str(report)
    except diffcheck.DiffcheckError as error:
        status, text = "error", str(error)
    return status, time.monotonic() - started, text
