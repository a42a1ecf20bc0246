"""Counts false alarms on the zoo's correct kernels: python -m benchmarks.soak [--seeds N ...]

Each seed is one default search of each kernel and dtype. To make a million cases affordable,
kernels run in this process, and those with the same domain share each case.
"""

import argparse
import itertools
import sys
from collections import Counter

import numpy as np
import threadpoolctl

import diffcheck
from diffcheck.declare.implementation import Implementation, declare
from diffcheck.generate.expansion import build_case
from diffcheck.generate.sources import Plan
from diffcheck.run.worker import keep_freed_memory
from diffcheck.settings import BUDGETS, Settings

from .zoo.catalogue import CORRECT

DOMAIN_OPTIONS = ("dims", "ranks", "params", "layouts", "max_abs", "config", "inplace")


def groups() -> list[list[Implementation]]:
    grouped: dict[str, list[Implementation]] = {}
    for entry in CORRECT:
        options = {"name": entry.name, "dtypes": entry.dtypes, **entry.options}
        key = repr([entry.operator, *(entry.options.get(name) for name in DOMAIN_OPTIONS)])
        grouped.setdefault(key, []).append(declare(entry.operator, entry.kernel(), {}, options))
    return list(grouped.values())


def soak(group: list[Implementation], dtype: str, seed: int, counts: Counter[str]) -> None:
    domain = group[0].domain
    executors = [
        diffcheck.Session().executor(each, dtype, Settings(in_process=True)).using(traces=False)
        for each in group
        if dtype in each.dtypes
    ]
    examples = BUDGETS["default"] if executors else 0
    for _, recipe in itertools.islice(Plan(domain, dtype, seed)(examples), examples):
        case = build_case(domain, dtype, recipe)
        for executor in executors:
            verdict = executor.run(case)
            counts["cases" if verdict.refusal is None else "refused"] += 1
            if verdict.fault is not None:
                counts["false alarms"] += 1
                place = f"{executor.kernel.name}, {dtype}, seed {seed}, {dict(case.sizes)}"
                print(f"ALARM {place}: {verdict.fault.message}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(14), metavar="N")
    counts = Counter({"cases": 0, "false alarms": 0})
    keep_freed_memory()
    with threadpoolctl.threadpool_limits(1), np.errstate(all="ignore"):
        for seed in parser.parse_args().seeds:
            for group, dtype in itertools.product(
                groups(), ("float32", "float16", "bfloat16", "float64")
            ):
                soak(group, dtype, seed, counts)
            print(f"after seed {seed}: {dict(counts)}", flush=True)
    return int(counts["false alarms"] > 0)


if __name__ == "__main__":
    sys.exit(main())
