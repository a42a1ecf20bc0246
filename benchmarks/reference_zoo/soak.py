"""Counts false alarms on the reference zoo's correct kernels.

python -m benchmarks.reference_zoo.soak [NAME ...] [--cases N] [--seed N]

The cases are a search's wide draws, harsh values included. To make so many affordable, 19 in 20
are small, the kernels run in the process that draws them, and a JAX shape serves 100 cases.
"""

import argparse
import copy
import functools
import itertools
import multiprocessing
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import diffcheck
from diffcheck.declare.decorator import declare_all
from diffcheck.declare.implementation import Implementation
from diffcheck.generate.case import Case
from diffcheck.generate.choices import SeededChooser, derive_seed
from diffcheck.generate.domain import CASE_BUDGET, Domain
from diffcheck.generate.expansion import build_case
from diffcheck.generate.recipe import Recipe, draw_recipe
from diffcheck.generate.signatures import wide_signature
from diffcheck.phases.stated_limits import StatedLimits
from diffcheck.report.wording import input_lines
from diffcheck.run.worker import keep_freed_memory
from diffcheck.settings import Settings

from .kernels import entries

SMALL = 2**12  # in cost


def cases(declared: Implementation, usual: Domain, seed: int, one_in: int = 20) -> Iterator[Case]:
    """All but `one_in` so many are small."""
    chooser = SeededChooser(derive_seed("soak", declared.name, seed))
    small = copy.copy(usual)
    small.budget += SMALL - CASE_BUDGET
    vars(small)["low_budget"] = small
    while True:
        signature = wide_signature(chooser, small if chooser.below(one_in) else usual)
        for _ in range(100 if declared.backend == "jax" else 1):
            yield build_case(usual, declared.dtypes[0], draw_recipe(chooser, usual, signature))


def soak(name: str, count: int, seed: int) -> Counter[str]:
    keep_freed_memory()
    entry, started = next(entry for entry in entries() if entry.name == name), time.monotonic()
    options = {"example": entry.example, "grad": entry.grad, "name": name}
    (pending,) = declare_all(entry.reference, entry.kernel, {}, options)
    counts = Counter({"cases": 0, "false alarms": 0})
    with np.errstate(all="ignore"), diffcheck.Session() as session:
        declared = pending.resolved(Settings(in_process=True))
        executor = session.executor(declared, declared.dtypes[0], Settings(in_process=True))

        def refusal(recipe: Recipe) -> str | None:
            verdict = executor.run(build_case(declared.domain, declared.dtypes[0], recipe))
            return None if verdict.invalid else verdict.refusal

        first = itertools.islice(cases(declared, declared.domain, seed), 12)
        has_limits = (
            declared.backend != "jax"
            and sum(executor.run(case).refusal is not None for case in first) > 2
        )
        domain = (
            StatedLimits(declared.domain, refusal).narrowed() if has_limits else declared.domain
        )
        for case in cases(declared, domain, seed):
            verdict = executor.run(case) if declared.operator.accepts(case) else None
            if verdict is None or verdict.refusal is not None:
                counts["refused"] += 1
                continue
            counts["cases"] += 1
            tolerances = (expected.tolerance for expected in verdict.expectation.outputs)
            counts["with an output unjudged"] += any(np.isinf(each).all() for each in tolerances)
            if verdict.fault is not None:
                counts["false alarms"] += 1
                print(f"ALARM {name}: {verdict.fault.message}", *input_lines(case), sep="\n  ")
            if counts["cases"] == count:
                break
    print(
        f"{name}: {dict(counts)} in {time.monotonic() - started:.0f} s",
        *declared.operator.remarks(),
        flush=True,
    )
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of kernels' names")
    parser.add_argument("--cases", type=int, default=3400, help="for each kernel")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    correct = (entry.name for entry in entries() if entry.fault is None)
    names = [name for name in correct if any(part in name for part in arguments.names or [""])]
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        each = functools.partial(soak, count=arguments.cases, seed=arguments.seed)
        totals = sum(pool.map(each, names), Counter())
    print({"false alarms": 0, **totals})
    return int(totals["false alarms"] > 0)


if __name__ == "__main__":
    sys.exit(main())
