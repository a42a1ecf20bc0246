"""All that runs a reference. It lives in a worker of its own, and answers in plain data."""

import functools
import importlib
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends import get_backend
from ..backends.adapter import Adapter
from ..backends.convention import Convention
from ..dtypes import is_float, widen
from ..errors import describe, users_line
from ..generate.repeated import Repeated
from ..limits import CASES_AHEAD, SLOW_REPLAY
from ..oracle import numpy_draws
from ..oracle.agreement import Expected
from ..oracle.choices import Choices
from ..oracle.contract import REFORMULATED, Arithmetic, Contract
from ..oracle.expectation import Positions
from ..oracle.explicit import admitting_own
from ..oracle.replay.bias_limits import BiasLimits
from ..oracle.replay.excerpted import Excerpted
from ..oracle.replay.gradients import GradientAllowance
from ..oracle.replay.noise import Noise
from ..oracle.replay.recording import (
    Arguments,
    Described,
    FrontEnd,
    Indexing,
    IsRandom,
    Recording,
    Segments,
    Unreplayable,
    ran_out_of_memory,
)
from ..oracle.replay.sampling import PASSES, Sampler
from ..oracle.replay.ties import Ties
from ..oracle.replay.untouched import passed_through
from ..run import transport
from ..run.disk_cache import DiskCache
from ..run.guarded_call import Call, Outcome, perform
from ..run.series import Series
from .answers import Answers
from .scalar_rounding import recordings_with_rounding

_FRONT_ENDS = {
    "torch": ("aten", "TorchFrontEnd"),
    "jax": ("jaxpr", "JaxFrontEnd"),
    "numpy": ("jittered", "NumpyFrontEnd"),
}
_KEPT = CASES_AHEAD + 2  # samplers, which a kernel's result may yet ask more of
_CACHED = ("describe", "differentiable", "study", "steps", "vet")  # they infer the domain
_ASTRAY = 100  # tolerances: the reference's own result is then not what was recorded
_READ_UNITS = 8
_VANISHING = 1e-6  # of the tolerance: what float64 leaves of a sum that cancels


class Blank(NamedTuple):
    """Stands for an array of any size, which need not be made before it is needed."""

    shape: tuple[int, ...]
    values: np.ndarray  # repeated to fill it


class Raised(NamedTuple):
    text: str  # follows "the reference"
    unreplayable: bool
    broke_the_device: bool = False  # so that its process is of no more use
    out_of_memory: bool = False
    is_random: bool = False


class Study(NamedTuple):
    work: list[tuple[str, float]]
    indexed: dict[str, Indexing]
    written: list[str]
    held: list[tuple[str, float]]
    segments: dict[str, Segments]
    # The rest takes a replay.
    rounding_points: list[str]
    totals: list[float]  # of each output's magnitudes
    finite: bool = True
    cut_into_blocks: bool = False


def _study_of(found: Recording) -> Study:
    return Study(found.work, found.indexed, found.written, found.held, found.segments, [], [])


class Verdict(NamedTuple):
    outputs: list[Expected]
    arithmetic: Arithmetic
    unknown: set[str]
    own_ratio: float


class _Kept(NamedTuple):
    """What it takes to say more of one case."""

    sampler: Sampler
    ties: Ties
    gradients: GradientAllowance
    unknown: set[str]
    untouched: dict[str, tuple[np.ndarray, np.ndarray]]
    bias: BiasLimits
    own: Callable[[], list[np.ndarray]]
    expected: list[Expected]  # by the first samples

    @property
    def first(self) -> Verdict:
        return self.verdict(self.expected)

    def settled(self, outputs: Sequence[np.ndarray] | None, provisional: bool) -> Verdict:
        settle = functools.partial(self.ties.settled, outputs, provisional)
        expected = self.gradients.settled(self.sampler.for_rounding, settle, outputs)
        if (tolerance := self.sampler.arithmetic.contract.tolerance) is not None:
            return self.verdict(admitting_own(expected, self.own(), tolerance))
        if self.gradients.excuses_any:  # another subgradient would look like a bias
            return self.verdict(expected)
        return self.verdict(self.bias.added_to(expected, outputs))

    def verdict(self, outputs: list[Expected]) -> Verdict:
        sampler, arithmetic = self.sampler, self.sampler.arithmetic
        # Another path or choice may store elsewhere.
        untouched = {} if arithmetic.undecided or arithmetic.selects else self.untouched
        outputs = [e._replace(untouched=untouched.get(e.name)) for e in outputs]
        return Verdict(outputs, arithmetic, self.unknown, sampler.own_ratio)


