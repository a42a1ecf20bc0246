"""The lines of a short reproducer that compare the one wrong output with what is right."""

import math
from collections.abc import Mapping

import numpy as np

from ..faults import Fault, Kind
from ..oracle.agreement import OF_ANY_WIDTH, Expected, same_type
from .literals import Numpy, TooUnusual
from .samples import held_to_be_finite, sample_of
from .writer import Evidence

OF_NUMBERS = (Kind.VALUE, Kind.NON_FINITE, Kind.UNWRITTEN, Kind.LAW)

_OF_THE_DTYPE = """\
if (dtype := str(got.dtype).removeprefix("torch.")) != {dtype!r}:
    return f"{name} has dtype {{dtype}}, expected {dtype}"
"""
_OF_THE_REST = """\
if tuple(got.shape) != {shape}:
    return f"{name} has shape {{tuple(got.shape)}}, expected {shape}"
expected = {{{sample}}}  # by index: the right value, and the tolerance
for index, (value, tolerance) in expected.items():
    actual = float(got[index])
    if not math.isclose(actual, value, rel_tol=0, abs_tol=tolerance){nan}:
        return f"{name}{{list(index)}} is {{actual:.8g}}, expected {{value}} +- {{tolerance}}"
"""
_NOR_BOTH_NAN = " and not (math.isnan(actual) and math.isnan(value))"


class Comparison:
    """`sources` has the source of each output that the script has, by its name."""

    def __init__(self, evidence: Evidence, sources: Mapping[str, str], framework: Numpy) -> None:
        fault = evidence.fault
        pairs = zip(evidence.standalone.outputs, evidence.outputs, strict=False)
        expected, got = next((pair for pair in pairs if _is_wrong(fault, *pair)), (None, None))
        if expected is None or got is None or expected.storage or expected.name not in sources:
            raise TooUnusual
        name = expected.name if expected.name.isidentifier() else "result"
        if fault.kind == Kind.LAW and fault.wrong.shape == expected.value.shape:
            expected = held_to_be_finite(expected, got, fault.wrong)
        sample, shows_it = sample_of(expected, got if fault.kind in OF_NUMBERS else None)
        text = _OF_THE_REST
        self._wrong: tuple[float, float] | None = None  # the first element, and its tolerance
        if fault.kind == Kind.SHAPE:
            self._opening = f"{name} has shape {got.shape},"
        elif fault.kind == Kind.DTYPE and expected.dtype not in OF_ANY_WIDTH:
            self._opening, text = f"{name} has dtype {got.dtype.name},", _OF_THE_DTYPE + text
        elif shows_it:
            index, (_, tolerance) = next(iter(sample.items()))
            self._opening, self._wrong = f"{name}{list(index)} is ", (float(got[index]), tolerance)
        else:
            raise TooUnusual  # no one element shows it, as with a bias
        entries = [
            f"{at}: ({framework.number(x)}, {within!r})" for at, (x, within) in sample.items()
        ]
        nan = _NOR_BOTH_NAN if any(math.isnan(value) for value, _ in sample.values()) else ""
        fields = {"name": name, "shape": expected.shape, "dtype": expected.dtype, "nan": nan}
        self.lines = [f"got = {framework.on_host(sources[expected.name])}"]
        self.lines += text.format(sample=", ".join(entries), **fields).splitlines()

    def is_borne_out(self, problem: str) -> bool:
        """Whether those lines have told of this very fault, and not of what fresh memory held."""
        if self._wrong is None or not problem.startswith(self._opening):
            return problem.startswith(self._opening)
        got, tolerance = self._wrong
        own = float(problem.removeprefix(self._opening).partition(",")[0])
        return str(own) == str(got) or math.isclose(own, got, rel_tol=0.01, abs_tol=tolerance)


def _is_wrong(fault: Fault, expected: Expected, got: np.ndarray) -> bool:
    if fault.kind == Kind.SHAPE:
        return got.shape != expected.shape
    if fault.kind == Kind.DTYPE:
        return not same_type(expected.dtype, got)
    return expected.name == fault.output
