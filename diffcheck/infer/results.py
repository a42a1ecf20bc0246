"""Learns what a reference gives on its example: results, written arguments and gradients."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backends.convention import Place
from ..dtypes import ALL_FLOATS
from ..errors import OutsideDomain, SpecError
from ..generate.repeated import PERIOD, Repeated
from ..oracle.contract import Contract
from ..oracle.replay.recording import Described
from .example import Example, Names
from .expense import TooExpensive
from .reference_worker import DrawsAtRandom, ReferenceWorker
from .replayer import Study

_PATIENCE = 16  # times spec_seconds, for a reference that is known to return


def ask_on_example(worker: ReferenceWorker, example: Example, method: str, *more: Any) -> Any:
    size = sum(array.size for array in example.arrays.values())
    call = example.convention, example.arguments
    worker.expenses.example = example.arguments
    try:
        try:
            return worker.ask(method, *call, *more, size=size)
        except TooExpensive:
            if method == "vet":
                return set()
            if method != "study":
                raise
        # Its steps are needed, but not their replay.
        return worker.ask("steps", *call, size=size, patience=_PATIENCE)
    except DrawsAtRandom:
        raise
    except OutsideDomain as error:
        raise SpecError(f"on its own example, {error}") from None


def noting_draws(example: Example, ask: Callable[[], Study]) -> Study:
    """If the reference turns out to be random, the example's convention says so from then on."""
    try:
        return ask()
    except DrawsAtRandom:
        example.convention = example.convention._replace(is_random=True)
        return ask()


def learn_results(
    worker: ReferenceWorker, example: Example, contract: Contract
) -> tuple[dict[str, Described], Study]:
    """Completes the example's convention, and adds an upstream gradient for each result."""
    by_place: dict[Place, Described] = ask_on_example(worker, example, "describe")
    fresh = Names([*example.arguments, *(f"grad_{name}" for name in example.convention.wanted)])
    results = {fresh(*_parts(place, len(by_place))): place for place in by_place}
    described = {name: by_place[place] for name, place in results.items()}
    for name, (_, dtype) in described.items():
        if dtype not in ALL_FLOATS and not dtype.startswith(("int", "uint", "bool")):
            raise SpecError(
                f"the reference {worker.name} gives {name} as {dtype}, an unsupported type"
            )
    example.convention = example.convention._replace(results=results)
    study: Study = noting_draws(
        example, lambda: ask_on_example(worker, example, "study", contract, True)
    )
    if not results and not study.written:
        raise SpecError(
            f"the reference {worker.name} returns no array, and writes into no argument"
        )
    example.convention = example.convention._replace(written=tuple(study.written))
    if example.convention.wanted:
        differentiable = ask_on_example(worker, example, "differentiable")
        upstream = tuple((name, fresh("grad", name)) for name in differentiable)
        example.convention = example.convention._replace(upstream=upstream)
        rng = np.random.default_rng(0)
        for result, name in upstream:
            shape, dtype = described[result]
            noise = rng.standard_normal(min(math.prod(shape), PERIOD) or 1, np.float32)
            example.arguments[name] = Repeated(shape, noise.astype(dtype)).array()
    return described, study


def _parts(place: Place, count: int) -> tuple[Any, ...]:
    if place and isinstance(place[0], str):
        return place
    return (f"out{place[0]}", *place[1:]) if place and count > 1 else ("out",)
