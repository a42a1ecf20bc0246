"""cuda_graph: the kernel is captured once, and each replay on new values is judged."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backends.convention import SECOND_FORWARD
from ..declare.implementation import Implementation
from ..dtypes import FLOATS, widen
from ..faults import Fault, Kind
from ..generate.case import Case
from ..generate.layouts import HUGE, strides_for
from ..model import Executor, Verdict
from ..model.property import Property, held, plain
from ..model.verdict import Demonstration
from ..oracle.contract import Contract
from ..run.graph_replay import CAPTURE, InGraph
from ..settings import Settings
from .cases import with_ordinary_values
from .repeated_draws import frozen_draws

_EVERY = 16  # drawn cases, beside those that take a new path
_MOST_NEW_PATHS = 24
_STALE = (
    "a replay runs only what was launched on the capturing stream, with the numbers that Python "
    "passed then. Look for a counter, flag or cached value that Python renews for each call, a "
    "workspace that is not reset inside the graph, or a launch on another stream"
)
_UNCAPTURABLE = (
    "nothing in a graph may wait for the device or copy from pageable memory, as .item(), "
    ".cpu(), nonzero, a mask as an index and torch.tensor(..., device=...) do"
)


class ReplaysInAGraph(Property):
    names = ("cuda_graph",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._turns = self._captures = self._replays = 0
        self._paths: set[Any] = set()

    @staticmethod
    def applies(kernel: Implementation) -> bool:
        return kernel.cuda_graph

    def following(self, executor: Executor, passed: Verdict) -> Iterator[Case]:
        case, is_large = passed.case, executor.domain.is_large(passed.case.sizes)
        if HUGE in case.layouts.values() or 0 in case.sizes.values() or (is_large and self._turns):
            return
        path = frozenset(passed.trace.lines if passed.trace else ()), passed.binaries
        is_new = path not in self._paths and len(self._paths) < _MOST_NEW_PATHS * self.share
        self._paths.add(path)
        self._turns += 1
        if is_new or self._turns % _EVERY == 0:
            yield self.own(case)

    def run(self, executor: Executor, case: Case, contract: Contract) -> Verdict:
        if case.arguments.get(SECOND_FORWARD):
            case = dataclasses.replace(case, arguments={**case.arguments, SECOND_FORWARD: False})
        # A stale result shows best between two sets of ordinary values, and a count of replays
        # that is even or odd needs a few of them.
        first, second = (_other_values(executor, case, seed) for seed in (1, 2))
        replays, calls = [first, case, second, case], []
        for number, values in enumerate(replays, 1):
            made = executor.call(values, driver=InGraph(captures=number == 1), seed=None)
            calls.append(made.call)
            fault = made.outcome.fault
            if fault and fault.cause == CAPTURE:
                executor.restart()  # torch's allocator and generator may think it is still going on
                shown = Demonstration(calls)
                verdict = dataclasses.replace(held(case, contract), demonstration=shown)
                return dataclasses.replace(verdict, fault=fault, hints=(_UNCAPTURABLE,))
            verdict = dataclasses.replace(held(case, contract), fault=fault)
            if made.outcome.refusal is not None:
                return Verdict.refused(case, contract, made.outcome.refusal)
            verdict = verdict if fault else executor.judged(values, contract, made.outcome)
            if verdict.fault:
                return _blamed(executor, verdict, case, replays[:number], Demonstration(calls))
        if frozen := frozen_draws(executor, case, contract, calls[0]):
            return frozen
        self._captures, self._replays = self._captures + 1, self._replays + len(replays)
        return held(case, contract)

    def summary(self) -> dict[str, Any] | None:
        text = f"held in {self._replays} replays of {self._captures} CUDA graphs"
        figures = {"captures": self._captures, "replays": self._replays}
        return {"text": text, **figures} if self._captures else None

    def doubt(self) -> str | None:
        return None if self._captures else "cuda_graph was not tested, as no case was replayed"


def _blamed(
    executor: Executor, verdict: Verdict, case: Case, replays: list[Case], shown: Demonstration
) -> Verdict:
    """On the graph, unless a plain call fails on those values too."""
    assert verdict.fault is not None
    executor.restart()  # the graph may have spoilt a workspace that plain calls share
    eager = executor.run(plain(replays[-1]), verdict.contract)
    if not eager.passed:  # other values may break a rule that only the user's builder knows
        return (
            eager if replays[-1] is case else Verdict.refused(case, verdict.contract, "no answer")
        )
    values = "these values" if replays[-1] is case else "other values of these shapes"
    message = f"in replay {len(replays)} of a CUDA graph, on {values}: {verdict.fault.message}"
    fault = Fault(Kind.CUDA_GRAPH, message, "replay", detail=verdict.fault.detail)
    hints = ("a plain call is right on the same values", _STALE)
    return dataclasses.replace(verdict, case=case, fault=fault, demonstration=shown, hints=hints)


def _other_values(executor: Executor, case: Case, seed: int) -> Case:
    """That fit the same buffers. A broadcast array's strides follow from its values."""

    def strides(of: Case) -> list[tuple[int, ...]]:
        return [strides_for(x, case.layouts.get(name, "")) for name, x in of.arrays.items()]

    changes = _changes(executor, case, seed)
    others = (dataclasses.replace(case, arguments={**case.arguments, **each}) for each in changes)
    return next((other for other in others if strides(other) == strides(case)), case)


def _changes(executor: Executor, case: Case, seed: int) -> Iterator[dict[str, np.ndarray]]:
    """Whatever Python passes stays, as it is part of the graph."""
    floats = {name: array for name, array in case.arrays.items() if array.dtype.name in FLOATS}
    if other := with_ordinary_values(executor, case, seed):
        convention = executor.operator.convention
        lists = [name for name, _ in convention.lists] if convention else []
        scalars = {name: other.arguments[name] for name in case.scalars if name != SECOND_FORWARD}
        is_alike = repr(scalars) == repr({name: case.arguments[name] for name in scalars}) and all(
            np.array_equal(other.arguments[name], case.arguments[name]) for name in lists
        )
        yield {name: other.arguments[name] for name in (case.arrays if is_alike else floats)}
    # Halving keeps a sign and a range.
    yield {name: (widen(array) / 2**seed).astype(array.dtype) for name, array in floats.items()}
