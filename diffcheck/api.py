"""The fronts for scripts and notebooks."""

import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .audit.auditors import Auditors
from .audit.campaign import Campaign, Where
from .audit.job import Job
from .backends import to_numpy
from .backends.convention import Misfit
from .declare.precision import Precision
from .declare.registry import get_operator
from .errors import UsageError
from .faults import Kind
from .generate.case import Case
from .generate.operator import Operator
from .infer.drawn_case import DrawnCase
from .infer.example import is_module
from .infer.single_call import single_call
from .model.problem import oracle_for
from .oracle.agreement import as_held
from .oracle.expectation import Expectation
from .oracle.judge import laws_apply
from .oracle.oracle import Oracle
from .oracle.random_oracle import is_random
from .oracle.sharpness import sharpness_of
from .report.report import Report
from .report.wording import input_lines
from .results import Result
from .run.cores import audits_at_once
from .session import session
from .session.gate import gates
from .store.capture import case_of


class Session(session.Session):
    """Runs checks and audits, and keeps their workers and caches until it is closed.

    `settings` are those of [tool.diffcheck]. They hold for each check or audit that gives no other.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._auditors = Auditors()

    def close(self) -> None:
        self._auditors.close()
        super().close()

    def audit(
        self,
        solution: Where | Iterable[Where],
        *,
        against: Where,
        seconds: float | None = None,
        **options: Any,
    ) -> Report:
        """As `diffcheck run SOLUTION --against PROBLEM`. Several threads may call it at once.

        Each solution's result comes within `seconds`, and says what it did not reach. `options`
        are `dtype`, `device`, `workloads`, and settings such as `budget`.
        """
        __tracebackhide__ = True
        started, gate = time.monotonic(), gates[-1]
        campaign = Campaign.of(solution, against, seconds, options)
        settings = gate.settings(None, self.settings_with(campaign.settings))
        jobs = campaign.jobs(pairing := campaign.pairing(), settings)
        if len(jobs) == 1:
            results = [self._auditors.audit(campaign.timed(jobs[0], started))]
        else:
            results = self._audit_all(campaign, jobs)
        for result in results:
            gate.receive(result)
        gate.watch(report := Report(results, pairing.unchecked(len(jobs) > 1)))
        return report

    def _audit_all(self, campaign: Campaign, jobs: list[Job]) -> list[Result]:
        count = min(audits_at_once(), len(jobs))
        self._auditors.expect(count)

        def audit(job: Job) -> Result:
            return self._auditors.audit(campaign.timed(job, time.monotonic()))

        with ThreadPoolExecutor(count) as threads:
            try:
                order = sorted(range(len(jobs)), key=lambda place: not jobs[place].is_autotuned)
                begun = {place: threads.submit(audit, jobs[place]) for place in order}
                return [begun[place].result() for place in range(len(jobs))]
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self._auditors.close()
                raise


def audits(
    solutions: Where | Iterable[Where],
    *,
    against: Where,
    seconds: float | None = None,
    **options: Any,
) -> Campaign:
    """Bound to a name in a test file, it gives pytest an item for each solution.

    It takes what `Session.audit` does. Relative paths start at the test file's folder.
    """
    return Campaign.of(solutions, against, seconds, options)


def check(
    operator: str | Operator | Callable[..., Any],
    kernel: Callable[..., Any],
    *,
    seed: int | None = None,
    stop_at_first: bool | None = None,
    **options: Any,
) -> Report:
    """Searches for inputs on which `kernel` departs from `operator`'s spec.

    With `example=` or `build=`, `operator` may be a torch, JAX or numpy function, or a module.
    It takes the options of `implementation`, and the settings of [tool.diffcheck] such as
    `examples`. A decorated kernel's own options hold where none are given here. With
    `stop_at_first`, the first fault ends the check, and the remaining dtypes are not run.
    """
    __tracebackhide__ = True
    options |= {
        "seed": seed,
        "stop_at_first": None if stop_at_first is None else bool(stop_at_first),
    }
    with Session() as own:
        return own.check_from(sys._getframe(1).f_globals, operator, kernel, options)


def compare(
    old: Callable[..., Any],
    new: Callable[..., Any],
    *,
    reference: str | Operator | Callable[..., Any] | None = None,
    **options: Any,
) -> Report:
    """Checks `new` as `check` does, and also fails where it is clearly less accurate than `old`.

    For each output, the report says whether their bits are the same, and how their errors compare.
    """
    __tracebackhide__ = True
    if reference is None:
        raise UsageError(
            "compare needs reference=: a torch, JAX or numpy function, or an operator, whose "
            "float64 result both kernels are measured against"
        )
    with Session() as own:
        return own.check_from(
            sys._getframe(1).f_globals, reference, new, options | {"replaces": old}
        )


def assert_matches(
    operator: str | Operator | Callable[..., Any],
    args: Sequence[Any] | Mapping[str, Any] | Case,
    result: Any,
    *,
    accumulate: Any = None,
    allow: Iterable[str] | Mapping[str, Any] = (),
    nonfinite: str = "lenient",
    tolerance: tuple[float, float] | None = None,
    outputs: Mapping[str, Any] | None = None,
) -> None:
    """Raises AssertionError unless `result` is what a correct kernel may give for `args`.

    The arrays may be numpy's, torch's or JAX's. The options are those of `implementation`.
    For a plain reference, `args` are its example or a case from `strategies.cases`.
    For an operator that mutates, they are copies
    from before the call, and `result` ends with the arguments as they are after it.
    """
    __tracebackhide__ = True
    drawn = args if isinstance(args, DrawnCase) else None
    if drawn and drawn.source.reference is operator and not is_module(operator):
        oracle: Oracle = drawn.source.oracle
        case = drawn.expectation.case
    elif isinstance(operator, (str, Operator)) or not callable(operator):
        oracle = oracle_for(get_operator(operator))
        given = args if isinstance(args, (Case, Sequence, Mapping)) else [args]
        case = given if isinstance(given, Case) else case_of(oracle.operator, given)
    else:  # a module's weights may have changed since a case was drawn
        own, case = single_call(operator, drawn.kwargs or drawn.args if drawn else args)
        oracle = oracle_for(own)
    spec = oracle.operator
    if is_random(spec):
        raise UsageError(
            f"{spec.name} is random, and one result cannot show a distribution. Use diffcheck.check"
        )
    precision = Precision.parse(spec, accumulate, allow, nonfinite, tolerance, outputs)
    contract = precision.contract(case.dtype)
    if drawn and drawn.expectation.case is case and drawn.expectation.contract == contract:
        expectation = drawn.expectation
    else:
        expectation = oracle.expect(case, contract)
    parts = result if isinstance(result, tuple) or expectation.several else [result]
    unseen = spec.convention.written if spec.convention else ()
    try:
        parts = spec.convention.named(result).values() if spec.convention else parts
    except Misfit as error:
        raise AssertionError(f"{spec.name}: {Kind.SHAPE}: it {error}") from None
    arrays = [np.asarray(to_numpy(part), order="C") for part in parts]
    try:
        arrays = as_held(expectation.outputs, arrays)
    except ValueError as error:
        raise AssertionError(f"{spec.name}: {Kind.DTYPE}: {error}") from None
    with np.errstate(all="ignore"):
        # What the reference writes into is not at hand, so its own values stand in.
        arrays += [e.value.astype(e.dtype) for e in expectation.outputs if e.name in unseen]
        fault, expectation, _ = oracle.judge(expectation, arrays)
    remarks = [f"{name}, which it writes into, was not judged" for name in unseen]
    for remark in (*remarks, *spec.remarks()):
        warnings.warn(f"{spec.name}: {remark}", stacklevel=2)
    if fault is not None:
        raise AssertionError(
            "\n  ".join([f"{spec.name}: {fault.kind}: {fault.message}", *input_lines(case)])
        )
    if not drawn:  # some drawn cases are meant to be extreme
        _warn_if_vacuous(spec, expectation)


def _warn_if_vacuous(spec: Operator, expectation: Expectation) -> None:
    by_law = laws_apply(spec, expectation)
    for expected in expectation.outputs:
        left_open = expected.name in expectation.arithmetic.left_open
        if expected.value.size and not (left_open and len(expectation.outputs) > 1):
            sharpness = sharpness_of(expected)
            if not sharpness.judged and not (by_law and sharpness.has_answer):
                warnings.warn(
                    f"{spec.name}: no element of {expected.name} was judged, as the spec is NaN, "
                    "overflows or is in doubt on these arguments",
                    stacklevel=3,
                )
            elif sharpness.vacuous and not by_law:
                warnings.warn(
                    f"{spec.name}: 0 would have passed for most of {expected.name}, as the "
                    "tolerance is that wide on these arguments",
                    stacklevel=3,
                )
