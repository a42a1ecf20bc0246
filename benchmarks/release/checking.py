"""Checks each kernel whose name it reads, with whichever diffcheck is first on the path."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import diffcheck

Checks = dict[str, Callable[[], diffcheck.Report]]


def correct() -> Checks:
    from ..zoo.catalogue import CORRECT

    check = partial(diffcheck.check, state_dir=None)
    return {
        entry.name: partial(
            check, entry.operator, entry.kernel(), dtypes=list(entry.dtypes), **entry.options
        )
        for entry in CORRECT
    }


def dispatch() -> Checks:
    """Those against a bundled operator, as the first release takes no reference."""
    from ..dispatch_zoo.scoring import checked, selected

    return {entry.name: partial(checked, entry, 0) for entry in selected([], specs=True)}


def triton() -> Checks:
    from . import triton_kernels

    check = partial(diffcheck.check, backend="torch", device="cuda", state_dir=None)
    return {
        "softmax": partial(check, "softmax", triton_kernels.softmax, dtypes=["float32", "float16"]),
        "matmul": partial(check, "matmul", triton_kernels.matmul, dtypes=["bfloat16"], max_abs=100),
    }


SETS = {each.__name__: each for each in (correct, dispatch, triton)}

if __name__ == "__main__":
    checks = SETS[sys.argv[1]]()
    for line in sys.stdin:
        started = time.perf_counter()
        report = checks[line.strip()]()
        seconds = round(time.perf_counter() - started, 2)
        cases = sum(result.examples for result in report.results)
        print(
            report if report.failures and sys.argv[1] != "dispatch" else "", end="", file=sys.stderr
        )
        print(
            json.dumps({"failed": bool(report.failures), "cases": cases, "seconds": seconds}),
            flush=True,
        )
