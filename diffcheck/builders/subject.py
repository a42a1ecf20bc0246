"""Runs one variation of a builder through the executor."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import Any

from ..declare.built import Built, is_constructed
from ..declare.implementation import EXAMPLE_OPTIONS, Implementation
from ..declare.known import Known
from ..engine.coverage import Coverage
from ..errors import OutsideDomain, SpecError, UsageError, describe
from ..executor.kernel_executor import KernelExecutor
from ..faults import Kind
from ..generate.by_name import listed, require_known
from ..generate.case import Case
from ..generate.domain import Domain
from ..generate.layouts import HUGE, takes_effect
from ..generate.operator import Operator
from ..infer.example import whereabouts
from ..infer.expense import TooExpensive
from ..infer.own_backward import own_gradients
from ..infer.reference_worker import ReferenceWorker
from ..limits import CASE_BUDGET
from ..model import Step, Verdict
from ..model.events import Ran
from ..settings import Settings
from ..store.capture import case_of, converted
from ..vary.draws import Draws
from ..vary.parameters import Axis
from ..vary.variation import Ending, Trial, Variation
from .builder import Builder, TooLarge
from .property_runs import PropertyRuns
from .reading import (
    BuiltOperator,
    Operators,
    Read,
    TooMuchWork,
    as_real,
    construction,
    constructor_arguments,
    convert,
    given_by,
    read,
    redraw_parameters,
)

KNOWN = "it is a known failure"  # the reason of such a trial

_NOT_THE_KERNELS = (*EXAMPLE_OPTIONS, "dims", "params", "at", "known", "max_abs")
_MOST_WORK = 40  # in small cases
_PADDING_WORK = 15
_MOST_SPEC_WORK = 16
_SLOW_SHARE = 1 / 8  # of the time limit. A cubic cost still reaches it at half the size.


@dataclasses.dataclass
class Evidence:
    arrays: list[str]  # that may get another layout
    executor: KernelExecutor | None = None  # of a failure, with its verdict
    verdict: Verdict | None = None


class Subject:
    """Raises UsageError or SpecError if the builder's defaults give no case."""

    executor: KernelExecutor
    coverage: Coverage

    def __init__(self, declared: Built, dtype: str | None, settings: Settings) -> None:
        self._declared, self._dtype, self._settings = declared, dtype, settings
        options = self._options = declared.options
        self.builder = Builder(options["build"], options, declared.at)
        if callable(options.get("init")):
            require_known(options["init"], self.builder.names, "init")
        self._known: list[Known] = listed(options.get("known") or ())
        for known in self._known:
            if not isinstance(known, Known):
                raise UsageError(f"known takes diffcheck.Known(reason, where=...), not {known!r}")
        self.known: dict[Known, tuple[Variation, Trial]] = {}
        self._grad = options.get("grad")
        self._operators: Operators | None = None
        self._is_spec = isinstance(declared.reference, (str, Operator))
        self._most_elements = self._most_work = math.inf
        self.too_slow: dict[str, int] = {}  # by parameter, the least size that took too long
        self.start, self._properties = Variation(), PropertyRuns()

    def implementation(self) -> Implementation:
        """Of the kernel on the builder's defaults."""
        declared, builder = self._declared, self.builder
        given, draws = builder.on_defaults()
        framework, device, dtype = whereabouts(as_real(given))
        options = {k: v for k, v in self._options.items() if k not in _NOT_THE_KERNELS}
        options |= {"name": declared.name, "backend": options.get("backend") or framework}
        options["device"] = declared.device if declared.declares_device else device
        options["dtypes"] = [self._dtype or dtype]
        if self._is_spec:
            return self._implementation_of(declared.operator, options)
        found = self._read(self.start, given)
        where = "cpu" if framework == "numpy" else options["device"]
        place = framework, where, declared.namespace
        worker = ReferenceWorker(declared.reference, *place, self._settings)
        self._operators = Operators(worker)
        if self._grad is None and not found.example.convention.wanted:
            self._grad = self._own_gradients(found, options) or None
            found = self._read(self.start, given)
        try:
            operator, work = self._operators.for_case(found, draws, math.inf)
        except OutsideDomain as error:
            init, made = found.example.convention.init, ""
            if init is not None and is_constructed(declared.reference):
                made = f", for which init gives {construction(declared.reference, init)}"
            raise SpecError(f"on the defaults of {builder.name}{made}, {error}") from None
        self._most_elements = 2 * max(CASE_BUDGET, operator.example.elements)
        self._most_work = max(_MOST_WORK, 2 * work)
        if declared.order > 1 and not operator.convention.upstream:
            raise UsageError(
                f"grad_order= was given, but no result of {operator.name} has a gradient"
            )
        operator.origin, operator.built_with = (
            declared.reference,
            builder.parameters.values(self.start),
        )
        return self._implementation_of(operator, options)

    def _implementation_of(self, operator: Operator, options: dict[str, Any]) -> Implementation:
        for known in self._known:
            known.require_names([*self.builder.names, *self.builder.config, *operator.parameters])
        return Implementation(operator, self._declared.kernel, self._declared.namespace, **options)

    def _own_gradients(self, found: Read, options: dict[str, Any]) -> list[str]:
        declared, values = self._declared, self.builder.parameters.values(self.start)
        config = {name: values[name] for name in self.builder.config}
        env = {name: str(value) for name, value in (options.get("env") or {}).items()}
        where = options["device"], None if self._settings.in_process else env
        return own_gradients(
            declared.kernel, declared.home, found.example, found.call, config, *where
        )

    def close(self) -> None:
        if self._operators is not None:
            self._operators.worker.close()

    def _read(self, variation: Variation, given: Any) -> Read:
        declared, init = self._declared, self._options.get("init")
        values = self.builder.parameters.values(variation)
        init = None if init is None else constructor_arguments(init, values)
        sides, config = (declared.reference, declared.kernel), self.builder.config
        try:
            with self.builder.drawing(variation.but(draws={})):
                found = read(*sides, given, init, self._grad, config, declared.order)
        except UsageError as error:
            raise UsageError(self.builder.reworded(error)) from None
        convert(found.example, self._dtype or found.example.dtype)
        return found

    def run(self, variation: Variation) -> Trial:
        try:
            with self.builder.drawing(variation) as draws:
                given = self.builder.arguments(variation)
        except (TooLarge, MemoryError):
            return Trial(Ending.TOO_LARGE, "it is too large")
        except Exception as error:
            return Trial(Ending.INVALID, f"{self.builder.name} raised {describe(error)}")
        return self.run_on(variation, given, draws)

    def run_on(self, variation: Variation, given: Any, draws: Draws) -> Trial:
        try:
            executor, case, work = self._case(variation, given_by(given), draws)
        except (TooMuchWork, TooExpensive):
            return Trial(Ending.TOO_LARGE, "it is too large")
        except (SpecError, UsageError) as error:
            return Trial(Ending.INVALID, str(error))
        trial = Trial(Ending.PASSED, draws=tuple(draws.kinds), work=work)
        fixed = getattr(executor.operator, "fixed_layouts", ())
        trial.evidence = Evidence([name for name in case.arrays if name not in fixed])
        if variation.dirty:
            memory = executor.operator.unused_memory()
            names, case = (
                memory.poisoned(case) if memory and memory.is_searchable({}) else ([], case)
            )
            if not names:
                return Trial(Ending.INVALID, "it has no unused memory", work=_PADDING_WORK)
            trial.work += _PADDING_WORK
        executor.kernel.exception_is_failure = self._is_promised(variation)
        is_often = executor.kernel.deterministic or executor.kernel.device != "cpu"
        verdict = executor.run(case, repeats=3 if is_often else 1 + (variation.seed % 8 == 0))
        if verdict.passed and not variation.dirty:
            verdict = self._properties.after(executor, verdict)
        if executor.kernel.backend == "jax":
            trial.compiled = frozenset([repr((case.shapes, case.scalars))])
        return self._ended(variation, trial, executor, verdict)

    def _is_promised(self, variation: Variation) -> bool:
        """Nobody has promised what the builder can be made to give, beyond what was declared."""
        if variation.draws or variation.layouts or variation.dirty:
            return False
        if variation.changes:
            return variation.changes.keys() <= self.builder.declared
        return not variation.seed

    def _is_only_slow(self, variation: Variation) -> bool:
        """Whether running out of time there is no hang, as the time grows smoothly toward it."""
        parameters = self.builder.parameters
        goal, own = parameters.sizes(variation), parameters.sizes(Variation(variation.row))
        sizes = {axis: min(own.get(axis, 1), size) for axis, size in goal.items()}

        def furthest() -> Axis:
            return max(goal, key=lambda axis: goal[axis] / max(sizes[axis], 1))

        if sizes == goal or (largest := furthest()).name in self.builder.declared:
            return False
        # From below, as each call that runs out of time costs the whole limit and a worker.
        least = math.inf
        while sizes != goal:
            smaller: Variation | None = variation
            for axis, size in sizes.items():
                smaller = smaller and parameters.resized(smaller, axis, size)
            if smaller and (share := self._share_of_limit(smaller)) is not None:
                if share == math.inf:
                    return False
                if share >= max(_SLOW_SHARE, 2 * least):
                    before = self.too_slow.get(largest.name, goal[largest])
                    self.too_slow[largest.name] = min(before, goal[largest])
                    return True
                least = min(least, share)
            axis = furthest()
            sizes[axis] = min(2 * sizes[axis] or 1, goal[axis])
        return False

    def _share_of_limit(self, variation: Variation) -> float | None:
        """That the kernel takes: infinite if it fails, and None if there is no such case."""
        try:
            with self.builder.drawing(variation) as draws:
                given = given_by(self.builder.arguments(variation))
            executor, case, _ = self._case(variation, given, draws)
        except (Exception, TooLarge):
            return None
        limit = executor.loaded.timeouts.limit(executor.domain.cost(case.sizes), False, False)
        for _ in range(2):  # a fresh worker's first call says little
            started = time.monotonic()
            if not (verdict := executor.run(case)).passed:
                return math.inf if verdict.fault else None
        return (time.monotonic() - started) / limit

    def _case(
        self, variation: Variation, given: Any, draws: Draws
    ) -> tuple[KernelExecutor, Case, float]:
        executor, values = self.executor, self.builder.parameters.values(variation)
        is_asked_for = not variation.changes and not self.builder.is_strategy
        if self._operators is None:
            case = case_of(executor.operator, given)
            case = converted(executor.operator, case, self._dtype or case.dtype)
            work = executor.domain.cost(case.sizes) / CASE_BUDGET
            if work > _MOST_SPEC_WORK and not is_asked_for:
                raise TooMuchWork
        else:
            found = self._read(variation, given)
            size = sum(array.size for array in found.example.arrays.values())
            if size > self._most_elements and variation.changes:
                raise TooMuchWork
            redraw_parameters(found, draws, variation == self.start)
            most = self._most_work if variation.changes else math.inf
            operator, work = self._operators.for_case(found, draws, most)
            operator.built_with, operator.redraw = (
                values,
                functools.partial(self._redrawn, variation),
            )
            executor, case = executor.using(domain=Domain(operator)), operator.example
        layouts = {
            name: layout
            for name, layout in variation.layouts.items()
            if name in case.arrays and takes_effect(case.arguments[name], layout)
        }
        case = dataclasses.replace(
            case,
            layouts={**case.layouts, **layouts},
            config={name: values[name] for name in self.builder.config},
            poison="huge" if variation.seed % 2 else "nan",
            tuning=variation.tuning,
        )
        return executor, case, work

    def _redrawn(self, variation: Variation, seed: int) -> Case | None:
        """With the same parameters, and plain draws from another seed."""
        other = variation.but(seed=variation.seed + 1 + seed % 10_000, draws={})
        try:
            with self.builder.drawing(other) as draws:
                given = given_by(self.builder.arguments(other))
            return self._case(other, given, draws)[1]
        except (Exception, TooLarge):
            return None

    def _ended(
        self, variation: Variation, trial: Trial, executor: KernelExecutor, verdict: Verdict
    ) -> Trial:
        trial.launches, trial.reason, fault = verdict.launches, verdict.refusal or "", verdict.fault
        if verdict.invalid:
            return dataclasses.replace(trial, ending=Ending.INVALID)
        if fault and fault.kind == Kind.TIMEOUT and self._is_only_slow(variation):
            executor.loaded.timeouts.has_hung = False
            return Trial(Ending.TOO_LARGE, "the kernel is too slow there")
        judged = self.coverage.judged
        # A kernel may refuse any number of layouts, and still be checked well.
        if not ((verdict.refusal and variation.layouts) or verdict.case.property_name):
            self.coverage.add(Ran(Step.of("builder", verdict.case), verdict))
        if fault is None:
            is_judged = self.coverage.judged > judged
            ending = Ending.PASSED if is_judged else Ending.UNJUDGED
            return dataclasses.replace(trial, ending=Ending.REFUSED if verdict.refusal else ending)
        trial.ending, trial.fault = Ending.FAILED, fault
        trial.evidence.executor, trial.evidence.verdict = executor, verdict
        values = self.builder.parameters.values(variation)
        named = dataclasses.replace(verdict.case, sizes=values) if values else verdict.case
        for known in (k for k in self._known if k.admits(fault.kind) and k.covers(named)):
            self.known.setdefault(known, (variation, trial))
            return Trial(Ending.UNJUDGED, KNOWN, draws=trial.draws, evidence=Evidence([]))
        return trial

    @property
    def layouts(self) -> tuple[str, ...]:
        """A broadcast needs equal rows, which only the builder could give."""
        return tuple(
            x
            for x in self.executor.kernel.domain.layouts
            if x not in ("contiguous", "broadcast", HUGE)
        )

    @property
    def may_have_padding(self) -> bool:
        operator = self.executor.operator
        if self._options.get("clean_padding") or not isinstance(operator, BuiltOperator):
            return False
        return any(array.dtype.kind in "biu" for array in operator.example.arrays.values())

    def shrunk_by_hypothesis(
        self, variation: Variation, trial: Trial, has_time: Callable[[], bool]
    ) -> Trial:
        best, drawn = trial, list[Draws]()

        @contextlib.contextmanager
        def drawing() -> Any:
            with self.builder.drawing(variation) as draws:
                drawn[:] = [draws]
                yield

        def test(given: Any) -> None:
            nonlocal best
            if not has_time():
                raise TooLarge
            if (other := self.run_on(variation, given, drawn[0])).fails_as(trial):
                if other.evidence.verdict.case.elements <= best.evidence.verdict.case.elements:
                    best = other
                raise AssertionError

        with contextlib.suppress(Exception, TooLarge):
            self.builder.run_strategy(variation, test, drawing, shrinks=True)
        return best
