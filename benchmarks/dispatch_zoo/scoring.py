"""One kernel's verdict, by no more than the first release offered, unless it has a reference."""

from collections.abc import Iterator
from typing import Any

import diffcheck

from . import second, third
from .kernels import SPEC_FAMILIES, entries
from .kernels.entry import Entry


def checked(entry: Entry, seed: int, repaired: bool = False) -> diffcheck.Report:
    options: dict[str, Any] = (
        {"example": entry.example} if entry.example else {"dtypes": list(entry.dtypes)}
    )
    return diffcheck.check(
        entry.operator,
        entry.repaired if repaired else entry.kernel,
        seed=seed,
        state_dir=None,
        stop_at_first=True,
        shrink_seconds=0.01,  # the verdict is all that is scored
        **options,
    )


def selected(names: list[str], specs: bool) -> Iterator[Entry]:
    for entry in [
        *(entries(*SPEC_FAMILIES) if specs else entries()),
        *second.entries(),
        *third.entries(),
    ]:
        if any(part in entry.name for part in names or [""]):
            yield entry
