"""The error that a kernel really has, which a pass alone does not tell."""

from collections import defaultdict

import numpy as np

from ..dtypes import FLOATS
from ..model import Verdict
from ..oracle.agreement import nearest_of
from ..oracle.sharpness import sample_positions

_FEWEST = 8  # elements, below which a result is too often exact by luck


class MeasuredError:
    def __init__(self) -> None:
        # By output, for each case: the relative error, and the largest share of the tolerance
        self._cases: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)

    def add(self, verdict: Verdict) -> None:
        if not verdict.passed or verdict.expectation.is_plain or verdict.is_as_kept:
            return
        for expected, whole in zip(verdict.expectation.outputs, verdict.outputs, strict=False):
            if expected.dtype not in FLOATS or whole.shape != expected.value.shape:
                continue
            kept, expected = sample_positions(whole.size), nearest_of(expected, whole)
            value, tolerance, got = (x.reshape(-1)[kept] for x in (*expected[2:4], whole))
            error = np.abs(got.astype(np.float64) - value)
            counted = np.isfinite(error) & (tolerance > 0) & (tolerance < np.abs(value))
            if np.count_nonzero(counted) >= min(_FEWEST, whole.size) > 0:
                relative = np.linalg.norm(error[counted] / value[counted]) / counted.sum() ** 0.5
                share = (error[counted] / tolerance[counted]).max()
                self._cases[expected.name].append((relative, share))

    def summary(self) -> dict[str, dict[str, float]]:
        def figures(cases: np.ndarray) -> dict[str, float]:
            typical, worst = np.median(cases[:, 0]), cases[:, 1].max()
            return {"typical": float(f"{typical:.3g}"), "of_tolerance": float(f"{worst:.3g}")}

        return {name: figures(np.array(cases)) for name, cases in self._cases.items()}
