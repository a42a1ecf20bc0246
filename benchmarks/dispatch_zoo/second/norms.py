"""rms_norm and layer_norm."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from .paths import (
    cdiv,
    is_column_major,
    load,
    quiet,
    reread,
    rms_rows,
    round_up,
    row_mean,
    standardised,
    steps,
    store,
)
from .witnesses import entry, normal, with_columns

# The epsilon that each ahead-of-time build was compiled with, by hidden size.
PREBUILT = {896: 1e-6, 2304: 1e-6, 3584: 1e-6, 5120: 1e-5, 7168: 1e-6}


@quiet
def prebuilt_rms_norm(
    x: np.ndarray, weight: np.ndarray, eps: float, fixed: bool = False
) -> np.ndarray:
    tokens, hidden = x.shape
    if tokens >= 10 and hidden in PREBUILT and not (fixed and eps != PREBUILT[hidden]):
        eps = PREBUILT[hidden]
    return store(rms_rows(x, eps) * load(weight), x)


@quiet
def head_rms_norm(x: np.ndarray, weight: np.ndarray, eps: float, fixed: bool = False) -> np.ndarray:
    rows, head_dim = x.shape
    if head_dim in (64, 80, 96, 128) and rows * head_dim >= 72 * 1024:
        (step,) = steps(weight)
        if step > 0:
            weight = reread(weight, step if fixed else 1)
    return store(rms_rows(x, eps) * load(weight), x)


def _packs_halves(x: np.ndarray, threads: int = 160, per_thread: int = 8) -> bool:
    rows, n = x.shape
    return x.dtype == np.float16 and rows > 28 and n >= threads * per_thread and n % per_thread == 0


@quiet
def half2_rms_norm(
    x: np.ndarray, weight: np.ndarray, eps: float, fixed: bool = False
) -> np.ndarray:
    if not _packs_halves(x):
        return store(rms_rows(x, eps) * load(weight), x)
    wide = load(x)
    squares = wide * wide
    if not fixed:
        squares[squares > float(np.finfo(np.float16).max)] = np.inf
    return store(wide / np.sqrt(row_mean(squares) + eps) * load(weight), x)


class GraphedRmsNorm:
    """Replays a captured graph, with the batch padded to the graph's size."""

    min_hidden = 448

    def __init__(self, largest: int = 212, step: int = 24) -> None:
        self.largest = largest
        self.captured = [1, 2, 4, 8, *range(step, largest + 1, step)]

    @quiet
    def forward(
        self, x: np.ndarray, weight: np.ndarray, eps: float, fixed: bool = False
    ) -> np.ndarray:
        tokens, hidden = x.shape
        out = rms_rows(x, eps) * load(weight)
        limit = self.captured[-1] if fixed else self.largest
        if hidden >= self.min_hidden and tokens <= limit:
            graph = min(bisect_left(self.captured, tokens), len(self.captured) - 1)
            out[self.captured[graph] :] = 0
        return store(out, x)


