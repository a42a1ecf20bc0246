"""RMS norm and layer norm."""

from typing import NamedTuple

import numpy as np

from .common import Array, cdiv, entry, normal, store, wide


@np.errstate(all="ignore")
def _scaled(x: Array, mean_square: Array, weight: Array, eps: float) -> Array:
    return store(wide(x) / np.sqrt(mean_square + eps) * wide(weight), x)


@np.errstate(all="ignore")
def _mean_square(x: Array) -> Array:
    return np.square(wide(x)).sum(axis=1, keepdims=True) / x.shape[1]


def _rms_norm(x: Array, weight: Array, eps: float) -> Array:
    return _scaled(x, _mean_square(x), weight, eps)


@np.errstate(all="ignore")
def _moments(x: Array) -> tuple[Array, Array]:
    z = wide(x)
    mean = z.sum(axis=1, keepdims=True) / x.shape[1]
    return mean, _mean_square(z - mean)


@np.errstate(all="ignore")
def _affine(x: Array, mean: Array, deviation: Array, weight: Array, bias: Array) -> Array:
    return store((wide(x) - mean) / deviation * wide(weight) + wide(bias), x)


def _layer_norm(x: Array, weight: Array, bias: Array, eps: float) -> Array:
    mean, variance = _moments(x)
    return _affine(x, mean, np.sqrt(variance + eps), weight, bias)


class Launch(NamedTuple):
    threads: int
    vectors: int


# By hidden size: the launch for decoding, then the one for prefill.
TUNED = {
    2048: (Launch(256, 1), Launch(128, 2)),
    2560: (Launch(320, 1), Launch(160, 2)),
    3584: (Launch(448, 1), Launch(128, 3)),
    4096: (Launch(512, 1), Launch(128, 4)),
    5120: (Launch(640, 1), Launch(128, 5)),
}
DECODE_ROWS = 24


def rms_norm_tuned_table(x: Array, weight: Array, eps: float, fixed: bool = False) -> Array:
    rows, n = x.shape
    if n not in TUNED:
        return _rms_norm(x, weight, eps)
    launch = TUNED[n][rows > DECODE_ROWS]
    vectors = cdiv(n, 8 * launch.threads) if fixed else launch.vectors
    covered = min(n, 8 * launch.threads * vectors)
    return _scaled(x, _mean_square(x[:, :covered]) * (covered / n), weight, eps)


PREBUILT_EPS = 1e-5


def rms_norm_prebuilt(x: Array, weight: Array, eps: float, fixed: bool = False) -> Array:
    rows, n = x.shape
    same_eps = eps == PREBUILT_EPS if fixed else abs(eps - PREBUILT_EPS) < 1e-4
    if same_eps and n % 96 == 0 and rows >= 14:
        return _rms_norm(x, weight, PREBUILT_EPS)
    return _rms_norm(x, weight, eps)


def _stages_weight(rows: int, n: int, itemsize: int, budget: int = 44 * 1024) -> bool:
    """Shared memory pays only if many rows reuse a weight too large for registers."""
    return rows >= 56 and 1500 < n * itemsize <= budget


def rms_norm_staged_weight(x: Array, weight: Array, eps: float, fixed: bool = False) -> Array:
    rows, n = x.shape
    if _stages_weight(rows, n, x.itemsize) and weight.strides[0] > 0:
        step = weight.strides[0] if fixed else weight.itemsize
        raw = np.lib.stride_tricks.as_strided(weight.view(f"u{weight.itemsize}"), (n,), (step,))
        weight = raw.view(weight.dtype)
    return _rms_norm(x, weight, eps)


@np.errstate(all="ignore")
def rms_norm_half_pairs(x: Array, weight: Array, eps: float, fixed: bool = False) -> Array:
    rows, n = x.shape
    per_head = n in (64, 80, 96, 128) and rows > 4 * n
    if not per_head or x.dtype != np.float16:
        return _rms_norm(x, weight, eps)
    squares = np.square(wide(x) if fixed else x)
    return _scaled(x, wide(squares).mean(axis=1, keepdims=True), weight, eps)


CLUSTER_COLUMNS = 3 * 1280


@np.errstate(all="ignore")
def layer_norm_cluster(
    x: Array, weight: Array, bias: Array, eps: float, fixed: bool = False
) -> Array:
    rows, n = x.shape
    blocks = cdiv(n, CLUSTER_COLUMNS)
    if not (3 <= blocks <= 8 and 20 <= rows * blocks <= 132):
        return _layer_norm(x, weight, bias, eps)
    chunks = np.array_split(x, blocks, axis=1)
    shares = np.array([chunk.shape[1] / n for chunk in chunks])[:, None, None]
    means, variances = (np.stack(part) for part in zip(*map(_moments, chunks), strict=True))
    mean, variance = (shares * means).sum(axis=0), (shares * variances).sum(axis=0)
    if fixed:
        variance += (shares * np.square(means - mean)).sum(axis=0)
    return _affine(x, mean, np.sqrt(variance + eps), weight, bias)


