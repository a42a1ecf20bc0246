"""Recurrences and prefix sums."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._case import Case, require
from ._torch import Grads, launch, randn, tiles, wide
from .entry import Args, Entry, Kernel


def doubling_scan(a: Tensor, b: Tensor, reach: int | None = None) -> Tensor:
    """Solve h[t] = a[t] * h[t - 1] + b[t] along axis 1 in logarithmically many rounds."""
    step = 1
    while step < min(b.shape[1], reach or b.shape[1]):
        b = torch.cat((b[:, :step], b[:, step:] + a[:, step:] * b[:, :-step]), 1)
        a = torch.cat((a[:, :step], a[:, step:] * a[:, :-step]), 1)
        step *= 2
    return b


def gated_recurrence(x: Tensor, gate: Tensor, h0: Tensor | None = None) -> tuple[Tensor, Tensor]:
    keep = torch.sigmoid(gate)
    h = torch.zeros_like(x[:, 0]) if h0 is None else h0
    states = []
    for x_t, keep_t in zip(x.unbind(1), keep.unbind(1), strict=True):
        h = keep_t * h + x_t
        states.append(h)
    return torch.stack(states, dim=1), h


def make_recurrence(bug: str) -> Kernel:
    class Recurrence(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, gate: Tensor, h0: Tensor) -> tuple[Tensor, Tensor]:
            a, b = gate.sigmoid(), x.clone()
            b[:, 0] += a[:, 0] * h0
            if bug == "divides_by_decay":
                parts: list[Tensor] = []
                for a_part, b_part in zip(a.split(16, 1), b.split(16, 1), strict=True):
                    decay = a_part.cumprod(1)
                    carry = parts[-1][:, -1:] if parts else 0
                    parts.append(decay * (carry + (b_part / decay).cumsum(1)))
                h = torch.cat(parts, 1)
            else:
                h = doubling_scan(a, b, 64 if bug == "fixed_rounds" else None)
            ctx.save_for_backward(a, h, h0)
            return h, h[:, -1].clone()

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Grads:
            a, h, h0 = ctx.saved_tensors
            dy = grads[0].clone()
            if bug != "final_state":
                dy[:, -1] += grads[1]
            following = a.roll(-1, 1)
            if bug == "backward_carry":
                following[:, 63::64] = 0
            dh = doubling_scan(following.flip(1), dy.flip(1)).flip(1)
            first = torch.zeros_like(h0) if bug == "first_gate" else h0
            before = torch.cat((first[:, None], h[:, :-1]), 1)
            return dh, dh * before * (a * (1 - a)), dh[:, 0] * a[:, 0]

    def kernel(x: Tensor, gate: Tensor, h0: Tensor | None = None) -> tuple[Tensor, Tensor]:
        h0 = torch.zeros_like(x[:, 0]) if h0 is None else h0
        require(gate.shape == x.shape and h0.shape == x[:, 0].shape, "matching shapes")
        h, last = launch(Recurrence, wide(x), wide(gate), wide(h0))
        return h.to(x.dtype), last.to(x.dtype)

    return kernel


def recurrence_args(length: int = 32, start: float = 0.0, **gate: Any) -> Args:
    return randn(0, 2, length, 16), randn(1, 2, length, 16, **gate), randn(2, 2, 16, scale=start)


def discounted_returns(rewards: Tensor, done: Tensor, gamma: float = 0.99) -> Tensor:
    running = torch.zeros_like(rewards[:, 0])
    returns = []
    for t in reversed(range(rewards.shape[1])):
        running = rewards[:, t] + gamma * running * (~done[:, t])
        returns.append(running)
    return torch.stack(returns[::-1], dim=1)


def make_returns(bug: str) -> Kernel:
    def kernel(rewards: Tensor, done: Tensor, gamma: float = 0.99) -> Tensor:
        require(done.shape == rewards.shape, "equal shapes")
        if abs(gamma) > 1:  # Powers of gamma could overflow, so go step by step.
            return discounted_returns(wide(rewards), done, gamma).to(rewards.dtype)
        r = wide(rewards)
        if bug == "one_episode":
            done = done & (done.cumsum(1) == 1)
        return doubling_scan((~done).to(r).flip(1) * gamma, r.flip(1)).flip(1).to(rewards.dtype)

    return kernel


def returns_args(period: int = 20) -> Args:
    done = (torch.arange(32) % period == period - 1).repeat(4, 1)
    return randn(0, 4, 32, grad=False), done, 0.99


def prefix_sum(x: Tensor) -> Tensor:
    return x.float().cumsum(dim=-1).to(x.dtype)


def make_prefix_sum(bug: str) -> Kernel:
    def kernel(x: Tensor) -> Tensor:
        local = tiles(wide(x), 32).cumsum(-1)
        totals = F.pad(local[..., :-1, -1], (1, 0))
        if bug == "narrow_carry":
            carries = [totals[..., 0].to(x.dtype)]
            for total in totals.unbind(-1)[1:]:
                carries.append((carries[-1] + total).to(x.dtype))
            carry = torch.stack(carries, -1)
        else:
            carry = totals.cumsum(-1)
        return (local + carry[..., None]).flatten(-2)[..., : x.shape[-1]].to(x.dtype)

    return kernel


def prefix_args(length: int = 64, **x: Any) -> Args:
    return (randn(0, 4, length, dtype=torch.bfloat16, **x),)


def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = torch.einsum("bid,bjd->bij", q, k).tril()
    return torch.einsum("bij,bje->bie", scores, v) * q.shape[-1] ** -0.5


def make_linear_attention(bug: str) -> Kernel:
    def kernel(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        require(q.shape == k.shape and q.shape[:2] == v.shape[:2], "equal lengths")
        qs, ks, vs = (tiles(wide(x).mT, 32).permute(0, 2, 3, 1) for x in (q, k, v))
        updates = ks.mT @ vs
        states = updates if bug == "last_chunk_only" else updates.cumsum(1)
        states = F.pad(states[:, :-1], (0, 0, 0, 0, 1, 0))
        y = ((qs @ ks.mT).tril() @ vs + qs @ states).flatten(1, 2)[:, : q.shape[1]]
        return (y * (v if bug == "value_scale" else q).shape[-1] ** -0.5).to(q.dtype)

    return kernel


def linear_args(length: int = 64, values: int = 16) -> Args:
    return randn(0, 2, length, 16), randn(1, 2, length, 16), randn(2, 2, length, values)


GATED = Case("scans.gated", gated_recurrence, make_recurrence, recurrence_args)
RETURNS = Case("scans.returns", discounted_returns, make_returns, returns_args)
PREFIX = Case("scans.prefix", prefix_sum, make_prefix_sum, prefix_args)
LINEAR = Case("scans.linear_attention", linear_attention, make_linear_attention, linear_args)

ENTRIES: list[Entry] = [
    GATED.right("doubling"),
    GATED.wrong("divides_by_decay", "Divides by a product of gates that underflows.", shift=-8.0),
    GATED.wrong("fixed_rounds", "Six rounds forget all but 64 steps.", length=160, shift=5.0),
    GATED.wrong_backward("final_state", "Drops the gradient of the final state."),
    GATED.wrong_backward("first_gate", "The first gate's gradient takes h0 as zero.", start=1.0),
    GATED.wrong_backward("backward_carry", "No gradient crosses chunks of 64.", length=100),
    RETURNS.right("doubling"),
    RETURNS.wrong("one_episode", "Honours only the first episode end in a row.", period=7),
    PREFIX.right("two_level"),
    PREFIX.wrong("narrow_carry", "Carries between tiles in bfloat16.", length=20000, shift=1.0),
    LINEAR.right("chunked"),
    LINEAR.wrong("last_chunk_only", "The state holds only the previous chunk.", length=100),
    LINEAR.wrong("value_scale", "Scales by the value width, not the key width.", values=8),
]
