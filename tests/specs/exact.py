"""The operators in mpmath, one scalar at a time, on nested lists.

They follow the formulas as stated and share nothing with the specs. mpmath's exponent has no
limit, so nothing here subtracts a maximum unless the formula's result needs one.
"""

from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np
from mpmath import MPContext

mp = MPContext()
mp.dps = 60


def evaluate(formula, *args):
    """Call `formula` with each float array as nested lists of mpmath numbers."""

    def lift(value):
        if isinstance(value, np.ndarray):
            return lift(value.tolist())
        if isinstance(value, list):
            return [lift(item) for item in value]
        return mp.mpf(value) if isinstance(value, float) else value

    return formula(*map(lift, args))


def each_row(formula, count=1):
    """`formula` for one row, extended to a leading axis on its first `count` arguments."""

    def for_all_rows(*args):
        results = [formula(*row, *args[count:]) for row in zip(*args[:count], strict=True)]
        return tuple(zip(*results, strict=True)) if isinstance(results[0], tuple) else results

    return for_all_rows


def mean(x):
    return mp.fsum(x) / len(x)


def softmax(x):
    total = mp.fsum(map(mp.exp, x))
    return [mp.exp(value) / total for value in x]


def logsumexp(x):
    return mp.log(mp.fsum(map(mp.exp, x)))


def log_softmax(x):
    return [mp.log(probability) for probability in softmax(x)]


def cumsum(x):
    return list(accumulate(Fraction(float(value)) for value in x))


def rms_norm(x, weight, eps):
    rms = mp.sqrt(mean([value**2 for value in x]) + eps)
    return [value / rms * w for value, w in zip(x, weight, strict=True)]


def layer_norm(x, weight, bias, eps):
    centre = mean(x)
    scaled = rms_norm([value - centre for value in x], weight, eps)
    return [value + b for value, b in zip(scaled, bias, strict=True)]


def gelu(x):
    return [value * mp.ncdf(value) for value in x]


def matmul(a_row, b):
    return [mp.fdot(a_row, column) for column in zip(*b, strict=True)]


def softmax_backward(y, dy):
    """The product of dy with softmax's Jacobian, whose entries are y_i (delta_ij - y_j)."""
    return [
        mp.fdot(dy, [y_i * ((i == j) - y_j) for i, y_i in enumerate(y)]) for j, y_j in enumerate(y)
    ]


def online_softmax_step(scores, running_max, running_sum, scale):
    new_max = max(running_max, *(scale * score for score in scores))
    if new_max == -mp.inf:
        return [0] * len(scores), new_max, running_sum, 1
    weights = [mp.exp(scale * score - new_max) for score in scores]
    rescale = mp.exp(running_max - new_max)
    return weights, new_max, rescale * running_sum + mp.fsum(weights), rescale


def pasa_step(x, in_max, in_sum, in_mean, alpha, t, update, grouping):
    block, s = len(x) // 8, alpha / (1 - alpha)

    def group(c):
        if grouping == "blocks":
            return c // block
        return c // 64 if c < 512 else c % 64 // 8

    local = [mp.fsum(v for c, v in enumerate(x) if group(c) == j) / block for j in range(8)]
    whole = mean(x)
    y = [v - s * (whole - local[c // block]) for c, v in enumerate(x)]
    if not update:
        peak = max(y)
        dst = [mp.exp(v - peak) for v in y]
        return dst, peak, mp.fsum(dst), whole, 1
    new_mean = (whole + (t - 1) * in_mean) / t
    current, previous = s * (whole - new_mean), s * (in_mean - new_mean)
    peak = max(max(y) + current, in_max + previous)
    dst = [mp.exp(v + current - peak) for v in y]
    exp_max = mp.exp(in_max + previous - peak)
    return dst, peak, exp_max * in_sum + mp.fsum(dst), new_mean, exp_max


def weighted_mean(scores, values, width):
    return matmul(softmax(scores), values) if scores else [0] * width


def csr_attention(row_ptr, col_idx, edge_scores, node_value):
    return [
        weighted_mean(edge_scores[a:b], [node_value[c] for c in col_idx[a:b]], len(node_value[0]))
        for a, b in pairwise(row_ptr)
    ]


def attend(query, index, q_len, keys, values, scale, causal):
    seen = [j for j in range(len(keys)) if not causal or j <= index + len(keys) - q_len]
    scores = [scale * mp.fdot(query, keys[j]) for j in seen]
    return weighted_mean(scores, [values[j] for j in seen], len(query))


def attention(q, k, v, scale, causal):
    """One batch entry."""
    group = len(q) // len(k)
    return [
        [
            attend(query, i, len(head), k[h // group], v[h // group], scale, causal)
            for i, query in enumerate(head)
        ]
        for h, head in enumerate(q)
    ]


def masked_attention(q, k, v, scale, mask, span, softcap):
    """One batch entry."""

    def sees(p, j):
        return {
            "none": True,
            "causal": j <= p,
            "sliding": p - span < j <= p,
            "chunked": j <= p and j // span == p // span,
        }[mask]

    def one_query(query, p, keys, values):
        seen = [j for j in range(len(keys)) if sees(p, j)]
        scores = [scale * mp.fdot(query, keys[j]) for j in seen]
        if softcap > 0:
            scores = [softcap * mp.tanh(score / softcap) for score in scores]
        return weighted_mean(scores, [values[j] for j in seen], len(query)), logsumexp(scores)

    def one_head(queries, keys, values):
        positions = range(len(keys) - len(queries), len(keys))
        return each_row(one_query, 2)(queries, positions, keys, values)

    kv_heads = [h // (len(q) // len(k)) for h in range(len(q))]
    return each_row(one_head, 3)(q, [k[h] for h in kv_heads], [v[h] for h in kv_heads])


def paged_attention(q, q_offsets, k_pages, v_pages, page_table, kv_lens, scale, causal):
    page_size, group = len(k_pages[0]), len(q[0]) // len(k_pages[0][0])

    def cached(pages, seq, h):
        slots = (divmod(j, page_size) for j in range(kv_lens[seq]))
        return [pages[page_table[seq][page]][slot][h // group] for page, slot in slots]

    return [
        [
            attend(query, i, b - a, cached(k_pages, seq, h), cached(v_pages, seq, h), scale, causal)
            for h, query in enumerate(token)
        ]
        for seq, (a, b) in enumerate(pairwise(q_offsets))
        for i, token in enumerate(q[a:b])
    ]
