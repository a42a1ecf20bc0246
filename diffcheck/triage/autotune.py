"""Puts a failure down to an autotune config, to the tuning itself, and to a launch."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from ..faults import Kind
from ..generate.case import Case, Tuning
from ..generate.layouts import bits
from ..generate.variations import redrawn
from ..model import Executor, Verdict, Watch
from ..run.tuned_call import Launch
from .inquiry import Inquiry

_OTHER_CONFIGS = 3  # that are tried for each kernel; each may cost a compilation
_MOST_TRIES = 12
_MOST_NAMED = 4


def with_plainest_tuning(executor: Executor, verdict: Verdict) -> Verdict:
    """The failure with its configs written into its case, and with no more tuning than it needs."""
    assert verdict.fault is not None
    is_lost = verdict.fault.kind in (Kind.CRASH, Kind.TIMEOUT) and not verdict.launches
    if is_lost and (executor.constants.has_triton or executor.has_autotuner):
        # The worker took its record with it, but would choose alike again.
        launches = executor.run(verdict.case, verdict.contract, watch=Watch.CONFIGS).launches
        return dataclasses.replace(verdict, launches=launches).with_launches({})
    for tuning in _plainer(verdict.case.tuning):
        case = dataclasses.replace(verdict.case, tuning=tuning)
        if (again := executor.run(case, verdict.contract)).fault:
            return again
    return verdict


def _plainer(tuning: Tuning) -> Iterator[Tuning]:
    tuned = {name: configs for name, configs in tuning.items() if len(configs) > 1}
    if not tuned:
        return
    forced = {name: configs[:1] for name, configs in tuning.items()}
    yield forced
    for name, configs in tuned.items():
        for rival in dict.fromkeys(configs):
            yield forced | {name: (configs[0], rival)}


def blame_the_tuner(inquiry: Inquiry) -> None:
    finding = inquiry.finding
    hints = _tuning_hints(inquiry.executor, finding.original)
    finding.hints += hints or _untuned_hints(finding.shrunk, inquiry.passes)
    inquiry.is_explained = bool(finding.hints)


def find_passing_configs(inquiry: Inquiry) -> None:
    inquiry.finding.depends += _passing_tunings(inquiry.finding.shrunk, inquiry.passes)


def name_the_launch(inquiry: Inquiry) -> None:
    finding = inquiry.finding
    finding.launch = _launch_text(inquiry.executor, finding.shrunk, finding.original)


def _tuning_hints(executor: Executor, original: Verdict) -> list[str]:
    """For a failure that needs the real tuner to run."""
    tuning = original.case.tuning
    if not (names := [name for name, configs in tuning.items() if len(configs) > 1]):
        return []
    hint = (
        f"the first call at each autotune key is wrong, and later ones are right: to time its "
        f"configs, the autotuner launches {' and '.join(names)} many times on the same tensors"
    )
    # On normal values, so that only what the kernel's own code has zeroed is 0.
    case = redrawn(executor.domain, original.case, 0, "normal")
    verdict = executor.run(case, original.contract)
    verdict = verdict if verdict.fault else original
    forced = {name: configs[:1] for name, configs in tuning.items()}
    both = (dataclasses.replace(verdict.case, tuning=each) for each in (forced, tuning))
    once, tuned = (executor.run(c, verdict.contract, watch=Watch.ARRAYS).launches for c in both)
    pairs = (pair for pair in zip(once, tuned, strict=False) if pair[0].kernel in names)
    cure = next(filter(None, (_cure(*pair) for pair in pairs)), None)
    return [hint, cure or "list what it updates in the restore_value of its triton.autotune"]


def _untuned_hints(verdict: Verdict, passes: Callable[[Case], bool]) -> list[str]:
    """For a kernel that relies on what the tuner does only at a new key."""
    for launch in verdict.launches:
        tuning = {**verdict.case.tuning, launch.kernel: (launch.config, launch.config)}
        if launch.zeroed and passes(dataclasses.replace(verdict.case, tuning=tuning)):
            return [
                f"only the first call at each autotune key is right, as reset_to_zero acts only "
                f"then: zero {', '.join(launch.zeroed)} before each launch of {launch.kernel}"
            ]
    return []


def _cure(once: Launch, tuned: Launch) -> str | None:
    options: dict[str, list[str]] = {}
    for name, (before, after) in once.arrays.items():
        spoilt = name in tuned.arrays and (bits(tuned.arrays[name][1]) != bits(after)).any()
        if spoilt and not (before != before).all():  # all NaN is an output's poison
            option = "restore_value" if before.any() else "reset_to_zero"
            options.setdefault(option, []).append(name)
    if not options:
        return None
    added = " and ".join(f"{option}={names!r}" for option, names in options.items())
    erased = [name for name in options.get("restore_value", ()) if name in once.zeroed]
    instead = f", in place of reset_to_zero, which erases {', '.join(erased)}" if erased else ""
    return f"add {added} to the triton.autotune of {once.kernel}{instead}"


def _passing_tunings(verdict: Verdict, passes: Callable[[Case], bool]) -> list[str]:
    """Other configs in which the same case passes."""
    case, found, tries = verdict.case, list[str](), 0
    if any(len(configs) > 1 for configs in case.tuning.values()):
        return []
    for launch in {launch.kernel: launch for launch in reversed(verdict.launches)}.values():
        others = [c for c in launch.allowed if c != launch.config and c not in launch.discarded]
        step = max(-(-(len(others) - 1) // (_OTHER_CONFIGS - 1)), 1)
        for config in dict.fromkeys([*others[::step], *others[-1:]]):
            if (tries := tries + 1) > _MOST_TRIES:
                return found
            if passes(dataclasses.replace(case, tuning={**case.tuning, launch.kernel: (config,)})):
                found.append(f"passes if {launch.kernel} has the config {config}")
                break
    return found


def _launch_text(executor: Executor, shrunk: Verdict, original: Verdict) -> str | None:
    """The launch that wrote the wrong output, or that raised. An output is known by its values."""
    ways = [(each.case.tuning, each.fault and each.fault.output) for each in (shrunk, original)]
    # Plain values are alike in many arrays.
    verdict = original if ways[0] == ways[1] and original.outputs else shrunk
    fault = verdict.fault
    is_triton = executor.constants.has_triton or verdict.launches
    if not is_triton or fault is None or fault.kind in (Kind.CRASH, Kind.TIMEOUT):
        return None
    outcome = executor.run(verdict.case, verdict.contract, watch=Watch.ARRAYS)
    launches, names = outcome.launches, [expected.name for expected in verdict.expectation.outputs]
    outputs = dict(zip(names, outcome.outputs, strict=False))
    if not launches:
        return None
    if fault.output not in outputs:
        return f"the last launch was {_described(launches, len(launches) - 1)}"
    holders = [
        (bool((bits(before) != bits(after)).any()), number, name)
        for number, launch in enumerate(launches)
        for name, (before, after) in launch.arrays.items()
        if _same_values(after, outputs[fault.output])
    ]
    if holders:
        changed, number, name = max(holders)
        verb = "written" if changed else "left unchanged"
        return f"{fault.output} was {verb} by {_described(launches, number)}, as its {name}"
    kernels = list(dict.fromkeys(launch.kernel for launch in reversed(launches)))[::-1]
    more = "..., " if len(kernels) > _MOST_NAMED else ""
    return (
        f"{fault.output} is computed outside Triton, after launches of "
        f"{more}{', '.join(kernels[-_MOST_NAMED:])}"
    )


def _described(launches: tuple[Launch, ...], number: int) -> str:
    launch = launches[number]
    config = f" ({launch.config})" if launch.config else ""
    return f"launch {number + 1} of {len(launches)}, {launch.kernel}{config}"


def _same_values(written: np.ndarray, output: np.ndarray) -> bool:
    """The output may have been reshaped, transposed or cast since."""
    if written.size != output.size or not output.size:
        return False
    a, b = (np.sort(x.astype(output.dtype).astype(float), None) for x in (written, output))
    return bool(np.array_equal(a, b, equal_nan=True))
