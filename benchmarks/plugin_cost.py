"""What the pytest plugin costs a suite that has no check, against `-p no:diffcheck`.

The two take turns, so that a change in the machine's load falls on both. Each run is timed by the
processor time of its process, which other programs disturb far less than the clock on the wall.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = """\
import sys

import pytest


@pytest.mark.parametrize("number", range({count}))
def test_other(number):
    assert "numpy" not in sys.modules
"""


def seconds_of(folder: str, *options: str) -> float:
    # Without cached bytecode, every run would compile pytest's plugins anew.
    dropped = ("PYTEST_", "PYTHONDONTWRITEBYTECODE")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(dropped)}
    command = [sys.executable, "-m", "pytest", "-q", *options]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(count: int, rounds: int) -> str:
    on, off = [], []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_other.py").write_text(TESTS.format(count=count))
        seconds_of(folder)  # it fills the caches
        for turn in range(2 * rounds):
            if turn % 4 in (0, 3):  # each goes first in every other round
                on.append(seconds_of(folder))
            else:
                off.append(seconds_of(folder, "-p", "no:diffcheck"))
    low, middle, high = statistics.quantiles(1e3 * (a - b) for a, b in zip(on, off, strict=True))
    return (
        f"{count:,} tests: {middle:+.1f} ms (quartiles {low:+.1f} and {high:+.1f}) "
        f"on {1e3 * statistics.median(off):,.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, nargs="+", default=[1, 100, 1000], metavar="N")
    parser.add_argument("--rounds", type=int, default=31, metavar="N")
    options = parser.parse_args()
    if options.rounds < 2 or min(options.tests) < 1:
        parser.error("it takes at least 2 rounds and 1 test")
    for count in options.tests:
        print(measure(count, options.rounds), flush=True)


if __name__ == "__main__":
    main()
