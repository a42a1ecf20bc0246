"""Tries one large case: calls the kernel, screens all of its result and judges parts in full."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...declare.implementation import Implementation
from ...errors import OutsideDomain, SpecError, describe, users_line
from ...execution.guarded_call import Outcome
from ...execution.limits import COLD_SECONDS
from ...execution.repeated_input import RepeatedInput
from ...faults import Fault, Kind
from ...inputs.arguments import Sizes
from ...inputs.domain import show_sizes
from ...inputs.layouts import bits
from ...inputs.ordinary import Built
from ...inputs.watchdog import patient
from ...oracle.agreement import Expected, as_held, same_type
from ...oracle.contract import Arithmetic, Contract
from ...oracle.expectation import Expectation, require_faithful
from ...oracle.judge import judge
from ..trial import Attempt, Trial, difference
from .cuts import Cut
from .judged_part import Inseparable, JudgedPart
from .outline import Outline
from .plain import Plain
from .room import Room
from .samples import samples
from .screen import Suspects, suspects_in

_PART_COST, _PART_ELEMENTS = 2**24, 2**21
_ON_A_DEVICE, _SENT = 128, 8  # times as much
_SLOWER = 300  # than the plain result, before a kernel is taken for hung
_COST_IN_TIME = 2**24  # that a spec gets `spec_seconds` for

Judged = list[tuple[JudgedPart, Fault | None]]


class Unjudged(Exception):
    """The message says why."""


class Examination:
    def __init__(
        self, trial: Trial, contract: Contract, outline: Outline, room: Room, built: Built
    ) -> None:
        self._trial, self._contract, self._outline, self._room = trial, contract, outline, room
        self._domain, self._built, self._case = trial.implementation.domain, built, built.case
        self._groups = outline.groups()
        self._plain: list[np.ndarray] = []
        self.remark = ""  # what was only screened

    def run(self, wary: bool = True) -> Attempt:
        """Its expectation and outputs are excerpts. It is `outside` if it could not be judged.

        It need not be `wary` of its cuts on a case that has been found wrong before.
        """
        try:
            with patient(self._domain.cost(self._case.sizes) / _COST_IN_TIME):
                return self._run(wary)
        except (Unjudged, OutsideDomain, MemoryError) as error:
            reason = str(error) if not isinstance(error, MemoryError) else "memory ran out"
            return Attempt(self._case, self._nothing(), [], refusal=reason, outside=True)
        finally:
            self._plain = []
            self._room.measure()

    def _run(self, wary: bool) -> Attempt:
        plain = Plain(self._domain, self._outline, self._room, self._built)
        outcome = self._both(plain)
        if outcome.refusal is not None:
            return Attempt(self._case, self._nothing(), [], refusal=outcome.refusal)
        outputs = self._plain if outcome.fault else outcome.outputs
        try:
            judged = self._judged(outputs, judging=not outcome.fault)
            # A cut was only seen to hold at small sizes.
            doubted = ((p, fault) for p, fault in judged if p.picks and (wary or not fault))
            if not all(part.is_borne_out(fault, plain) for part, fault in doubted):
                raise Inseparable
        except Inseparable:
            self._go_whole(plain)
            judged = self._judged(outputs, judging=not outcome.fault)
        part, fault = next(((p, f) for p, f in judged if f), (None, None))
        if part and fault:
            require_faithful(self._trial.operator, part.case, part.expectation)
            fault = part.located(fault)
        self.remark = self._screened_only(judged)
        expectation = _excerpts(judged, len(outputs))
        shown = [
            got.reshape(-1)[expected.excerpt.positions] if expected.excerpt else got
            for expected, got in zip(expectation.outputs, outputs, strict=True)
        ]
        shown, fault = ([], outcome.fault) if outcome.fault else (shown, fault)
        return Attempt(self._case, expectation, shown, fault, launches=outcome.launches)

    def _nothing(self) -> Expectation:
        return Expectation([], False, Arithmetic(self._contract), list)

    def _both(self, plain: Plain) -> Outcome:
        """Gets the plain result, and the kernel's. Its fault is any that needs no tolerance."""
        self._room.measure()
        if plain.leaves_room() and self._trial.runner.isolated:
            # From a device each takes as long as its way over a socket, so they come side by side.
            with ThreadPoolExecutor(1) as pool:
                coming = pool.submit(self._screening, plain)
                outcomes = self._calls(None, 0.0)
            self._plain = coming.result()
        else:
            started = time.monotonic()
            self._plain = self._screening(plain)
            self._room.measure()
            outcomes = self._calls(self._shaped(), time.monotonic() - started)
        self._room.measure()
        return self._vetted(outcomes)._replace(launches=outcomes[-1].launches)

    def _screening(self, plain: Plain) -> list[np.ndarray]:
        try:
            try:
                return plain.outputs()
            except (SpecError, ValueError, IndexError):
                if not plain.was_cut:
                    raise
                self._go_whole(plain)
                return self._plain
        except (SpecError, MemoryError, Unjudged):
            raise
        except Exception as error:
            raise SpecError(
                f"the spec of {self._case.operator} raised {describe(error)} at "
                f"{show_sizes(self._case.sizes)}{users_line(error)}"
            ) from error

    def _go_whole(self, plain: Plain) -> None:
        if self._room.share_to_judge(self._outline, self._case.sizes) > 1:
            raise Unjudged(
                "its slices do not give what the whole gives, which is too large to judge at once"
            )
        self._groups = [([], sorted({n for _, places in self._groups for n in places}))]
        if plain.was_cut:
            self._plain, plain.was_cut = plain.uncut(), False

    def _shaped(self) -> Expectation:
        """Good for its shapes and types only."""
        small = self._outline.expectation
        assert small is not None
        outputs = [
            Expected(e.name, e.dtype, value, np.zeros(()), e.largest, storage=e.storage)
            for e, value in zip(small.outputs, self._plain, strict=True)
        ]
        return Expectation(outputs, small.several, small.arithmetic, lambda: outputs)

    def _calls(self, shaped: Expectation | None, screening_seconds: float) -> list[Outcome]:
        """The outcomes that differ, or only one that went wrong."""
        trial, case, declared = self._trial, self._case, self._trial.implementation
        call = trial.describe_call(case, shaped)
        on_device = {
            name: RepeatedInput(repeated.shape, repeated.block)
            for name, repeated in self._built.repeated.items()
            if declared.adapter.fills_on_device
            and call.arguments[name] is case.arguments[name]
            and name not in call.layouts
        }
        call = call._replace(arguments={**call.arguments, **on_device})
        # Small calls say little of a large one, which may also compile anew.
        seconds = declared.timeout or 2 * COLD_SECONDS + _SLOWER * screening_seconds
        limit = max(seconds, trial.pace.limit(1, trial.runner.calls == 0, False))

        def run() -> Outcome:
            return trial.runner.run(call, lambda: limit)

        outcomes: list[Outcome] = []
        for _ in range(calls_for(declared)):
            outcome = run()
            if (fault := outcome.fault) and _is_out_of_memory(fault):
                return [Outcome([], refusal=f"it {fault.message}")]
            if fault and not outcomes and trial.refusals.is_limit(fault, case, run):
                return [Outcome([], refusal=fault.message.removeprefix("raised "))]
            if fault or outcome.refusal is not None:
                return [outcome]
            if not any(_is_same(outcome, other) for other in outcomes):
                outcomes.append(outcome)
        return outcomes

    def _vetted(self, outcomes: list[Outcome]) -> Outcome:
        """The first that is plainly wrong, or else the one furthest from the plain result."""
        trial, case, shaped = self._trial, self._case, self._shaped()
        calls = len(outcomes)
        returned = [Outcome(list(outcome.returned)) for outcome in outcomes if outcome.returned]
        outcomes = [_fitted(outcome, shaped) for outcome in (*outcomes, *returned)]
        for outcome in outcomes:
            if outcome.fault or outcome.refusal is not None:
                return outcome
            if [x.shape for x in outcome.outputs] != [e.shape for e in shaped.outputs] or not all(
                map(same_type, (e.dtype for e in shaped.outputs), outcome.outputs)
            ):
                return Outcome([], judge(trial.operator, case, shaped, outcome.outputs))
        first = Attempt(case, shaped, outcomes[0].outputs)
        for outcome in outcomes[1:calls]:
            if trial.implementation.deterministic and (fault := difference(first, outcome.outputs)):
                return outcome._replace(fault=fault)

        def departure(outcome: Outcome) -> float:
            pairs = zip(outcome.outputs, shaped.outputs, strict=True)
            found = (suspects_in(got, plain.value, plain.largest) for got, plain in pairs)
            return max(float(each.departures.max(initial=0.0)) for each in found)

        return max(outcomes, key=departure) if len(outcomes) > 1 else outcomes[0]

    def _judged(self, outputs: Sequence[np.ndarray], judging: bool) -> Judged:
        small = self._outline.expectation
        assert small is not None
        triples = zip(outputs, self._plain, small.outputs, strict=True)
        suspects = [suspects_in(got, plain, e.largest) for got, plain, e in triples]
        judged: Judged = []
        for cuts, places in self._groups:
            for part in self._parts(cuts, places, outputs, suspects):
                judged.append((part, part.fault() if judging else None))
                judging = judging and judged[-1][1] is None
                if not judging:  # but a reproducer needs something of every output
                    break
        return judged

    def _parts(
        self,
        cuts: list[Cut],
        places: list[int],
        outputs: Sequence[np.ndarray],
        suspects: list[Suspects],
    ) -> Iterator[JudgedPart]:
        assert self._outline.expectation is not None
        own = {place: (outputs[place].shape, suspects[place]) for place in places}
        rng = np.random.default_rng(0)
        for picks in samples(self._case.sizes, cuts, own, self._excess, rng):
            if self._room.replays_on_device:
                self._room.measure()
            given = None if self._outline.expectation.arithmetic.selects else suspects
            whole = self._domain, self._contract, self._built
            try:
                yield JudgedPart(*whole, picks, places, outputs, self._plain, given)
            except SpecError as error:
                if picks and "OutOfMemory" not in str(error):
                    raise Inseparable from None
                raise

    def _excess(self, sizes: Sizes) -> float:
        cost = self._domain.cost(sizes) / _PART_COST
        elements = self._domain.elements(sizes) + self._outline.output_elements(sizes)
        memory = 2 * self._room.share_to_judge(self._outline, sizes)
        if not self._room.replays_on_device:
            return max(cost, elements / _PART_ELEMENTS, memory)
        # A part has to be sent there, where the whole is made in place.
        most = _PART_ELEMENTS * (_ON_A_DEVICE if sizes == self._case.sizes else _SENT)
        return max(cost / _ON_A_DEVICE, elements / most, memory)

    def _screened_only(self, judged: Judged) -> str:
        total = sum(output.size for output in self._plain)
        counts = [
            min(sum(part.elements(n) for part, _ in judged if n in part.places), output.size)
            for n, output in enumerate(self._plain)
        ]
        if sum(counts) == total:
            return ""
        return (
            f"a tolerance for all but {sum(counts):,} of the {total:,} results at "
            f"{show_sizes(self._case.sizes)} (all were screened against a plain result; the "
            "furthest off, and a spread of the rest, were judged)"
        )


