"""Which autotune configs a search has met, and which it has judged."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..generate.case import Case
from ..model import Verdict

_MOST_NAMED = 3


class Witness(NamedTuple):
    """A case that launched a kernel."""

    source: str
    case: Case
    is_judged: bool


@dataclass
class TunedKernel:
    first: Witness
    configs: dict[str, None] = field(default_factory=dict)  # all, in their order
    allowed: dict[str, Witness] = field(default_factory=dict)  # where pruning allowed each
    judged: set[str] = field(default_factory=set)
    discarded: set[str] = field(default_factory=set)

    @property
    def unjudged(self) -> list[str]:
        return [c for c in self.allowed if c not in self.judged and c not in self.discarded]


class ConfigCoverage:
    def __init__(self) -> None:
        self.kernels: dict[str, TunedKernel] = {}
        self.turns: Counter[tuple[str, ...]] = Counter()  # that the configs have been given

    def add(self, source: str, verdict: Verdict, is_judged: bool) -> None:
        witness = Witness(source, verdict.case, is_judged)
        for launch in verdict.launches:
            kernel = self.kernels.setdefault(launch.kernel, TunedKernel(witness))
            if is_judged and not kernel.first.is_judged:
                kernel.first = witness
            kernel.configs |= dict.fromkeys([*launch.listed, *launch.allowed])
            for config in launch.allowed:
                if config not in kernel.allowed or is_judged > kernel.allowed[config].is_judged:
                    kernel.allowed[config] = witness
            kernel.discarded.update(launch.discarded)
            if is_judged and launch.config:
                kernel.judged.add(launch.config)

    def summary(self) -> dict[str, Any]:
        return {
            name: {
                "configs": len(kernel.configs),
                "pruned": len(kernel.configs) - len(kernel.allowed or kernel.configs),
                "discarded": len(kernel.discarded - kernel.judged),
                "checked": len(kernel.judged),
            }
            for name, kernel in self.kernels.items()
        }

    def gaps(self) -> Iterator[str]:
        """Reasons why a search that found nothing is no pass."""
        for name, kernel in self.kernels.items():
            if not kernel.allowed and len(kernel.configs) > 1:
                yield (
                    f"torch.compile picks one of the {len(kernel.configs)} autotune configs of "
                    f"{name} itself, so the others were not judged. Check the uncompiled function"
                )
            elif missing := kernel.unjudged:
                shown = "; ".join(missing[:_MOST_NAMED])
                more = "; ..." if len(missing) > _MOST_NAMED else ""
                yield (
                    f"no case could be judged in {len(missing)} of the {len(kernel.allowed)} "
                    f"autotune configs that {name} may use ({shown}{more})"
                )
