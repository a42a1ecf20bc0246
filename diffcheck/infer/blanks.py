"""Stand-ins for an example's arguments at other sizes, for asking what the reference accepts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..generate import segments
from .replayer import Blank
from .segmentation import COUNTS, Summary

_HEAD = 251  # values of the example that fill a probe


class Blanks(NamedTuple):
    example: Mapping[str, Any]
    given_as: Mapping[str, str]  # for each array that cuts an axis into segments
    summaries: Mapping[str, Summary]
    keep_positive: bool = False

    def array(self, name: str, shape: tuple[int, ...], total: int | None = None) -> Blank:
        """Valid contents for any shape. Segments need their `total`."""
        like = self.example[name]
        if total is not None:
            count = shape[0] - (self.given_as[name] == "bounds")
            lengths = np.diff(np.arange(count + 1) * total // max(count, 1))
            return Blank(shape, segments.encoded(lengths, self.given_as[name]).astype(like.dtype))
        if like.dtype.kind in "iu":
            counts = (
                like.size == 1 or COUNTS.search(name) or (self.keep_positive and like.min() > 0)
            )
            return Blank(shape, np.full(1, bool(counts and like.max() > 0), like.dtype))
        return Blank(shape, like.reshape(-1)[:_HEAD].copy())

    def summed_up(self, arguments: Mapping[str, Any], totals: Mapping[str, int]) -> dict[str, Any]:
        """With the scalars that follow from its arrays."""
        scalars = {}
        for name, summary in self.summaries.items():
            source = arguments[summary.source]
            array = np.resize(source.values, source.shape) if isinstance(source, Blank) else source
            scalars[name] = summary.of(array, totals.get(summary.source, 0))
        return {**arguments, **scalars}
