"""Calls a random function many times on one input. Reproducers carry a copy of this file."""

import contextlib
import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..faults import Kind
from .guarded_call import Invocation, Outcome, failed

SEEDS = 2**30  # a series starts below this, and counts up


class Series(NamedTuple):
    """Each of its outputs has a first axis for the calls. They are fewer if `seconds` run out.

    The generators are seeded only before the first call, so that one which never advances shows.
    """

    calls: int
    seeds: tuple[str, ...]  # the arguments that get another value in each call
    seconds: float = math.inf

    def drive(self, invocation: Invocation) -> Outcome:
        call, inputs, adapter = invocation.call, invocation.inputs, invocation.adapter
        first, deadline = call.seed or 0, math.inf
        changed = [inputs[name] for name in call.writable if inputs[name].placed]
        contents = (x.before.view(x.array.dtype).copy() for x in changed)
        before = [adapter.to_device(each, invocation.device) for each in contents]
        restart_generators(call.arguments, first)
        as_arrays = self._takes_arrays(invocation)
        drawn: list[list[np.ndarray]] = []
        while len(drawn) < self.calls and time.monotonic() < deadline:
            for guarded, buffer in zip(changed, before, strict=True):
                guarded.buffer[...] = buffer
                guarded.renew()
            seeds = self._seeds(invocation, first, len(drawn), as_arrays)
            outcome = invocation.outcome(invocation(**seeds))
            if outcome.fault:
                return outcome
            drawn.append([output.copy() for output in outcome.outputs])
            deadline = min(deadline, time.monotonic() + self.seconds)  # the first may compile
        if len({tuple(x.shape for x in outputs) for outputs in drawn}) > 1:
            return failed(Kind.SHAPE, "gave results of different shapes for one input")
        return Outcome([np.stack(each) for each in zip(*drawn, strict=True)])

    def _seeds(self, invocation: Invocation, first: int, turn: int, as_arrays: bool) -> Any:
        seeds = next_seeds(invocation.call.arguments, self.seeds, first, turn)
        arrays = {n: np.int32(s) if type(s) is int and as_arrays else s for n, s in seeds.items()}
        return {
            name: seed
            if type(seed) is int
            else invocation.adapter.to_device(seed, invocation.device)
            for name, seed in arrays.items()
        }

    def _takes_arrays(self, invocation: Invocation) -> bool:
        """JAX would compile anew for each seed that is a Python number."""
        if "jax" in invocation.adapter.requires and self.seeds:
            with contextlib.suppress(Exception):
                return invocation(**self._seeds(invocation, 0, 0, True)) is not None
        return False


def next_seeds(
    arguments: Mapping[str, Any], names: tuple[str, ...], first: int, turn: int
) -> dict[str, Any]:
    """They count up from call to call, as a step's number does."""

    def seed(like: Any) -> Any:
        if not isinstance(like, np.ndarray):
            return first + turn
        numbers = first + turn * like.size + np.arange(like.size)
        return numbers.astype(like.dtype).reshape(like.shape)

    return {name: seed(arguments[name]) for name in names}


def restart_generators(arguments: Mapping[str, Any], seed: int) -> None:
    """Those among the arguments, which come in the same state with every request."""
    for value in arguments.values():
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = type(value.bit_generator)(seed).state
        elif type(value).__name__ == "Generator" and hasattr(value, "manual_seed"):
            value.manual_seed(seed)