def calls_for(declared: Implementation) -> int:
    """On a GPU a race may show in only some calls."""
    return 3 if declared.device != "cpu" else 2 if declared.deterministic else 1


def _is_out_of_memory(fault: Fault) -> bool:
    is_named = fault.cause == "memory" or fault.cause.endswith("MemoryError")
    return is_named or "RESOURCE_EXHAUSTED" in fault.message  # as JAX puts it


def _is_same(first: Outcome, second: Outcome) -> bool:
    ours, theirs = ([*outcome.outputs, *(outcome.returned or ())] for outcome in (first, second))
    return len(ours) == len(theirs) and all(
        a.dtype == b.dtype and np.array_equal(bits(a), bits(b))
        for a, b in zip(ours, theirs, strict=True)
    )


def _fitted(outcome: Outcome, shaped: Expectation) -> Outcome:
    if outcome.fault or outcome.refusal is not None:
        return outcome
    try:
        return outcome._replace(outputs=as_held(shaped.outputs, outcome.outputs))
    except ValueError as error:
        return Outcome([], Fault(Kind.DTYPE, str(error)))


def _excerpts(judged: Judged, count: int) -> Expectation:
    """Each output from the part in which it is wrong, or else from the first that has it."""
    ranked = sorted(judged, key=lambda pair: pair[1] is None)
    sources = [next(pair for pair in ranked if n in pair[0].places) for n in range(count)]

    def tightened() -> list[Expected]:
        full = {part: part.expectation.tightened() for part in {part for part, _ in sources}}
        return [p.excerpt(n, full[p][n], fault) for n, (p, fault) in enumerate(sources)]

    outputs = [p.excerpt(n, p.expected(n), fault) for n, (p, fault) in enumerate(sources)]
    first = ranked[0][0].expectation
    return Expectation(outputs, first.several, first.arithmetic, tightened)