def layer_norm_fused_epilogue(
    x: Array, weight: Array, bias: Array, eps: float, fixed: bool = False
) -> Array:
    rows, n = x.shape
    if min(rows, n) < 72 or n % 4:
        return _layer_norm(x, weight, bias, eps)
    per_row = not fixed and len(bias) == rows
    return _layer_norm(x, weight, bias[:, None] if per_row else bias, eps)


class NarrowRows:
    rows_per_block = 28
    least_blocks = 46
    widest = 112

    def accepts(self, rows: int, n: int) -> bool:
        return 12 <= n <= self.widest and rows // self.rows_per_block >= self.least_blocks


NARROW = NarrowRows()


def layer_norm_narrow(
    x: Array, weight: Array, bias: Array, eps: float, fixed: bool = False
) -> Array:
    if not NARROW.accepts(*x.shape):
        return _layer_norm(x, weight, bias, eps)
    mean, variance = _moments(x)
    floored = variance + eps if fixed else np.maximum(variance, eps)
    return _affine(x, mean, np.sqrt(floored), weight, bias)


REGISTER_WIDTHS = range(640, 1665, 128)


@np.errstate(all="ignore")
def layer_norm_single_pass(
    x: Array, weight: Array, bias: Array, eps: float, fixed: bool = False
) -> Array:
    rows, n = x.shape
    if n not in REGISTER_WIDTHS or rows < 75:
        return _layer_norm(x, weight, bias, eps)
    mean, variance = _moments(x)
    if not fixed:
        z = x.astype(np.float32)
        raw = np.square(z).mean(axis=1, keepdims=True) - np.square(z.mean(axis=1, keepdims=True))
        variance = np.maximum(wide(raw), 0.0)
    return _affine(x, mean, np.sqrt(variance + eps), weight, bias)


def _rms_args(x: Array, eps: float = 1e-5) -> tuple[Array, Array, float]:
    return x, store(normal(x.shape[1]), x), eps


def _layer_args(x: Array, eps: float = 1e-5) -> tuple[Array, Array, Array, float]:
    return x, normal(x.shape[1]), normal(x.shape[1], seed=1), eps


ENTRIES = [
    entry(
        "rms_norm",
        rms_norm_tuned_table,
        "One tuned launch sums only 3,072 columns: n = 3,584 and more than 24 rows.",
        lambda: _rms_args(normal(25, 3584)),
    ),
    entry(
        "rms_norm",
        rms_norm_prebuilt,
        "A prebuilt eps of 1e-5 stands in for 1e-6: n a multiple of 96, 14 rows or more, and "
        "small values.",
        lambda: _rms_args(normal(14, 192, std=1e-3), 1e-6),
    ),
    entry(
        "rms_norm",
        rms_norm_staged_weight,
        "The weight's stride is ignored: a stepped weight of 1,501 to 45,056 bytes, and 56 rows "
        "or more.",
        lambda: (normal(56, 400), normal(800)[::2], 1e-5),
    ),
    entry(
        "rms_norm",
        rms_norm_half_pairs,
        "Squares overflow float16: n of 64, 80, 96 or 128, over 4 n rows, and a value past 256.",
        lambda: _rms_args(normal(330, 80, std=120.0).astype(np.float16)),
        "float16",
    ),
    entry(
        "layer_norm",
        layer_norm_cluster,
        "The merge omits the variance between blocks: 3 to 8 blocks of up to 3,840 columns, 20 to "
        "132 blocks in all, and a mean that drifts along the row.",
        lambda: _layer_args(normal(7, 8000, mean=np.linspace(-4, 4, 8000))),
    ),
    entry(
        "layer_norm",
        layer_norm_fused_epilogue,
        "The bias's axis is guessed from its length: rows = n >= 72, a multiple of 4.",
        lambda: _layer_args(normal(76, 76)),
    ),
    entry(
        "layer_norm",
        layer_norm_narrow,
        "eps is a floor, not a term: 12 <= n <= 112, 1,288 rows or more, a variance near eps.",
        lambda: _layer_args(normal(1300, 24, std=0.03), 1e-3),
    ),
    entry(
        "layer_norm",
        layer_norm_single_pass,
        "E[x^2] - E[x]^2 cancels: n a multiple of 128 from 640 to 1,664, 75 rows or more, and a "
        "large mean.",
        lambda: _layer_args(normal(77, 768, mean=3000.0)),
    ),
]
