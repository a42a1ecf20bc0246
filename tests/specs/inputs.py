"""Small float64 arguments for each operator, built without the package's own generator."""

from itertools import pairwise

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
ALPHAS = [0.0, 0.9375, 0.968994, 0.984497]


def offsets(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def values(rng, *shape):
    return rng.normal(size=shape or rng.integers(1, 9, size=2)) * rng.choice([0.1, 1, 8])


def logits(rng):
    """Rows with offsets at which a plain exp overflows, partly masked but never wholly."""
    x = values(rng)
    x += rng.choice([0, -2000, 2000], size=(len(x), 1))
    masked = rng.random(x.shape) < 0.3
    masked[np.arange(len(x)), rng.integers(x.shape[1], size=len(x))] = False
    return np.where(masked, -np.inf, x)


def norm(rng, vectors):
    x = values(rng)
    return x, *values(rng, vectors, x.shape[1]), float(rng.choice([1e-5, 0.5]))


def matmul(rng):
    m, k, n = rng.integers(1, 7, size=3)
    return values(rng, m, k), values(rng, k, n)


def softmax_backward(rng):
    dy = values(rng)
    return rng.dirichlet(np.ones(dy.shape[1]), size=len(dy)), dy


def online_softmax_step(rng):
    scores = values(rng)
    rows = len(scores)
    scores[rng.random(scores.shape) < rng.random((rows, 1)) * 1.5] = -np.inf
    initial = rng.random(rows) < 0.4
    running_max = np.where(initial, -np.inf, values(rng, rows))
    return scores, running_max, np.where(initial, 0, rng.uniform(1, 9, rows)), rng.uniform(0.1, 2)


def pasa_step(rng):
    x = values(rng, 2, rng.choice([512, 576, 832]))
    state = values(rng, 2), rng.uniform(1, 99, 2), values(rng, 2) / 64
    alpha, grouping = float(rng.choice(ALPHAS)), str(rng.choice(["lanes", "blocks"]))
    return x, *state, alpha, int(rng.integers(1, 6)), bool(rng.random() < 0.7), grouping


def csr_attention(rng):
    rows, sources, features = rng.integers(1, 6, size=3)
    row_ptr = offsets(rng.integers(0, 5, size=rows))
    col_idx = rng.integers(sources, size=row_ptr[-1], dtype=np.int32)
    scores = np.concatenate([values(rng, b - a) + 2000 * (a % 3 - 1) for a, b in pairwise(row_ptr)])
    return row_ptr, col_idx, scores, values(rng, sources, features)


def scale_and_causal(rng):
    return float(rng.choice([0.3, 1.0, 0.0, -0.5])), bool(rng.integers(2))


def attention(rng):
    batch, kv_heads, group, head_dim = rng.integers(1, 4, size=4)
    q_len, kv_len = rng.integers(1, 6, size=2)
    k, v = values(rng, 2, batch, kv_heads, kv_len, head_dim)
    return values(rng, batch, kv_heads * group, q_len, head_dim), k, v, *scale_and_causal(rng)


def masked_attention(rng):
    *arrays, scale, _ = attention(rng)
    mask = str(rng.choice(["none", "causal", "sliding", "chunked"], p=[0.1, 0.1, 0.4, 0.4]))
    return *arrays, scale, mask, int(rng.integers(1, 5)), float(rng.choice([0, 1.5, 30]))


def paged_attention(rng):
    """Shuffled and shared pages, empty sequences, and NaN in each slot that nothing uses."""
    seqs, kv_heads, group, head_dim, page_size, max_pages = rng.integers(1, 4, size=6)
    q_lens = rng.integers(0, 4, size=seqs)
    q_lens[rng.integers(seqs)] += 1
    kv_lens = rng.integers(0, max_pages * page_size + 1, size=seqs, dtype=np.int32)
    page_table = rng.integers(5, size=(seqs, max_pages), dtype=np.int32)
    caches = np.full((2, 5, page_size, kv_heads, head_dim), np.nan)
    for pages, length in zip(page_table, kv_lens, strict=True):
        page, slot = np.divmod(np.arange(length), page_size)
        caches[:, pages[page], slot] = values(rng, 2, length, kv_heads, head_dim)
    q = values(rng, q_lens.sum(), kv_heads * group, head_dim)
    return q, offsets(q_lens), *caches, page_table, kv_lens, *scale_and_causal(rng)
