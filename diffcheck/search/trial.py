"""One implementation at one dtype, set up so that a case can be tried on it."""

import atexit
import contextlib
import functools
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..backends import BUILT_IN
from ..declare.implementation import Implementation
from ..declare.requirements import missing_module, require_a_real_device
from ..dtypes import LOW_BIT_FLOATS, NIBBLES, PACKED
from ..errors import DiffcheckError, OutsideDomain, UsageError
from ..execution import transport
from ..execution.caller_state import CallerState
from ..execution.guarded_call import Call, Outcome
from ..execution.limits import COLD_SECONDS, Pace
from ..execution.runner import Meanwhile, Runner, Unavailable, WorkerRunner
from ..execution.tuned_call import Launch
from ..faults import WRONG_NUMBERS, Fault, Kind
from ..inputs.case import Case, Tuning
from ..inputs.layouts import bits
from ..inputs.packing import packed
from ..oracle.agreement import as_held, stored_form
from ..oracle.contract import Arithmetic, Contract
from ..oracle.expectation import Expectation, expect
from ..oracle.judge import element, judge
from ..reading.constants import Constants
from ..reading.tracing import Trace
from .refusals import Refusals
from .slow_sizes import SlowSizes
from .tally import Tally

_REMEMBERED = 1000  # earlier calls that a stateful failure may be traced to
_OTHER_TIES = 'it orders equal keys otherwise than the spec, which allow=["-ties"] forbids'


@dataclass(frozen=True)
class Attempt:
    case: Case
    expectation: Expectation
    outputs: list[np.ndarray]
    fault: Fault | None = None
    refusal: str | None = None
    outside: bool = False  # it is the reference that refuses the case
    trace: Trace | None = None
    tally: Tally | None = None  # in place of all arrays, for a pass that a helper has judged
    launches: tuple[Launch, ...] = ()  # of autotuned kernels

    @property
    def passed(self) -> bool:
        return self.fault is None and self.refusal is None

    @property
    def gave_numbers(self) -> bool:
        """Whether the outputs have the expected shapes, be they right or wrong."""
        return self.passed or (self.fault is not None and self.fault.kind in WRONG_NUMBERS)


