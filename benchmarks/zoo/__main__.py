"""Run diffcheck and three baselines on the zoo, and print the comparison as Markdown."""

import argparse
import json
import multiprocessing
import random
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from fnmatch import fnmatchcase
from functools import partial
from itertools import product
from pathlib import Path

from .catalogue import CORRECT, FAULTY
from .entry import Entry
from .summary import lines
from .tools import TOOLS, in_turn


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo", description=__doc__)
    add = parser.add_argument
    add("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    add("--seeds", nargs="+", type=int, default=[0], metavar="SEED", help="default: 0")
    add("--only", action="append", metavar="PATTERN", help="a glob, or a part of the entry's name")
    half = parser.add_mutually_exclusive_group()
    half.add_argument("--faulty", action="store_true", help="only the faulty kernels")
    half.add_argument("--correct", action="store_true", help="only the correct kernels")
    add("--examples", type=int, metavar="N", help="for each dtype, for diffcheck and Hypothesis")
    add("--sample", type=int, metavar="N", help="N entries, picked by the first seed")
    add("-n", type=int, default=1, metavar="N", help="processes, which share out the entries")
    add("--json", type=Path, metavar="FILE", help="write every outcome")
    return parser


def selected(options: argparse.Namespace) -> list[Entry]:
    entries = [*([] if options.correct else FAULTY), *([] if options.faulty else CORRECT)]
    if options.only:
        entries = [
            entry
            for entry in entries
            if any(part in entry.name or fnmatchcase(entry.name, part) for part in options.only)
        ]
    if options.sample is not None:
        random.Random(options.seeds[0]).shuffle(entries)
    return entries[: options.sample]


def main(argv: Sequence[str] | None = None) -> None:
    options = parser().parse_args(argv)
    entries = selected(options)
    if not entries:
        parser().error("no entry is selected")
    jobs = [(entry.name, seed) for seed, entry in product(options.seeds, entries)]
    work = partial(in_turn, options.tools, options.examples)
    with ProcessPoolExecutor(options.n, multiprocessing.get_context("spawn")) as pool:
        each = (pool.map if options.n > 1 else map)(work, *zip(*jobs, strict=True))
        outcomes = [outcome for own in each for outcome in own]
    print("\n".join(lines(outcomes)))
    if options.json:
        options.json.write_text(json.dumps([asdict(outcome) for outcome in outcomes], indent=1))


if __name__ == "__main__":
    main()
