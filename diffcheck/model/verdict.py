"""How one case came out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..faults import WRONG_NUMBERS, Fault, Kind
from ..generate.case import Case, Tuning
from ..generate.layouts import bits
from ..introspect.tracing import Trace
from ..oracle.contract import Contract
from ..oracle.expectation import Expectation
from ..oracle.judge import element
from ..run.guarded_call import Call
from ..run.tuned_call import Launch


class Demonstration(NamedTuple):
    """The calls by which a reproducer shows that a property does not hold."""

    calls: list[Call]
    # Its `problem` takes the outputs of every call. Without one, the last is judged as usual.
    judge: Any = None


@dataclass(frozen=True)
class Verdict:
    """A pass, a `fault`, or a `refusal`: the kernel's, or the oracle's if the case is `invalid`."""

    case: Case
    expectation: Expectation
    outputs: list[np.ndarray] = field(default_factory=list)
    fault: Fault | None = None
    refusal: str | None = None
    invalid: bool = False
    provisional: bool = False  # a fault rests on fewer samples, or on a shorter time limit
    is_as_kept: bool = False  # it passed with the very bits of the same case in another config
    trace: Trace | None = None
    launches: tuple[Launch, ...] = ()  # of autotuned kernels
    binaries: frozenset[str] = frozenset()  # that Triton launched
    calls_operators: bool = False  # of torch.library
    demonstration: Demonstration | None = None
    hints: tuple[str, ...] = ()  # for a fault of a property, which knows its own causes

    @classmethod
    def refused(
        cls, case: Case, contract: Contract, reason: str, invalid: bool = False
    ) -> "Verdict":
        return cls(case, Expectation.empty(case, contract), refusal=reason, invalid=invalid)

    @property
    def contract(self) -> Contract:
        return self.expectation.contract

    @property
    def passed(self) -> bool:
        return self.fault is None and self.refusal is None

    @property
    def gave_numbers(self) -> bool:
        """Whether the outputs have the expected shapes, be they right or wrong."""
        return self.passed or (self.fault is not None and self.fault.kind in WRONG_NUMBERS)

    def fails_as(self, fault: Fault) -> bool:
        own = self.fault
        return own is not None and (own.kind, own.cause) == (fault.kind, fault.cause)

    def with_launches(self, forced: Tuning) -> "Verdict":
        """With the configs that were launched written into its case."""
        asked, used = {**forced, **self.case.tuning}, dict[str, tuple[str, ...]]()
        for launch in (launch for launch in self.launches if launch.config):
            configs = asked.get(launch.kernel, ())
            if configs[:1] == (launch.config,):
                used[launch.kernel] = configs
            else:  # it was left open, pruned or discarded
                rivals = [launch.config if c == configs[0] else c for c in configs[1:]]
                used.setdefault(launch.kernel, (launch.config, *rivals))
        tuning = used if self.launches else asked
        if tuning == self.case.tuning:
            return self
        return replace(self, case=replace(self.case, tuning=tuning))


def difference(
    expectation: Expectation, first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> Fault | None:
    """How the outputs of a second call differ, bit for bit, from those of the first."""
    if [(a.shape, a.dtype) for a in first] != [(a.shape, a.dtype) for a in second]:
        return Fault(Kind.NONDETERMINISTIC, "two calls on the same input gave different shapes")
    for expected, a, b in zip(expectation.outputs, first, second, strict=False):
        differs = np.asarray(bits(a) != bits(b))
        if differs.any() and (differs := differs & ((a == a) | (b == b))).any():
            index = tuple(int(i) for i in np.unravel_index(differs.argmax(), differs.shape))
            message = (
                f"two calls on the same input gave {float(a[index]):.9g} and "
                f"{float(b[index]):.9g} for {element(expected.name, index)}"
            )
            return Fault(
                Kind.NONDETERMINISTIC, message, "bits", expected.name, index, wrong=differs
            )
    return None
