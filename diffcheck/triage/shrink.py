"""Runs the array reducer on a failure, with the test that its kind of failure calls for."""

from collections.abc import Callable

from ..generate.case import Case
from ..model import Verdict
from ..shrinking.reducer import Keys, Reducer
from .confirm import fixed
from .inquiry import Inquiry, Priming

_FLAKY_TRIES = 8


def shrink_repeatable(inquiry: Inquiry) -> None:
    finding, start = inquiry.finding, inquiry.finding.shrunk
    if finding.flaky or finding.primers:
        return
    reduce(inquiry, lambda case: inquiry.if_alike(inquiry.run(case, provisional=True)))
    if finding.shrunk is start:
        return
    confirmed = inquiry.if_alike(inquiry.run_fresh(finding.shrunk.case))
    finding.shrunk = confirmed or start
    if not confirmed:  # it leant on what earlier candidates left behind, or on a short time limit
        reduce(inquiry, lambda case: inquiry.if_alike(inquiry.run_fresh(case)))


def shrink_stateful(inquiry: Inquiry) -> None:
    finding = inquiry.finding
    if inquiry.priming is None:
        return

    def reduce_after(priming: Priming) -> None:
        def failing(case: Case) -> Verdict | None:
            verdict = inquiry.run_fresh(case, primers := priming(case))
            if verdict.fault is None or inquiry.run_fresh(case).fault is not None:
                return None
            finding.primers = primers
            return verdict

        reduce(inquiry, failing)

    def primes(primer: Case) -> Keys | None:
        verdict = inquiry.run_fresh(finding.shrunk.case, [primer])
        if verdict.fault is None:
            return None
        finding.shrunk, finding.primers = verdict, [primer]
        return {}

    reduce_after(inquiry.priming)
    if len(finding.primers) == 1:
        Reducer(inquiry.domain, finding.primers[0], {}, primes, inquiry.seconds / 2).run()
        reduce_after(fixed(finding.primers))


def shrink_flaky(inquiry: Inquiry) -> None:
    def failing(case: Case) -> Verdict | None:
        verdicts = (inquiry.run(case) for _ in range(_FLAKY_TRIES))
        failures = (verdict for verdict in verdicts if verdict.fault is not None)
        return next(failures, None) and next(failures, None)  # once may be a fluke

    if inquiry.fails_often:
        reduce(inquiry, failing)


def reduce(inquiry: Inquiry, failing: Callable[[Case], Verdict | None]) -> None:
    finding, start = inquiry.finding, inquiry.finding.shrunk

    def test(case: Case) -> Keys | None:
        verdict = failing(case) if inquiry.within(case) else None
        if verdict is None:
            return None
        finding.shrunk, before = verdict, finding.original.case.elements
        inquiry.progress(f"shrinking: {before:,} -> {case.elements:,} elements")
        return _keys(verdict)

    if inquiry.domain.space_of(start.case.sizes) is not None:
        reducer = Reducer(inquiry.domain, start.case, _keys(start), test, inquiry.seconds)
        reducer.run()
        finding.minimal = reducer.finished


def _keys(verdict: Verdict) -> Keys:
    """The failing position, on each axis that has the length of one of the output's."""
    fault = verdict.fault
    if fault is None or fault.index is None or fault.wrong is None:
        return {}
    lengths = dict(zip(fault.wrong.shape, fault.index, strict=True))
    last = fault.wrong.shape[-1:]
    whole_rows = bool(last) and bool(fault.wrong[fault.index[:-1]].mean() > 0.5)
    return {
        axis: lengths[size]
        for axis, size in verdict.case.sizes.items()
        if size in lengths and not (whole_rows and (size,) == last)
    }
