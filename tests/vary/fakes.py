"""Stands in for a builder and its kernel."""

from diffcheck.faults import Fault, Kind
from diffcheck.generate.space import SizeRule
from diffcheck.vary.parameters import Parameters
from diffcheck.vary.variation import Ending, Trial


def parameters_of(row, dims=None, choices=None, computed=None):
    rules = {name: SizeRule.parse(name, rule, row) for name, rule in (dims or {}).items()}
    return Parameters({"": row}, rules, choices, computed)


class FakeRun:
    """`outcome` takes the parameters and `variation`. It gives an ending, a kind, or "is wrong"."""

    def __init__(self, parameters, outcome, draws=()):
        self._parameters, self._outcome, self._draws = parameters, outcome, draws
        self.values = []

    def __call__(self, variation):
        self.values.append(values := self._parameters.values(variation))
        outcome = self._outcome(**values, variation=variation)
        if isinstance(outcome, Trial):
            return outcome
        if isinstance(outcome, Ending) or not outcome:
            return Trial(outcome or Ending.PASSED, draws=self._draws)
        kind = outcome if isinstance(outcome, Kind) else Kind.VALUE
        return Trial(Ending.FAILED, fault=Fault(kind, "wrong"), draws=self._draws)
