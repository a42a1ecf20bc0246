"""Makes the calls and judges them. This runs only as the copy that a reproducer carries."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..generate.layouts import bits
from ..oracle.agreement import (
    Expected,
    as_held,
    bias_of,
    disagreeing,
    for_laws,
    nearest_of,
    same_type,
)
from ..run.guarded_call import Call, Outcome
from ..run.tuned_call import perform_tuned

_KEPT = "--in-this-process"
_REFUSED = "the kernel refused this input"


def compare(
    expected: list[Expected], outputs: list[np.ndarray], any_choice: list[list[Expected]]
) -> str | None:
    try:
        outputs = as_held(expected, outputs)
    except ValueError as error:
        return str(error)
    problem = _first_difference(expected, outputs)
    if not (problem and any_choice):
        return problem
    triples = zip(expected, any_choice[0], outputs, strict=False)
    shown = [np.array_equal(want.value, got) for want, other, got in triples if other.ranking]
    if shown and all(shown) and len(any_choice) == 1:
        return problem  # the kernel has made the same choice
    problems = [_first_difference(way, outputs) for way in any_choice]
    return problems[0] if all(problems) else None


def _first_difference(expected: list[Expected], outputs: list[np.ndarray]) -> str | None:
    if len(outputs) != len(expected):
        return f"got {len(outputs)} outputs, expected {len(expected)}"
    for want, got in zip(expected, outputs, strict=True):
        if got.shape != want.shape or not same_type(want.dtype, got):
            return f"{want.name} is {got.dtype}{got.shape}, expected {want.dtype}{want.shape}"
        got = got.reshape(-1)[want.excerpt.positions] if want.excerpt else got
        want = nearest_of(want, got)
        if (wrong := disagreeing(want._replace(bias=None), got)).any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            place = index
            if want.excerpt:
                place = tuple(map(int, np.unravel_index(want.excerpt.positions[index], want.shape)))
            tolerance = want.tolerance[index]
            within = f" +- {tolerance:.2g}" if 0 < float(tolerance) < np.inf else ""
            return (
                f"{want.name}{list(place)} is {float(got[index]):.8g}, expected "
                f"{want.value[index]:.8g}{within} ({wrong.sum()} wrong)"
            )
        if bias := bias_of(want, got):
            return bias
    return None


def break_of(
    law: Callable[..., Any], names: list[str], terms: Any, call: Call, got: Any
) -> str | None:
    """Applies one of the operator's laws, whose source is above, as diffcheck does."""
    seen = [for_laws(array, *own) for array, own in zip(got, terms, strict=True)]
    results, slack = zip(*seen, strict=True)
    offered = {
        name: a.astype(float) if "float" in str(getattr(a, "dtype", "")) else a
        for name, a in call.arguments.items()
    }
    offered = dict(zip(names, results, strict=False)) | offered
    offered["result"], offered["slack"] = (
        x if call.several or len(x) > 1 else x[0] for x in (results, slack)
    )
    wanted = law.__code__.co_varnames[: law.__code__.co_argcount]
    with contextlib.suppress(AssertionError), np.errstate(all="ignore"):
        holds = law(**{name: offered[name] for name in wanted if name in offered})
        if holds is None or np.all(holds):
            return None
    return f"the result breaks the law {law.__name__}: {results[0]}"


def recurs(wrong: np.ndarray, got: np.ndarray) -> str | None:
    """Stands in for a law whose source could not be carried here."""
    same = np.array_equal(wrong.astype(float), got.astype(float), equal_nan=True)
    return "the result is still the one that broke a law" if same else None


def run_calls(
    kernel: Callable[..., Any],
    adapter: Any,
    device: str,
    calls: list[Call],
    verdict: Callable[[list[np.ndarray]], str | None],
    repeats: int,
    bitwise: bool,
) -> str | None:
    """What is wrong with the last of `calls`, or None."""
    for call in calls[:-1]:
        outcome = perform_tuned(kernel, adapter, device, call)
        if call.driver and (problem := _without_a_result(outcome)):  # the next one needs it
            return problem
    seen = set()
    for _ in range(repeats):
        outcome = perform_tuned(kernel, adapter, device, calls[-1])
        if problem := _without_a_result(outcome) or verdict(outcome.outputs):
            return problem
        if outcome.returned and (problem := verdict(list(outcome.returned))):
            return f"in what the kernel returns, {problem}"
        seen.add(b"".join(bits(array).tobytes() for array in outcome.outputs))
    return "calls on the same input gave different bits" if bitwise and len(seen) > 1 else None


def run_together(
    kernel: Callable[..., Any], adapter: Any, device: str, calls: list[Call], judge: Any
) -> str | None:
    """What is wrong with the results of all of `calls`, taken together."""
    outputs = []
    for call in calls:
        outcome = perform_tuned(kernel, adapter, device, call)
        if problem := _without_a_result(outcome):
            return problem
        outputs.append(outcome.outputs)
    return judge and judge.problem(outputs)


def _without_a_result(outcome: Outcome) -> str | None:
    if outcome.refusal is not None:
        return f"{_REFUSED} ({outcome.refusal}), so nothing was judged"
    if outcome.fault is not None:
        return f"the kernel {outcome.fault.message}\n{outcome.fault.detail}".strip()
    return None


def main(
    find_kernel: Callable[[], Any],
    reproduce: Callable[[Any], str | None],
    environment: dict[str, str],
    seconds: float,
) -> int:
    """1 while the fault is there, 0 once fixed, 2 if the kernel does not load, 3 if it refuses."""
    os.environ.update(environment)
    if _KEPT not in sys.argv:
        # In a child, so that a crash is a verdict too. Its own verdicts are 100 and up.
        command = [sys.executable, __file__, _KEPT]
        status = subprocess.run(command, check=False).returncode
        if status in range(100, 104):
            return status - 100
        print(f"FAULT: the kernel's process ended with status {status}")
        return 1
    try:
        kernel = find_kernel()
    except (Exception, SystemExit) as error:
        print(f"cannot load the kernel: {error!r}", file=sys.stderr)
        return 102

    def give_up() -> None:
        print(f"FAULT: the kernel did not return within {seconds:g} s", flush=True)
        os._exit(101)

    watchdog = threading.Timer(seconds, give_up)
    watchdog.daemon = True
    watchdog.start()
    problem = reproduce(kernel)
    watchdog.cancel()
    if problem and problem.startswith(_REFUSED):
        print(f"NO VERDICT: {problem}")
        return 103
    print(f"FAULT: {problem}" if problem else "The kernel is right on this input.")
    return 101 if problem else 100
