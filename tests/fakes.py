"""A search with no worker and no kernel: a plain function says how each case comes out."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from diffcheck.declare.implementation import Implementation
from diffcheck.engine.search import Phase, Search, When
from diffcheck.faults import Fault, Kind
from diffcheck.generate.by_name import call_by_name
from diffcheck.generate.case import Case
from diffcheck.generate.operator import Operator
from diffcheck.introspect.tracing import Trace
from diffcheck.model.events import Ran
from diffcheck.model.executor import Executor
from diffcheck.model.problem import Problem
from diffcheck.model.step import Step
from diffcheck.model.verdict import Verdict
from diffcheck.oracle.expectation import Expectation
from diffcheck.run.tuned_call import Launch
from diffcheck.settings import Settings
from diffcheck.triage.findings import Triage
from diffcheck.triage.inquiry import Finding, Inquiry

BUDGET = 512  # elements of an ordinary case, so that a large one is quick too
LARGE = 5000  # elements of a case that is large under that budget


class Outcome(NamedTuple):
    """By default a pass. An `error` is added to the right result, which the oracle then judges."""

    error: float = 0.0
    fault: Fault | None = None
    refusal: str | None = None
    invalid: bool = False
    launches: tuple[Launch, ...] = ()
    trace: Trace | None = None


WRONG = Outcome(error=1000.0)
RAISES = Outcome(fault=Fault(Kind.EXCEPTION, "raised ValueError", "ValueError"))
CRASHES = Outcome(fault=Fault(Kind.CRASH, "it died", "SIGSEGV"))
HANGS = Outcome(fault=Fault(Kind.TIMEOUT, "it did not return"))
REFUSES = Outcome(refusal="not supported")
INVALID = Outcome(refusal="no answer", invalid=True)


def double(x):
    return 2 * x


def operator_of(spec=double, **options):
    return Operator(spec, {"x": "m n"}, dtypes=["float32"], **options)


def case_at(m=1, n=1, *, value=None, **fields):
    x = np.linspace(1, 2, m * n) if value is None else np.full(m * n, value)
    arguments = {"x": x.astype(np.float32).reshape(m, n)}
    return Case("double", "float32", {"m": m, "n": n}, arguments, **fields)


def trace_of(*lines):
    return Trace({("kernel.py", line) for line in lines}, {}, set(), set(), set(), True)


def launch_in(case, configs, **fields):
    """Of an autotuned kernel, in the config that the case asks for, or else the first allowed."""
    fields = {"allowed": configs} | fields
    asked = [config for config in case.tuning.get("tuned", ()) if config in fields["allowed"]]
    return Launch("tuned", [*asked, *fields["allowed"]][0], configs, **fields)


class FakeExecutor(Executor):
    """`decide` gives an Outcome, or anything false for a pass.

    By name it may take the `case`, its sizes and arguments, the `contract`, whether the run is
    `provisional`, and the cases that ran `before` it since the last restart.
    """

    def __init__(self, decide, problem, kernel, emit):
        super().__init__(problem, kernel, "float32", emit)
        self._decide = decide
        # `using` makes shallow copies, so these change only in place.
        self.calls, self.since_restart = [], []

    def restart(self):
        self.since_restart.clear()

    def _run(self, case, contract, repeats, provisional, watch):
        tuned = dataclasses.replace(case, tuning={**self.tuning, **case.tuning})
        offered = {"case": tuned, "contract": contract, "provisional": provisional}
        offered |= {"before": list(self.since_restart), **case.sizes, **case.arguments}
        self.calls.append(tuned)
        self.since_restart.append(tuned)
        outcome = call_by_name(self._decide, offered) or Outcome()
        if outcome.refusal is not None:
            return Verdict.refused(case, contract, outcome.refusal, outcome.invalid)
        expectation, fault, outputs = Expectation.empty(case, contract), outcome.fault, []
        if fault is None:
            expectation = self.oracle.expect(case, contract)
            outputs = [(e.value + outcome.error).astype(e.dtype) for e in expectation.outputs]
            fault, expectation, outputs = self.oracle.judge(expectation, outputs, provisional)
        trace = outcome.trace if self.traces else None
        seen = {"provisional": provisional, "trace": trace, "launches": outcome.launches}
        return Verdict(case, expectation, outputs, fault, **seen)


def _never_called(*arguments, **config):
    raise AssertionError("a fake executor calls no kernel")


def fake_executor(decide=lambda: None, emit=lambda event: None, operator=None, **options):
    """`options` are those of an implementation."""
    example, kernel = options.pop("example", None), options.pop("kernel", _never_called)
    declared = Implementation(operator or operator_of(), kernel, {}, **{"max_abs": 10} | options)
    declared.example, declared.domain = example, declared.domain.with_budget(BUDGET)
    return FakeExecutor(decide, Problem.of(declared), declared, emit)


def fake_search(decide=lambda: None, *, follow_ups=(), given=None, **options):
    """A search, and the list of the events that it emits. `options` may have settings too."""
    names = {field.name for field in dataclasses.fields(Settings)}
    own = {name: options.pop(name) for name in names & options.keys()}
    usual = {"examples": 20, "shrink_seconds": math.inf, "state_dir": None, "cases": None}
    settings, events = Settings(**usual | own), []
    executor = fake_executor(decide, events.append, **options)
    goes_on = not (settings.stop_at_first or settings.sanitize or given is not None)
    triage = Triage(executor, settings.shrink_seconds, goes_on)
    return Search(executor, settings, triage, follow_ups, given), events


def run_cases(search, *cases, source="given"):
    """As one phase. Returns whether the search got to the end of them."""

    def phase(search):
        for case in cases:
            search.run(Step.of(source, case))

    return search.run_phases([Phase(phase, When.ALWAYS)])


def inquiry_into(executor, case, seconds=math.inf, at_sizes=None, **options):
    """Runs a case that has to fail."""
    return Inquiry(executor, Finding.of(executor.run(case), at_sizes), seconds, **options)


def of_type(events, kind):
    return [event for event in events if isinstance(event, kind)]


def sources_in(events):
    return [event.step.source for event in of_type(events, Ran)]


def cases_in(events, source=None):
    ran = of_type(events, Ran)
    return [event.verdict.case for event in ran if source in (None, event.step.source)]
