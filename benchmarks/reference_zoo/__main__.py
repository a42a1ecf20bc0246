"""Checks each kernel of the reference zoo from its reference and one example, with no hint.

python -m benchmarks.reference_zoo [NAME ...] [--only faulty|correct] [--seed N]
"""

import argparse
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor

from diffcheck.run.cores import SHARING

from .kernels import entries
from .scoring import score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of kernels' names")
    parser.add_argument("--only", choices=["faulty", "correct"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reports", action="store_true", help="print those of right verdicts too")
    arguments = parser.parse_args()
    names = [
        entry.name
        for entry in entries()
        if any(part in entry.name for part in arguments.names or [""])
        and arguments.only in (None, "faulty" if entry.fault else "correct")
    ]
    os.environ[SHARING] = str(os.cpu_count())
    scores = []
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for each in pool.map(score, names, [arguments.seed] * len(names)):
            scores.append(each)
            label = "right" if each.right else "WRONG"
            print(f"{label} {each.name}: {each.status} in {each.seconds:.1f} s", flush=True)
            print(f"{each.text}\n\n" * (arguments.reports or not each.right), end="")
    groups = {
        "faults caught": [each for each in scores if each.faulty],
        "of them in the backward alone": [each for each in scores if each.backward_only],
        "correct kernels passed": [each for each in scores if not each.faulty],
    }
    for title, group in groups.items():
        if group:
            median = statistics.median(each.seconds for each in group)
            right = sum(each.right for each in group)
            print(f"{title}: {right} of {len(group)}, median {median:.1f} s")
    print(f"blamed: {sum(each.status == 'failed' and not each.faulty for each in scores)}")


if __name__ == "__main__":
    main()
