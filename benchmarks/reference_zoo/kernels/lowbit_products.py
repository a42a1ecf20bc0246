"""Matmuls and attention over low-bit inputs, and matmuls that quantise their own activations."""

import torch
from torch import Tensor

from ._lowbit import (
    E4M3_MAX,
    cdiv,
    planted,
    randint,
    randn,
    tiles,
    to_e4m3,
    to_int8,
    uniform,
    unpack,
)
from ._marks import rounded
from .entry import Args, Entry, Kernel

BLOCK = 64
GROUP = 32


def scaled_mm_reference(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> Tensor:
    return ((a.float() * scale_a[:, None]) @ (b.float() * scale_b[:, None]).T).bfloat16()


def scaled_mm(bug: str | None = None) -> Kernel:
    def kernel(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> Tensor:
        assert a.shape[1] == b.shape[1]
        assert scale_a.shape == a.shape[:1] and scale_b.shape == b.shape[:1]
        out = torch.empty(len(a), len(b), dtype=torch.bfloat16)
        for c in tiles(len(b), BLOCK):
            acc = torch.zeros(len(a), c.stop - c.start, dtype=torch.float32)
            for k in tiles(a.shape[1], BLOCK):
                acc += a[:, k].float() @ b[c, k].float().T
            if bug == "half_staging":
                acc = acc.half().float()
            columns = scale_b[: c.stop - c.start] if bug == "local_scale" else scale_b[c]
            out[:, c] = acc * scale_a[:, None] * columns
        return out

    return kernel


def scaled_mm_args(m: int = 8, n: int = 24, k: int = 96, size: float = 8.0) -> Args:
    a, b = to_e4m3(size * randn(20, m, k)), to_e4m3(size * randn(21, n, k))
    return a, b, uniform(22, 0.01, 0.05, m), uniform(23, 0.01, 0.05, n)


def int8_mm_reference(a: Tensor, b: Tensor, zero: Tensor, scale: float) -> Tensor:
    return ((a.long() - zero[:, None]) @ b.long().T).float() * scale


def int8_mm(bug: str | None = None) -> Kernel:
    def kernel(a: Tensor, b: Tensor, zero: Tensor, scale: float) -> Tensor:
        assert a.shape[1] == b.shape[1]
        acc = torch.zeros(len(a), len(b), dtype=torch.int64)
        for k in tiles(a.shape[1], BLOCK):
            left, right = a[:, k].int(), b[:, k].int()
            if bug == "sign_trick":
                # An unsigned-by-signed instruction needs the sign of `a` moved on to `b`.
                moved = (right[None] * left.sign()[:, None]).to(torch.int8)
                acc += (left.abs()[:, None] * moved).sum(-1)
            else:
                acc += left @ right.T
        # The zero point comes out of the product as a multiple of each weight row's sum.
        sums = b[:, : 2 * BLOCK].sum(1) if bug == "short_sum" else b.sum(1)
        return (acc - zero[:, None] * sums).float() * scale

    return kernel


def int8_mm_args(k: int = 96, size: float = 30.0) -> Args:
    a, b = to_int8(size * randn(24, 6, k)), to_int8(size * randn(25, 10, k))
    return a, b, randint(26, -20, 20, 6).int(), 1e-3


def blockwise_reference(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> Tensor:
    k = a.shape[1]
    left = a.float() * scale_a.repeat_interleave(GROUP, 1)[:, :k]
    right = b.float() * scale_b.repeat_interleave(GROUP, 1)[:, :k]
    return left @ right.T


def blockwise(bug: str | None = None) -> Kernel:
    def kernel(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> Tensor:
        k = a.shape[1]
        assert b.shape[1] == k and min(scale_a.shape[1], scale_b.shape[1]) >= cdiv(k, GROUP)
        assert len(scale_a) == len(a) and len(scale_b) == len(b)
        acc = torch.zeros(len(a), len(b), dtype=torch.float32)
        held = torch.ones_like(acc)
        for g, t in enumerate(tiles(k, GROUP)):
            scale = scale_a[:, g, None] * scale_b[:, g]
            partial = a[:, t].float() @ b[:, t].float().T
            if bug == "ratio":
                # Rescaling by a ratio lets the matrix unit accumulate straight into `acc`.
                acc, held = acc * (held / scale) + partial, scale
            else:
                acc += partial * scale
        return acc * held

    return kernel


def blockwise_args(last_scale: float = 0.02) -> Args:
    a, b = to_e4m3(60 * randn(27, 6, 128)), to_e4m3(60 * randn(28, 10, 128))
    scale_a = planted(uniform(29, 0.01, 0.03, 6, 4), (0, 3), last_scale)
    return a, b, scale_a, uniform(30, 0.01, 0.03, 10, 4)


def w4a16_reference(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    codes = (unpack(packed) - 8).reshape(*scales.shape, GROUP)
    return (x.float() @ (codes * scales.float()[..., None]).flatten(1).T).to(x.dtype)


def w4a16(bug: str | None = None) -> Kernel:
    def kernel(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
        groups = scales.shape[1]
        assert x.shape[1] == 2 * packed.shape[1] == groups * GROUP
        # Two programs split the reduction once it is long enough to pay.
        share = groups if groups < 4 else cdiv(groups, 2)
        if bug == "odd_split" and groups >= 4:
            share, groups = groups // 2, groups - groups % 2
        out = torch.zeros(len(x), len(packed), dtype=torch.float32)
        for part in tiles(groups, share):
            acc = torch.zeros_like(out)
            for g in range(part.start, part.stop):
                codes = unpack(packed[:, g * GROUP // 2 : (g + 1) * GROUP // 2]).float() - 8
                acc += x[:, g * GROUP : (g + 1) * GROUP].float() @ codes.T * scales[:, g].float()
            out += acc
        return out.to(x.dtype)

    return kernel


def w4a16_args(k: int = 128) -> Args:
    scales = uniform(33, 0.01, 0.05, 12, k // GROUP).bfloat16()
    return randn(31, 3, k).bfloat16(), randint(32, 0, 256, 12, k // 2).byte(), scales


def decode_reference(q: Tensor, k: Tensor, v: Tensor, k_scale: float, v_scale: float) -> Tensor:
    scores = q @ (k.to(q.dtype) * k_scale).T / q.shape[-1] ** 0.5
    return scores.softmax(-1) @ (v.to(q.dtype) * v_scale)


def decode(bug: str | None = None) -> Kernel:
    def kernel(q: Tensor, k: Tensor, v: Tensor, k_scale: float, v_scale: float) -> Tensor:
        assert len(k) == len(v) > 0
        top = q.new_full((len(q), 1), -torch.inf)
        total, acc = torch.zeros_like(top), q.new_zeros(len(q), v.shape[1])
        for t in tiles(len(k), BLOCK):
            scores = q @ k[t].to(q.dtype).T * (k_scale / q.shape[1] ** 0.5)
            new_top = torch.maximum(top, scores.amax(1, keepdim=True))
            p, fade = torch.exp(scores - new_top), torch.exp(top - new_top)
            total = total * fade + p.sum(1, keepdim=True)
            part = p @ v[t].to(q.dtype)
            if bug == "scale_in_loop":
                acc = (acc * fade + part) * v_scale
            else:
                acc = acc * fade + part * (k_scale if bug == "key_scale" else v_scale)
            top = new_top
        return acc / total

    return kernel


def decode_args(length: int = 48, v_scale: float = 0.05) -> Args:
    k, v = to_e4m3(20 * randn(35, length, 16)), to_e4m3(20 * randn(36, length, 16))
    return randn(34, 4, 16), k, v, 0.05, v_scale


def q8_linear_reference(x: Tensor, w: Tensor) -> Tensor:
    x = rounded(x, "activations", to="int8", per=32)
    return x @ w.T


def q8_linear(bug: str | None = None) -> Kernel:
    def kernel(x: Tensor, w: Tensor) -> Tensor:
        assert x.shape[1] == w.shape[1] and x.shape[1] % GROUP == 0
        acc = x.new_zeros(len(x), len(w))
        for t in tiles(x.shape[1], GROUP):
            seen = x[:, t]
            if bug == "wide_reduction":
                start = t.start - t.start % (2 * GROUP)
                seen = x[:, start : start + 2 * GROUP]
            scale = seen.abs().amax(1, keepdim=True) / 127
            codes = to_int8(x[:, t] / torch.where(scale > 0, scale, 1))
            acc += codes.to(w.dtype) @ w[:, t].T * scale
        return acc

    return kernel


def fp8_linear_reference(x: Tensor, w: Tensor) -> Tensor:
    x = rounded(x, "activations", to="float8_e4m3fn", per="row")
    return x @ w.T


def fp8_linear(x: Tensor, w: Tensor) -> Tensor:
    assert x.shape[1] == w.shape[1]
    scale = x.abs().amax(1, keepdim=True) / E4M3_MAX
    codes = to_e4m3(x / torch.where(scale > 0, scale, 1))
    acc = x.new_zeros(len(x), len(w))
    for t in tiles(x.shape[1], BLOCK):
        acc += codes[:, t].to(w.dtype) @ w[:, t].T
    return acc * scale


def linear_example() -> Args:
    return randn(37, 4, 128), 0.1 * randn(38, 12, 128)


def outlier_linear_witness() -> Args:
    # The outlier meets zero weights, so only its effect on the next block's scale is seen.
    x = planted(randn(37, 1, 64), (0, 0), 1000.0)
    return x, planted(0.1 * randn(38, 4, 64), (slice(None), slice(0, GROUP)), 0.0)


ENTRIES: list[Entry] = [
    Entry("lowbit_scaled_mm", scaled_mm_reference, scaled_mm(), scaled_mm_args),
    Entry(
        "lowbit_scaled_mm_stages_in_half",
        scaled_mm_reference,
        scaled_mm("half_staging"),
        scaled_mm_args,
        fault="The accumulator passes through float16 before scaling and overflows on large codes.",
        witness=lambda: scaled_mm_args(size=150.0),
    ),
    Entry(
        "lowbit_scaled_mm_tile_local_scales",
        scaled_mm_reference,
        scaled_mm("local_scale"),
        scaled_mm_args,
        fault="Every column tile loads the first tile's weight scales.",
        witness=lambda: scaled_mm_args(2, 70, 16),
    ),
    Entry("lowbit_int8_mm", int8_mm_reference, int8_mm(), int8_mm_args),
    Entry(
        "lowbit_int8_mm_negates_minus_128",
        int8_mm_reference,
        int8_mm("sign_trick"),
        int8_mm_args,
        fault="Weights are negated in int8, where -128 stays -128.",
        witness=lambda: int8_mm_args(16, 100.0),
    ),
    Entry(
        "lowbit_int8_mm_short_correction",
        int8_mm_reference,
        int8_mm("short_sum"),
        int8_mm_args,
        fault="The zero-point correction sums only the first 128 columns of the weights.",
        witness=lambda: int8_mm_args(160),
    ),
    Entry("lowbit_blockwise_mm", blockwise_reference, blockwise(), blockwise_args),
    Entry(
        "lowbit_blockwise_mm_divides_by_scale",
        blockwise_reference,
        blockwise("ratio"),
        blockwise_args,
        fault="The accumulator is rescaled by a ratio of scales, so a zero scale gives NaN.",
        witness=lambda: blockwise_args(0.0),
    ),
    Entry("lowbit_w4a16", w4a16_reference, w4a16(), w4a16_args),
    Entry(
        "lowbit_w4a16_split_drops_group",
        w4a16_reference,
        w4a16("odd_split"),
        w4a16_args,
        fault="Splitting an odd number of groups in two drops the last one.",
        witness=lambda: w4a16_args(160),
    ),
    Entry("lowbit_fp8_decode", decode_reference, decode(), decode_args),
    Entry(
        "lowbit_fp8_decode_key_scale_on_values",
        decode_reference,
        decode("key_scale"),
        decode_args,
        fault="Values are dequantised with the scale of the keys.",
        witness=lambda: decode_args(8, 0.08),
    ),
    Entry(
        "lowbit_fp8_decode_rescales_every_tile",
        decode_reference,
        decode("scale_in_loop"),
        decode_args,
        fault="The value scale multiplies the whole accumulator once for each tile.",
        witness=lambda: decode_args(80),
    ),
    Entry("lowbit_q8_linear", q8_linear_reference, q8_linear(), linear_example),
    Entry(
        "lowbit_q8_linear_shares_absmax",
        q8_linear_reference,
        q8_linear("wide_reduction"),
        linear_example,
        fault="The absmax spans 64 lanes, so an outlier also wipes out the neighbouring block.",
        witness=outlier_linear_witness,
    ),
    Entry("lowbit_fp8_linear", fp8_linear_reference, fp8_linear, linear_example),
]
