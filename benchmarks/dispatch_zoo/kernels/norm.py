"""RMS norm and layer norm."""

from collections.abc import Callable

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from .common import cdiv, load_rows, normal, round_up, row_count, store, wide
from .entry import twin


def _rstd(data: np.ndarray, eps: float, width: int | None = None) -> np.ndarray:
    squares = (data * data).sum(axis=-1, keepdims=True)
    return 1 / np.sqrt(squares / (width or data.shape[-1]) + eps)


def _rms(x: np.ndarray, weight: np.ndarray, eps: float, width: int | None = None) -> np.ndarray:
    data = load_rows(x)
    return store(data * _rstd(data, eps, width) * wide(weight), x)


# Hidden size to threads, each of which loads vectors of 8.
HIDDEN_THREADS = {768: 96, 1024: 128, 2048: 256, 3072: 128, 3584: 256, 4096: 256, 5120: 320}


def padded_hidden_size(
    x: np.ndarray, weight: np.ndarray, eps: float, *, fixed: bool = False
) -> np.ndarray:
    n = x.shape[-1]
    threads = HIDDEN_THREADS.get(n)
    if threads is None or row_count(x) < 5:
        return _rms(x, weight, eps)
    return _rms(x, weight, eps, n if fixed else round_up(n, threads * 8))


