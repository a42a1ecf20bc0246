"""How often one wrong element would be caught: python -m benchmarks.sharpness [OPERATOR ...]

For each float32 case of two default searches and each output, two elements with a finite,
non-zero answer are picked at random. Each alone is made 1% too large, and then 0, and the result is
really judged. Bands are by the case's longest dimension.
"""

import itertools
import sys
from collections.abc import Iterator

import numpy as np

import diffcheck
from diffcheck.engine.coverage import BANDS
from diffcheck.generate.domain import Domain
from diffcheck.generate.expansion import build_case
from diffcheck.generate.sources import Plan
from diffcheck.oracle.contract import Contract
from diffcheck.oracle.sharpness import has_answer
from diffcheck.oracle.spec_oracle import SpecOracle
from diffcheck.settings import BUDGETS

MAIN = "softmax cumsum online_softmax_step attention paged_attention pasa_step csr_attention"
SEEDS = range(2)
ELEMENTS = 2


def spoilt(
    operator: diffcheck.Operator, case: diffcheck.Case, rng: np.random.Generator
) -> Iterator[tuple[str, list[bool]]]:
    """For each element that is tried: its output, and whether 1% more, and 0, are caught."""
    oracle = SpecOracle(operator)
    expectation = oracle.expect(case, Contract("float32", "float32"))
    right = [np.array(expected.value, np.float32, order="C") for expected in expectation.outputs]
    for expected, part in zip(expectation.outputs, right, strict=True):
        answers = np.flatnonzero(has_answer(expected, np.abs(expected.value)))
        if not answers.size or expected.name in expectation.arithmetic.left_open:
            continue
        for place in rng.choice(answers, ELEMENTS):
            kept, caught = part.flat[place], []
            for factor in (1.01, 0):
                part.flat[place] = kept * np.float32(factor)
                caught.append(oracle.judge(expectation, right).fault is not None)
            part.flat[place] = kept
            yield expected.name, caught


def tally(name: str) -> dict[str, dict[str, np.ndarray]]:
    """By output and band: elements tried, those caught 1% off, and those caught at 0."""
    operator, rng = diffcheck.get_operator(name), np.random.default_rng(0)
    domain = Domain(operator)
    counts: dict[str, dict[str, np.ndarray]] = {}
    plans = (Plan(domain, "float32", seed)(BUDGETS["default"]) for seed in SEEDS)
    for _, recipe in itertools.chain.from_iterable(plans):
        case = build_case(domain, "float32", recipe)
        band = next(band for band, limit in BANDS.items() if max(case.sizes.values()) <= limit)
        for output, caught in spoilt(operator, case, rng):
            counts.setdefault(output, {b: np.zeros(3) for b in BANDS})[band] += (1, *caught)
    return counts


def cell(counts: np.ndarray) -> str:
    tried, percent, zeros = counts
    return f"{percent / tried:.1%} / {zeros / tried:.1%}" if tried else "-"


def main() -> None:
    print(f"| 1% off / 0 caught | all | {' | '.join(BANDS)} |")
    print("|---" * (len(BANDS) + 2) + "|")
    for name in sys.argv[1:] or MAIN.split():
        with np.errstate(all="ignore"):
            outputs = tally(name)
        for output, counts in outputs.items():
            bands = list(counts.values())
            cells = map(cell, [np.sum(bands, axis=0), *bands])
            label = name if len(outputs) == 1 else f"{name}: {output}"
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