class Trial:
    # The last one's worker is kept, as the next dtype mostly follows and loading can take seconds.
    _kept: "tuple[tuple[Any, ...], Runner, Pace, deque[Callable[[], Case]]] | None" = None

    def __init__(
        self, implementation: Implementation, dtype: str, in_process: bool, sanitizer: str | None
    ) -> None:
        self.implementation, self.operator = implementation, implementation.operator
        self.contract = implementation.precision.contract(dtype)
        self.notes: list[str] = []
        self._slow = SlowSizes(implementation.domain)
        self.traces = True  # until that has been seen to tell nothing new
        self.tuning: Tuning = {}  # for kernels whose config a case leaves open
        self.has_autotuner = False  # as far as calls have shown
        self._last_expected: tuple[Case, Expectation] | None = None
        self.constants = Constants(implementation.kernel)
        # Triton builds a kernel for each pattern of sizes and strides, and keeps it on disk.
        self.compiles_to_disk = self.constants.has_triton and implementation.device != "cpu"
        variables = implementation.adapter.environment(implementation.device, dtype)
        self.variables = variables | implementation.env
        try:
            if reason := missing_requirement(implementation):
                raise Unavailable(reason)
            forms = self.operator.arrays.values()
            for needed in (dtype, *(form.storage or form.dtype for form in forms)):
                is_special = needed == dtype or needed in (*LOW_BIT_FLOATS, *NIBBLES)
                if needed and is_special and not implementation.adapter.has_dtype(needed):
                    advice = "".join(
                        f": declare it packed, as {x2}" for x2 in PACKED if PACKED[x2] == needed
                    )
                    raise Unavailable(
                        f"the {implementation.backend} backend has no {needed}{advice}"
                    )
            self.switches = implementation.adapter.switches()
            key = (implementation, self.variables, self.switches, in_process, sanitizer)
            if Trial._kept is None or Trial._kept[0] != key:
                release(keeping=self.operator)
                runner = self._started_runner(in_process, sanitizer)
                Trial._kept = (key, runner, Pace(implementation.timeout), deque(maxlen=_REMEMBERED))
            _, self.runner, self.pace, self.earlier = Trial._kept
            self.refusals = Refusals(implementation, self.runner.stop)
            self.runner.start()
        except (Unavailable, DiffcheckError) as error:
            self.operator.close()
            if isinstance(error, Unavailable) and implementation.backend in BUILT_IN:
                require_a_real_device(implementation.device)
            raise

    def _started_runner(self, in_process: bool, sanitizer: str | None) -> Runner:
        declared = self.implementation
        here = Runner(declared.kernel, declared.adapter, declared.device)
        if not in_process:
            try:
                runner = self._worker(sanitizer)
                runner.start()
                return runner
            except transport.Unsendable as error:
                here.notes.append(
                    f"ran in this process, where nothing contains a crash or a hang, because the "
                    f"kernel cannot be sent to a worker ({error}). "
                    "Define it at the top level of an importable file"
                )
        if sanitizer is not None:
            raise UsageError(
                "the sanitizer watches a worker process, so the kernel has to be importable, "
                "and cannot run in this process"
            )
        if unset := [name for name, v in declared.env.items() if os.environ.get(name) != v]:
            here.notes.append(f"ran in this process, and so without its env: {', '.join(unset)}")
        return here

    def _worker(self, sanitizer: str | None) -> Runner:
        declared = self.implementation
        packed = transport.pack(declared.kernel, declared.home)
        state = CallerState(declared.kernel, packed.home)
        others = self.operator.preload or declared.frameworks
        preload = list(dict.fromkeys([*declared.adapter.requires, *others]))
        arguments = (packed, declared.adapter, declared.device, preload, self.variables, state)
        if sanitizer is None:
            return WorkerRunner(*arguments)
        from ..execution.sanitizer import SanitizedRunner

        return SanitizedRunner(sanitizer, *arguments)

    def finish(self, faulted: bool) -> None:
        """A sanitizer may keep a report until its process ends, when no case can be named."""
        if (late := self.runner.close()) is not None and not faulted:
            raise DiffcheckError(f"after its last case: {late.message}\n{late.detail}")

    def contract_for(self, case: Case) -> Contract:
        """The declared contract. A priming call, or a probe, may be of another dtype."""
        return self.implementation.precision.contract(case.dtype)

    @contextlib.contextmanager
    def forcing(self, tuning: Tuning) -> Iterator[None]:
        """Gives a failure's configs to all the cases that are drawn to shrink and explain it."""
        before, self.tuning = self.tuning, tuning
        try:
            yield
        finally:
            self.tuning = before

    def watched(self, case: Case, expectation: Expectation, skipped: bool = False) -> Outcome:
        """One more call, with every Triton launch and its arrays, unless all are `skipped`."""
        call = self.describe_call(case, expectation)
        call = call._replace(watches_launches=not skipped, skips_launches=skipped)
        return self._run(case, call, hurried=False)

    def attempt(
        self,
        case: Case,
        contract: Contract | None = None,
        *,
        repeats: int = 1,
        hurried: bool = False,
        following: Callable[[], Case] | None = None,
        ready: Expectation | None = None,
    ) -> Attempt:
        """Calls the kernel `repeats` times, and returns the first call that went wrong, if any.

        `ready` is the expectation, if that has been worked out already.
        """
        contract = contract or self.contract_for(case)
        if self._last_expected and self._last_expected[0].arguments is case.arguments:
            ready = ready or self._last_expected[1]  # it is the same case in another config

        @functools.cache
        def expecting() -> Expectation:
            if ready is not None and ready.contract == contract:
                return ready
            upcoming = following and following()
            expectation = expect(self.operator, case, contract)
            if upcoming:
                self.operator.prepare(upcoming, contract)
            return expectation

        nothing = Expectation([], False, Arithmetic(contract), list)
        try:
            case = self.operator.completed(case)
            if reason := self._slow.rules_out(case):
                return Attempt(case, nothing, [], refusal=reason)
            attempt = self._attempt(case, expecting, repeats, hurried)
            if attempt.fault and (reason := self.operator.sets_aside(case)):
                raise OutsideDomain(reason)
            if not hurried and (reason := self._too_slow(attempt)):
                return Attempt(case, nothing, [], refusal=reason)
        except OutsideDomain as error:
            return Attempt(case, nothing, [], refusal=str(error), outside=True)
        self._last_expected = (case, attempt.expectation) if attempt.launches else None
        return attempt

    def _too_slow(self, attempt: Attempt) -> str | None:
        if attempt.fault is None or attempt.fault.kind != Kind.TIMEOUT:
            return None

        def share_of_limit(case: Case) -> float | None:
            case = self.operator.completed(case)
            call = self.describe_call(case, expect(self.operator, case, self.contract_for(case)))
            limit = self.pace.limit(self.implementation.domain.cost(case.sizes), False, False)
            for _ in range(2):  # a fresh worker's first call says little
                started = time.monotonic()
                if self._run(case, call, hurried=False).fault:
                    return None
            return (time.monotonic() - started) / limit

        reason = self._slow.explains(attempt.case, share_of_limit)
        if reason:
            self.pace.has_hung = False
            self.notes.append(f"{reason}, so the search left that out")
        return reason

    def confirmed(self, attempt: Attempt) -> Attempt:
        """A hurried failure, judged in full. Its outputs are kept, as the kernel may be flaky."""
        case, expectation = attempt.case, attempt.expectation
        if attempt.fault is not None and attempt.fault.kind == Kind.TIMEOUT:
            return self.attempt(case, expectation.contract)
        if attempt.fault is None or attempt.fault.kind not in WRONG_NUMBERS:
            return attempt
        return replace(attempt, fault=judge(self.operator, case, expectation, attempt.outputs))

    def _attempt(
        self, case: Case, expecting: Callable[[], Expectation], repeats: int, hurried: bool
    ) -> Attempt:
        if self._can_start_early(case):
            outcome = self._run(case, self.describe_call(case, None), hurried, meanwhile=expecting)
            first = self._judged(case, expecting(), outcome, hurried)
        else:
            first = self.call(case, expecting(), hurried)
        for _ in range(repeats - 1 if first.passed else 0):
            again = self.call(case, expecting(), hurried, first)
            if not again.passed:
                return again
        return first

    def call(
        self, case: Case, expectation: Expectation, hurried: bool, first: Attempt | None = None
    ) -> Attempt:
        outcome = self._run(case, self.describe_call(case, expectation), hurried)
        return self._judged(case, expectation, outcome, hurried, first)

    def _can_start_early(self, case: Case) -> bool:
        """Whether the kernel can run while the spec does.

        The spec gives the shapes of `out`, and may reject empty input. On a case past the budget
        it would leave the worker's memory unwatched for too long.
        """
        declared = self.implementation
        modest = declared.domain.cost(case.sizes) <= declared.domain.budget
        shaped = declared.takes_out or declared.inplace or self.operator.mutates
        return modest and not (shaped or 0 in case.sizes.values())

    def _run(self, case: Case, call: Call, hurried: bool, meanwhile: Meanwhile = None) -> Outcome:
        self.runner.start()
        cost, cold = self.implementation.domain.cost(case.sizes), self.runner.calls == 0
        started = time.monotonic()
        call = call._replace(traced=self.traces)
        # The real tuner launches many times, and the interpreter is slow with small tiles.
        launches = max(map(len, case.tuning.values()), default=0)
        is_slow = launches > (self.implementation.device != "cpu")
        is_patient = is_slow and not (hurried and self.pace.has_hung)
        least = COLD_SECONDS * launches if is_patient and not self.implementation.timeout else 0.0
        outcome = self.runner.run(
            call, lambda: max(self.pace.limit(cost, cold, hurried), least), meanwhile
        )
        self.has_autotuner |= any(launch.config for launch in outcome.launches)
        if outcome.note and outcome.note not in self.notes:
            self.notes.append(outcome.note)
        if outcome.trace and outcome.trace.uses_triton and self.implementation.device != "cpu":
            self.compiles_to_disk = True
        if outcome.fault is None or outcome.fault.kind != Kind.TIMEOUT:
            self.pace.record(cost, time.monotonic() - started, cold)
        else:
            self.pace.has_hung = True
        return outcome

    def _judged(
        self,
        case: Case,
        expectation: Expectation,
        outcome: Outcome,
        hurried: bool,
        first: Attempt | None = None,
    ) -> Attempt:
        attempt = self._untraced(case, expectation, outcome, hurried, first)
        if attempt is first:
            return attempt
        attempt = replace(attempt, trace=outcome.trace, launches=outcome.launches)
        return with_launches(attempt, self.tuning) if attempt.fault else attempt

    def _untraced(
        self,
        case: Case,
        expectation: Expectation,
        outcome: Outcome,
        hurried: bool,
        first: Attempt | None,
    ) -> Attempt:
        def again() -> Outcome:
            return self._run(case, self.describe_call(case, expectation), hurried=False)

        if outcome.fault and self.refusals.is_limit(outcome.fault, case, again):
            return Attempt(
                case, expectation, [], refusal=outcome.fault.message.removeprefix("raised ")
            )
        if outcome.fault is not None or outcome.refusal is not None:
            return Attempt(case, expectation, outcome.outputs, outcome.fault, outcome.refusal)
        try:
            outcome = outcome._replace(outputs=as_held(expectation.outputs, outcome.outputs))
        except ValueError as error:
            return Attempt(case, expectation, outcome.outputs, Fault(Kind.DTYPE, str(error)))
        changed = None if first is None else difference(first, outcome.outputs)
        if first is not None and changed is None and not outcome.returned:
            return first
        wrong = judge(self.operator, case, expectation, outcome.outputs, hurried)
        if expectation.arithmetic.broke_a_tie and _OTHER_TIES not in self.notes:
            self.notes.append(_OTHER_TIES)
        if wrong is None and outcome.returned:
            returned = as_held(expectation.outputs, list(outcome.returned))
            if wrong := judge(self.operator, case, expectation, returned, hurried):
                message = f"it fills out rightly, but in what it returns {wrong.message}"
                return Attempt(case, expectation, returned, replace(wrong, message=message))
        strict = changed if self.implementation.deterministic else None
        return Attempt(case, expectation, outcome.outputs, wrong or strict)

    def describe_call(self, case: Case, expectation: Expectation | None) -> Call:
        """Only a kernel that takes `out`, or writes into inputs, needs the expectation."""
        declared, convention, mutated = (
            self.implementation,
            self.operator.convention,
            self.operator.mutates,
        )
        shaped = expectation.outputs if expectation else []
        if convention:
            shaped = shaped[: len(convention.results or ())] if declared.takes_out else []
        outs = [stored_form(expected) for expected in shaped if expected.name not in mutated]
        arguments = dict(case.arguments)
        for name, form in self.operator.arrays.items():
            arguments[name] = packed(arguments[name], form.storage)
        aliases = {
            position: name
            for position, name in declared.inplace.items()
            if case.in_place
            and not convention
            and position < len(outs)
            and outs[position] == (arguments[name].shape, arguments[name].dtype)
        }
        takes_out = declared.takes_out and bool(outs or not mutated)
        may_store = declared.inplace and declared.adapter.has_views and not takes_out
        stores = [declared.inplace.get(position) for position in range(len(outs)) if may_store]
        writable = tuple(
            (aliases if declared.takes_out and not convention else declared.inplace).values()
        )
        writable += convention.written if convention else mutated
        # `out` is always contiguous, and what may be written must not overlap itself.
        layouts = {
            name: layout
            for name, layout in case.layouts.items()
            if name not in aliases.values() and not (name in writable and layout == "broadcast")
        }
        return Call(
            arguments,
            layouts,
            dict(case.config),
            case.poison,
            outs if takes_out else None,
            len(outs) > 1 if convention else bool(expectation and expectation.several),
            aliases,
            writable,
            convention=convention,
            mutated=mutated,
            results=len(outs),
            stores=tuple(stores),
            must_store=declared.must_store,
            tuning={**self.tuning, **case.tuning},
        )


