"""A failure that is being looked into, and what the triage passes share while they do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..faults import Fault, Kind, Trigger
from ..generate.assumptions import Guess
from ..generate.case import Case
from ..model import AtSizes, Executor, Verdict
from ..model.events import Progress
from ..oracle.diagnosis import Loosening

Priming = Callable[[Case], list[Case]]  # the calls that must come first, in a fresh worker


@dataclass(eq=False)
class Finding:
    """Passes change it in place. It is always the best so far, so Ctrl-C loses nothing."""

    original: Verdict
    shrunk: Verdict
    kind: Kind
    at_sizes: AtSizes | None = None  # as its step had it
    primers: list[Case] = field(default_factory=list)
    flaky: bool = False
    minimal: bool = False  # shrinking ran to its end
    loosening: Loosening | None = None
    hints: list[str] = field(default_factory=list)
    depends: list[str] = field(default_factory=list)
    trigger: list[Trigger] = field(default_factory=list)
    launch: str | None = None  # the Triton launch that wrote the wrong output
    guess: Guess | None = None  # the habit of the example that it goes beyond

    @classmethod
    def of(cls, verdict: Verdict, at_sizes: AtSizes | None = None) -> "Finding":
        assert verdict.fault is not None
        return cls(verdict, verdict, verdict.fault.kind, at_sizes)

    @property
    def fault(self) -> Fault:
        assert self.shrunk.fault is not None
        return self.shrunk.fault

    def copy(self) -> "Finding":
        return replace(self, hints=list(self.hints), depends=list(self.depends))

    def go_on_from(self, verdict: Verdict) -> None:
        """Another run of much the same failure takes the place of `shrunk`."""
        self.original = verdict if self.original is self.shrunk else self.original
        self.shrunk = verdict
        self.kind = self.fault.kind


class Inquiry:
    """A smaller case has to be `within`, and must not slip to a fault that is `on_record`."""

    def __init__(
        self,
        executor: Executor,
        finding: Finding,
        seconds: float,
        within: Callable[[Case], bool] = lambda case: True,
        on_record: Callable[[Verdict], bool] = lambda verdict: False,
        earlier: Sequence[Callable[[], Case]] = (),
    ) -> None:
        """`earlier` rebuilds the cases that the worker had seen, oldest first."""
        self.executor = executor.using(tuning=finding.shrunk.case.tuning)
        self.finding, self.seconds, self.within, self.earlier = finding, seconds, within, earlier
        self.domain, self.contract = executor.domain, finding.shrunk.contract
        self.fault = finding.fault  # that a smaller case has to repeat
        self.priming: Priming | None = None
        self.fails_often = False  # though it is flaky
        self.may_be_rounding = True  # until that has been looked into
        self.is_explained = False  # so that no further cause is looked for
        self._on_record = (lambda verdict: False) if on_record(finding.shrunk) else on_record

    @property
    def is_large(self) -> bool:
        return self.domain.is_large(self.finding.shrunk.case.sizes)

    def progress(self, text: str) -> None:
        self.executor.emit(Progress(text))

    def run(self, case: Case, provisional: bool = False) -> Verdict:
        repeats = repeats_for(self.fault)
        return self.executor.run(case, self.contract, repeats=repeats, provisional=provisional)

    def run_fresh(self, case: Case, primers: Sequence[Case] = ()) -> Verdict:
        self.executor.restart()
        for primer in primers:  # in their own configs, as a reproducer will run them
            self.executor.using(tuning={}).run(primer)
        return self.run(case)

    def if_alike(self, verdict: Verdict) -> Verdict | None:
        return verdict if verdict.fails_as(self.fault) and not self._on_record(verdict) else None

    def if_passing(self, case: Case) -> Verdict | None:
        contract = self.contract if case.dtype == self.contract.dtype else None
        repeats = repeats_for(self.finding.fault)
        verdict = self.executor.run(case, contract, repeats=repeats, provisional=True)
        return verdict if verdict.passed else None

    def passes(self, case: Case) -> bool:
        return self.if_passing(case) is not None


def repeats_for(fault: Fault) -> int:
    """It takes several calls to see that their bits differ."""
    return 4 if fault.cause == "bits" else 1
