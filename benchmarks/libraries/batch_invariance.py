"""Checks the kernels of thinking-machines-lab/batch_invariant_ops, and torch's own, on a GPU.

With that package importable: python benchmarks/libraries/batch_invariance.py [NAME ...]
"""

import sys
import time
from typing import Any

import torch
from batch_invariant_ops import log_softmax, matmul_persistent, mean_dim

import diffcheck


def product(a: Any, b: Any) -> Any:
    return a @ b


def their_product(a: Any, b: Any) -> Any:
    return matmul_persistent(a, b)


def log_probabilities(x: Any) -> Any:
    return x.log_softmax(-1)


def their_log_probabilities(x: Any) -> Any:
    return log_softmax(x)


def mean(x: Any) -> Any:
    return x.mean(-1)


def their_mean(x: Any) -> Any:
    return mean_dim(x, -1)


def operands() -> tuple[Any, ...]:
    shapes = (16, 1024), (1024, 512)
    return tuple(torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes)


def rows() -> tuple[Any, ...]:
    return (torch.randn(16, 4096, device="cuda"),)


CHECKS: list[tuple[Any, Any, Any]] = [
    (product, product, operands),
    (product, their_product, operands),
    (log_probabilities, their_log_probabilities, rows),
    (mean, mean, rows),
    (mean, their_mean, rows),
]


def main() -> None:
    for reference, kernel, example in CHECKS:
        if kernel.__name__ in (sys.argv[1:] or [kernel.__name__]):
            started = time.monotonic()
            print(diffcheck.check(reference, kernel, example=example, batch_invariant=True))
            print(f"{kernel.__name__}: {time.monotonic() - started:.1f} s\n", flush=True)


if __name__ == "__main__":
    main()
