"""The fronts for scripts and notebooks."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from .backends import to_numpy
from .backends.convention import Misfit
from .declare import ledger
from .declare.decorator import declare_all
from .declare.precision import Precision
from .declare.registry import get_operator
from .errors import DiffcheckError
from .faults import Kind
from .inputs.case import Case
from .inputs.operator import Operator
from .oracle.agreement import as_held
from .oracle.expectation import expect
from .oracle.judge import judge, laws_apply
from .oracle.sharpness import sharpness_of
from .references.single_call import single_call
from .reporting.report import Report
from .reporting.wording import input_lines
from .results import Status, listeners
from .search.loop import search
from .search.trial import release
from .settings import project_settings
from .storage.capture import case_of

_SETTINGS = (
    "budget",
    "examples",
    "seconds",
    "shrink_seconds",
    "spec_seconds",
    "out",
    "state_dir",
    "cases",
    "in_process",
)


def check(
    operator: str | Operator | Callable[..., Any],
    kernel: Callable[..., Any],
    *,
    seed: int | None = None,
    stop_at_first: bool = False,
    **options: Any,
) -> Report:
    """Searches for inputs on which `kernel` departs from `operator`'s spec.

    With `example=`, `operator` may be a torch, JAX or numpy function, or a module.
    It takes the options of `implementation`, and the settings of [tool.diffcheck] such as
    `examples`. A decorated kernel's own options hold where none are given here. With
    `stop_at_first`, the first fault ends the check, and the remaining dtypes are not run.
    """
    __tracebackhide__ = True
    given = {key: options.pop(key) for key in _SETTINGS if key in options}
    given |= {key: str(value) for key, value in given.items() if isinstance(value, PathLike)}
    origin = get_operator(operator) if isinstance(operator, str) else operator
    options = ledger.options_of(kernel, origin) | options
    each = declare_all(operator, kernel, sys._getframe(1).f_globals, options)
    settings = project_settings(
        each[0].file, seed=seed, stop_at_first=bool(stop_at_first) or None, **given
    )
    report = Report([])
    try:
        for declared, dtype in [(one, dtype) for one in each for dtype in one.dtypes]:
            report.results.append(result := search(declared, dtype, settings))
            for listener in listeners:
                listener(result)
            if result.status == Status.ERROR and not report.failures:
                raise DiffcheckError(result.reason)
            if result.interrupted:
                print(report, file=sys.stderr)
                raise KeyboardInterrupt
            if settings.stop_at_first and result.failures:
                break
    finally:
        release()
    return report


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
    For a plain reference, `args` are its example. For an operator that mutates, they are copies
    from before the call, and `result` ends with the arguments as they are after it.
    """
    __tracebackhide__ = True
    spec: Operator
    if isinstance(operator, (str, Operator)) or not callable(operator):
        spec = get_operator(operator)
        if not isinstance(args, Case):
            args = case_of(spec, args if isinstance(args, (Sequence, Mapping)) else [args])
    else:
        spec, args = single_call(operator, args)
    contract = Precision.parse(spec, accumulate, allow, nonfinite, tolerance, outputs).contract(
        args.dtype
    )
    expectation = expect(spec, args, contract)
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
        fault = judge(spec, args, expectation, arrays)
    remarks = [f"{name}, which it writes into, was not judged" for name in unseen]
    for remark in (*remarks, *spec.remarks()):
        warnings.warn(f"{spec.name}: {remark}", stacklevel=2)
    if fault is not None:
        raise AssertionError(
            "\n  ".join([f"{spec.name}: {fault.kind}: {fault.message}", *input_lines(args)])
        )
    by_law = laws_apply(spec, expectation)
    for expected in expectation.outputs:
        left_open = expected.name in expectation.arithmetic.left_open
        if expected.value.size and not (left_open and len(expectation.outputs) > 1):
            sharpness = sharpness_of(expected)
            if not sharpness.judged and not (by_law and sharpness.has_answer):
                warnings.warn(
                    f"{spec.name}: no element of {expected.name} was judged, as the spec is NaN, "
                    "overflows or is in doubt on these arguments",
                    stacklevel=2,
                )
            elif sharpness.blunt and not by_law:
                warnings.warn(
                    f"{spec.name}: 0 would have passed for most of {expected.name}, as the "
                    "tolerance is that wide on these arguments",
                    stacklevel=2,
                )
