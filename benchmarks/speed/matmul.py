"""A correct matrix product in Triton, with eight autotune configs."""

import itertools

import torch
import triton
import triton.language as tl
from torch import Tensor

TILES = itertools.product((32, 128), (32, 64), (32, 64))


@triton.autotune(
    [triton.Config({"ROWS": m, "COLUMNS": n, "DEPTH": k}) for m, n, k in TILES], ["m", "n", "k"]
)
@triton.jit
def product(a, b, c, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):  # type: ignore[no-untyped-def]
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, k, DEPTH):
        terms = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + terms[None, :], (rows < m) & (terms[None, :] < k), 0)
        right = tl.load(b + terms[:, None] * n + columns, (terms[:, None] < k) & (columns < n), 0)
        total += tl.dot(left, right)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def kernel(a: Tensor, b: Tensor) -> Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)

    def grid(config: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(m, config["ROWS"]), triton.cdiv(n, config["COLUMNS"])

    product[grid](a.contiguous(), b.contiguous(), c, m, n, k)
    return c


def reference(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def example() -> tuple[Tensor, ...]:
    return tuple(torch.randn(s, device="cuda").bfloat16() for s in ((128, 256), (256, 192)))
