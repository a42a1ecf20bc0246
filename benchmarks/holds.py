"""Whether a faulty kernel passes, on a new seed, under the options that its report ends with.

python -m benchmarks.holds [PART OF A NAME ...] [--every N] [-n PROCESSES]
"""

import argparse
import multiprocessing
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import diffcheck
from diffcheck.run.cores import SHARING

from .zoo.catalogue import ENTRIES, FAULTY

HELD = "passed under its options"
MISSED, UNTRIGGERED = "was not caught", "has no trigger"


def outcome(name: str) -> tuple[str, int, str]:
    """With the number of entries in its report, and its options. In its first dtype that fails."""
    entry = ENTRIES[name]
    for dtype in entry.dtypes:
        options = {"dtypes": [dtype], "state_dir": None, **entry.options}
        (result,) = diffcheck.check(entry.operator, entry.kernel(), **options).results
        if result.failures:
            break
    else:
        return MISSED, 0, ""
    triggers = f"{[failure.trigger for failure in result.failures]} {result.holds}"
    if not any(failure.trigger for failure in result.failures):
        return UNTRIGGERED, len(result.failures), triggers
    if result.holds is None:
        return "got no options", len(result.failures), triggers
    options |= {"seed": 1, "stop_at_first": True, "shrink_seconds": 0.01, **result.holds}
    (again,) = diffcheck.check(entry.operator, entry.kernel(), **options).results
    return f"{again.status} under its options", len(result.failures), triggers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--every", type=int, default=1, help="only every Nth kernel")
    parser.add_argument("-n", type=int, default=2)
    options = parser.parse_args()
    names = [e.name for e in FAULTY if any(part in e.name for part in options.names or [""])]
    names = names[:: options.every]
    os.environ[SHARING] = str(options.n)
    verdicts: Counter[str] = Counter()
    entries: Counter[int] = Counter()
    with ProcessPoolExecutor(options.n, multiprocessing.get_context("spawn")) as pool:
        for name, (verdict, count, text) in zip(names, pool.map(outcome, names), strict=True):
            verdicts[verdict] += 1
            entries[count] += 1
            print(f"{name}: {verdict}: {text}", flush=True)
    triggered = verdicts.total() - verdicts[MISSED] - verdicts[UNTRIGGERED]
    print(f"{dict(verdicts)}\n{verdicts[HELD]} of the {triggered} with a trigger passed")
    print(f"kernels by their number of entries: {dict(sorted(entries.items()))}")


if __name__ == "__main__":
    main()
