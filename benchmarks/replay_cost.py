"""What a replay costs, and how deep it sees: python -m benchmarks.replay_cost [NAME ...]"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import diffcheck
from diffcheck.infer.example import read_example
from diffcheck.infer.reference_worker import ReferenceWorker
from diffcheck.infer.results import learn_results
from diffcheck.oracle.contract import Contract

from .cost import median_seconds

WIDTH = 1024


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


class FusedRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        scale = ((x * x).sum(-1, keepdim=True) / x.shape[-1] + eps).rsqrt()
        ctx.save_for_backward(x, weight, scale)
        return x * scale * weight

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, scale = ctx.saved_tensors
        unit, pull = x * scale, upstream[0] * weight
        dx = scale * (pull - unit * (pull * unit).mean(-1, keepdim=True))
        return dx, (upstream[0] * unit).sum(0), None


def kernel(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return FusedRmsNorm.apply(x, weight, eps)


def rms_example(rows: int = 8, width: int = 64) -> tuple[Any, ...]:
    return torch.randn(rows, width, requires_grad=True), torch.ones(width, requires_grad=True), 1e-6


def by_spec() -> None:
    assert diffcheck.check("rms_norm", kernel, backend="torch", dtypes="float32", state_dir=None)


def by_reference() -> None:
    assert diffcheck.check(rms_norm, kernel, example=rms_example, state_dir=None)


def time_to_verdict() -> str:
    def afresh(name: str) -> Callable[[], object]:
        code = f"from benchmarks.replay_cost import {name}; {name}()"
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    cold = median_seconds(afresh("by_spec"), afresh("by_reference"), rounds=3)
    warm = median_seconds(by_spec, by_reference, rounds=5)
    return "; ".join(
        f"{label} {reference:.1f} s over {spec:.1f} s, {reference / spec:.1f} times"
        for label, (spec, reference) in (("from a new process", cold), ("warm", warm))
    )


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q @ k.mT / 8).softmax(-1) @ v


def gelu_chain(x: Tensor) -> Tensor:
    for _ in range(4):
        x = nn.functional.gelu(x) + 0.5
    return x


LOADS: dict[str, tuple[Callable[..., Tensor], Callable[[int], tuple[Any, ...]]]] = {
    "RMSNorm with gradients": (rms_norm, lambda n: rms_example(2 * n, n)),
    "attention with gradients": (
        attention,
        lambda n: tuple(torch.randn(2, n, 64, requires_grad=True) for _ in "qkv"),
    ),
    "a matrix product": (torch.matmul, lambda n: (torch.randn(2 * n, 256), torch.randn(256, n))),
    "a chain of GELUs": (gelu_chain, lambda n: (torch.randn(2 * n, n),)),
}


def peak_growth(load: str, replayed: bool) -> int:
    """In KiB, over a process that has done the same at a small size."""
    reference, example = LOADS[load]

    def run(size: int) -> None:
        if not replayed:
            given = [
                x.detach().double().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x
                for x in example(size)
            ]
            result = reference(*given)
            if result.requires_grad:
                result.backward(torch.ones_like(result))
            return
        read, worker = (
            read_example(reference, example(size)),
            ReferenceWorker(reference, "torch", "cpu", {}, None),
        )
        contract = Contract("float32", "float32")
        learn_results(worker, read, contract)
        expectation = worker.expect(read.convention, read.arguments, contract)()
        wrong = [expected.value.astype(expected.dtype) for expected in expectation.outputs]
        wrong[0].flat[0] = np.nan
        expectation.settle(wrong, True)  # so that the whole noise model runs

    run(8)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    run(1200)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def memory() -> str:
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        peaks = {load: list(pool.map(peak_growth, [load] * 2, [False, True])) for load in LOADS}
    return "; ".join(
        f"{load} {own / plain:.1f} times {plain // 1024} MiB"
        for load, (plain, own) in peaks.items()
    )


def layers(x: Any, *weights: Any) -> Any:
    for weight in weights:
        x = (x @ weight).clip(0, None)
    return x


def one_percent_off(x: Tensor, *weights: Tensor) -> Tensor:
    return layers(x, *weights) * 1.01


def depth() -> str:
    square = dict.fromkeys("abcde", "n n")

    @diffcheck.operator(x="rows n", dims={"n": WIDTH, "rows": range(1, 65)}, **square)
    def spec(x: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
        return layers(x, a, b, c, d, e)

    example = torch.randn(4, WIDTH), *(torch.randn(WIDTH, WIDTH) / 23 for _ in square)
    shapes = {"x": f"rows {WIDTH}"} | {f"arg{n}": f"{WIDTH} {WIDTH}" for n in range(1, 6)}
    forms: dict[str, tuple[Any, dict[str, Any]]] = {
        "torch reference": (layers, {"example": example, "inputs": shapes}),
        "numpy spec": (spec, {"backend": "torch", "dtypes": "float32"}),
    }
    statuses = [
        f"{form}, {each.__name__}: {report.results[0].status}"
        for form, (reference, options) in forms.items()
        for each in (layers, one_percent_off)
        for report in [
            diffcheck.check(
                reference, each, examples=8, state_dir=None, shrink_seconds=1, **options
            )
        ]
    ]
    return "; ".join(statuses)


BENCHMARKS = {"time": time_to_verdict, "memory": memory, "depth": depth}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    for name in parser.parse_args().names or BENCHMARKS:
        print(f"{name}: {BENCHMARKS[name]()}", flush=True)