def _affine(y: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return y * load(weight) + load(bias)


@quiet
def register_layer_norm(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, fixed: bool = False
) -> np.ndarray:
    rows, n = x.shape
    per_lane, ragged = divmod(n, 32 * 6)
    if fixed or ragged or not 2 <= per_lane <= 6 or rows < 190:
        return store(_affine(standardised(x, eps), weight, bias), x)
    wide = load(x)
    mean = row_mean(wide)
    first, second = mean.astype(np.float32), row_mean(wide * wide).astype(np.float32)
    variance = np.maximum(second - first * first, 0)
    return store(_affine((wide - mean) / np.sqrt(variance + eps), weight, bias), x)


@dataclass(frozen=True)
class ClusterPlan:
    blocks: int
    span: int

    @classmethod
    def for_shape(cls, rows: int, n: int) -> "ClusterPlan":
        blocks = min(cdiv(n, 4608), 8) if 0 < rows <= 11 else 1
        span = round_up(cdiv(n, blocks), 768) if blocks > 1 else n
        return cls(blocks, span)


@quiet
def cluster_layer_norm(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, fixed: bool = False
) -> np.ndarray:
    n = x.shape[1]
    plan = ClusterPlan.for_shape(*x.shape)
    if plan.blocks <= 1:
        return store(_affine(standardised(x, eps), weight, bias), x)
    wide = load(x)
    mean, m2 = row_mean(wide), np.zeros((len(x), 1))
    for start in range(0, n, plan.span):
        part = wide[:, start : start + plan.span]
        local = row_mean(part)
        m2 += ((part - local) ** 2).sum(axis=-1, keepdims=True)
        m2 += (part.shape[1] if fixed else 1) * (local - mean) ** 2
    return store(_affine((wide - mean) / np.sqrt(m2 / n + eps), weight, bias), x)


INSPECT_PARAMETERS_ABOVE = 150_000  # below this, looking costs more than the affine step


@quiet
def elided_layer_norm(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, fixed: bool = False
) -> np.ndarray:
    y = standardised(x, eps)
    identity = x.size > INSPECT_PARAMETERS_ABOVE and bool((load(weight) == 1).all())
    if identity and not (fixed and load(bias).any()):
        return store(y, x)
    return store(_affine(y, weight, bias), x)


CHANNELS_FIRST = {"min_pixels": 14 * 14, "channel_tile": 320}


@quiet
def channels_first_layer_norm(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, fixed: bool = False
) -> np.ndarray:
    pixels, channels = x.shape
    if is_column_major(x) and pixels >= CHANNELS_FIRST["min_pixels"]:
        tile, lane = np.divmod(np.arange(channels), CHANNELS_FIRST["channel_tile"])
        bias = bias[tile * CHANNELS_FIRST["channel_tile"] + lane if fixed else lane]
    return store(_affine(standardised(x, eps), weight, bias), x)


def _with_parameters(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    return x, normal(x.shape[1], seed=1), normal(x.shape[1], seed=2), 1e-5


ENTRIES = [
    entry(
        "prebuilt_rms_norm",
        "rms_norm",
        prebuilt_rms_norm,
        "the build's eps is used: rows >= 10, n in the table, another eps, small activations",
        lambda: (normal(10, 896, std=0.002), normal(896), 1e-5),
    ),
    entry(
        "head_rms_norm",
        "rms_norm",
        head_rms_norm,
        "the weight's stride is ignored: n in (64, 80, 96, 128), 73728 elements, a stepped weight",
        lambda: (normal(800, 96), normal(192)[::2], 1e-6),
    ),
    entry(
        "half2_rms_norm",
        "rms_norm",
        half2_rms_norm,
        "squares have float16's range: float16, rows > 28, n >= 1280, n % 8 == 0, some |x| >= 256",
        lambda: (
            with_columns(normal(30, 1280, dtype=np.float16), 77, 900.0),
            normal(1280, dtype=np.float16),
            1e-5,
        ),
        ("float16",),
    ),
    entry(
        "graphed_rms_norm",
        "rms_norm",
        GraphedRmsNorm().forward,
        "the largest graph is smaller than the limit: 193 <= rows <= 212, n >= 448",
        lambda: (normal(200, 512), normal(512), 1e-5),
    ),
    entry(
        "register_layer_norm",
        "layer_norm",
        register_layer_norm,
        "variance by E[x^2] - E[x]^2: rows >= 190, n % 192 == 0 in 384..1152, a large mean",
        lambda: _with_parameters(normal(197, 384, mean=3000)),
    ),
    entry(
        "cluster_layer_norm",
        "layer_norm",
        cluster_layer_norm,
        "the merge omits the count on the means' spread: rows <= 11, n > 4608, a drifting mean",
        lambda: _with_parameters(normal(2, 6144) + np.linspace(-5, 5, 6144, dtype=np.float32)),
    ),
    entry(
        "elided_layer_norm",
        "layer_norm",
        elided_layer_norm,
        "the bias is dropped with a unit weight: over 150000 elements, weight all 1, some bias",
        lambda: (normal(200, 768), np.ones(768, np.float32), normal(768), 1e-5),
    ),
    entry(
        "channels_first_layer_norm",
        "layer_norm",
        channels_first_layer_norm,
        "the bias misses the tile's offset: column-major, rows >= 196, n > 320",
        lambda: _with_parameters(normal(384, 196).T),
    ),
]
