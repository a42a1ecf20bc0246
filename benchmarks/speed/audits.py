"""How long audits take. The solutions' code will run.

python -m benchmarks.speed.audits campaign SOLUTIONS PROBLEMS [--count 40] [--seed 0]
python -m benchmarks.speed.audits further SOLUTIONS PROBLEMS [--count 8] [--seed 0]
python -m benchmarks.speed.audits memory [--count 500]

`campaign` audits a random sample at once, with an empty Triton cache. `further` takes problems that
have several solutions, and audits each solution twice: the second time it has been compiled.
`memory` sends one session many small solutions, of which some are wrong and some crash.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

import diffcheck
from diffcheck.audit.pairing import paired

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x * {factor}

rows, width = 4, 16

def get_inputs():
    return [torch.rand(rows, width)]

def get_init_inputs():
    return []
"""
SOLUTION = """
import os, torch

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return {result}  # number {number}
"""
PROBLEMS = 5


def outcome(result: diffcheck.Result) -> str:
    return str(result.grade or result.status)


def megabytes(process: psutil.Process) -> float:
    """With its share of the pages that several processes have."""
    try:
        return float(process.memory_full_info().pss / 1e6)
    except psutil.NoSuchProcess:
        return 0.0


def campaign(options: argparse.Namespace) -> None:
    pairs = paired([options.solutions], options.problems, None).pairs
    chosen = random.Random(options.seed).sample(pairs, options.count or 40)
    started = time.monotonic()
    with diffcheck.Session(budget="quick", state_dir=None) as session:
        solutions = [pair.solution for pair in chosen]
        results = session.audit(
            solutions, against=options.problems, seconds=options.seconds
        ).results
    for result in results:
        print(f"{result.seconds:6.1f} s  {result.operator[:60]}: {outcome(result)}", end=" ")
        is_short = any(note.startswith("time ") for note in result.notes)
        print(f"{result.examples} cases{', cut short' * is_short}", end=" ")
        print((result.reason or "").partition("\n")[0][:120])
    median = statistics.median(result.seconds for result in results)
    print(f"{len(results)} in {time.monotonic() - started:.0f} s, a median of {median:.1f} s each")
    print(dict(Counter(map(outcome, results))))


def further(options: argparse.Namespace) -> None:
    solutions = defaultdict(list)
    for pair in paired([options.solutions], options.problems, None).pairs:
        solutions[pair.problem].append(pair.solution)
    several = [problem for problem, own in solutions.items() if problem and len(own) > 1]
    seconds, count = [], min(options.count or 8, len(several))
    with diffcheck.Session(budget="quick", state_dir=None) as session:
        for problem in random.Random(options.seed).sample(several, count):
            first, second = solutions[problem][:2]
            turns = (first, second, second)
            results = [session.audit(each, against=problem).results[0] for each in turns]
            seconds.append(results[-1].seconds)
            times = ", ".join(f"{result.seconds:.1f} s ({outcome(result)})" for result in results)
            print(f"{problem.stem[:50]}: first, further, and that compiled: {times}", flush=True)
    print(f"a further solution, compiled: a median of {statistics.median(seconds):.1f} s")


def memory(options: argparse.Namespace) -> None:
    count, process, sizes, outcomes = options.count or 500, psutil.Process(), [], Counter[str]()
    with tempfile.TemporaryDirectory() as name, diffcheck.Session(state_dir=None) as session:
        solution = Path(name, "solution.py")
        problems = [Path(name, f"problem_{n}.py") for n in range(PROBLEMS)]
        for factor, problem in enumerate(problems, 2):
            problem.write_text(PROBLEM.format(factor=factor))
        for number in range(count):
            place = number // 10 % PROBLEMS
            result = {3: "x", 7: "os.abort()"}.get(number % 10, f"x * {place + 2}")
            solution.write_text(SOLUTION.format(result=result, number=number))
            report = session.audit(solution, against=problems[place], examples=24, seconds=60)
            outcomes[outcome(report.results[0])] += 1
            if (number + 1) % max(count // 10, 1) == 0:
                sizes.append(sum(map(megabytes, [process, *process.children(recursive=True)])))
    print(dict(outcomes), "MB in all processes at each tenth:", *(f"{mb:.0f}" for mb in sizes))


def main() -> None:
    measures = {each.__name__: each for each in (campaign, further, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("solutions", nargs="?", type=Path)
    parser.add_argument("problems", nargs="?", type=Path)
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, help="for each solution of a campaign")
    options = parser.parse_args()
    if options.measure != "memory" and options.problems is None:
        parser.error(f"{options.measure} needs a folder of solutions, and one of problems")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        measures[options.measure](options)


if __name__ == "__main__":
    main()
