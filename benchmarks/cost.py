"""What checking costs in time and memory: python -m benchmarks.cost [NAME ...]"""

import argparse
import inspect
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import diffcheck
from diffcheck.declare.implementation import Implementation, declare
from diffcheck.generate.domain import CASE_BUDGET
from diffcheck.generate.expansion import build_case
from diffcheck.generate.sources import Plan
from diffcheck.run.worker import keep_freed_memory
from diffcheck.settings import Settings


def search(*arguments: Any) -> diffcheck.Result:
    with diffcheck.Session() as session:
        return session.search(*arguments)


def softmax(x: np.ndarray) -> np.ndarray:
    wide = x.astype(np.float32)
    weights = np.exp(wide - wide.max(axis=-1, keepdims=True))
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(x.dtype)


def plain_spec(x: np.ndarray) -> np.ndarray:
    return np.asarray(diffcheck.get_operator("softmax")(x.astype(np.float64)))


def median_seconds(*actions: Callable[[], object], rounds: int = 9) -> list[float]:
    """The actions take turns, so that a busy moment hits them alike."""
    seconds: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds):
        for action, times in zip(actions, seconds, strict=True):
            started = time.perf_counter()
            action()
            times.append(time.perf_counter() - started)
    return [statistics.median(times) for times in seconds]


def peak_megabytes(action: Callable[[], object]) -> float:
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def rows_of_1000(rows: int) -> Implementation:
    return declare("softmax", softmax, globals(), {"dims": {"batch": rows, "n": 1000}})


def case_seconds(rows: int, examples: int = 60) -> float:
    """The mean time of a whole passing case in a real search: draw, call, judge and tally."""
    stamps: list[float] = []
    settings = Settings(examples=examples, state_dir=None, cases=None)
    declared = rows_of_1000(rows)
    result = search(declared, "float32", settings, lambda _: stamps.append(time.perf_counter()))
    assert result.status == "passed", result
    return (stamps[-1] - stamps[1]) / (len(stamps) - 2)


def million(_: argparse.Namespace) -> str:
    """All on the search's own inputs, as extreme values slow the kernel and the plain spec too."""
    declared, examples = rows_of_1000(1000), 100
    parts = []
    for _source, recipe in itertools.islice(
        Plan(declared.domain, "float32", 0)(examples), examples
    ):
        started = time.perf_counter()
        x = build_case(declared.domain, "float32", recipe).arguments["x"]
        drawing = time.perf_counter() - started
        calls = partial(softmax, x), partial(plain_spec, x)
        parts.append([drawing, *median_seconds(*calls, rounds=3)])
    drawing, kernel, plain = np.mean(parts, axis=0)
    case, baseline = case_seconds(1000, examples), kernel + plain
    return (
        f"kernel {kernel * 1e3:.1f} ms + plain float64 spec {plain * 1e3:.1f} ms; a whole passing "
        f"case costs {case / baseline:.1f} times that, {drawing / baseline:.1f} of it for drawing"
    )


def growth(_: argparse.Namespace) -> str:
    rows = CASE_BUDGET // 1000
    times = [case_seconds(count, 30) for count in (rows, 10 * rows)]
    memory = [peak_megabytes(lambda n=n: case_seconds(n, 12)) for n in (rows, 10 * rows)]  # type: ignore[misc]
    return (
        f"from {rows * 1000:,} elements to ten times that, a case takes {times[1] / times[0]:.1f} "
        f"times the time and {memory[1] / memory[0]:.1f} times the memory"
    )


def attention(_: argparse.Namespace) -> str:
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 4096, 128)).astype(np.float32)
    result = softmax(q @ k.swapaxes(-1, -2) * np.float32(0.125)) @ v
    args = [q, k, v, 0.125, False]
    peak = peak_megabytes(lambda: diffcheck.assert_matches("attention", args, result))
    return f"judging 4,096 x 4,096 at head size 128 takes {peak:.0f} MB beyond its inputs"


def campaign(options: argparse.Namespace) -> str:
    process, samples, started = psutil.Process(), {}, time.monotonic()

    def sample(_: str) -> None:
        tenth = int(10 * (time.monotonic() - started) / options.campaign_seconds)
        if tenth not in samples:
            family = [process, *process.children(recursive=True)]
            samples[tenth] = sum(member.memory_info().rss for member in family) / 1e6

    settings = Settings(examples=None, seconds=options.campaign_seconds, state_dir=None, cases=None)
    result = search(declare("softmax", softmax, globals(), {}), "float32", settings, sample)
    sizes = " ".join(f"{size:.0f}" for size in list(samples.values())[1:])
    return f"{result.status}, {result.examples:,} cases; MB in all processes at each tenth: {sizes}"


def quietly(*command: Any, folder: str) -> Callable[[], object]:
    words = [sys.executable, "-m", *map(str, command)]
    return lambda: subprocess.run(words, cwd=folder, capture_output=True, check=True)


def verdict(_: argparse.Namespace) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.py").write_text(f"import numpy as np\n{inspect.getsource(softmax)}")
        run = quietly("diffcheck", "run", "kernel.py::softmax", "--op", "softmax", folder=folder)
        (seconds,) = median_seconds(run, rounds=5)
    return f"a correct numpy softmax gets its verdict for three dtypes in {seconds:.2f} s"


BENCHMARKS = {f.__name__: f for f in (million, growth, attention, verdict, campaign)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; all but the last")
    parser.add_argument("--campaign-seconds", type=float, default=600)
    options = parser.parse_args()
    if strays := set(options.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(strays)}")
    keep_freed_memory()  # as the search does, so that the baselines gain from it too
    for name in options.names or list(BENCHMARKS)[:-1]:
        with np.errstate(all="ignore"):
            print(f"{name}: {BENCHMARKS[name](options)}", flush=True)


if __name__ == "__main__":
    main()
