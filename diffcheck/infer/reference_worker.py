"""Runs a reference apart from its kernel, and reports its failures as the reference's.

In a process of its own, the reference is out of reach of the kernel's patches.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..backends import get_backend
from ..backends.adapter import Adapter
from ..backends.convention import Convention
from ..errors import OutsideDomain, ReferenceTimeout, SpecError, UsageError
from ..generate.repeated import Repeated
from ..generate.seeds import Randomness
from ..oracle.agreement import Expected
from ..oracle.contract import Contract
from ..oracle.estimating import Estimate
from ..results import show_ratio
from ..run import transport
from ..run.content import digest_of
from ..run.disk_cache import DiskCache
from ..run.guarded_call import Outcome
from ..run.pipeline import Pipeline
from ..run.pool import Role
from ..run.runner import WorkerRunner
from ..run.starting import started
from ..run.worker import Request
from ..settings import Settings
from .example import name_of
from .expense import Expenses, TooExpensive
from .replayer import Raised, Verdict, answer, front_end_module

_ELEMENTS_IN_TIME = 2**20  # a larger call gets more than `seconds`
_ON_ONE_CORE = 2**21  # elements of work, up to which waking other threads costs more than it saves
_PLAIN_CALLS = ("describe", "differentiable", "plain", "checked", "steps", "series")
_SETTLING = 16  # times as long as a first expectation
_UNSETTLED = 30  # times the tolerance: an error that more samples would hardly explain

_tokens = itertools.count()  # a kept worker may still know an earlier check's cases

_Call = tuple[Convention, Mapping[str, Any]]


def preloaded(framework: str) -> list[str]:
    """What each worker would otherwise import for itself, the kernel's too."""
    requires = Adapter(get_backend(framework)).requires
    return [*requires, answer.__module__, front_end_module(framework)]


