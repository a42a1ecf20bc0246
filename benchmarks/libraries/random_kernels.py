"""Default checks of correct random kernels on a GPU, each on many seeds.

python -m benchmarks.libraries.random_kernels [NAME ...] [--seeds 200] [--part I/N]
"""

import argparse
import itertools
from typing import Any

import torch

import diffcheck
from benchmarks.speed import dropout


def sample(probs: Any) -> Any:
    return probs.multinomial(1)


def probabilities() -> tuple[Any, ...]:
    return (torch.randn(8, 100, device="cuda").softmax(-1),)


CHECKS: dict[str, tuple[Any, Any, Any]] = {
    "triton_dropout": (dropout.reference, dropout.kernel, dropout.example),
    "dropout": (dropout.reference, dropout.reference, dropout.example),
    "multinomial": (sample, sample, probabilities),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CHECKS))
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--part", default="1/1", help="one of so many shares, for each process")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    jobs = list(itertools.product(options.names, range(options.seeds)))
    with diffcheck.Session(state_dir=None) as session:
        for name, seed in jobs[part - 1 :: parts]:
            reference, kernel, example = CHECKS[name]
            report = session.check(reference, kernel, example=example, seed=seed)
            print(name, report.results[0].status, f"on seed {seed}", flush=True)
            if not report.passed:
                print(report, flush=True)


if __name__ == "__main__":
    main()
