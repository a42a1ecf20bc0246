"""Whether the screen passes any result that the full oracle fails, on the reference zoo.

python -m benchmarks.speed.screen [NAME ...] [--cases 200000] [--seed 0]

The screen can pass only the reference's own result, so that is what both are given. The cases are
those of `benchmarks.reference_zoo.soak`, shared evenly among the references that are screened.
99 in 100 are small.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import diffcheck
from diffcheck.declare.decorator import declare_all
from diffcheck.errors import OutsideDomain
from diffcheck.executor.screen import Screen
from diffcheck.oracle.agreement import as_held
from diffcheck.report.wording import input_lines
from diffcheck.run.worker import keep_freed_memory
from diffcheck.settings import Settings

from ..reference_zoo.kernels import entries
from ..reference_zoo.soak import cases

MISSED = "passed by the screen alone"


def compared(name: str, count: int, seed: int) -> Counter[str]:
    keep_freed_memory()
    entry, counts = next(each for each in entries() if each.name == name), Counter[str]()
    options = {"example": entry.example, "grad": entry.grad, "name": name}
    (pending,) = declare_all(entry.reference, entry.kernel, {}, options)
    with np.errstate(all="ignore"), diffcheck.Session() as session:
        declared, screen = pending.resolved(Settings(in_process=True)), Screen()
        executor = session.executor(declared, declared.dtypes[0], Settings(in_process=True))
        oracle, contract, operator = executor.oracle, executor.contract, executor.operator
        screen.learn(oracle.expect(declared.example, contract))
        for drawn in filter(operator.accepts, cases(declared, declared.domain, seed, 100)):
            try:
                own = executor.problem.oracle.plain(case := operator.completed(drawn))
                plain = screen.expectation(case, contract, own)
                own = as_held(plain.outputs, own) if plain else own
                if plain and screen.passes(plain, own):
                    fault = oracle.judge(oracle.expect(case, contract), own).fault
                    counts.update(["passed by the screen", *[MISSED] * (fault is not None)])
                    if fault:
                        print(f"MISSED {name}: {fault.message}", *input_lines(case), sep="\n  ")
            except OutsideDomain:
                continue
            counts["cases"] += 1
            if counts["cases"] == count:
                break
    print(f"{name}: {dict(counts)}", flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of kernels' names")
    parser.add_argument("--cases", type=int, default=200_000, help="in all")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    correct = (e for e in entries() if e.fault is None and "jax" not in e.reference.__module__)
    named = (e for e in correct if any(part in e.name for part in options.names or [""]))
    names = list({(e.reference, e.example): e.name for e in named}.values())
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        each = functools.partial(compared, seed=options.seed)
        counts = itertools.repeat(-(-options.cases // len(names)))
        totals = sum(pool.map(each, names, counts), Counter())
    print(f"{len(names)} references:", {MISSED: 0, **totals})
    return int(totals[MISSED] > 0)


if __name__ == "__main__":
    sys.exit(main())
