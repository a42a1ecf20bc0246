"""Records the cases and verdicts of the zoos, so that a refactoring can be shown to change neither.

python -m benchmarks.recording record FILE [--set slice|scores] [NAME ...]
python -m benchmarks.recording compare BEFORE AFTER
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import diffcheck
from diffcheck.model.events import Event, Ran
from diffcheck.run.cores import SHARING

from .dispatch_zoo.scoring import selected
from .reference_zoo.kernels import entries as reference_entries
from .serving_zoo.scoring import SETS
from .zoo.catalogue import CORRECT, FAULTY

# Of each zoo, one kernel in so many.
STRIDES = {
    "slice": {"first": 14, "dispatch": 25, "reference": 31, "serving": 22},
    "scores": {"first": 1, "dispatch": 1, "reference": 5, "serving": 6},
}
_TIMES = ("seconds", "first_failure_seconds")


class Job(NamedTuple):
    name: str
    faulty: bool
    operator: Any
    kernel: Any
    options: dict[str, Any]


def jobs(which: str) -> Iterator[Job]:
    stride = STRIDES[which]
    for n, entry in enumerate([*FAULTY, *CORRECT][:: stride["first"]]):
        options = {"dtypes": list(entry.dtypes), **entry.options}
        if which == "slice":  # every other search goes on past its first fault
            options |= {"budget": "quick", "stop_at_first": bool(n % 2)}
        yield Job(f"first/{entry.name}", entry in FAULTY, entry.operator, entry.kernel(), options)
    for hidden in list(selected([], specs=False))[:: stride["dispatch"]]:
        given = {"example": hidden.example} if hidden.example else {"dtypes": list(hidden.dtypes)}
        yield Job(f"dispatch/{hidden.name}", True, hidden.operator, hidden.kernel, given)
    for layer in list(reference_entries())[:: stride["reference"]]:
        options = {"example": layer.example, "grad": layer.grad}
        options |= {"budget": "quick"} if which == "slice" else {}
        faulty = layer.fault is not None
        yield Job(f"reference/{layer.name}", faulty, layer.reference, layer.kernel, options)
    for pair in [entry for each in SETS.values() for entry in each][:: stride["serving"]]:
        for side in ("correct", "faulty"):
            options = {"example": pair.example, "budget": "quick"}
            kernel = getattr(pair, side)
            yield Job(
                f"serving/{pair.name}/{side}", side == "faulty", pair.reference, kernel, options
            )


def record(which: str, name: str, seed: int) -> dict[str, Any]:
    job, cases = next(job for job in jobs(which) if job.name == name), list[str]()

    def note(event: Event) -> None:
        if isinstance(event, Ran) and not event.verdict.invalid:
            cases.append(f"{event.step.source} {digest(event.verdict.case)}")

    torch.manual_seed(0)
    np.random.seed(0)
    options = {"seed": seed, "state_dir": None, "stop_at_first": True} | job.options
    if which == "scores" and not name.startswith("first/"):
        options["shrink_seconds"] = 0.01  # only the first zoo has witnesses to compare sizes with
    started = time.monotonic()
    try:
        with diffcheck.Session() as session:
            session.listeners.append(note)
            report = session.check(job.operator, job.kernel, **options)
        results = [result.to_json() for result in report.results]
    except diffcheck.DiffcheckError as error:
        results = [{"status": "error", "reason": str(error), "failures": []}]
    results = [{key: value for key, value in r.items() if key not in _TIMES} for r in results]
    seconds = time.monotonic() - started
    return {
        "name": name,
        "faulty": job.faulty,
        "seconds": seconds,
        "cases": cases,
        "results": results,
    }


def digest(case: diffcheck.Case) -> str:
    plain = case.dtype, case.scalars, case.layouts, case.config, case.poison, case.in_place
    hashed = hashlib.sha256(repr(plain).encode())
    for array in case.arrays.values():
        hashed.update(repr(array.shape).encode() + array.tobytes())
    return hashed.hexdigest()[:10]


def differences(before: Any, after: Any, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from differences(before.get(key), after.get(key), f"{path}.{key}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for place, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(*pair, f"{path}[{place}]")
    elif before != after:
        yield f"{path}: {str(before)[:200]} -> {str(after)[:200]}"


def status(row: dict[str, Any]) -> str:
    statuses = [result["status"] for result in row["results"]]
    return (
        "failed" if "failed" in statuses else next((s for s in statuses if s != "passed"), "passed")
    )


def scores(rows: list[dict[str, Any]]) -> str:
    faulty, correct = [r for r in rows if r["faulty"]], [r for r in rows if not r["faulty"]]
    failures = [[f for result in row["results"] for f in result["failures"]] for row in faulty]
    sizes = [found[0]["elements"] for found in failures if found]
    middle = statistics.median(sizes or [0])
    return (
        f"caught {len(sizes)} of {len(faulty)}, median {middle:g} elements; "
        f"passed {sum(status(r) == 'passed' for r in correct)} and "
        f"blamed {sum(status(r) == 'failed' for r in correct)} of {len(correct)} correct; "
        f"{sum(row['seconds'] for row in rows):.0f} s"
    )


def compare(*files: Path) -> None:
    before, after = (
        {row["name"]: row for row in map(json.loads, file.read_text().splitlines())}
        for file in files
    )
    names, same = [name for name in before if name in after], 0
    for name in names:
        old, new = before[name], after[name]
        found = [d for key in ("cases", "results") for d in differences(old[key], new[key], key)]
        same += not found
        if found:
            print(f"{name}: {status(old)} -> {status(new)}", *found[:3], sep="\n    ")
    print(f"{same} of {len(names)} are the same in every case and in their reports")
    for zoo in STRIDES["slice"]:
        for label, rows in (("before", before), ("after", after)):
            print(f"{zoo}, {label}: {scores([rows[n] for n in names if n.startswith(zoo)])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("more", nargs="*", help="parts of kernels' names, or the second recording")
    parser.add_argument("--set", choices=STRIDES, default="slice")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-n", type=int, default=os.cpu_count(), help="processes")
    given = parser.parse_intermixed_args()
    if given.command == "compare":
        return compare(given.file, Path(given.more[0]))
    names = [j.name for j in jobs(given.set) if any(part in j.name for part in given.more or [""])]
    os.environ[SHARING] = str(os.cpu_count())
    pool = ProcessPoolExecutor(given.n, multiprocessing.get_context("spawn"))
    with pool, given.file.open("w") as file:
        for row in pool.map(record, [given.set] * len(names), names, [given.seed] * len(names)):
            print(json.dumps(row), file=file, flush=True)


if __name__ == "__main__":
    main()
