"""Runs a test once, with its dataflow recorded."""

import contextlib
import math
import multiprocessing.process
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..session.session import Session
from ..vary.draws import Draws
from ..vary.host_draws import host_draws
from ..vary.variation import Variation
from .dataflow import Dataflow
from .escapes import watching_escapes
from .gradients import Gradients, varying_gradients
from .inputs import Inputs
from .launches import Launches, watching_launches
from .meetings import Equality, Fake, Meetings
from .memory import Memory
from .stack import Place, Stack
from .stop import Unsearchable

# What a test may do that no recording can follow, and how the summary puts it.
_UNSEARCHABLE: tuple[tuple[Any, str, str], ...] = (
    (Session, "check_from", "calls diffcheck itself"),
    (multiprocessing.process.BaseProcess, "start", "starts processes"),
    (torch.cuda.CUDAGraph, "capture_begin", "captures a CUDA graph"),
)


@dataclass
class Run:
    flow: Dataflow
    launches: Launches
    draws: Draws
    gradients: Gradients
    error: BaseException | None

    @property
    def last_place(self) -> Place | None:
        return self.flow.meetings.all[-1].place if self.flow.meetings.all else None


@dataclass
class Observer:
    """`call` runs the test with a dataflow at hand, and returns what it raised."""

    stack: Stack
    call: Callable[[Variation, Dataflow], BaseException | None]
    namespace: dict[str, Any]  # the test's globals
    watchful: bool = True
    compiles: bool = False  # or else torch.compile is off, which lays a compiled reference open
    deadline: float = math.inf

    def run(
        self,
        variation: Variation,
        equalities: Mapping[Hashable, Equality],
        fakes: Mapping[Place, Fake | None],
        skips_launches: bool = False,
        finishes: bool = False,
    ) -> Run:
        memory = Memory(self.watchful)
        meetings = Meetings(self.stack, memory, equalities, fakes)
        inputs = Inputs(self.stack, memory, variation)
        flow = Dataflow(self.stack, memory, meetings, inputs, optional=not finishes)
        torch.manual_seed(variation.seed)
        with contextlib.ExitStack() as undo:
            for holder, name, reason in _UNSEARCHABLE:
                undo.enter_context(_refusing(flow, holder, name, reason))
            for context in (
                host_draws(inputs.draws, variation.seed, self.namespace),
                torch.autograd.set_multithreading_enabled(False),  # or a backward has no stack
                sdpa_kernel(SDPBackend.MATH),  # the fused forms cannot be replayed
                torch.compiler.set_stance(
                    "default" if self.compiles or finishes else "force_eager"
                ),
                watching_escapes(flow),
            ):
                undo.enter_context(context)
            watching = watching_launches(flow, variation.tuning, skips_launches, self.deadline)
            launches = undo.enter_context(watching)
            gradients = undo.enter_context(varying_gradients(flow))
            with flow:
                error = self.call(variation, flow)
        is_other = isinstance(error, Exception) and not isinstance(error, AssertionError)
        if error and is_other and self.stack.is_raised_by_the_test(error):
            error = AssertionError(str(error)).with_traceback(error.__traceback__)
        return Run(flow, launches, inputs.draws, gradients, error)


def _refusing(flow: Dataflow, holder: Any, name: str, reason: str) -> Any:
    original = getattr(holder, name)

    def refuse(*args: Any, **kwargs: Any) -> Any:
        if flow.is_paused or torch.compiler.is_compiling():
            return original(*args, **kwargs)
        raise Unsearchable(reason)

    return mock.patch.object(holder, name, refuse)
