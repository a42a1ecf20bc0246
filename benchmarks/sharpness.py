"""How often zeros, or a 1% error, would be caught: python -m benchmarks.sharpness [OPERATOR ...]

Each wrong answer is really judged, on the float32 cases of a default search that have a finite,
non-zero answer. Bands are by the case's longest dimension.
"""

import sys

import numpy as np

import diffcheck
from diffcheck.inputs.domain import Domain
from diffcheck.inputs.expansion import build_case
from diffcheck.inputs.sources import Plan
from diffcheck.oracle.contract import Contract
from diffcheck.oracle.expectation import expect
from diffcheck.oracle.judge import judge
from diffcheck.search.coverage import BANDS
from diffcheck.settings import BUDGETS

MAIN = "softmax cumsum online_softmax_step attention paged_attention pasa_step csr_attention"
SEEDS = range(2)


def tally(name: str) -> dict[str, np.ndarray]:
    """For each band: cases, those that catch a 1% error, and those that catch zeros."""
    operator = diffcheck.get_operator(name)
    domain, counts = Domain(operator), {band: np.zeros(3) for band in BANDS}
    for seed in SEEDS:
        for _, recipe in Plan(domain, "float32", seed)(BUDGETS["default"]):
            case = build_case(domain, "float32", recipe)
            expectation = expect(operator, case, Contract("float32", "float32"))
            right = [expected.value.astype(np.float32) for expected in expectation.outputs]
            if any((np.isfinite(part) & (part != 0)).any() for part in right):
                wrong = (
                    [np.where(np.isfinite(p), p * np.float32(f), p) for p in right]
                    for f in (1.01, 0)
                )
                caught = [judge(operator, case, expectation, w) is not None for w in wrong]
                longest = max(case.sizes.values())
                counts[next(b for b, limit in BANDS.items() if longest <= limit)] += (1, *caught)
    return counts


def cell(counts: np.ndarray) -> str:
    cases, percent, zeros = counts
    return f"{percent / cases:.1%} / {zeros / cases:.1%}" if cases else "-"


def main() -> None:
    print(f"| 1% error / zeros caught | all | {' | '.join(BANDS)} |")
    print("|---" * (len(BANDS) + 2) + "|")
    for name in sys.argv[1:] or MAIN.split():
        with np.errstate(all="ignore"):
            bands = list(tally(name).values())
        cells = map(cell, [np.sum(bands, axis=0), *bands])
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
