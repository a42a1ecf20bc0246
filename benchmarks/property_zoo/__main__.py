"""Checks each kernel at default settings, with only the option that its kind needs.

python -m benchmarks.property_zoo [NAME ...] [--correct] [--seed N] [--seeds COUNT] [--part I/N]
"""

import argparse
import itertools
import time
from collections import Counter
from typing import Any

import diffcheck

from .kernels import ENTRIES, Entry


def checked(entry: Entry, seed: int) -> diffcheck.Report:
    options: dict[str, Any] = {"example": entry.example, **entry.options}
    # The verdict is all that is scored.
    options |= {"seed": seed, "state_dir": None, "stop_at_first": True, "shrink_seconds": 0.01}
    if entry.old:
        return diffcheck.compare(entry.old, entry.kernel, reference=entry.reference, **options)
    return diffcheck.check(entry.reference, entry.kernel, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of kernels' names, or kinds")
    parser.add_argument("--correct", action="store_true", help="leave the faulty kernels out")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1, help="how many, from --seed on")
    parser.add_argument("--part", default="1/1", help="one of so many shares, for each process")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    named = [e for e in ENTRIES if any(n in e.name or n == e.kind for n in options.names or [""])]
    named = [entry for entry in named if not (options.correct and entry.fault)]
    counts: Counter[tuple[str, str]] = Counter()
    seeds = range(options.seed, options.seed + options.seeds)
    for seed, entry in list(itertools.product(seeds, named))[part - 1 :: parts]:
        started, sort = time.monotonic(), "faulty" if entry.fault else "correct"
        try:
            report = checked(entry, seed)
            status, text = str(report.results[0].status), str(report)
            said = report.failures[0].message if report.failures else ""
        except diffcheck.DiffcheckError as error:
            status, text, said = "error", str(error), ""
        counts[sort, status] += 1
        is_right = status == ("failed" if entry.fault else "passed")
        seconds = time.monotonic() - started
        verdict = f"{entry.name}, seed {seed}: {status} in {seconds:.1f} s"
        print("right" if is_right else "WRONG", verdict)
        print(f"  {said}" if is_right else f"  {entry.fault}\n{text}", flush=True)
    for (sort, status), count in sorted(counts.items()):
        print(f"{sort}, {status}: {count}")


if __name__ == "__main__":
    main()
