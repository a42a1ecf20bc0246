"""A solution in one setup of its problem, ready for cases."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..declare.pending import Pending
from ..declare.precision import Precision
from ..errors import UsageError
from ..faults import Kind
from ..generate.arguments import Array
from ..generate.case import Case
from ..generate.inferred import Shown, Trait, fitted_to
from ..generate.repeated import PERIOD, Repeated
from ..infer.example import read_example
from ..infer.inference import Terms
from ..model import Verdict
from ..results import Result
from ..run.runner import Unavailable
from ..session.session import Session
from ..settings import Settings
from ..store.capture import case_of
from ..store.case_file import Saved
from .inspection import inspected
from .pairing import Pair
from .problem import Setup

_SIGNED, _LARGE = 4, 100  # factors on a problem's own values
_REPEATED = 8 * PERIOD  # elements
_SCALABLE = (None, Trait.SORTED, Trait.LOWER, Trait.UPPER, Trait.SYMMETRIC)
_STALE = "it gave the same result after other values were put into the same tensors"


class Subject:
    def __init__(
        self,
        session: Session,
        pair: Pair,
        setup: Setup,
        device: str,
        settings: Settings,
        progress: Callable[[str], None],
        admitted: dict[str, Any],
    ) -> None:
        """`admitted` is the audit's own, and gains the options for each imprecision found."""
        self._session, self._admitted = session, admitted
        self.setup, self._pair, self._settings, self._progress = setup, pair, settings, progress
        solution = setup.solution(pair.solution.absolute(), device)
        if device == "cpu" and any(f.endswith(".cu") for f in getattr(solution, "compiled", ())):
            raise Unavailable("needs a GPU, as it has CUDA sources")
        # One that turns the interpreter on needs a worker that has not imported Triton.
        names = ["TRITON_INTERPRET"] if b"TRITON_INTERPRET" in pair.solution.read_bytes() else []
        self._variables = {n: os.environ.get(n, "0") for n in names if device != "cpu"}
        progress("building")
        self.seen = inspected(solution, setup, settings.spec_seconds, self._variables)
        self._solution = dataclasses.replace(solution, **self.seen.changes)

    def infer(self, example: Sequence[Any]) -> None:
        self._progress("reading the problem")
        self._reference, weights = self.setup.reference(self._solution), self.seen.weights
        self._reference.__name__ = self._pair.problem_name
        options = {"example": tuple(example), "name": self._pair.name, "grad": False}
        options |= {
            "device": self._solution.device,
            "layouts": "contiguous",
            "env": self._variables,
            **self.setup.options(),
            **self._admitted,
        }
        terms = Terms(
            weights.pairs, weights.redrawn, True, getattr(self._reference, "readings", None)
        )
        pending = Pending(self._reference, self._solution, {}, options, terms)
        self.declared = pending.resolved(self._settings)
        self.example: Case = self.declared.example

    def close(self) -> None:
        if hasattr(self, "declared"):
            self.declared.operator.close()

    def case_for(self, arguments: Sequence[Any]) -> Case:
        """If what was inferred has no room for them, they become the example."""
        flat = read_example(self._reference, tuple(arguments), False).arguments
        try:
            case = case_of(self.declared.operator, flat)
            space = self.declared.domain.space_of(case.sizes)
            if space and space.contains(case.sizes):
                return case
        except UsageError:
            pass
        self.declared.operator.close()
        self.infer(arguments)
        return self.example

    def examine(self, case: Case, is_owed: bool) -> Result:
        """Of one case. Where it `is_owed`, the solution may not raise."""
        self.declared.exception_is_failure = is_owed
        return self._searched(self._settings, [Saved(case)])

    def search(self, settings: Settings) -> Result:
        self.declared.exception_is_failure = False
        return self._searched(settings)

    def attempt(self, case: Case) -> Verdict:
        """One call, judged, and nothing more."""
        self.declared.exception_is_failure = False
        return self._session.executor(self.declared, case.dtype, self._settings).run(case)

    def with_other_values(self, own: Case) -> Iterator[Case]:
        """Of both signs where the problem has only one, and then large."""
        arrays = {name: own.arguments[name] for name in self._free_floats()}
        forms = self.declared.operator.arrays
        signed = {
            name: forms[name].repair(_scaled(forms[name], array, _SIGNED, _SIGNED / 2), own.sizes)
            for name, array in arrays.items()
            if forms[name].low is None and forms[name].role == "values" and array.min() >= 0
        }
        if signed:
            yield dataclasses.replace(own, arguments={**own.arguments, **signed})
        large = {
            name: _scaled(forms[name], array, _LARGE, 0)
            for name, array in (arrays | signed).items()
            if not forms[name].high and array.itemsize > 1
        }
        if large:
            yield dataclasses.replace(own, arguments={**own.arguments, **large})

    def at_size_of(self, own: Case, small: Case) -> Case:
        """With the floats of `small` repeated to fill it, and its scalars."""
        operator = self.declared.operator
        filled = {
            name: form.repair(
                fitted_to(small.arguments[name], own.arguments[name].shape), own.sizes
            )
            for name, form in operator.arrays.items()
            if form.is_float
        }
        scalars = {n: value for n, value in small.scalars.items() if n not in operator.computed}
        return dataclasses.replace(own, arguments={**own.arguments, **filled, **scalars})

    def _free_floats(self) -> list[str]:
        operator = self.declared.operator
        return [
            name
            for name, form in operator.arrays.items()
            if isinstance(form, Shown) and form.is_float and form.trait in _SCALABLE
            if form.role != "probabilities" and name not in operator.always_contiguous
        ]

    def _searched(self, settings: Settings, only: list[Saved] | None = None) -> Result:
        with np.errstate(all="ignore"):
            result = self._session.search(
                self.declared, self.example.dtype, settings, self._progress, only
            )
        if self.seen.is_stale:
            for failure in result.failures:
                failure.kind, failure.hints = Kind.STATEFUL, [_STALE]
        self._admit({**result.holds} if result.holds else {})
        return result

    def _admit(self, holds: Mapping[str, Any]) -> None:
        """Showing that an error is only rounding takes long, so no later search does it again."""
        if found := {name: holds[name] for name in ("accumulate", "allow") if name in holds}:
            own = self._admitted
            own |= found
            given = own.get("accumulate"), own.get("allow", ()), "lenient", None, None
            self.declared.precision = Precision.parse(self.declared.operator, *given)


def _scaled(form: Array, array: np.ndarray, factor: float, less: float) -> np.ndarray:
    """A long one with no structure repeats a sample of itself, and so is made on the device."""
    if array.size <= _REPEATED or getattr(form, "trait", None) is not None:
        return np.asarray((array * factor - less).astype(array.dtype))
    sample = array.reshape(-1)[:: array.size // PERIOD][:PERIOD]
    return Repeated(array.shape, (sample * factor - less).astype(array.dtype)).array()
