"""What a search over variations covered and found, in the terms of a result."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from ..faults import Trigger
from .shrink import Finding
from .variation import Ending
from .walk import Walk

_LONGEST = 60  # characters of a parameter


def shown(value: Any) -> str:
    text = getattr(value, "__qualname__", None) or " ".join(repr(value).split())
    is_plain = isinstance(value, (int, list, tuple, dict))
    return text if is_plain or len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in values.items())


def cases_run(walk: Walk) -> int:
    return len(walk.trials) - len(walk.with_ending(Ending.INVALID, Ending.TOO_LARGE))


def usual_reason(walk: Walk, *endings: Ending) -> str:
    reasons = Counter(trial.reason for _, trial in walk.with_ending(*endings))
    return reasons.most_common(1)[0][0] if reasons else ""


def coverage_of(walk: Walk) -> dict[str, Any]:
    passed = [variation for variation, _ in walk.with_ending(Ending.PASSED)]
    sizes: defaultdict[str, set[int]] = defaultdict(set)
    for variation in passed:
        own = walk.parameters.sizes(variation)
        for axis, size in own.items():
            is_shape = not walk.parameters.is_ragged(variation, axis.name)
            is_shape &= axis._replace(position=1) in own
            sizes[f"{axis.name}[{axis.position}]" if is_shape else axis.name].add(size)
    launches = [launch for _, trial in walk.trials.values() for launch in trial.launches]
    listed = {launch.kernel: len(launch.listed) for launch in launches if launch.config}
    discarded = {(each.kernel, config) for each in launches for config in each.discarded}
    autotune = {}
    for kernel, count in listed.items():
        lost = sum(name == kernel and c not in walk.checked[kernel] for name, c in discarded)
        pruned = max(count - len(walk.allowed[kernel].keys() | walk.checked[kernel]) - lost, 0)
        checked = len(walk.checked[kernel])
        autotune[kernel] = {
            "configs": count,
            "pruned": pruned,
            "discarded": lost,
            "checked": checked,
        }
    return {
        "sizes": {n: {"min": min(s), "max": max(s), "distinct": len(s)} for n, s in sizes.items()},
        "layouts": Counter(x for v in passed for x in {*v.layouts.values()} or ["contiguous"]),
        "values": Counter(name for each in passed for name in set(each.draws.values())),
        "judged": len(passed),
        "refused": len(walk.with_ending(Ending.REFUSED)),
        "unjudged": len(walk.with_ending(Ending.UNJUDGED)),
        "invalid": len(walk.with_ending(Ending.INVALID)),
        "sharpness": {},
        "left_out": [],
        **({"autotune": autotune} if autotune else {}),
    }


def triggers(walk: Walk, finding: Finding) -> list[Trigger]:
    variation = finding.variation
    changed = {*finding.needs, *finding.passes_at}
    found = {
        Trigger.SHAPE: any(walk.parameters.form(variation, name) for name in changed),
        Trigger.SCALAR: any(not walk.parameters.form(variation, name) for name in finding.needs),
        Trigger.LAYOUT: bool(variation.layouts),
        Trigger.VALUES: bool(variation.draws),
        Trigger.EXTREME: variation.dirty,
    }
    return [trigger for trigger, is_needed in found.items() if is_needed]


def depends(walk: Walk, finding: Finding) -> list[str]:
    own = walk.parameters.rows[finding.variation.row]
    values = {name: own[name] for name in finding.needs} | finding.passes_at
    return [f"passes at {name}={shown(value)}" for name, value in values.items()]
