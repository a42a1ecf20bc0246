"""Checks a correct and a faulty kernel for each serving operator, from one example and no hint.

python -m benchmarks.serving_zoo [NAME ...] [--set first|second] [--only faulty|correct] [--seed N]

With --build, the inputs come from the operator's builder in place of its example.
"""

import argparse
import multiprocessing
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from diffcheck.run.cores import SHARING

from .scoring import SETS, score

_WRONG = {"correct": ("failed", "error"), "faulty": ("passed", "error")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of operators' names")
    parser.add_argument("--set", choices=list(SETS))
    parser.add_argument("--only", choices=list(_WRONG))
    parser.add_argument("--build", action="store_true", help="use builders in place of examples")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budget", default="default")
    parser.add_argument("-n", type=int, default=os.cpu_count())
    parser.add_argument("--reports", action="store_true", help="print those of right verdicts too")
    arguments = parser.parse_args()
    checks = [
        (entry.name, side, arguments.seed, arguments.budget, arguments.build)
        for key, entries in SETS.items()
        if arguments.set in (None, key)
        for entry in entries
        if any(part in entry.name for part in arguments.names or [""])
        for side in _WRONG
        if arguments.only in (None, side)
    ]
    os.environ[SHARING] = str(os.cpu_count())
    counts: dict[str, Counter[str]] = {side: Counter() for side in _WRONG}
    with ProcessPoolExecutor(arguments.n, multiprocessing.get_context("spawn")) as pool:
        scores = [pool.submit(score, *check) for check in checks]
        for (name, side, *_), future in zip(checks, scores, strict=True):
            status, seconds, text = future.result()
            counts[side][status] += 1
            label = "WRONG" if status in _WRONG[side] else "right"
            print(f"{label} {name} ({side}): {status} in {seconds:.1f} s", flush=True)
            if arguments.reports or label == "WRONG" or status == "inconclusive":
                print(f"{text}\n", flush=True)
    for side, statuses in counts.items():
        print(f"{side}: {', '.join(f'{n} {status}' for status, n in statuses.most_common())}")


if __name__ == "__main__":
    main()