def is_slow(held: Sequence[tuple[str, float]], arguments: Arguments) -> bool:
    """Whether a replay of these steps would take seconds."""
    given = (array.size for array in arguments.values() if isinstance(array, np.ndarray))
    return max([0, *given, *(elements for _, elements in held)]) > SLOW_REPLAY


def arrays_on_device(framework: str, device: str, arguments: Arguments) -> dict[str, Any]:
    """Copies of those arguments that are arrays."""
    to_device = get_backend(framework).to_device
    arrays = {name: a for name, a in arguments.items() if isinstance(a, np.ndarray)}
    return {name: to_device(array.copy(), device) for name, array in arrays.items()}


def front_end_module(framework: str) -> str:
    return f"diffcheck.oracle.replay.{_FRONT_ENDS[framework][0]}"


class Replayer:
    def __init__(self, reference: Any, framework: str, device: str) -> None:
        module = importlib.import_module(front_end_module(framework))
        front_end = getattr(module, _FRONT_ENDS[framework][1])
        self.reference = reference
        self.front: FrontEnd = front_end(reference, device)
        self._kept: dict[int, Callable[[], _Kept]] = {}
        self._framework, self._device = framework, device
        self._check: int | None = None
        self._answers: Answers | None = None

    def serve(self, check: int, cache: DiskCache | None) -> None:
        """Says whose questions follow."""
        if check == self._check:
            return
        self._check = check
        if cache is None:
            self._answers = None
        elif self._answers is None:
            switches = Adapter(get_backend(self._framework)).switches()
            self._answers = Answers(self.reference, (self._framework, self._device, switches))
        if self._answers is not None and cache is not None:
            self._answers.begin(cache)

    def reply(self, method: str, *arguments: Any) -> Any:
        work_out = functools.partial(getattr(self, method), *arguments)
        if self._answers is None or method not in _CACHED:
            return work_out()
        if method == "study":  # the first is of the example
            convention, given = arguments[0], _filled(arguments[1], lazily=True)
            self._answers.learn_example(lambda: self.front.evidence(convention, given), given)
        return self._answers.get((method, arguments), work_out)

    def checked(self, convention: Convention, arguments: Arguments) -> Outcome:
        """As `plain`, for a case that the reference may not take."""
        return Outcome(self.front.evidence(convention, arguments))

    def plain(self, convention: Convention, arguments: Arguments) -> Outcome:
        return Outcome(self.front.own(convention, self._expanded(convention, _filled(arguments))))

    def series(
        self, convention: Convention, arguments: Arguments, seed: int, series: Series
    ) -> Outcome:
        """With its real draws."""
        call = Call(arguments, {}, {}, "nan", None, False, {}, convention.written)
        call = call._replace(convention=convention, seed=seed, driver=series)
        numpy_draws.seed_generators(self.reference, seed)
        outcome = perform(self.reference, Adapter(get_backend(self._framework)), self._device, call)
        if outcome.fault:
            raise ValueError(outcome.fault.message)
        return outcome

    def forgiven(self, convention: Convention, arguments: Arguments) -> set[tuple[str, str]]:
        if self._framework != "torch":
            return set()
        from .forgiven import forgiven

        arrays = arrays_on_device(self._framework, self._device, arguments)
        return forgiven(self.reference, convention, arguments, arrays)

    def free_memory(self) -> int | None:
        """Forgets every case, as a large one holds memory that its kernel may need."""
        self._kept.clear()
        return Adapter(get_backend(self._framework)).free_memory(self._device)

    def _expanded(self, convention: Convention, arguments: Arguments) -> Arguments:
        """torch makes a repeated array on its device, each time that it needs it."""
        on_host = convention.written if self._framework == "torch" else arguments
        return {
            name: a.array() if isinstance(a, Repeated) and name in on_host else a
            for name, a in arguments.items()
        }

    def describe(self, convention: Convention, arguments: Arguments) -> dict[Any, Described]:
        return self.front.describe(convention, _filled(arguments, lazily=True))

    def differentiable(self, convention: Convention, arguments: Arguments) -> list[Any]:
        return self.front.differentiable(convention, _filled(arguments))

    def study(
        self,
        convention: Convention,
        arguments: Arguments,
        contract: Contract,
        low_budget: bool = False,
    ) -> Study:
        """If `low_budget`, a large call may go without its totals."""
        recording = self.front.record(convention, _filled(arguments))
        arrays, arithmetic = self.front.arrays_for(recording), Arithmetic(contract)
        skips = low_budget and not recording.needs_replay and is_slow(recording.held, arguments)
        values = [] if skips else recording.replay(Noise(arrays, arithmetic, (), 0), ())
        outputs = [arrays.to_numpy(value.samples[0]).astype(np.float64) for value in values]
        return _study_of(recording)._replace(
            finite=not any(np.isnan(x).any() for x in outputs),
            rounding_points=list(arithmetic.rounding_points),
            totals=[float(np.abs(x).sum(where=np.isfinite(x))) for x in outputs],
            cut_into_blocks=arithmetic.cut_into_blocks,
        )

    def steps(self, convention: Convention, arguments: Arguments) -> Study:
        """A study without a replay."""
        return _study_of(self.front.record(convention, arguments))

    def vet(self, convention: Convention, arguments: Arguments, contract: Contract) -> set[str]:
        """Raises unless the replay predicts what the reference gives on its example.

        Returns the outputs that cancel to 0, as the gradient of a bias before a norm does.
        """
        kept = self._sampled(convention, arguments, contract, (), None)
        expected = kept.first.outputs
        for result in self.front.vetted(convention, arguments):
            if not _astray(expected, result):
                continue
            followed = kept.ties.followed(result, PASSES)
            resampled = followed.outputs if followed else kept.sampler.sampled_for(result)
            if name := _astray(resampled, result):
                raise Unreplayable(
                    f"gives another {name} each time, or than its recorded steps do. It keeps "
                    "state, or computes or draws random numbers outside its framework"
                )
        judged = (e for e in expected if np.isfinite(e.tolerance).all())
        return {e.name for e in judged if (np.abs(e.value * 1.0) <= _VANISHING * e.tolerance).all()}

    def expect(
        self,
        token: int,
        convention: Convention,
        arguments: Arguments,
        contract: Contract,
        masks: Collection[str],
        positions: Positions | None = None,
    ) -> Verdict:
        """With `positions`, the verdict is on those elements of each output alone."""
        question = convention, arguments, contract, masks
        is_heavy = positions or is_slow((), arguments)
        while len(self._kept) >= (2 if is_heavy else _KEPT):
            del self._kept[next(iter(self._kept))]
        # After an answer from the cache, it is sampled only if more is asked.
        kept = self._kept[token] = functools.cache(lambda: self._sampled(*question, positions))
        if self._answers is None or positions:
            return kept().first
        evidence = functools.partial(self.front.evidence, convention, arguments)
        return self._answers.get(("expect", question), lambda: kept().first, evidence)

    def _sampled(
        self,
        convention: Convention,
        arguments: Arguments,
        contract: Contract,
        masks: Collection[str],
        positions: Positions | None,
    ) -> _Kept:
        front, arguments = self.front, self._expanded(convention, arguments)

        def excerpt(whole: Recording) -> Recording:
            return Excerpted(whole, arrays, positions) if positions else whole

        def record(*question: Any) -> Recording:
            return excerpt(front.record(*question))

        def own() -> list[np.ndarray]:
            outputs = front.own(convention, arguments)
            pairs = zip(outputs, positions or [None] * len(outputs), strict=True)
            return [x if kept is None else x.reshape(-1)[kept] for x, kept in pairs]

        whole = front.record(convention, arguments)
        arrays = front.arrays_for(whole)
        recording = excerpt(whole)
        judged = {*convention.written, *convention.state}
        if unjudged := set(recording.written) & {*arguments} - judged:
            raise ValueError(f"it writes into {min(unjudged)}, as it did not on the example")
        arithmetic = Arithmetic(contract)
        arithmetic.relevant.add(REFORMULATED)

        def variants(in_float32: bool) -> Iterator[Recording]:
            unit = None if in_float32 else arithmetic.function_unit
            if in_float32 and contract.accumulate == "float64":
                return
            yield from recordings_with_rounding(self.reference, convention, arguments, unit, record)
            if recording.read_unit and not in_float32:
                yield record(convention, arguments, _READ_UNITS * recording.read_unit)

        def under(choices: Choices) -> Sampler:
            given = (recording, arrays, Arithmetic(contract), names, masks, variants)
            return Sampler(*given, choices=choices, gradients=gradients)

        names = convention.outputs
        gradients = GradientAllowance(recording, whole, arrays, contract, convention, masks)
        sampler = Sampler(
            recording, arrays, arithmetic, names, masks, variants, own, None, gradients
        )
        expected = sampler.expected()
        same = {
            e.name: (e.value == (before := widen(arguments[e.name])))
            | (np.isnan(before) & np.isnan(e.value))
            for e in expected
            if e.name in convention.written
            and not positions
            and is_float(arguments[e.name].dtype)
            and e.value.shape == arguments[e.name].shape
        }
        places = {name: names.index(name) for name in same if same[name].any()}
        alone = passed_through(recording, arrays, contract, places, masks) if places else {}
        untouched = {n: (np.asarray(alone[n] & same[n]), arguments[n]) for n in alone}
        bias = BiasLimits(recording, arrays, arithmetic, masks, variants, own)
        ties = Ties(sampler, recording, under)
        return _Kept(sampler, ties, gradients, recording.unknown, untouched, bias, own, expected)

    def settle(
        self, token: int, outputs: Sequence[np.ndarray] | None, provisional: bool
    ) -> Verdict | None:
        """None if that case has been forgotten."""
        kept = self._kept.get(token)
        return kept and kept().settled(outputs, provisional)

    def any_choice(
        self, token: int, outputs: Sequence[np.ndarray] | None
    ) -> list[list[Expected]] | None:
        kept = self._kept.get(token)
        return None if kept is None else kept().ties.any_choice(outputs)


