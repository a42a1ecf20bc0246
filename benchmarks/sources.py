"""What each source of cases is worth: the faults that are missed when it alone is left out.

python -m benchmarks.sources [--seed N] [PART OF A NAME ...]

Leaving a source out cannot lose a fault that another found first, unless feedback built on it. So
each kernel is checked once, and again without the source that found its fault.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import diffcheck
from diffcheck.engine.coverage import Coverage
from diffcheck.generate.sources import SHARES
from diffcheck.model.events import Ran

from .dispatch_zoo.scoring import checked, selected
from .zoo.catalogue import FAULTY
from .zoo.entry import Entry


def of_zoo(entry: Entry, seed: int) -> diffcheck.Report:
    return diffcheck.check(
        entry.operator,
        entry.kernel(),
        dtypes=list(entry.dtypes),
        seed=seed,
        state_dir=None,
        stop_at_first=True,
        shrink_seconds=0.01,
        **entry.options,
    )


def checks(seed: int) -> Iterator[tuple[str, Callable[[], diffcheck.Report]]]:
    yield from ((entry.name, partial(of_zoo, entry, seed)) for entry in FAULTY)
    yield from ((entry.name, partial(checked, entry, seed)) for entry in selected([], specs=False))


def finder(check: Callable[[], diffcheck.Report]) -> str | None:
    """The source of the first case that fails."""
    with patch.object(Coverage, "add", autospec=True, side_effect=Coverage.add) as add:
        report = check()
    events = (call.args[1] for call in add.call_args_list)
    failing = (e.step.source for e in events if isinstance(e, Ran) and e.verdict.fault)
    return next(failing, None) if report.failures else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    first: Counter[str | None] = Counter()
    lost: Counter[str | None] = Counter()
    for name, check in checks(options.seed):
        if any(part in name for part in options.names or [""]):
            first[source := finder(check)] += 1
            if source is None:
                print(f"missed: {name}", flush=True)
            elif source in SHARES and source != "wide":  # wide draws take the others' places
                with patch.dict(SHARES, {source: 0.0}):
                    if not check().failures:
                        lost[source] += 1
                        print(f"lost without {source}: {name}", flush=True)
    print("| Source | Found first | Missed without it |\n|---|---|---|")
    for source in SHARES:
        print(f"| {source} | {first[source]} | {'-' if source == 'wide' else lost[source]} |")
    print(f"caught: {first.total() - first[None]} of {first.total()}")


if __name__ == "__main__":
    main()
