"""A sampler, which is judged by what it draws and how often. Reproducers carry a copy."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ...backends.convention import Misfit
from ...faults import Kind
from .function import FunctionSolution
from .interface import Interface

_NUCLEUS_SLACK = 0.05  # the mass beyond top_p that the benchmark admits
_ROUNDING = 1e-4  # of a cumulative probability
_UNNORMALISED = 0.02  # a row whose sum is further from 1 is not judged
_MOST_ROWS = 16  # of one call, whose filters are worked out
_DRAWS, _GROUPS = 512, 8
_DRAWN_AT_ONCE = 2**24  # probabilities
_FALSE_ALARM = 1e-10
# The total variation distance that so many draws of a right sampler stay under.
_MOST_DISTANCE = math.sqrt((_GROUPS * math.log(2) - math.log(_FALSE_ALARM)) / (2 * _DRAWS))


def total_mass(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """What both sides give the search to compare, as no draw can be. It reads every input."""
    others = [x for name, x in inputs.items() if name != "probs" and hasattr(x, "shape")]
    return {"total": inputs["probs"].float().sum(-1) + sum(0 * x.float().sum() for x in others)}


@dataclasses.dataclass(eq=False, kw_only=True)
class SamplingSolution(FunctionSolution):
    CARRIED: ClassVar[tuple[str, ...]] = (*FunctionSolution.CARRIED, __name__)

    filters: Sequence[str]  # of top_k and top_p

    def __call__(self, *arguments: Any) -> Any:
        import torch

        interface = Interface(*self.interface)
        inputs = dict(zip(interface.inputs, arguments, strict=True))
        samples = next(iter(super().__call__(*arguments).values()))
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
        for row in [*is_impossible.nonzero().flatten()[:1].tolist(), *spread]:
            self._require_allowed(inputs, row, samples[row : row + 1])
        if rows:
            # Drawing many takes long, so the input picks one row for it.
            self._require_fair(inputs, rows[int(probs[rows].argmax()) % len(rows)])
        return total_mass(inputs)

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

    def _require_fair(self, inputs: Mapping[str, Any], row: int) -> None:
        import torch

        probs = inputs["probs"][row].double()
        samples = self._draws(inputs, row)
        self._require_allowed(inputs, row, samples)
        ranked = probs.sort(descending=True).values
        # Equal probabilities share the first of their ranks, as a tie may be cut anywhere.
        ranks, drawn = (torch.searchsorted(-ranked, -x) for x in (ranked, probs[samples.long()]))
        distances = []
        for count in self._kept_counts(inputs, row, ranked):
            shares = ranked * (torch.arange(len(ranked), device=ranked.device) < count)
            shares /= shares.sum()
            groups = ((shares.cumsum(0) - shares)[ranks] * _GROUPS).long().clamp(0, _GROUPS - 1)
            expected = groups.bincount(shares, _GROUPS)
            seen = groups[drawn].bincount(minlength=_GROUPS) / len(drawn)
            distances.append(float((seen - expected).abs().sum()) / 2)
        if min(distances) > _MOST_DISTANCE:
            raise Misfit(
                f"drew {len(samples)} samples for row {row} that do not follow its probabilities: "
                f"their total variation distance is {min(distances):.2f} or more",
                Kind.VALUE,
            )

    def _draws(self, inputs: Mapping[str, Any], row: int) -> Any:
        """From batches of copies of one row, as in the benchmark."""
        import torch

        calls = math.ceil(_DRAWS / max(_DRAWN_AT_ONCE // inputs["probs"].shape[1], 1))
        copies, interface = math.ceil(_DRAWS / calls), Interface(*self.interface)
        batch = next(iter(interface.inputs["probs"][0] or ()))
        arguments = [
            value[[row] * copies] if axes and axes[0] == batch else value
            for (axes, _), value in zip(interface.inputs.values(), inputs.values(), strict=True)
        ]
        with torch.no_grad():
            return torch.cat([next(iter(self.invoke(arguments).values())) for _ in range(calls)])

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
            counts.add(max(int((mass <= top_p + _NUCLEUS_SLACK).sum()), 1))
            # top_p is of the whole row, or of what top_k has left.
            for total in (1, float(mass[most - 1])):
                ends = (top_p * total - _ROUNDING, top_p * total + _ROUNDING)
                counts |= {int((mass < end).sum()) + 1 for end in ends}
        counts = {min(count, most) for count in counts}
        return counts | {int((ranked >= ranked[count - 1]).sum()) for count in counts}
