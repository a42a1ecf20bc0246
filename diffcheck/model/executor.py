"""The one way to run a case."""

import abc
import copy
import enum
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from ..declare.implementation import Implementation
from ..errors import OutsideDomain
from ..generate.arguments import Sizes
from ..generate.case import Case, Tuning
from ..generate.domain import Domain
from ..introspect.constants import Constants
from ..oracle.contract import Contract
from ..oracle.screened.oracle import Screened
from ..run.guarded_call import Call, Outcome
from .events import Listener
from .problem import Problem
from .step import Step
from .verdict import Verdict

REMEMBERED = 1000  # earlier calls that a stateful failure may be traced to


class Watch(enum.Enum):
    """What to learn of a call's Triton launches, in place of judging it."""

    ARRAYS = enum.auto()  # what each does to its arguments
    CONFIGS = enum.auto()  # with none of them run, as for a call that would not come back


class TimeIsUp(Exception):
    """For a view of an executor that was to stop by then."""


class Made(NamedTuple):
    """A call that nothing has judged."""

    call: Call
    outcome: Outcome


class Prefetch:
    """Gets coming cases ready ahead of their turn. This one does nothing ahead."""

    def over(
        self, steps: Iterable[Step], is_sure_to_run: Callable[[Case], bool]
    ) -> Iterator[tuple[Step, Case]]:
        """Only a case that `is_sure_to_run` may get to the kernel before its turn."""
        return ((step, step.build()) for step in steps)

    def close(self) -> None:
        """Later cases are made in their turn."""


class Executor(abc.ABC):
    """One kernel at one dtype. A fake one needs only `_run`."""

    isolated = True  # `restart` gives a kernel with no state
    has_autotuner = False  # as far as calls have shown

    def __init__(
        self, problem: Problem, kernel: Implementation, dtype: str, emit: Listener
    ) -> None:
        self.kernel, self.emit = kernel, emit
        self.contract = kernel.precision.contract(dtype)
        self.constants = Constants(kernel.kernel)
        self.tuning: Tuning = {}  # for the kernels whose config a case leaves open
        self.traces = True
        self.settles = True  # or else a provisional fault may rest on a first look alone
        self.stops_at = math.inf  # by `time.monotonic`; a run that has begun is not cut short
        self.required: list[Sizes] = []  # by the user, who is told if a large one is not judged
        self.earlier: deque[Callable[[], Case]] = deque(maxlen=REMEMBERED)
        self.properties: list[Any] = []  # each a Property, whose module imports this one
        self._take(problem)

    def _take(self, problem: Problem) -> None:
        self.problem, self.domain, self.operator = problem, problem.domain, problem.domain.operator
        self.oracle = Screened(problem.oracle, self.domain, self.kernel.device, self.free_on_device)

    def run(
        self,
        case: Case,
        contract: Contract | None = None,
        *,
        repeats: int = 1,
        provisional: bool = False,
        watch: Watch | None = None,
    ) -> Verdict:
        """Calls the kernel `repeats` times, and judges the first call that goes wrong, if any."""
        if time.monotonic() >= self.stops_at:
            raise TimeIsUp
        contract = contract or self.contract_for(case)
        if self.domain.is_large(case.sizes):
            repeats, provisional = self.least_repeats, False
        try:
            if not self.operator.accepts(case):
                raise OutsideDomain(f"{self.operator.name} allows no such case")
            case = self.operator.completed(case)
            if case.property_name:
                verdict = self.property_of(case).run(self, case, contract)
            else:
                verdict = self._run(case, contract, repeats, provisional, watch)
        except OutsideDomain as error:
            return Verdict.refused(case, contract, str(error), invalid=True)
        return verdict.with_launches(self.tuning) if verdict.fault else verdict

    @abc.abstractmethod
    def _run(
        self, case: Case, contract: Contract, repeats: int, provisional: bool, watch: Watch | None
    ) -> Verdict: ...

    def property_of(self, case: Case) -> Any:
        return next(each for each in self.properties if case.property_name in each.names)

    def call(self, case: Case, **changes: Any) -> Made:
        """For a property, which judges several calls together. `changes` are fields of the Call."""
        raise NotImplementedError

    def describe(self, verdict: Verdict) -> Call:
        raise NotImplementedError

    def judged(self, case: Case, contract: Contract, outcome: Outcome) -> Verdict:
        raise NotImplementedError

    def predecessor(self) -> "Executor":
        """Of the kernel that this one replaces."""
        raise NotImplementedError

    def may_vary(self, case: Case, calls: int) -> bool:
        """False if so many calls gave the same bits, which takes no oracle to see."""
        return True

    def using(
        self,
        *,
        domain: Domain | None = None,
        tuning: Tuning | None = None,
        traces: bool | None = None,
        seconds: float | None = None,
        settles: bool | None = None,
    ) -> Self:
        """Another view of the same worker."""
        view = copy.copy(self)
        view.tuning = self.tuning if tuning is None else tuning
        view.traces = self.traces if traces is None else traces
        view.settles = self.settles if settles is None else settles
        view.stops_at = self.stops_at if seconds is None else time.monotonic() + seconds
        if domain is not None:
            view._take(self.problem.on(domain))
        return view

    def contract_for(self, case: Case) -> Contract:
        """The declared contract. A priming call, or a probe, may be of another dtype."""
        return self.kernel.precision.contract(case.dtype)

    @property
    def least_repeats(self) -> int:
        """For a case that is expensive. On a GPU a race may show in only some calls."""
        return 3 if self.kernel.device != "cpu" else 2 if self.kernel.deterministic else 1

    def restart(self) -> None:  # noqa: B027
        """The next call finds a fresh worker."""

    def free_on_device(self) -> float:
        return math.inf

    def prefetch(self, domain: Domain) -> Prefetch:
        return Prefetch()

    def compile_ahead(self, batches: Sequence[tuple[Case, list[Tuning]]]) -> None:  # noqa: B027
        """Only saves time."""
