"""Quantisers to int8 and float8."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ._lowbit import (
    E4M3,
    E4M3_MAX,
    E5M2,
    E5M2_MAX,
    TINY,
    cdiv,
    planted,
    randn,
    tiles,
    to_e4m3,
    to_int8,
)
from .entry import Args, Entry, Kernel

BLOCK = 64
GROUP = 32


def token_int8_reference(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().amax(-1, keepdim=True).clamp_min(TINY) / 127
    return to_int8(x.float() / scale), scale


def token_int8(bug: str | None = None) -> Kernel:
    def kernel(x: Tensor) -> tuple[Tensor, Tensor]:
        rows, n = x.shape
        amax = torch.full((rows, 1), TINY, dtype=torch.float32)
        scanned = n - n % 8 if bug == "vector_tail" else n
        for t in tiles(scanned, BLOCK):
            amax = torch.maximum(amax, x[:, t].float().abs().amax(1, keepdim=True))
        inverse = 127 / amax
        codes = torch.empty(rows, n, dtype=torch.int8)
        for t in tiles(n, BLOCK):
            y = x[:, t].float() * inverse
            if bug == "half_product":
                y = (x[:, t] * inverse.to(x.dtype)).float()
            codes[:, t] = to_int8(y.trunc() if bug == "truncate" else y)
        return codes, amax * (1 / 127)

    return kernel


def token_example() -> Args:
    return (randn(1, 6, 128).bfloat16(),)


def static_int8_reference(x: Tensor, scale: float) -> Tensor:
    return to_int8(x.float() / scale)


def static_int8(bug: str | None = None) -> Kernel:
    def kernel(x: Tensor, scale: float) -> Tensor:
        assert scale != 0
        flat = x.reshape(-1)
        codes = torch.empty(flat.shape, dtype=torch.int8)
        for t in tiles(len(flat), 1024):
            y = (flat[t].float() * (1 / scale)).round()
            codes[t] = y.int().to(torch.int8) if bug == "wrap" else to_int8(y)
        return codes.view(x.shape)

    return kernel


def static_example() -> Args:
    return randn(2, 5, 48), 0.04


def affine_int8_reference(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low = x.amin(-1, keepdim=True).clamp_max(0)
    high = x.amax(-1, keepdim=True).clamp_min(0)
    scale = (high - low).clamp_min(TINY) / 255
    zero = (-128 - (low / scale).round()).clamp(-128, 127)
    return to_int8((x / scale).round() + zero), scale, zero.int()


def affine_int8(bug: str | None = None) -> Kernel:
    def kernel(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        assert x.ndim == 2
        # Starting both bounds at zero keeps zero representable.
        low = high = x[:, :1] if bug == "range_without_zero" else torch.zeros_like(x[:, :1])
        for t in tiles(x.shape[1], BLOCK):
            low = torch.minimum(low, x[:, t].amin(1, keepdim=True))
            high = torch.maximum(high, x[:, t].amax(1, keepdim=True))
        scale = (high - low).clamp_min(TINY) / 255
        zero = (-128 - (low / scale).round()).clamp(-128, 127)
        return to_int8((x * scale.reciprocal()).round() + zero), scale, zero.int()

    return kernel


def affine_example() -> Args:
    return (randn(3, 4, 96),)


def group_fp8_reference(x: Tensor) -> tuple[Tensor, Tensor]:
    groups = x.float().unflatten(-1, (-1, GROUP))
    scale = groups.abs().amax(-1, keepdim=True).clamp_min(TINY) / E4M3_MAX
    return to_e4m3(groups / scale).flatten(-2), scale.squeeze(-1)


def group_fp8(bug: str | None = None) -> Kernel:
    def kernel(x: Tensor) -> tuple[Tensor, Tensor]:
        rows, n = x.shape
        assert n % GROUP == 0
        if bug == "row_stride":
            x = x if x.stride(1) == 1 and x.stride(0) >= n else x.contiguous()
            x = x.as_strided((rows, n), (n, 1))
        codes = torch.empty(rows, n, dtype=E4M3)
        # Column-major scales are what the following matmul loads fastest.
        scales = torch.empty(n // GROUP, rows, dtype=torch.float32).T
        for g, t in enumerate(tiles(n, GROUP)):
            tile = x[:, t].float()
            amax = tile.abs().amax(1)
            if bug != "zero_group":
                amax = amax.clamp_min(TINY)
            codes[:, t] = to_e4m3(tile * (E4M3_MAX / amax)[:, None])
            scales[:, g] = amax * (1 / E4M3_MAX)
        return codes, scales

    return kernel


def group_example() -> Args:
    return (randn(4, 6, 128).bfloat16(),)


def block_fp8_reference(w: Tensor) -> tuple[Tensor, Tensor]:
    m, n = w.shape
    padded = F.pad(w, (0, -n % GROUP, 0, -m % GROUP))
    blocks = padded.reshape(cdiv(m, GROUP), GROUP, cdiv(n, GROUP), GROUP)
    scale = blocks.abs().amax((1, 3), keepdim=True).clamp_min(1e-4) / E4M3_MAX
    return to_e4m3((blocks / scale).reshape(padded.shape)[:m, :n]), scale[:, 0, :, 0]


def block_fp8(bug: str | None = None) -> Kernel:
    def kernel(w: Tensor) -> tuple[Tensor, Tensor]:
        m, n = w.shape
        down, across = cdiv(m, GROUP), cdiv(n, GROUP)
        pitch = max(n // GROUP, 1) if bug == "scale_pitch" else across
        codes = torch.empty(m, n, dtype=E4M3)
        scales = w.new_zeros(down * across)
        for i, r in enumerate(tiles(m, GROUP)):
            for j, c in enumerate(tiles(n, GROUP)):
                amax = w[r, c].abs().max().clamp_min(1e-4)
                codes[r, c] = to_e4m3(w[r, c] * (E4M3_MAX / amax))
                scales[i * pitch + j] = amax / E4M3_MAX
        return codes, scales.view(down, across)

    return kernel


def block_example() -> Args:
    return (randn(5, 64, 96),)


def static_e5m2_reference(x: Tensor, scale: float) -> Tensor:
    return (x.float() / scale).clamp(-E5M2_MAX, E5M2_MAX).to(E5M2)


def static_e5m2(bug: str | None = None) -> Kernel:
    limit = E4M3_MAX if bug == "other_limit" else E5M2_MAX

    def kernel(x: Tensor, scale: float) -> Tensor:
        assert scale != 0
        codes = torch.empty(x.shape, dtype=E5M2)
        for t in tiles(x.shape[-1], BLOCK):
            y = x[..., t].float() * (1 / scale)
            codes[..., t] = (y if bug == "no_clamp" else y.clamp(-limit, limit)).to(E5M2)
        return codes

    return kernel


def static_e4m3_reference(x: Tensor, scale: float) -> Tensor:
    return to_e4m3(x.float() / scale)


def software_e4m3(bug: str | None = None) -> Kernel:
    """The integer conversion used on devices with no float8 instruction."""

    def kernel(x: Tensor, scale: float) -> Tensor:
        assert scale != 0
        y = x.float() * (1 / scale)
        size = y.abs().clamp_max(E4M3_MAX).contiguous()
        bits = size.view(torch.int32)
        # Round to even on the 20 dropped bits, then move the bias from 127 to 7.
        normal = ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - (120 << 3)
        small = torch.zeros_like(bits) if bug == "flush" else (size * 512).round().int()
        code = torch.where(size < 2**-6, small, normal) | (y.signbit().int() << 7)
        return code.to(torch.uint8).view(E4M3)

    return kernel


ENTRIES: list[Entry] = [
    Entry("lowbit_token_int8", token_int8_reference, token_int8(), token_example),
    Entry(
        "lowbit_token_int8_absmax_skips_tail",
        token_int8_reference,
        token_int8("vector_tail"),
        token_example,
        fault="The absmax pass reads whole vectors of eight and misses the columns left over.",
        witness=lambda: (planted(randn(1, 2, 13), (0, 12), 9.0).bfloat16(),),
    ),
    Entry(
        "lowbit_token_int8_truncates",
        token_int8_reference,
        token_int8("truncate"),
        token_example,
        fault="The cast to int8 truncates towards zero instead of rounding.",
        witness=token_example,
    ),
    Entry(
        "lowbit_token_int8_half_reciprocal",
        token_int8_reference,
        token_int8("half_product"),
        lambda: (randn(1, 6, 128).half(),),
        fault="The reciprocal scale is held in float16 and overflows for rows below 0.002.",
        witness=lambda: ((randn(1, 2, 16) * 5e-4).half(),),
    ),
    Entry("lowbit_static_int8", static_int8_reference, static_int8(), static_example),
    Entry(
        "lowbit_static_int8_wraps",
        static_int8_reference,
        static_int8("wrap"),
        static_example,
        fault="Values beyond the calibrated range wrap round instead of saturating.",
        witness=lambda: (planted(randn(2, 2, 8), (0, 3), 6.0), 0.04),
    ),
    Entry("lowbit_affine_int8", affine_int8_reference, affine_int8(), affine_example),
    Entry(
        "lowbit_affine_int8_range_omits_zero",
        affine_int8_reference,
        affine_int8("range_without_zero"),
        affine_example,
        fault="The range is not widened to hold zero, so rows of one sign saturate.",
        witness=lambda: (randn(3, 2, 16) + 8,),
    ),
    Entry("lowbit_group_fp8", group_fp8_reference, group_fp8(), group_example),
    Entry(
        "lowbit_group_fp8_zero_group_nan",
        group_fp8_reference,
        group_fp8("zero_group"),
        group_example,
        fault="The absmax has no floor, so an all-zero group becomes NaN codes.",
        witness=lambda: (planted(randn(4, 2, 64), (1, slice(32, 64)), 0.0).bfloat16(),),
    ),
    Entry(
        "lowbit_group_fp8_assumes_dense_rows",
        group_fp8_reference,
        group_fp8("row_stride"),
        group_example,
        fault="Only the inner stride is checked, so a column slice is read as if dense.",
        witness=lambda: (randn(4, 3, 96).bfloat16()[:, :64],),
    ),
    Entry("lowbit_block_fp8", block_fp8_reference, block_fp8(), block_example),
    Entry(
        "lowbit_block_fp8_scale_pitch_floored",
        block_fp8_reference,
        block_fp8("scale_pitch"),
        block_example,
        fault="The scale grid's pitch is rounded down, misplacing scales at ragged widths.",
        witness=lambda: (randn(5, 40, 40),),
    ),
    Entry("lowbit_static_e5m2", static_e5m2_reference, static_e5m2(), static_example),
    Entry(
        "lowbit_static_e5m2_overflows",
        static_e5m2_reference,
        static_e5m2("no_clamp"),
        static_example,
        fault="Nothing clamps before the cast, so large values become infinite.",
        witness=lambda: (planted(randn(2, 2, 8), (0, 3), 3000.0), 0.04),
    ),
    Entry(
        "lowbit_static_e5m2_clamps_at_448",
        static_e5m2_reference,
        static_e5m2("other_limit"),
        static_example,
        fault="Values are clamped to the limit of e4m3 though the target is e5m2.",
        witness=lambda: (planted(randn(2, 2, 8), (0, 3), 40.0), 0.04),
    ),
    Entry("lowbit_software_e4m3", static_e4m3_reference, software_e4m3(), static_example),
    Entry(
        "lowbit_software_e4m3_flushes_subnormals",
        static_e4m3_reference,
        software_e4m3("flush"),
        static_example,
        fault="Values in the subnormal range of e4m3 are flushed to zero.",
        witness=lambda: (randn(2, 2, 8) * 3e-4, 0.04),
    ),
]