def _specialise(eps: float = 1e-6) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    def launch(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return _rms(x, weight, eps)

    return launch


def baked_epsilon(
    x: np.ndarray, weight: np.ndarray, eps: float, *, fixed: bool = False
) -> np.ndarray:
    vectors, rest = divmod(x.shape[-1], 128)
    if rest == 0 and 5 <= vectors <= 40 and x.flags.c_contiguous:
        launch = _specialise(eps) if fixed else _specialise()
        return launch(x, weight)
    return _rms(x, weight, eps)


def staged_weight_stride(
    x: np.ndarray, weight: np.ndarray, eps: float, *, fixed: bool = False
) -> np.ndarray:
    worth_staging = row_count(x) >= 3 * 76 and 96 <= weight.nbytes <= 6 * 1024
    if worth_staging and weight.strides[0] > 0:
        step = weight.strides[0] if fixed else weight.itemsize
        weight = as_strided(weight, weight.shape, (step,))
    return _rms(x, weight, eps)


HEADS_PER_BLOCK = 4


def per_head_remainder(
    x: np.ndarray, weight: np.ndarray, eps: float, *, fixed: bool = False
) -> np.ndarray:
    if x.ndim < 3 or x.shape[-1] not in (64, 96, 128, 256) or x.shape[-2] < 2 * HEADS_PER_BLOCK:
        return _rms(x, weight, eps)
    data = wide(x)
    rstd = _rstd(data, eps)
    left = x.shape[-2] % HEADS_PER_BLOCK
    if left and not fixed:
        rstd[..., -left:, :] = rstd[..., :left, :]
    return store(data * rstd * wide(weight), x)


def _normalised(data: np.ndarray, eps: float) -> np.ndarray:
    centred = data - data.sum(axis=1, keepdims=True) / max(data.shape[1], 1)
    return centred * _rstd(centred, eps)


def _affine(y: np.ndarray, weight: np.ndarray, bias: np.ndarray, like: np.ndarray) -> np.ndarray:
    return store(y * wide(weight) + wide(bias), like)


L2_BYTES = 768 * 1024


def streaming_variance(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, *, fixed: bool = False
) -> np.ndarray:
    data = load_rows(x)
    if x.nbytes <= L2_BYTES or x.shape[-1] < 1100:  # a second pass would hit the cache
        return _affine(_normalised(data, eps), weight, bias, x)
    mean = data.mean(axis=1, keepdims=True)
    if fixed:
        variance = data.var(axis=1, keepdims=True)
    else:
        squares = (data * data).mean(axis=1, keepdims=True).astype(np.float32)
        variance = wide(np.maximum(squares - mean.astype(np.float32) ** 2, 0))
    return _affine((data - mean) / np.sqrt(variance + eps), weight, bias, x)


def cluster_merge(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, *, fixed: bool = False
) -> np.ndarray:
    data = load_rows(x)
    rows, n = data.shape
    cluster = min(n // 3000, 8)
    if cluster < 3 or rows * cluster > 66:
        return _affine(_normalised(data, eps), weight, bias, x)
    mean = data.mean(axis=1, keepdims=True)
    m2 = np.zeros_like(mean)
    for part in np.array_split(data, cluster, axis=1):
        local = part.mean(axis=1, keepdims=True)
        m2 += ((part - local) ** 2).sum(axis=1, keepdims=True)
        m2 += (local - mean) ** 2 * (part.shape[1] if fixed else 1)
    return _affine((data - mean) / np.sqrt(m2 / n + eps), weight, bias, x)


MAX_GRID_Y = 2**16 - 1


def folded_grid(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, *, fixed: bool = False
) -> np.ndarray:
    rows, n = row_count(x), x.shape[-1]
    y = _affine(_normalised(load_rows(x), eps), weight, bias, x).reshape(rows, n)
    if n > 4 and rows > MAX_GRID_Y:  # narrower rows take a thread each, on a flat grid
        grid_z = cdiv(rows, MAX_GRID_Y)
        grid_y = cdiv(rows, grid_z) if fixed else rows // grid_z
        y[grid_y * grid_z :] = 0
    return y.reshape(x.shape)


def half_vector_bias(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, *, fixed: bool = False
) -> np.ndarray:
    n, vector = x.shape[-1], 16 // x.itemsize
    y, shift = _normalised(load_rows(x), eps), wide(bias)
    if n % 4 == 0 and n >= 60 * vector and row_count(x) > 1 and not fixed:
        shift[n // vector * vector :] = 0
    return _affine(y, weight, shift, x)


def _with_affine(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    return x, np.ones(x.shape[-1], x.dtype), np.full(x.shape[-1], 2, x.dtype), 1e-5


ENTRIES = [
    twin(
        "rms_norm",
        padded_hidden_size,
        "The mean divides by the padded width, which differs only for the hidden size 3,584 "
        "with 5 or more rows.",
        lambda: (normal(5, 3584), normal(3584, seed=1), 1e-5),
    ),
    twin(
        "rms_norm",
        baked_epsilon,
        "The specialised kernel keeps its default eps, for contiguous input with n a multiple "
        "of 128 from 640 to 5,120, another eps, and values small enough for it to matter.",
        lambda: (normal(1, 640) / 100, normal(640, seed=1), 1e-3),
    ),
    twin(
        "rms_norm",
        staged_weight_stride,
        "The weight is staged as if dense, with a stepped weight, 228 or more rows and n from "
        "24 to 1,536.",
        lambda: (normal(228, 24), normal(48, seed=1)[::2], 1e-5),
    ),
    twin(
        "rms_norm",
        per_head_remainder,
        "Heads left over from blocks of 4 take the first heads' statistics, with three or more "
        "axes, n of 64, 96, 128 or 256, and over 8 heads that are no multiple of 4.",
        lambda: (normal(1, 9, 64) * normal(9, 1, seed=2), normal(64, seed=1), 1e-5),
    ),
    twin(
        "layer_norm",
        streaming_variance,
        "The streaming kernel takes the variance as E[x^2] - E[x]^2 in float32, with over "
        "768 KiB of input, n >= 1,100 and a mean far above the spread.",
        lambda: _with_affine(normal(179, 1100) + 3000),
    ),
    twin(
        "layer_norm",
        cluster_merge,
        "Merging a cluster's moments leaves the count out of the term between means, with "
        "n >= 9,000, few rows (22 at most) and a mean that drifts along the row.",
        lambda: _with_affine(normal(1, 9000) + np.linspace(-4, 4, 9000, dtype=np.float32)),
    ),
    twin(
        "layer_norm",
        folded_grid,
        "Folding the rows over two grid axes rounds down, with n > 4 and over 65,535 rows that "
        "the number of folds does not divide.",
        lambda: _with_affine(normal(65537, 5)),
    ),
    twin(
        "layer_norm",
        half_vector_bias,
        "The half vector at a row's end gets no bias, for 16-bit input with several rows and "
        "n >= 484 that leaves 4 when divided by 8.",
        lambda: _with_affine(normal(2, 484, dtype=ml_dtypes.bfloat16)),
        dtypes=("bfloat16", "float32"),
    ),
]
