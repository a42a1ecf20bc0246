"""What comes of following the printed advice: python -m benchmarks.advice [-n N] [--seeds N ...]

Each faulty kernel of the zoo is checked in each of its dtypes, and again under whatever its report
says to declare, until it says no more. A logic fault must never end in a pass. Each correct kernel
that needs an allowance is checked without it, and should be told of one that admits it.
"""

import argparse
import ast
import itertools
import multiprocessing
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import diffcheck

from .zoo.catalogue import CORRECT, ENTRIES, FAULTY
from .zoo.entry import Entry
from .zoo.faulty.fault import Cause, Fault

ALLOWANCES = ("allow", "accumulate")
_OPTION = re.compile(r'\b(allow|accumulate|max_abs)=(\[.*?\]|"\w+"|[\d.e+-]+)')
_MOST_ROUNDS = 4


class Trail(NamedTuple):
    entry: str
    dtype: str
    seed: int
    kinds: list[str]  # of the first failure of each round
    followed: dict[str, Any]
    passed: bool


def advice_in(report: diffcheck.Report) -> dict[str, Any]:
    hints = [hint for failure in report.failures for hint in failure.hints if "declare" in hint]
    return {key: ast.literal_eval(text) for hint in hints for key, text in _OPTION.findall(hint)}


def follow(name: str, dtype: str, seed: int) -> Trail:
    entry = ENTRIES[name]
    options = {key: value for key, value in entry.options.items() if key not in ALLOWANCES}
    followed: dict[str, Any] = {}
    kinds = []
    for _ in range(_MOST_ROUNDS):
        given: dict[str, Any] = (
            options | followed | {"dtypes": [dtype], "seed": seed, "state_dir": None}
        )
        report = diffcheck.check(entry.operator, entry.kernel(), **given)
        kinds += [str(failure.kind) for failure in report.failures[:1]]
        if (advice := followed | advice_in(report)) == followed:
            break
        followed = advice
    return Trail(name, dtype, seed, kinds, followed, report.passed)


def group_of(entry: Entry) -> str:
    if not isinstance(entry, Fault):
        return "correct, without its allowance"
    rounds = entry.cause is Cause.PRECISION or entry.switch == "fused_multiply_subtract"
    return "rounding fault" if rounds else "logic fault"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], metavar="N")
    parser.add_argument("--only", default="", metavar="TEXT", help="a part of the name or group")
    parser.add_argument("-n", type=int, default=1, metavar="N", help="processes")
    options = parser.parse_args()
    needy = [entry for entry in CORRECT if entry.options.keys() & set(ALLOWANCES)]
    entries = [e for e in [*FAULTY, *needy] if options.only in f"{e.name} {group_of(e)}"]
    jobs = [(e.name, d, s) for e, s in itertools.product(entries, options.seeds) for d in e.dtypes]
    counts: Counter[tuple[str, str]] = Counter()
    with ProcessPoolExecutor(options.n, multiprocessing.get_context("spawn")) as pool:
        for trail in pool.map(follow, *zip(*jobs, strict=True)):
            group = group_of(ENTRIES[trail.entry])
            advised = bool(trail.followed)
            facts = {"checks": 1, "failed": bool(trail.kinds), "advised": advised}
            facts["passed once advised"] = advised and trail.passed
            counts.update({(group, fact): int(count) for fact, count in facts.items()})
            if advised or group != "logic fault" or not trail.kinds:
                print(f"{group}: {trail}", file=sys.stderr, flush=True)
    columns = ("checks", "failed", "advised", "passed once advised")
    print(f"| Kernels | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
    for group in dict.fromkeys(group for group, _ in counts):
        print(f"| {group} | {' | '.join(str(counts[group, column]) for column in columns)} |")
    return int(counts["logic fault", "passed once advised"] > 0)


if __name__ == "__main__":
    sys.exit(main())