def with_launches(attempt: Attempt, forced: Tuning) -> Attempt:
    """`attempt`, with the configs that were launched written into its case."""
    asked, used = {**forced, **attempt.case.tuning}, dict[str, tuple[str, ...]]()
    for launch in (launch for launch in attempt.launches if launch.config):
        configs = asked.get(launch.kernel, ())
        if configs[:1] == (launch.config,):
            used[launch.kernel] = configs
        else:  # it was left open, pruned or discarded
            rivals = [launch.config if c == configs[0] else c for c in configs[1:]]
            used.setdefault(launch.kernel, (launch.config, *rivals))
    tuning = used if attempt.launches else asked
    if tuning == attempt.case.tuning:
        return attempt
    return replace(attempt, case=replace(attempt.case, tuning=tuning))


def difference(first: Attempt, outputs: list[np.ndarray]) -> Fault | None:
    """How the outputs of a second call differ, bit for bit, from those of the first."""
    if [(a.shape, a.dtype) for a in first.outputs] != [(a.shape, a.dtype) for a in outputs]:
        return Fault(Kind.NONDETERMINISTIC, "two calls on the same input gave different shapes")
    for expected, a, b in zip(first.expectation.outputs, first.outputs, outputs, strict=False):
        differs = np.asarray(bits(a) != bits(b))
        if differs.any() and (differs := differs & ((a == a) | (b == b))).any():
            index = tuple(int(i) for i in np.argwhere(differs)[0])
            message = (
                f"two calls on the same input gave {float(a[index]):.9g} and "
                f"{float(b[index]):.9g} for {element(expected.name, index)}"
            )
            return Fault(
                Kind.NONDETERMINISTIC, message, "bits", expected.name, index, wrong=differs
            )
    return None


def missing_requirement(implementation: Implementation) -> str | None:
    return missing_module(implementation.requires)


# The worker is its parent's, which may still need it.
os.register_at_fork(after_in_child=lambda: setattr(Trial, "_kept", None))


@atexit.register
def release(keeping: object = None) -> None:
    """Stops the kept worker, and its reference's unless that is the operator to keep."""
    kept, Trial._kept = Trial._kept, None
    if kept is not None:
        kept[1].stop()
        kept[1].stop_twins()
        if kept[0][0].operator is not keeping:
            kept[0][0].operator.close()
