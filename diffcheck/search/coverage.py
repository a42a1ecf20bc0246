"""What a search reached, and how sharp its oracle was."""

from collections import Counter
from typing import Any

import numpy as np

from ..inputs.domain import Domain, show_rule
from ..inputs.layouts import LAYOUTS
from ..inputs.recipe import Recipe
from ..oracle.diagnosis import would_catch
from ..oracle.judge import laws_apply
from .trial import Attempt

BANDS = {"up to 16": 16, "17 to 256": 256, "257 to 4,096": 4096, "over 4,096": np.inf}
# Above this share of cases in which zeros would have passed, a pass would mean nothing.
_MOST_BLUNT = 0.9


class Coverage:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self.examples = self.unjudged = self.in_known_region = self.invalid = 0
        self.refusals: Counter[str] = Counter()
        self._counts: dict[str, Counter[str]] = {
            key: Counter() for key in ("sources", "layouts", "values")
        }
        self._sizes: dict[str, set[int]] = {}
        self._sharpness = {band: np.zeros(3, int) for band in BANDS}

    def add(self, source: str, recipe: Recipe | None, attempt: Attempt) -> None:
        self.examples += 1
        self._counts["sources"][source] += 1
        if attempt.refusal is not None:
            self.refusals[attempt.refusal if len(self.refusals) < 20 else "other reasons"] += 1
            return
        case, expectation, operator = attempt.case, attempt.expectation, self._domain.operator
        for axis, size in case.sizes.items():
            self._sizes.setdefault(axis, set()).add(size)
        self._counts["layouts"].update(set(case.layouts.values()) or {"contiguous"})
        lanes = [values.lane for values in recipe.values.values()] if recipe else []
        self._counts["values"].update(
            {n for lane in lanes for n in (lane.pattern, lane.special)} - {"none"}
        )
        caught = would_catch(operator, case, expectation)
        if caught is not None:
            longest = max(case.sizes.values(), default=1)
            band = next(band for band, limit in BANDS.items() if longest <= limit)
            self._sharpness[band] += (1, *caught)
        if caught is None or not caught[0]:
            tolerances = [e.tolerance for e in expectation.outputs if e.value.size]
            by_law = caught is not None and laws_apply(operator, expectation)
            self.unjudged += (
                bool(tolerances) and not by_law and all(np.isinf(t).all() for t in tolerances)
            )

    def why_inconclusive(self) -> str | None:
        refused = self.refusals.total()
        if self.invalid > self.examples:
            return (
                f"{self.invalid} of {self.invalid + self.examples} cases broke what the operator "
                "requires. Give it a related hook that draws valid arguments"
            )
        if not self.examples:
            return "no case was run"
        if 2 * (refused + self.unjudged) > self.examples:
            if refused >= self.unjudged:
                reason = self.refusals.most_common(1)[0][0]
                return (
                    f"the kernel refused {refused} of {self.examples} cases ({reason}). "
                    "Declare its domain with dims, layouts or params"
                )
            return (
                f"{self.unjudged} of {self.examples} cases could not be judged, as the spec "
                "overflows or is NaN on them. Narrow the values with max_abs or an Array's role"
            )
        cases, zeros, _ = np.sum(list(self._sharpness.values()), axis=0)
        if cases >= 10 and cases - zeros > _MOST_BLUNT * cases:
            return f"a result of all zeros would have passed on {cases - zeros} of {cases} cases"
        return None

    def summary(self) -> dict[str, Any]:
        domain = self._domain
        layouts = [layout for layout in LAYOUTS if layout not in domain.layouts]
        left_out = [f"the layouts {', '.join(layouts)}"] if layouts else []
        left_out += [
            f"{name} outside {show_rule(rule)}" for name, rule in domain.declared_dims.items()
        ]
        if domain.max_abs < np.inf:
            left_out.append(f"magnitudes above {domain.max_abs:g}, infinities and NaN")
        return {
            **{key: dict(counts.most_common()) for key, counts in self._counts.items()},
            "sizes": {
                axis: {"min": min(sizes), "max": max(sizes), "distinct": len(sizes)}
                for axis, sizes in self._sizes.items()
            },
            "refused": self.refusals.total(),
            "unjudged": self.unjudged,
            "in_known_region": self.in_known_region,
            "sharpness": {
                band: dict(
                    zip(
                        ("cases", "zeros_caught", "one_percent_caught"),
                        counts.tolist(),
                        strict=True,
                    )
                )
                for band, counts in self._sharpness.items()
                if counts[0]
            },
            "left_out": left_out,
        }
