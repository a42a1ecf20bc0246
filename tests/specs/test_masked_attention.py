"""The cases that `masked_attention` draws expose the mistakes that are made in such kernels."""

import numpy as np
import pytest

import diffcheck


def kernel(q, k, v, scale, mask, span, softcap, *, fault):
    """Untiled float32 attention, which is correct while `fault` is None."""
    q_len, kv_len, dtype = q.shape[2], k.shape[2], q.dtype
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1).astype(np.float32) for x in (k, v))
    i, j = np.ogrid[:q_len, :kv_len]
    p = i + kv_len - q_len
    reach = span + {"window_short": -1, "window_long": 1}.get(fault, 0)
    into_chunk = (i if fault == "chunk_by_index" else p) % span
    earliest = {"sliding": p - reach + 1, "chunked": p - into_chunk}.get(mask, 0)
    visible = ((earliest <= j) & (j <= p)) | (mask == "none")
    blind = ~visible.any(axis=1, keepdims=True)

    def capped(x):
        return softcap * np.tanh(x / softcap) if softcap else x

    with np.errstate(all="ignore"):
        scores = scale * (q.astype(np.float32) @ k.swapaxes(2, 3))
        if fault == "cap_after_mask":
            scores = capped(np.where(visible, scores, -np.inf))
        elif fault == "finite_mask":
            scores = np.where(visible, capped(scores), -1e9)
        else:
            scores = np.where(visible, capped(scores), -np.inf)
        peak = scores.max(axis=-1, keepdims=True)
        weights = np.exp(scores - peak)
        total = weights.sum(axis=-1, keepdims=True)
        out = weights @ v / total
        if fault == "stale_max":
            # A lazy max stays at the first tile's until a weight would pass 256.
            early = scores[..., :16].max(axis=-1, keepdims=True)
            peak = np.where(peak - early < np.log(256), early, peak)
        lse = np.log(total) + (0 if fault == "lse_without_max" else peak)
        lse /= np.log(np.float32(2)) if fault == "lse_base_two" else 1
    return np.where(blind, 0, out).astype(dtype), np.where(blind, -np.inf, lse)[..., 0]


def check(fault, **settings):
    return diffcheck.check(
        "masked_attention",
        kernel,
        config={"fault": [fault]},
        dtypes=["bfloat16"],  # the bluntest tolerance
        in_process=True,
        state_dir=None,
        shrink_seconds=0.001,
        stop_at_first=True,
        **settings,
    )


def test_the_kernel_holds_without_a_fault():
    assert check(None, examples=40).passed


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("window_short", "mask='sliding'"),
        ("window_long", "the spec's span includes that one"),
        ("chunk_by_index", "mask='chunked'"),
        ("cap_after_mask", "out["),
        ("finite_mask", "range of the values"),
        ("lse_base_two", "logarithm to base 2"),
        ("lse_without_max", "lse["),
        ("stale_max", "lse["),
    ],
)
def test_a_planted_fault_is_caught(fault, said):
    report = check(fault)
    assert report.failures
    assert said in " ".join(str(report).split())
