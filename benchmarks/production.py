"""What one case at a production size costs: python -m benchmarks.production [--device cuda]

Each line is a correct kernel's case, from its planning to its verdict, and then whether the same
kernel is caught with one wrong tile. Memory is the peak over all processes, on the host.
"""

import argparse
import contextlib
import functools
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import psutil

import diffcheck
from diffcheck.engine.search import Phase, Search
from diffcheck.phases import required_sizes

PRODUCT = {"m": 4096, "k": 4096, "n": 4096}
ATTENTION = {"batch": 1, "q_heads": 32, "kv_heads": 8, "q_len": 8192, "kv_len": 8192}
LOGITS = {"rows": 4096, "classes": 128_256}


def product(a: Any, b: Any) -> Any:
    return a @ b


def product_with_a_wrong_tile(a: Any, b: Any) -> Any:
    out = a @ b
    out[2048:2176, 3072:3200] *= 1.1
    return out


def plain_attention(q: Any, k: Any, v: Any) -> Any:
    return (q @ k.mT / 128**0.5).softmax(-1) @ v


def fused_attention(q: Any, k: Any, v: Any, scale: Any = None, causal: bool = False) -> Any:
    import torch

    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, scale=scale, is_causal=causal, enable_gqa=True
    )


def attention_with_a_wrong_tile(q: Any, k: Any, v: Any, *options: Any) -> Any:
    out = fused_attention(q, k, v, *options).clone()
    out[:, 19:20, 4096:4224] *= 2
    return out


def plain_loss(logits: Any, target: Any) -> Any:
    return -logits.float().log_softmax(-1).gather(1, target[:, None]).mean()


def fused_loss(logits: Any, target: Any, smoothing: float = 0.0, reduction: str = "mean") -> Any:
    import torch

    return torch.nn.functional.cross_entropy(
        logits.float(), target, reduction=reduction, label_smoothing=smoothing
    )


def loss_with_a_wrong_tile(logits: Any, target: Any, *options: Any) -> Any:
    logits = logits.clone()
    logits[2048:2176, 65_536:65_664] += 8
    return fused_loss(logits, target, *options)


def _jobs(device: str) -> Iterator[tuple[str, Any, Any, Any, dict[str, Any]]]:
    on: dict[str, Any] = {"backend": "numpy" if device == "cpu" else "torch", "device": device}
    products = product, product_with_a_wrong_tile
    yield "matmul, spec", "matmul", *products, on | {"at": PRODUCT, "dtypes": "float32"}
    import torch

    def noise(*shape: int, grad: bool = False) -> Any:
        return torch.randn(shape, device=device).bfloat16().requires_grad_(grad)

    options = {"at": PRODUCT, "inputs": {"a": "m k", "b": "k n"}}
    options["example"] = noise(8, 16).float(), noise(16, 24).float()
    yield "matmul, torch reference", product, *products, options
    if device == "cpu":
        return
    on |= {"dtypes": "bfloat16", "max_abs": 8}
    attentions = fused_attention, attention_with_a_wrong_tile
    options = {"at": ATTENTION, "dims": {"head_dim": 128, "batch": range(1, 9)}}
    options |= {"params": {"causal": False, "scale": 128**-0.5}, "allow": ["query", "lse_weights"]}
    yield "attention, spec", "attention", *attentions, on | options
    options = {"at": {"heads": 32, "queries": 8192, "keys": 8192}, "max_abs": 8}
    options["inputs"] = {"q": "1 heads queries 128"} | dict.fromkeys("kv", "1 heads keys 128")
    options["example"] = tuple(noise(1, 2, n, 128, grad=True) for n in (16, 24, 24))
    yield "attention with gradients, torch reference", plain_attention, *attentions, options
    losses = fused_loss, loss_with_a_wrong_tile
    yield "cross-entropy, spec", "cross_entropy", *losses, on | {"at": LOGITS, "max_abs": 8}
    options = {"at": LOGITS, "inputs": {"logits": "rows classes"}, "max_abs": 8}
    options["example"] = noise(8, 50, grad=True), torch.randint(50, (8,), device=device)
    yield "mean cross-entropy with gradients, torch reference", plain_loss, *losses, options


@contextlib.contextmanager
def _timed(seconds: list[float]) -> Iterator[None]:
    """Counts the time of the phases that see to `at`."""
    real = Search.run_phases

    def timed(search: Search, phases: Iterable[Phase]) -> bool:
        def timing(phase: Phase, search: Search) -> None:
            started = time.monotonic()
            try:
                phase.run(search)
            finally:
                seconds.append(time.monotonic() - started)

        own = (required_sizes.require_memory, required_sizes.at_sizes)
        rows = (p._replace(run=functools.partial(timing, p)) if p.run in own else p for p in phases)
        return real(search, rows)

    with mock.patch.object(Search, "run_phases", timed):
        yield


@contextlib.contextmanager
def _watched(sizes: list[int]) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            with contextlib.suppress(psutil.Error):
                family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                sizes.append(sum(process.memory_full_info().pss for process in family))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _one_product() -> float:
    a, b = np.ones((2, 4096, 4096), np.float32)
    started = time.monotonic()
    a @ b
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("-k", default="", help="only the lines with this in their name")
    arguments = parser.parse_args()
    on_cpu = arguments.device == "cpu"
    for name, operator, right, wrong, options in _jobs(arguments.device):
        if arguments.k not in name:
            continue
        options |= {"examples": 5, "state_dir": None, "layouts": ["contiguous"]}
        options["shrink_seconds"] = 0.001
        seconds: list[float] = []
        sizes: list[int] = []
        unit = _one_product()
        with _timed(seconds):
            report = diffcheck.check(operator, right, **options)
        line = f"{name}: {report.results[0].status} in {sum(seconds):.2f} s"
        if on_cpu:  # apart, as watching takes time
            with _watched(sizes):
                diffcheck.check(operator, right, **options)
            line += f", {sum(seconds) / unit:.1f} float32 products, {max(sizes) / 1e9:.2f} GB"
        print(line if report.passed else f"{line}\n{report}", flush=True)
        failures = diffcheck.check(operator, wrong, **options).failures
        print(f"  a wrong tile: {failures[0].where if failures else 'MISSED'}", flush=True)


if __name__ == "__main__":
    main()
