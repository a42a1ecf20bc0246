"""A sampler, each draw of which has to lie within its filters. Reproducers carry a copy."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ...backends.convention import Misfit
from ...faults import Kind
from .function import FunctionSolution
from .interface import Interface

NUCLEUS_SLACK = 0.05  # the mass beyond top_p that the benchmark admits
_ROUNDING = 1e-4  # of a cumulative probability
_UNNORMALISED = 0.02  # a row whose sum is further from 1 is not judged
_MOST_ROWS = 16  # of one call, whose filters are worked out


@dataclasses.dataclass(eq=False, kw_only=True)
class SamplingSolution(FunctionSolution):
    CARRIED: ClassVar[tuple[str, ...]] = (*FunctionSolution.CARRIED, __name__)

    filters: Sequence[str]  # of top_k and top_p

    def __call__(self, *arguments: Any) -> Any:
        import torch

        interface = Interface(*self.interface)
        inputs = dict(zip(interface.inputs, arguments, strict=True))
        results = super().__call__(*arguments)
        samples = next(iter(results.values()))
        self.repeated_itself = False
        probs, (_, dtype) = inputs["probs"], next(iter(interface.outputs.values()))
        if not isinstance(samples, torch.Tensor) or samples.shape != probs.shape[:1]:
            raise Misfit(f"did not return one sample for each of its {len(probs)} rows")
        if samples.dtype != getattr(torch, dtype):
            raise Misfit(f"returned {samples.dtype}, where the definition has {dtype}", Kind.DTYPE)
        is_valid = (probs >= 0).all(-1) & ((probs.float().sum(-1) - 1).abs() < _UNNORMALISED)
        rows = is_valid.nonzero().flatten().tolist()
        drawn = probs.gather(1, samples.long().clamp(0, probs.shape[1] - 1)[:, None])[:, 0]
        is_impossible = is_valid & ((samples < 0) | (samples >= probs.shape[1]) | (drawn == 0))
        spread = rows[:: -(len(rows) // _MOST_ROWS + 1)]
        for row in [
            *is_impossible.nonzero().flatten()[:1].tolist(),
            *(spread if self.filters else ()),
        ]:
            self._require_allowed(inputs, row, samples[row : row + 1])
        return results

    def _require_allowed(self, inputs: Mapping[str, Any], row: int, samples: Any) -> None:
        probs = inputs["probs"][row].double()
        ranked = probs.sort(descending=True).values
        least = ranked[max(self._kept_counts(inputs, row, ranked)) - 1]
        for token in samples.unique().tolist():
            drew = f"drew token {token} for row {row}"
            if not 0 <= token < len(probs):
                raise Misfit(f"{drew}, and there are {len(probs)}", Kind.VALUE)
            if probs[token] == 0:
                raise Misfit(f"{drew}, whose probability is 0", Kind.VALUE)
            if probs[token] < least:
                rank, rule = int((probs > probs[token]).sum()) + 1, " and ".join(self.filters)
                raise Misfit(f"{drew}, of rank {rank}, which is outside its {rule}", Kind.VALUE)

    def _kept_counts(self, inputs: Mapping[str, Any], row: int, ranked: Any) -> set[int]:
        """How many of the likeliest tokens are kept, in each accepted reading of the filters."""

        def given(name: str, otherwise: float) -> float:
            value: Any = inputs[name] if name in self.filters else otherwise
            return float(value[row] if getattr(value, "ndim", 0) else value)

        top_k, top_p = given("top_k", 0), given("top_p", 1)
        most = int(top_k) if 0 < top_k < len(ranked) else len(ranked)
        counts = {most} if not 0 < top_p < 1 else set()
        mass = ranked.cumsum(0) / ranked.sum()
        if top_p < 1:
            counts.add(max(int((mass <= top_p + NUCLEUS_SLACK).sum()), 1))
            # top_p is of the whole row, or of what top_k has left.
            for total in (1, float(mass[most - 1])):
                ends = (top_p * total - _ROUNDING, top_p * total + _ROUNDING)
                counts |= {int((mass < end).sum()) + 1 for end in ends}
        counts = {min(count, most) for count in counts}
        return counts | {int((ranked >= ranked[count - 1]).sum()) for count in counts}
