"""The softmax stage of Modular's depth512 attention: lazy inside attention, eager as a step."""

import numpy as np
from numpy.typing import DTypeLike

from .machine import Core, GlobalTensor
from .row_passes import RowPasses
from .tiling import LOG2_E, safe_shift, tiles

# In powers of two: the max lags until a weight would pass 256, which float16 holds with ease.
RESCALE_THRESHOLD = -8
# A warp has one thread of each of 32 consecutive rows, also where a row has two.
WARP_ROWS = 32


def per_thread(reduction: np.ufunc, tile: np.ndarray, threads: int) -> np.ndarray:
    """`[rows, threads]`: what each thread of a row makes of its own key columns."""
    return reduction.reduce(tile.reshape(len(tile), threads, -1), axis=2)


def exchange(reduction: np.ufunc, partials: np.ndarray) -> np.ndarray:
    """`[rows, 1]`: the value that a row's threads agree on after swapping their partials."""
    return reduction.reduce(partials, axis=1, keepdims=True)


def vote(wishes: np.ndarray) -> np.ndarray:
    """For each row, whether any row of its warp has the wish."""
    rows = np.arange(len(wishes))
    return np.logical_or.reduceat(wishes, rows[::WARP_ROWS])[rows // WARP_ROWS]


class LazySoftmax:
    """The registers of one query tile: a raw max for each row, and a sum for each thread."""

    def __init__(self, rows: int, threads: int, scale: float, dtype: DTypeLike) -> None:
        self._threads = threads
        self._log2_scale = np.array(scale * LOG2_E, dtype)
        self._peak = np.full((rows, 1), -np.inf, dtype)
        self._sums = np.zeros((rows, threads), dtype)

    def advance(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take masked raw scores. Give their weights, and the factor for all earlier ones."""
        old = self._peak
        seen = np.maximum(old, exchange(np.maximum, per_thread(np.maximum, scores, self._threads)))
        self._peak = np.where(vote(self._lag(old, seen) < RESCALE_THRESHOLD), seen, old)
        shift = safe_shift(self._peak)
        rescale = np.exp2(self._lag(old, shift))
        weights = np.exp2(self._exponents(scores, shift))
        self._sums = self._sums * rescale + per_thread(np.add, weights, self._threads)
        return weights, rescale

    def reciprocal(self) -> np.ndarray:
        """One over each row's sum, and 0 for a row that saw no key."""
        total = exchange(np.add, self._sums)
        return np.where(total == 0, 0, 1 / total)

    def log_sum_exp(self) -> np.ndarray:
        """The sum is relative to the lagging max, so that is the one to add, not the true one."""
        return (self._peak * self._log2_scale + np.log2(exchange(np.add, self._sums))) / LOG2_E

    def _exponents(self, scores: np.ndarray, peak: np.ndarray) -> np.ndarray:
        return scores * self._log2_scale - peak * self._log2_scale

    def _lag(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        # The products are rounded as in the weights, so the limit of 256 holds for huge scores.
        return self._exponents(old, new)


class FusedLazySoftmax(LazySoftmax):
    """As shipped, in float32: the max's product is rounded, and a score's is not."""

    def _exponents(self, scores: np.ndarray, peak: np.ndarray) -> np.ndarray:
        exact = scores.astype(np.float64) * self._log2_scale  # 48 bits at most
        return (exact - peak * self._log2_scale).astype(np.float32)

    def _lag(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return (old - new) * self._log2_scale


def eager_step(
    core: Core,
    scores: GlobalTensor,
    running_max: GlobalTensor,
    running_sum: GlobalTensor,
    weights: GlobalTensor,
    new_max: GlobalTensor,
    new_sum: GlobalTensor,
    rescale: GlobalTensor,
    *,
    scale: float,
    tile_rows: int,
    tile_cols: int,
    threads: int,
) -> None:
    """One step whose max always moves, with its state in global memory."""
    passes = RowPasses(core, scores, tile_rows, tile_cols)
    peak, total, factor = (core.allocate((tile_rows,), running_max.dtype) for _ in range(3))
    for block in tiles(core.share(scores.shape[0]), tile_rows):
        core.load(peak, running_max[block])
        core.load(total, running_sum[block])
        raw_peak = passes.column(-np.inf)
        for _, tile in passes.read(scores[block]):
            seen = exchange(np.maximum, per_thread(np.maximum, tile, threads))
            raw_peak = np.maximum(raw_peak, seen)
        moved = np.maximum(peak[:, None], raw_peak * scale)

        # The state is in natural units, so log2(e) comes after the subtraction: folded into the
        # scale, it would overflow on a mask of the most negative float.
        shrink = np.where(moved == -np.inf, 1, np.exp2((peak[:, None] - moved) * LOG2_E))
        shift, added = safe_shift(moved), passes.column(0)
        for span, tile in passes.read(scores[block]):
            unrounded = np.exp2((tile * scale - shift) * LOG2_E)
            added += exchange(np.add, per_thread(np.add, unrounded, threads))
            passes.write(weights[block, span], unrounded)

        # The state is float32 even beside float64 scores, so it is rounded only here.
        peak[:, None] = moved
        total[:, None] = total[:, None] * shrink + added
        factor[:, None] = shrink
        core.store(new_max[block], peak)
        core.store(new_sum[block], total)
        core.store(rescale[block], factor)
