"""Recurrent state caches, LoRA and sampling."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .common import indptr, random_lens, wide
from .entry import Entry

PAD_SLOT_ID = -1

# One decode step of a depthwise convolution, in place. conv_state is [slots, dim, state_len]
# with state_len >= width - 1. Indices are distinct; padding rows give zero.


def conv_update_reference(
    x: Tensor, conv_state: Tensor, weight: Tensor, state_indices: Tensor, activation: str = "silu"
) -> Tensor:
    real = state_indices != PAD_SLOT_ID
    history = torch.cat([conv_state[state_indices[real]], x[real, :, None]], -1)
    conv_state[state_indices[real]] = history[..., 1:]
    out = torch.zeros_like(x)
    out[real] = (history[..., -weight.shape[1] :] * weight).sum(-1)
    return F.silu(out) if activation == "silu" else out


def conv_update_kernel(
    x: Tensor, conv_state: Tensor, weight: Tensor, state_indices: Tensor, activation: str, bug: bool
) -> Tensor:
    width, state_len = weight.shape[1], conv_state.shape[2]
    assert state_len >= width - 1 and len(state_indices) == len(x)
    rows = (state_indices != PAD_SLOT_ID).nonzero()[:, 0]
    slots = state_indices[rows]
    first = 0 if bug else state_len - (width - 1)
    out = x.new_zeros(x.shape)
    for c in range(0, x.shape[1], 128):
        d = slice(c, c + 128)
        old, new = conv_state[slots, d], x[rows, d]
        acc = wide(new) * weight[d, -1]
        for tap in range(width - 1):
            acc += wide(old[..., first + tap]) * weight[d, tap]
        conv_state[slots, d] = torch.cat([old, new[..., None]], -1)[..., 1:]
        out[rows, d] = (acc * acc.sigmoid() if activation == "silu" else acc).to(x.dtype)
    return out


def conv_update_correct(
    x: Tensor, conv_state: Tensor, weight: Tensor, state_indices: Tensor, activation: str = "silu"
) -> Tensor:
    return conv_update_kernel(x, conv_state, weight, state_indices, activation, bug=False)


def conv_update_faulty(
    x: Tensor, conv_state: Tensor, weight: Tensor, state_indices: Tensor, activation: str = "silu"
) -> Tensor:
    return conv_update_kernel(x, conv_state, weight, state_indices, activation, bug=True)


def conv_update_inputs(batch: int, width: int, state_len: int) -> tuple[Any, ...]:
    slots = 2 * batch + 2
    indices = F.pad(torch.randperm(slots)[:batch], (0, 1), value=PAD_SLOT_ID).int()
    conv_state = torch.randn(slots, 24, state_len)
    return torch.randn(batch + 1, 24), conv_state, torch.randn(24, width), indices


def conv_update_example() -> tuple[Any, ...]:
    return conv_update_inputs(4, 4, 3)


def conv_update_build(
    batch: int = 5,
    dim: int = 24,
    width: int = 4,
    state_len: int = 3,
    spare_slots: int = 4,
    padding: float = 0.2,
    silu: bool = True,
) -> tuple[Any, ...]:
    assert state_len >= width - 1
    slots = batch + spare_slots
    indices = torch.randperm(slots)[:batch].int()
    indices[torch.rand(batch) < padding] = PAD_SLOT_ID
    x, conv_state = torch.randn(batch, dim), torch.randn(slots, dim, state_len)
    return x, conv_state, torch.randn(dim, width), indices, "silu" if silu else "none"


def conv_update_witness() -> tuple[Any, ...]:
    return conv_update_inputs(4, 4, 6)


# Prefill convolution on x [dim, tokens]. conv_states is [slots, dim, width - 1] and is updated
# in place. Sequences are not empty and their cache indices are distinct.


def conv_prefill_reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    conv_states: Tensor,
    query_start_loc: Tensor,
    cache_indices: Tensor,
    has_initial_state: Tensor,
) -> Tensor:
    outputs = []
    for i, part in enumerate(x.split(query_start_loc.diff().tolist(), 1)):
        state = conv_states[int(cache_indices[i])]
        history = torch.cat([state if has_initial_state[i] else torch.zeros_like(state), part], 1)
        outputs.append(F.conv1d(history, weight[:, None], bias, groups=len(x)))
        state.copy_(history[:, part.shape[1] :])
    return torch.cat(outputs, 1)


def conv_prefill_kernel(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    conv_states: Tensor,
    query_start_loc: Tensor,
    cache_indices: Tensor,
    has_initial_state: Tensor,
    bug: bool,
) -> Tensor:
    width = weight.shape[1]
    assert conv_states.shape[2] == width - 1 and has_initial_state.dtype == torch.bool
    out = x.new_zeros(x.shape)
    for i, slot in enumerate(cache_indices.tolist()):
        start, end = query_start_loc[i : i + 2].tolist()
        halo = conv_states[slot] if has_initial_state[i] else torch.zeros_like(conv_states[slot])
        for t in range(start, end, 64):
            n = min(64, end - t)
            tile = torch.cat([halo, x[:, t : t + n]], 1)
            taps = (wide(tile[:, j : j + n]) * weight[:, j, None] for j in range(width))
            out[:, t : t + n] = sum(taps) + bias[:, None]
            halo = tile[:, n:]
        if bug and end - start < width - 1:
            halo = F.pad(x[:, start:end], (width - 1 - (end - start), 0))
        conv_states[slot] = halo
    return out


def conv_prefill_correct(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    conv_states: Tensor,
    query_start_loc: Tensor,
    cache_indices: Tensor,
    has_initial_state: Tensor,
) -> Tensor:
    return conv_prefill_kernel(
        x, weight, bias, conv_states, query_start_loc, cache_indices, has_initial_state, bug=False
    )


def conv_prefill_faulty(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    conv_states: Tensor,
    query_start_loc: Tensor,
    cache_indices: Tensor,
    has_initial_state: Tensor,
) -> Tensor:
    return conv_prefill_kernel(
        x, weight, bias, conv_states, query_start_loc, cache_indices, has_initial_state, bug=True
    )


def conv_prefill_inputs(lens: list[int], initial: list[bool]) -> tuple[Any, ...]:
    x, weight, bias = torch.randn(16, sum(lens)), torch.randn(16, 4), torch.randn(16)
    slots = len(lens) + 4
    indices = torch.randperm(slots)[: len(lens)].int()
    return x, weight, bias, torch.randn(slots, 16, 3), indptr(lens), indices, torch.tensor(initial)


def conv_prefill_example() -> tuple[Any, ...]:
    return conv_prefill_inputs([9, 5, 14, 7, 6], [True, False, True, False, True])


def conv_prefill_build(
    seqs: int = 5, longest: int = 14, dim: int = 16, width: int = 4, spare_slots: int = 4
) -> tuple[Any, ...]:
    lens, slots = random_lens(seqs, 1, longest), seqs + spare_slots
    x, weight, bias = torch.randn(dim, sum(lens)), torch.randn(dim, width), torch.randn(dim)
    states, indices = torch.randn(slots, dim, width - 1), torch.randperm(slots)[:seqs].int()
    return x, weight, bias, states, indptr(lens), indices, torch.rand(seqs) < 0.5


def conv_prefill_witness() -> tuple[Any, ...]:
    return conv_prefill_inputs([9, 1], [False, True])


# One Mamba step on state [slots, dim, dstate], in place. A is negative; indices are distinct.


def ssm_update_reference(
    state: Tensor, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, slots: Tensor
) -> Tensor:
    step = F.softplus(dt)[..., None]
    new = state[slots] * torch.exp(step * A) + step * B[:, None] * x[..., None]
    state[slots] = new
    return torch.einsum("bdn,bn->bd", new, C) + x * D


def ssm_update_kernel(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    slots: Tensor,
    bug: bool,
) -> Tensor:
    assert x.shape == dt.shape and A.shape == state.shape[1:] and B.shape == C.shape
    out = x.new_empty(x.shape)
    for m in range(0, x.shape[1], 32):
        d = slice(m, m + 32)
        raw, xt = wide(dt[:, d, None]), wide(x[:, d, None])
        step = raw.exp().log1p()
        if not bug:
            step = torch.where(raw <= 20.0, step, raw)
        h = wide(state[slots, d]) * (step * A[d]).exp() + step * B[:, None] * xt
        state[slots, d] = h.to(state.dtype)
        out[:, d] = (h * C[:, None]).sum(-1) + xt[..., 0] * D[d]
    return out


def ssm_update_correct(
    state: Tensor, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, slots: Tensor
) -> Tensor:
    return ssm_update_kernel(state, x, dt, A, B, C, D, slots, bug=False)


def ssm_update_faulty(
    state: Tensor, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, slots: Tensor
) -> Tensor:
    return ssm_update_kernel(state, x, dt, A, B, C, D, slots, bug=True)


def ssm_update_inputs(batch: int, dim: int) -> tuple[Any, ...]:
    state = torch.randn(3 * batch, dim, 8)
    x, dt = torch.randn(batch, dim), torch.randn(batch, dim)
    A, B, C = -torch.rand(dim, 8) - 1.0, torch.randn(batch, 8), torch.randn(batch, 8)
    return state, x, dt, A, B, C, torch.randn(dim), torch.randperm(3 * batch)[:batch]


def ssm_update_example() -> tuple[Any, ...]:
    return ssm_update_inputs(3, 40)


def ssm_update_build(
    batch: int = 3, dim: int = 40, dstate: int = 8, spare_slots: int = 6
) -> tuple[Any, ...]:
    slots = batch + spare_slots
    state = torch.randn(slots, dim, dstate)
    x, dt = torch.randn(batch, dim), torch.randn(batch, dim)
    A = -4 * torch.rand(dim, dstate) - 0.01
    B, C = torch.randn(batch, dstate), torch.randn(batch, dstate)
    return state, x, dt, A, B, C, torch.randn(dim), torch.randperm(slots)[:batch]


def ssm_update_witness() -> tuple[Any, ...]:
    args = ssm_update_inputs(3, 40)
    args[2][1, 5] = 100.0
    return args


# y += scaling * B A x with each token's adapter, in place. -1 means no adapter.


def add_lora_reference(
    y: Tensor, x: Tensor, lora_a: Tensor, lora_b: Tensor, lora_indices: Tensor, scaling: float = 1.0
) -> Tensor:
    on = lora_indices >= 0
    shrunk = torch.einsum("tri,ti->tr", lora_a[lora_indices[on]], x[on])
    y[on] += scaling * torch.einsum("tor,tr->to", lora_b[lora_indices[on]], shrunk)
    return y


def add_lora_kernel(
    y: Tensor,
    x: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    lora_indices: Tensor,
    scaling: float,
    bug: bool,
) -> Tensor:
    assert lora_a.shape[1] == lora_b.shape[2] and len(lora_indices) == len(x)
    ids, order = lora_indices.sort(stable=True)
    active, counts = ids.unique_consecutive(return_counts=True)
    segments = list(zip(active.tolist(), order.split(counts.tolist()), strict=False))
    # The grid has one program for each adapter and one for the tokens with none.
    for lora, tokens in segments[: len(lora_a) + (0 if bug else 1)]:
        if lora < 0:
            continue
        for rows in tokens.split(32):
            shrunk = wide(x[rows]) @ wide(lora_a[lora]).T
            y[rows] += (scaling * (shrunk @ wide(lora_b[lora]).T)).to(y.dtype)
    return y


def add_lora_correct(
    y: Tensor, x: Tensor, lora_a: Tensor, lora_b: Tensor, lora_indices: Tensor, scaling: float = 1.0
) -> Tensor:
    return add_lora_kernel(y, x, lora_a, lora_b, lora_indices, scaling, bug=False)


def add_lora_faulty(
    y: Tensor, x: Tensor, lora_a: Tensor, lora_b: Tensor, lora_indices: Tensor, scaling: float = 1.0
) -> Tensor:
    return add_lora_kernel(y, x, lora_a, lora_b, lora_indices, scaling, bug=True)


def add_lora_inputs(request_loras: list[int], lens: list[int]) -> tuple[Any, ...]:
    indices = torch.tensor(request_loras).repeat_interleave(torch.tensor(lens))
    lora_a, lora_b = torch.randn(4, 8, 32) / 4, torch.randn(4, 48, 8) / 4
    return torch.randn(sum(lens), 48), torch.randn(sum(lens), 32), lora_a, lora_b, indices, 0.5


def add_lora_example() -> tuple[Any, ...]:
    return add_lora_inputs([2, -1, 0], [5, 3, 4])


def add_lora_build(
    requests: int = 3,
    longest: int = 6,
    adapters: int = 4,
    rank: int = 8,
    in_features: int = 32,
    out_features: int = 48,
    scaling: float = 0.5,
) -> tuple[Any, ...]:
    lens = torch.randint(1, longest + 1, (requests,))
    indices = torch.randint(-1, adapters, (requests,)).repeat_interleave(lens)
    y, x = torch.randn(len(indices), out_features), torch.randn(len(indices), in_features)
    lora_a = torch.randn(adapters, rank, in_features) / in_features**0.5
    lora_b = torch.randn(adapters, out_features, rank) / rank**0.5
    return y, x, lora_a, lora_b, indices, scaling


def add_lora_witness() -> tuple[Any, ...]:
    return add_lora_inputs([2, -1, 0, 3, 1], [5, 3, 4, 2, 2])


# Sampling penalties for each request. Histories are padded on the right with -1, and the
# repetition penalty is positive.


def penalties_reference(
    logits: Tensor, output_tokens: Tensor, presence: Tensor, frequency: Tensor, repetition: Tensor
) -> Tensor:
    vocab = logits.shape[1]
    tokens = output_tokens.masked_fill(output_tokens < 0, vocab)
    counts = torch.zeros(len(logits), vocab + 1, dtype=torch.int64)
    counts = counts.scatter_add(1, tokens, torch.ones_like(tokens))[:, :vocab]
    factor = torch.where(counts > 0, repetition[:, None], 1.0)
    logits = torch.where(logits > 0, logits / factor, logits * factor)
    return logits - frequency[:, None] * counts - presence[:, None] * (counts > 0)


def penalties_kernel(
    logits: Tensor,
    output_tokens: Tensor,
    presence: Tensor,
    frequency: Tensor,
    repetition: Tensor,
    bug: bool,
) -> Tensor:
    assert len(output_tokens) == len(logits)
    out = logits.clone()
    for row, history in enumerate(output_tokens):
        # Only the logits of tokens that were seen are touched.
        history = history[history >= 0]
        ones = torch.ones(len(history), dtype=torch.int32)
        bins = torch.zeros(logits.shape[1], dtype=torch.int32)
        bins.index_put_((history,), ones, accumulate=not bug)
        seen = bins.nonzero()[:, 0]
        z = wide(logits[row, seen])
        z = torch.where(z > 0, z / repetition[row], z * repetition[row])
        out[row, seen] = (z - frequency[row] * bins[seen] - presence[row]).to(out.dtype)
    return out


def penalties_correct(
    logits: Tensor, output_tokens: Tensor, presence: Tensor, frequency: Tensor, repetition: Tensor
) -> Tensor:
    return penalties_kernel(logits, output_tokens, presence, frequency, repetition, bug=False)


def penalties_faulty(
    logits: Tensor, output_tokens: Tensor, presence: Tensor, frequency: Tensor, repetition: Tensor
) -> Tensor:
    return penalties_kernel(logits, output_tokens, presence, frequency, repetition, bug=True)


def penalties_example() -> tuple[Any, ...]:
    tokens = torch.stack([torch.randperm(100)[:6] for _ in range(4)])
    tokens[torch.arange(6) >= torch.tensor([[6], [2], [4], [5]])] = -1
    return torch.randn(4, 100), tokens, torch.rand(4), torch.rand(4), 1.0 + torch.rand(4)


def penalties_build(batch: int = 4, vocab: int = 100, longest: int = 6) -> tuple[Any, ...]:
    tokens = torch.randint(0, vocab, (batch, longest))
    tokens[torch.arange(longest) >= torch.randint(0, longest + 1, (batch, 1))] = -1
    presence, frequency = 4 * torch.rand(batch) - 2, 4 * torch.rand(batch) - 2
    return torch.randn(batch, vocab), tokens, presence, frequency, 0.1 + 2 * torch.rand(batch)


def penalties_witness() -> tuple[Any, ...]:
    logits, tokens, presence, frequency, repetition = penalties_example()
    tokens[0, :3] = 17
    return logits, tokens, presence, frequency + 0.5, repetition


# Greedy check of draft tokens [batch, k] against target logits [batch, k + 1, vocab]. Gives the
# accepted tokens and the target's next one, padded with -1, and how many were accepted.


def verify_draft_reference(draft_token_ids: Tensor, target_logits: Tensor) -> tuple[Tensor, Tensor]:
    target = target_logits.argmax(-1)
    accepted = (draft_token_ids == target[:, :-1]).long().cumprod(1).sum(1)
    return target.masked_fill(torch.arange(target.shape[1]) > accepted[:, None], -1), accepted


def verify_draft_kernel(
    draft_token_ids: Tensor, target_logits: Tensor, bug: bool
) -> tuple[Tensor, Tensor]:
    batch, steps, vocab = target_logits.shape
    assert draft_token_ids.shape == (batch, steps - 1)
    # Argmax in vocabulary tiles; the first maximum wins.
    best, target = target_logits[..., :128].max(-1)
    for v in range(128, vocab, 128):
        value, index = target_logits[..., v : v + 128].max(-1)
        target = torch.where(value > best, index if bug else index + v, target)
        best = torch.maximum(best, value)
    out = torch.full((batch, steps), -1)
    accepted, alive = torch.zeros(batch, dtype=torch.int64), torch.ones(batch, dtype=torch.bool)
    for step in range(steps):
        out[alive, step] = target[alive, step]
        if step < steps - 1:
            alive &= draft_token_ids[:, step] == target[:, step]
            accepted += alive
    return out, accepted


def verify_draft_correct(draft_token_ids: Tensor, target_logits: Tensor) -> tuple[Tensor, Tensor]:
    return verify_draft_kernel(draft_token_ids, target_logits, bug=False)


def verify_draft_faulty(draft_token_ids: Tensor, target_logits: Tensor) -> tuple[Tensor, Tensor]:
    return verify_draft_kernel(draft_token_ids, target_logits, bug=True)


def verify_draft_inputs(batch: int, k: int, vocab: int) -> tuple[Any, ...]:
    logits = torch.randn(batch, k + 1, vocab)
    guesses = torch.randint(0, vocab, (batch, k))
    return torch.where(torch.rand(batch, k) < 0.7, logits[:, :k].argmax(-1), guesses), logits


def verify_draft_example() -> tuple[Any, ...]:
    return verify_draft_inputs(5, 3, 50)


def verify_draft_build(batch: int = 5, k: int = 3, vocab: int = 50) -> tuple[Any, ...]:
    return verify_draft_inputs(batch, k, vocab)


def verify_draft_witness() -> tuple[Any, ...]:
    draft, logits = verify_draft_inputs(5, 3, 300)
    logits[0, 0, 200] = 10.0
    return draft, logits


ENTRIES: list[Entry] = [
    Entry(
        "conv_update",
        conv_update_reference,
        conv_update_correct,
        conv_update_faulty,
        conv_update_example,
        conv_update_build,
        conv_update_witness,
        "taps read from the start of the state (a state longer than width - 1)",
    ),
    Entry(
        "conv_prefill",
        conv_prefill_reference,
        conv_prefill_correct,
        conv_prefill_faulty,
        conv_prefill_example,
        conv_prefill_build,
        conv_prefill_witness,
        "a sequence shorter than width - 1 zero-fills its state and loses the initial one",
    ),
    Entry(
        "ssm_update",
        ssm_update_reference,
        ssm_update_correct,
        ssm_update_faulty,
        ssm_update_example,
        ssm_update_build,
        ssm_update_witness,
        "softplus has no threshold and overflows (dt over 88)",
    ),
    Entry(
        "add_lora",
        add_lora_reference,
        add_lora_correct,
        add_lora_faulty,
        add_lora_example,
        add_lora_build,
        add_lora_witness,
        "the grid has no room for the -1 segment (all adapters active, and a token with none)",
    ),
    Entry(
        "penalties",
        penalties_reference,
        penalties_correct,
        penalties_faulty,
        penalties_example,
        penalties_build,
        penalties_witness,
        "the histogram add is not atomic, so a repeated token counts once",
    ),
    Entry(
        "verify_draft",
        verify_draft_reference,
        verify_draft_correct,
        verify_draft_faulty,
        verify_draft_example,
        verify_draft_build,
        verify_draft_witness,
        "the argmax index lacks its tile's offset (a vocabulary over 128)",
    ),
]
