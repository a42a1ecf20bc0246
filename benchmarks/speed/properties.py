"""The time of a default check with each property, over that of the same check without.

python -m benchmarks.speed.properties [NAME ...] [--device cuda] [--rounds 3]

A random kernel is set against its twin that draws nothing. Each round has a new seed and no cache.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import diffcheck


class Check(NamedTuple):
    reference: Callable[..., Any]
    kernel: Callable[..., Any]
    options: dict[str, Any]


def gated(x: Tensor, weight: Tensor) -> Tensor:
    return x * weight / (1 + weight.square())


def regrouped(x: Tensor, weight: Tensor) -> Tensor:
    return (x * (weight / (1 + weight * weight))).contiguous()


@torch.library.custom_op("diffcheck_benchmarks::gated", mutates_args=())
def _operator(x: Tensor, weight: Tensor) -> Tensor:
    return regrouped(x, weight)


_operator.register_fake(
    lambda x, weight: x.new_empty(torch.broadcast_shapes(x.shape, weight.shape))
)


def registered(x: Tensor, weight: Tensor) -> Any:
    return _operator(x, weight)


def scaled(x: Tensor, p: float) -> Tensor:
    return x / (1 - p)


def dropout(x: Tensor, p: float) -> Tensor:
    return torch.nn.functional.dropout(x, p)


def rescaled(x: Tensor, p: float) -> Tensor:
    return x * (1 / (1 - p))


def masked(x: Tensor, p: float) -> Tensor:
    return rescaled(x, p) * (torch.rand_like(x) >= p)


def likeliest(logits: Tensor) -> Tensor:
    return logits.softmax(-1).argmax(-1)


def sample(logits: Tensor) -> Tensor:
    return logits.softmax(-1).multinomial(1)[:, 0]


def pairs(device: str) -> dict[str, tuple[Check, Check]]:
    x, weight = torch.randn(32, 512, device=device), torch.randn(512, device=device)
    plain = Check(gated, regrouped, {"example": (x, weight)})

    def adding(base: Check, **options: Any) -> Check:
        return base._replace(options=base.options | options)

    with_gradients, rate = adding(plain, grad=True), {"example": (x, 0.1), "grad": True}
    table = {
        "batch_invariant": (plain, adding(plain, batch_invariant=True)),
        "grad_order": (with_gradients, adding(with_gradients, grad_order=2)),
        "compare": (plain, adding(plain, replaces=gated)),
        "opcheck": (plain, plain._replace(kernel=registered)),
        "dropout": (Check(scaled, rescaled, rate), Check(dropout, masked, rate)),
        "sampler": (
            Check(likeliest, likeliest, {"example": x}),
            Check(sample, sample, {"example": x}),
        ),
    }
    graph = {"cuda_graph": (plain, adding(plain, cuda_graph=True))}
    return table if device == "cpu" else table | graph


def seconds(check: Check, seed: int) -> float:
    options: dict[str, Any] = check.options | {"seed": seed, "state_dir": None, "cache_mib": 0}
    started = time.monotonic()
    report = diffcheck.check(check.reference, check.kernel, **options)
    if not report.passed:
        raise SystemExit(str(report))
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    table = pairs(options.device)
    seconds(table["compare"][0], 0)  # the first check of a process pays for imports
    for name in options.names or table:
        times = [[seconds(check, seed) for check in table[name]] for seed in range(options.rounds)]
        without, with_it = map(statistics.median, zip(*times, strict=True))
        print(f"{name}: {with_it / without:.2f} ({with_it:.1f} s over {without:.1f} s)", flush=True)


if __name__ == "__main__":
    main()