def _astray(expected: Sequence[Expected], outputs: Sequence[np.ndarray]) -> str | None:
    """The first output of which a tenth is nowhere near."""
    for want, got in zip(expected, outputs, strict=True):
        if np.mean(np.abs(got.astype(np.float64) - want.value) > _ASTRAY * want.tolerance) > 0.1:
            return want.name
    return None


def _filled(arguments: Arguments, lazily: bool = False) -> Arguments:
    def array(blank: Blank) -> np.ndarray:
        if lazily and blank.values.shape != blank.shape:
            return np.broadcast_to(blank.values.flat[0], blank.shape)
        return np.resize(blank.values, blank.shape)

    return {name: array(a) if isinstance(a, Blank) else a for name, a in arguments.items()}


_current: list[Replayer] = []


def answer(
    reference: Any,
    framework: str,
    device: str,
    check: tuple[int, DiskCache | None],
    is_light: bool,
    method: str,
    *arguments: Any,
) -> Any:
    if not _current or _current[0].reference is not reference:
        _current[:] = [Replayer(reference, framework, device)]
    _current[0].serve(*check)
    if transport.in_worker:
        _current[0].front.use_one_core(is_light)
    adapter = Adapter(get_backend(framework))
    with adapter.in_one_thread():
        reply = _reply(method, *arguments)
    try:
        if device != "cpu":  # an assertion there fails later, and then fails every call
            adapter.synchronize(device)
    except Exception as error:
        return Raised(f"raised {_headline(error)}", False, broke_the_device=True)
    return reply


def _headline(error: Exception) -> str:
    return describe(error).strip().partition("\n")[0][:400]


def _reply(method: str, *arguments: Any) -> Any:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return _current[0].reply(method, *arguments)
    except Unreplayable as error:
        return Raised(f"{error}{users_line(error)}", True, is_random=isinstance(error, IsRandom))
    except SystemExit as error:
        return Raised(f"called exit({error.code!r}){users_line(error)}", True)
    except Exception as error:
        text = f"raised {_headline(error)}{users_line(error)}"
        return Raised(text, False, out_of_memory=ran_out_of_memory(error))
