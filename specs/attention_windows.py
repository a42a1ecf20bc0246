"""Attention in which each query sees one run of keys, as it does under all the bundled masks."""

import numpy as np

from diffcheck import rounded, shift

SCORES_AT_ONCE = 2**17  # queries are independent, so taking a few at a time only bounds memory

# Each query's first and last key. Both ascend, and a last key below 0 means no key.
Windows = tuple[np.ndarray, np.ndarray]


def attend_within(
    windows: Windows, q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, softcap: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The output, and the log-sum-exp of each query's visible scores."""
    (batch, q_heads, q_len, head_dim), (kv_heads, kv_len) = q.shape, k.shape[1:3]
    first, last = windows
    # Query head h uses kv head h // group.
    grouped = q.reshape(batch, kv_heads, q_heads // kv_heads, q_len, head_dim)
    keys, values = np.swapaxes(k, -1, -2)[:, :, None], v[:, :, None]
    # A query that sees no key keeps these.
    out, lse = np.zeros_like(grouped), np.full_like(grouped[..., :1], -np.inf)
    # Each turn reads all keys, so over long ones it takes enough queries to be worth that.
    step = max(SCORES_AT_ONCE // max(batch * q_heads * kv_len, 1), 1)
    step = max(step, min(head_dim, 8 * step))
    for start in range(np.count_nonzero(last < 0), q_len, step):
        rows, key = slice(start, start + step), np.arange(kv_len)
        queries = rounded(grouped[..., rows, :], "query", relative_to=1 / (scale or 1))
        scores = rounded(scale * rounded(queries @ keys, "scores"), "scores")
        if softcap > 0:
            scores = rounded(softcap * np.tanh(scores / softcap), "scores")
        visible = (first[rows, None] <= key) & (key <= last[rows, None])
        if not visible.all():
            scores = np.where(visible, scores, -np.inf)
        peak = shift(scores.max(axis=-1, keepdims=True))
        weights = np.exp(scores - peak)
        total = rounded(weights, "lse_weights").sum(axis=-1, keepdims=True)
        weights = rounded(weights, "weights", default=True, relative_to=total)
        out[..., rows, :] = weights @ values / weights.sum(axis=-1, keepdims=True)
        lse[..., rows, :] = peak + np.log(total)
    return out.reshape(q.shape), lse.reshape(q.shape[:-1])


def among_values(
    windows: Windows,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    out: np.ndarray,
    slack: np.ndarray,
) -> np.ndarray:
    """Where `out` is within the range of its window's values, or need not be."""
    low, high = (
        np.repeat(_reduced(extreme, v, windows), q.shape[1] // v.shape[1], axis=1)
        for extreme in (np.minimum, np.maximum)
    )
    finite = np.isfinite(q).all(axis=-1, keepdims=True) & np.isfinite(k.sum() + v.sum())
    within = (out + slack >= low) & (out - slack <= high)
    return within | ~finite | (windows[1] < 0)[:, None]


def _reduced(extreme: np.ufunc, v: np.ndarray, windows: Windows) -> np.ndarray:
    first, last = (keys.clip(0) for keys in windows)
    if not first.any():
        # All queries see the keys up to the first one's last, which need no slow scan.
        shared = last[0] if last.size else 0
        common = extreme.reduce(v[:, :, : shared + 1], axis=2, keepdims=True)
        further = np.concatenate([common, v[:, :, shared + 1 :]], axis=2)
        return extreme.accumulate(further, axis=2)[:, :, last - shared]
    # reduceat stops short of each second bound, which may be kv_len, so the last key comes apart.
    before_last = extreme.reduceat(v, np.column_stack([first, last]).ravel(), axis=2)[:, :, ::2]
    return extreme(before_last, v[:, :, last])
