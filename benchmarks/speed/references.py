"""Default checks of the reference zoo on the CPU, beside another checkout, with an empty cache.

python -m benchmarks.speed.references OTHER_CHECKOUT [NAME ...] [--every 12] [--limit 240]

The two take turns on each kernel, each in a new process. A check that is stopped at the limit
counts as that long.
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from ..reference_zoo.kernels import entries

HERE = Path(__file__).parents[2]
CHECK = """
import json, sys, time
sys.path[:0] = [sys.argv[1]]
import diffcheck
sys.path[0] = sys.argv[2]
from benchmarks.reference_zoo.kernels import entries
sys.path[:0] = [sys.argv[1]]
(entry,) = (each for each in entries() if each.name == sys.argv[3])
started = time.monotonic()
report = diffcheck.check(entry.reference, entry.kernel, example=entry.example, grad=entry.grad)
print(json.dumps([time.monotonic() - started, report.results[0].status]))
"""


def timed(checkout: Path, name: str, limit: float) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            [sys.executable, "-c", CHECK, checkout.absolute(), HERE, name],
            cwd=folder,
            env=os.environ | {"XDG_CACHE_HOME": folder},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            seconds, status = json.loads(process.communicate(timeout=limit)[0])
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            return limit, "stopped"
        return seconds, status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("names", nargs="*", help="parts of kernels' names")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--limit", type=float, default=240)
    options = parser.parse_args()
    named = [e for e in entries() if any(part in e.name for part in options.names or [""])]
    times: dict[str, list[tuple[float, float]]] = {"correct": [], "faulty": []}
    for entry in named[:: options.every]:
        other, own = (timed(each, entry.name, options.limit) for each in (options.other, HERE))
        print(
            f"{entry.name}: {other[0]:.1f} s ({other[1]}), here {own[0]:.1f} s ({own[1]})",
            flush=True,
        )
        times["faulty" if entry.fault else "correct"].append((other[0], own[0]))
    for title, pairs in times.items():
        if pairs:
            whole = math.fsum(own for _, own in pairs) / math.fsum(other for other, _ in pairs)
            median = statistics.median(own / other for other, own in pairs)
            print(f"{len(pairs)} {title}: {whole:.2f} of the time in all, a median of {median:.2f}")


if __name__ == "__main__":
    main()
