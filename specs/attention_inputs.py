"""Draws q, k and v together, so that the scores, and not only q and k, reach their extremes."""

import numpy as np

import diffcheck


def related_scores(
    draw: diffcheck.Draw, q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last axis of each array is the head's, and the one before it in k and v is the keys'."""
    rng, head_dim, scale = draw.rng, q.shape[-1], scale or 1.0
    style = rng.random()
    if style < 0.04 and not draw.mild:
        return q, k, _one_sided(v)
    spread = rng.choice([0.3, 1, 1, 3] if draw.mild else [0.1, 1, 1, 3, 3, 10, 40])
    size = (spread / abs(scale) / head_dim**0.5) ** 0.5
    q, k = draw.normal(q.shape) * size, draw.normal(k.shape) * size
    if style < 0.10 and not draw.mild:
        # A large common part, as trained models have: every product has the same sign.
        common = rng.choice([3.0, 30.0, 300.0])
        return q + common * rng.choice([-1, 1]), k + common, _one_sided(v)
    if style < (0.75 if draw.mild else 0.40) or not k.size:
        return q, k, v

    # One channel carries a chosen row of scores, and the others add noise or nothing.
    scores = draw.array(k.shape[:-1], "logits", finite=True) / scale
    scores = scores.clip(-(draw.limit**2), draw.limit**2)
    largest = np.abs(scores).max()
    gain = min(2.0 ** np.ceil(np.log2(max(largest, 1.0)) / 2), draw.limit)
    noise = rng.choice([0.0, 0.0, 0.5 / spread**0.5])
    q, k = q * noise, k * noise
    channel = rng.choice([0, head_dim - 1, int(rng.integers(head_dim))])
    k[..., channel] = scores / gain
    q[..., channel] = gain * rng.choice([1, 1, 1, 1, 0.5, -1], q.shape[:-1])
    return q, k, _one_sided(v) if np.abs(scores.max(axis=-1)).max() > 1e3 else v


def _one_sided(v: np.ndarray) -> np.ndarray:
    """Where only the law can judge, values that exclude 0 leave it something to say."""
    return np.abs(v) + 1