class ReferenceWorker:
    """Without `settings` the reference runs in this process."""

    def __init__(
        self,
        reference: Any,
        framework: str,
        device: str,
        namespace: Mapping[str, Any],
        settings: Settings | None,
    ) -> None:
        self._reference, self._framework, self._device = reference, framework, device
        # Only torch replays where the reference runs.
        self.replays_on_host = framework != "torch" or device == "cpu"
        self.is_cheap_to_call = framework != "jax"  # which compiles for each shape
        self._namespace = namespace
        self._seconds: float | None = None
        self._cache: DiskCache | None = None
        if settings is not None and not settings.in_process:
            self._seconds = settings.spec_seconds
            if settings.cache_dir is not None and settings.cache_mib > 0:
                folder = str(Path(settings.cache_dir).absolute())
                self._cache = DiskCache(folder, int(settings.cache_mib * 2**20))
        self._adapter = Adapter(get_backend(framework))
        self._pipeline: Pipeline | None = None
        self._variables: dict[str, str] = {}
        self._check = next(_tokens)
        self._unknown: set[str] = set()
        self._own_ratio = 0.0
        self._notes: list[str] = []
        self.expenses, self.randomness = Expenses(), Randomness()
        self.name = name_of(reference)
        self.preload = preloaded(framework)

    @property
    def notes(self) -> list[str]:
        notes = list(self._notes)
        if self._unknown:
            notes.append(
                f"the replay has no rule for {', '.join(sorted(self._unknown))}, and gave each the "
                "rounding of a long sum"
            )
        if self._own_ratio >= 1:
            named = {1: "is less precise than the tolerance admits", math.inf: "is NaN or infinite"}
            by = named.get(self._own_ratio)
            by = by or f"is off by {show_ratio(self._own_ratio)} times the tolerance"
            notes.append(
                f"in some cases the reference's own result {by}, and the kernel was allowed as much"
            )
        return notes

    def use(self, dtype: str) -> bool:
        """Returns whether that type needs another worker, so that the last one has been stopped."""
        variables = self._adapter.environment(self._device, dtype)
        changed, self._variables = variables != self._variables, variables
        if changed:
            self.close()
        return changed

    def close(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline is not None:
            pipeline.forget()
            pipeline.runner.release()

    def ask(self, method: str, *arguments: Any, size: int = 0, patience: int = 1) -> Any:
        """Raises OutsideDomain if the reference raises, or if the call is too expensive.

        `size` is in elements, and `patience` multiplies the time limit.
        """
        return self.submit(method, *arguments, size=size, patience=patience)()

    def submit(
        self, method: str, *arguments: Any, size: int, patience: int = 1
    ) -> Callable[[], Any]:
        """Returns what gives the answer. The worker starts on it at once."""
        call = _call_in(arguments)
        if call:
            self.expenses.require_affordable(call[1], method not in _PLAIN_CALLS)
        reply = self._sent(method, arguments, size, patience)

        def answered() -> Any:
            if how := _ran_out(reply()):
                raise self._excused(method, call, size, reply(), how)
            return self._understood(reply())

        return answered

    def _sent(
        self, method: str, arguments: tuple[Any, ...], size: int, patience: int
    ) -> Callable[[], Any]:
        self._pipeline = self._pipeline or self._started()
        check, is_light = (self._check, self._cache), size <= patience * _ON_ONE_CORE
        request = Request(
            answer, (self._framework, self._device, check, is_light, method, *arguments)
        )
        seconds = (self._seconds or math.inf) * max(size / _ELEMENTS_IN_TIME, patience)
        return self._pipeline.submit(request, seconds, 8 * size)

    def _excused(
        self, method: str, call: _Call | None, size: int, reply: Any, how: str
    ) -> TooExpensive:
        """Raises the reference's own error instead, if a plain call runs out on a small case."""
        if call is None:
            return TooExpensive(f"the replay {how}")
        replays = method not in _PLAIN_CALLS
        if self.expenses.is_small(call[1]):
            plain = self._sent("plain", call, size, 1)() if replays else reply
            if _ran_out(plain):
                self._understood(plain)
        return self.expenses.ran_out(call[1], replays, how)

    def _understood(self, reply: Any) -> Any:
        if isinstance(reply, Outcome) and reply.fault:
            detail = "".join(f"\n  {line.strip()}" for line in reply.fault.detail.splitlines()[:3])
            text = f"the reference {self.name} {reply.fault.message}{detail}"
            if reply.fault.kind == "timeout":
                advice = "If it is only slow, raise the setting spec_seconds."
                raise ReferenceTimeout(f"{text}\n  {advice}")
            raise SpecError(text)
        if isinstance(reply, Raised):
            kind = NoOracle if reply.unreplayable else OutsideDomain
            raise (DrawsAtRandom if reply.is_random else kind)(
                f"the reference {self.name} {reply.text}"
            )
        return reply

    def _started(self) -> Pipeline:
        home = transport.Home.of(self._reference, self._namespace)
        place = self._adapter, self._device, self.preload, self._variables
        worker = None if self._seconds is None else WorkerRunner
        try:
            runner = started(self._reference, home, *place, worker, Role.REFERENCE, self._identity)
        except UsageError as error:
            raise UsageError(str(error).replace("the kernel", "the reference", 1)) from None
        subject = "the reference was" if runner.isolated else "the reference"
        self._notes = [f"{subject} {note}" for note in runner.notes]
        return Pipeline(runner, lambda reply: isinstance(reply, Raised) and reply.broke_the_device)

    def _identity(self, packed: transport.Packed) -> Hashable:
        """By content, as a class that is defined again is pickled under another name."""
        return packed.home, digest_of(self._reference) or packed.pickled

    def expect(
        self,
        convention: Convention,
        arguments: Mapping[str, Any],
        contract: Contract,
        masks: Collection[str] = (),
        positions: Sequence[np.ndarray | None] | None = None,
        work: int = 0,
    ) -> Callable[[], Estimate]:
        """Sets the reference going, and returns what waits for its estimate."""
        arrays = (a for a in arguments.values() if isinstance(a, (np.ndarray, Repeated)))
        token, size = next(_tokens), max(sum(array.size for array in arrays), work)
        question = ("expect", token, convention, dict(arguments), contract, masks, positions)
        first = self.submit(*question, size=size)
        return lambda: self._estimate(first(), question, size)

    def _estimate(self, first: Verdict, question: tuple[Any, ...], size: int) -> Estimate:
        token = question[1]
        outputs, arithmetic = first.outputs, first.arithmetic
        arithmetic.replayed = arithmetic.sampled_only = True
        self._unknown |= first.unknown
        unsettled = list(outputs)

        def more(method: str, *arguments: Any) -> Any:
            ask = functools.partial(self.ask, size=_SETTLING * size, patience=_SETTLING)
            if (later := ask(method, token, *arguments)) is None:
                self.ask(*question, size=size)
                later = ask(method, token, *arguments)
            return later

        def settle(got: Sequence[np.ndarray] | None, provisional: bool = False) -> list[Expected]:
            try:
                later: Verdict = more("settle", got, provisional)
            except TooExpensive:
                self.expenses.ran_out(question[3], True, "could not finish sampling")
                outputs[:] = map(_widened, unsettled)
                return outputs
            outputs[:] = later.outputs
            arithmetic.met_a_tie |= later.arithmetic.met_a_tie
            arithmetic.broke_a_tie = later.arithmetic.broke_a_tie
            arithmetic.tried_each_way = later.arithmetic.tried_each_way
            self._own_ratio = max(self._own_ratio, later.own_ratio)
            return outputs

        def any_choice(got: Sequence[np.ndarray] | None) -> list[list[Expected]]:
            with contextlib.suppress(TooExpensive):
                return list(more("any_choice", got)) if arithmetic.selects else []
            return []

        def tightened() -> list[Expected]:
            # With selections, `outputs` may be for a kernel's choices, which this would lose.
            return outputs if arithmetic.selects else settle(None)

        return Estimate(outputs, len(outputs) > 1, arithmetic, tightened, settle, any_choice)


class NoOracle(SpecError):
    """The reference runs, but cannot be replayed."""


class DrawsAtRandom(NoOracle, OutsideDomain):
    """Unless it does so on its example, a case on which it does is left out."""


def _call_in(arguments: tuple[Any, ...]) -> _Call | None:
    """The call of the reference that a request is about, unless that was made earlier."""
    pairs = itertools.pairwise(arguments)
    return next(((first, second) for first, second in pairs if isinstance(first, Convention)), None)


def _ran_out(reply: Any) -> str | None:
    if isinstance(reply, Raised):
        return "ran out of memory" if reply.out_of_memory else None
    if not isinstance(reply, Outcome) or reply.fault is None:
        return None
    if reply.fault.kind == "timeout":
        return "ran past spec_seconds"
    # The system kills a process that takes too much.
    is_stopped = reply.fault.cause == "memory" or "SIGKILL" in reply.fault.message
    return "ran out of memory" if is_stopped else None


def _widened(expected: Expected) -> Expected:
    tolerance = np.asarray(expected.tolerance * _UNSETTLED)
    return expected._replace(tolerance=tolerance, bounds=None, in_bulk=False)
