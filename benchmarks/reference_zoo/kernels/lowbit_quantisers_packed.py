"""Four-bit quantisers and dequantisers, and quantisers fused to a norm or an activation."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from ._lowbit import (
    E2M1_VALUES,
    E4M3_MAX,
    TINY,
    pack,
    planted,
    randint,
    randn,
    tiles,
    to_e4m3,
    to_int8,
    uniform,
    unpack,
)
from .entry import Args, Entry, Kernel

GROUP = 32
BLOCK = 64


def int4_reference(w: Tensor) -> tuple[Tensor, Tensor]:
    groups = w.unflatten(-1, (-1, GROUP))
    scale = groups.abs().amax(-1, keepdim=True).clamp_min(TINY) / 7
    return pack(((groups / scale).round().clamp(-8, 7) + 8).flatten(-2)), scale.squeeze(-1)


def int4(bug: str | None = None) -> Kernel:
    def kernel(w: Tensor) -> tuple[Tensor, Tensor]:
        assert w.shape[-1] % GROUP == 0
        packed, scales = [], []
        for t in tiles(w.shape[-1], GROUP):
            amax = w[..., t].abs().amax(-1, keepdim=True)
            amax = amax + 1e-5 if bug == "added_epsilon" else amax.clamp_min(TINY)
            # Adding a half and truncating rounds, because the offset makes every code positive.
            packed.append(pack((w[..., t] * (7 / amax) + 8.5).clamp(0, 15).int()))
            scales.append(amax / 7)
        return torch.cat(packed, -1), torch.cat(scales, -1)

    return kernel


def weight_example() -> Args:
    return (randn(10, 6, 64),)


def int4_dequant_reference(packed: Tensor, scale: Tensor) -> Tensor:
    codes = unpack(packed)
    return torch.where(codes >= 8, codes - 16, codes) * scale[:, None]


def int4_dequant(bug: str | None = None) -> Kernel:
    def extend(nibble: Tensor) -> Tensor:
        if bug == "minus_eight":
            return torch.where(nibble > 8, nibble - 16, nibble)
        return (nibble ^ 8) - 8

    def kernel(packed: Tensor, scale: Tensor) -> Tensor:
        rows, n = packed.shape
        assert scale.shape == (rows,)
        out = scale.new_empty(rows, n, 2)
        for t in tiles(n, BLOCK):
            byte = packed[:, t].int()
            out[:, t, 0] = extend(byte & 15) * scale[:, None]
            out[:, t, 1] = extend(byte >> 4) * scale[:, None]
        return out.flatten(1)

    return kernel


def int4_dequant_example() -> Args:
    return pack(randint(11, -7, 8, 5, 48) & 15), uniform(12, 0.01, 0.1, 5)


def mxfp4_reference(x: Tensor) -> tuple[Tensor, Tensor]:
    blocks = x.float().unflatten(-1, (-1, GROUP))
    amax = blocks.abs().amax(-1, keepdim=True).clamp_min(2.0**-100)
    exponent = torch.frexp(amax).exponent - 3  # floor(log2(amax)) less the top e2m1 exponent
    size = (blocks.abs() / torch.exp2(exponent.float())).clamp_max(6)
    # Even codes come first, so that argmin breaks ties to even.
    order = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])
    codes = order[(size[..., None] - torch.tensor(E2M1_VALUES)[order]).abs().argmin(-1)]
    return pack((codes + 8 * (blocks < 0)).flatten(-2)), (exponent[..., 0] + 127).to(torch.uint8)


def mxfp4(bug: str | None = None) -> Kernel:
    def encode(size: Tensor) -> Tensor:
        code = torch.zeros(size.shape, dtype=torch.int32)
        for i, (below, above) in enumerate(pairwise(E2M1_VALUES)):
            middle = (below + above) / 2
            code += size >= middle if i % 2 else size > middle
        if bug == "carry":
            code += size >= 7
        if bug == "half_lost":
            code = torch.where(size < 0.5, 0, code)
        return code

    def kernel(x: Tensor) -> tuple[Tensor, Tensor]:
        assert x.shape[-1] % GROUP == 0
        packed, scales = [], []
        for t in tiles(x.shape[-1], GROUP):
            tile = x[..., t].float()
            amax = tile.abs().amax(-1, keepdim=True).clamp_min(2.0**-100)
            bits = amax.view(torch.int32)
            biased = ((bits + 0x7FFFFF) >> 23) - 3 if bug == "ceiling" else (bits >> 23) - 2
            inverse = ((254 - biased) << 23).view(torch.float32)
            packed.append(pack(encode(tile.abs() * inverse) | ((tile < 0).int() << 3)))
            scales.append(biased.to(torch.uint8))
        return torch.cat(packed, -1), torch.cat(scales, -1)

    return kernel


def mxfp4_example() -> Args:
    return (randn(13, 4, 64),)


def mxfp4_dequant_reference(packed: Tensor, scales: Tensor) -> Tensor:
    table = torch.tensor([*E2M1_VALUES, *(-v for v in E2M1_VALUES)])
    blocks = table[unpack(packed)].reshape(*scales.shape, GROUP)
    return (blocks * torch.exp2(scales.float() - 127)[..., None]).flatten(-2)


def mxfp4_dequant(bug: str | None = None) -> Kernel:
    def kernel(packed: Tensor, scales: Tensor) -> Tensor:
        assert packed.shape == (scales.shape[0], scales.shape[1] * GROUP // 2)
        out = []
        for g, t in enumerate(tiles(packed.shape[1], GROUP // 2)):
            code = unpack(packed[:, t])
            # Placed in a float16, the four bits read as their value over 2**14, subnormal included.
            bits = (((code & 7) << 9) - ((code & 8) << 12)).to(torch.int16)
            value = bits.view(torch.float16).float() * 2.0**14
            scale = torch.exp2(scales[:, g, None].float() - 127)
            out.append((value.half() * scale.half()).float() if bug == "half" else value * scale)
        return torch.cat(out, 1)

    return kernel


def mxfp4_dequant_example() -> Args:
    return randint(14, 0, 256, 4, 48).byte(), randint(15, 118, 132, 4, 3).byte()


def norm_fp8_reference(x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    x = x.float()
    y = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight.float()
    scale = y.abs().amax(-1, keepdim=True).clamp_min(TINY) / E4M3_MAX
    return to_e4m3(y / scale), scale


def norm_fp8(bug: str | None = None) -> Kernel:
    def kernel(x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        rows, n = x.shape
        assert weight.shape == (n,)
        total = torch.zeros(rows, 1, dtype=torch.float32)
        for t in tiles(n, BLOCK):
            tile = x[:, t] if bug == "half_square" else x[:, t].float()
            total += (tile * tile).float().sum(1, keepdim=True)
        count = n + -n % BLOCK if bug == "padded_mean" else n
        y = x.float() * weight.float() / torch.sqrt(total / count + eps)
        amax = y.abs().amax(1, keepdim=True).clamp_min(TINY)
        return to_e4m3(y * (E4M3_MAX / amax)), amax / E4M3_MAX

    return kernel


def norm_example() -> Args:
    return randn(16, 4, 128).half(), (1 + 0.1 * randn(17, 128)).half(), 1e-6


def swiglu_int8_reference(gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    y = F.silu(gate.float()) * up.float()
    scale = y.abs().amax(-1, keepdim=True).clamp_min(TINY) / 127
    return to_int8(y / scale), scale


def swiglu_int8(bug: str | None = None) -> Kernel:
    def kernel(gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
        assert gate.ndim == 2 and gate.shape == up.shape
        y = torch.empty(gate.shape, dtype=torch.float32)
        floor = amax = torch.full((len(gate), 1), TINY, dtype=torch.float32)
        for t in tiles(gate.shape[1], 128):
            g = gate[:, t].float()
            y[:, t] = g * up[:, t].float() / (1 + torch.exp(-g))
            seen = floor if bug == "last_tile" else amax
            amax = torch.maximum(seen, y[:, t].abs().amax(1, keepdim=True))
        return to_int8(y * (127 / amax)), amax / 127

    return kernel


def swiglu_example() -> Args:
    return randn(18, 4, 96).bfloat16(), randn(19, 4, 96).bfloat16()


ENTRIES: list[Entry] = [
    Entry("lowbit_int4_pack", int4_reference, int4(), weight_example),
    Entry(
        "lowbit_int4_pack_added_epsilon",
        int4_reference,
        int4("added_epsilon"),
        weight_example,
        fault="1e-5 is added to the absmax, so groups of small weights lose most of their codes.",
        witness=lambda: (randn(10, 2, 32) * 2e-6,),
    ),
    Entry("lowbit_int4_unpack", int4_dequant_reference, int4_dequant(), int4_dequant_example),
    Entry(
        "lowbit_int4_unpack_minus_eight",
        int4_dequant_reference,
        int4_dequant("minus_eight"),
        int4_dequant_example,
        fault="Sign extension tests > 8, so the code for -8 decodes as +8.",
        witness=lambda: (torch.tensor([[0x18, 0x83]], dtype=torch.uint8), torch.tensor([0.05])),
    ),
    Entry("lowbit_mxfp4", mxfp4_reference, mxfp4(), mxfp4_example),
    Entry(
        "lowbit_mxfp4_carries_into_sign",
        mxfp4_reference,
        mxfp4("carry"),
        mxfp4_example,
        fault="A scaled size of 7 or more rounds up into the sign bit and decodes as zero.",
        witness=lambda: (planted(randn(13, 1, 32), (0, 5), 7.5),),
    ),
    Entry(
        "lowbit_mxfp4_underflows_early",
        mxfp4_reference,
        mxfp4("half_lost"),
        mxfp4_example,
        fault="Scaled sizes between 0.25 and 0.5 go to zero instead of rounding up to 0.5.",
        witness=lambda: (planted(torch.full((1, 32), 0.45), (0, 0), 4.0),),
    ),
    Entry(
        "lowbit_mxfp4_exponent_from_ceiling",
        mxfp4_reference,
        mxfp4("ceiling"),
        mxfp4_example,
        fault="ceil(log2) - 1 stands for floor(log2), so an absmax of a power of two is clipped.",
        witness=lambda: (planted(randn(13, 1, 32), (0, 5), 4.0),),
    ),
    Entry("lowbit_mxfp4_unpack", mxfp4_dequant_reference, mxfp4_dequant(), mxfp4_dequant_example),
    Entry(
        "lowbit_mxfp4_unpack_half_scale",
        mxfp4_dequant_reference,
        mxfp4_dequant("half"),
        mxfp4_dequant_example,
        fault="The block scale is applied in float16, whose range is far narrower than e8m0's.",
        witness=lambda: (randint(14, 0, 256, 2, 16).byte(), torch.tensor([[141], [100]]).byte()),
    ),
    Entry("lowbit_rmsnorm_fp8", norm_fp8_reference, norm_fp8(), norm_example),
    Entry(
        "lowbit_rmsnorm_fp8_squares_in_half",
        norm_fp8_reference,
        norm_fp8("half_square"),
        norm_example,
        fault="Squares are taken in float16 and overflow for activations above 256.",
        witness=lambda: (planted(randn(16, 2, 64), (0, 1), 300).half(), randn(17, 64).half(), 1e-6),
    ),
    Entry(
        "lowbit_rmsnorm_fp8_padded_mean",
        norm_fp8_reference,
        norm_fp8("padded_mean"),
        norm_example,
        fault="The mean divides by the padded width, leaving the codes right and scales wrong.",
        witness=lambda: (randn(16, 2, 80).half(), randn(17, 80).half(), 1e-6),
    ),
    Entry("lowbit_swiglu_int8", swiglu_int8_reference, swiglu_int8(), swiglu_example),
    Entry(
        "lowbit_swiglu_int8_last_tile_absmax",
        swiglu_int8_reference,
        swiglu_int8("last_tile"),
        swiglu_example,
        fault="Each tile overwrites the running absmax, so only the last sets the scale.",
        witness=lambda: (randn(18, 2, 136).bfloat16(), randn(19, 2, 136).bfloat16()),
    ),
]
