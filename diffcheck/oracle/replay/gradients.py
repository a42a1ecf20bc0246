"""What a gradient is excused beyond rounding. It is worked out only once a kernel needs it."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from ...backends.convention import Convention
from ..agreement import Expected, disagreeing
from ..contract import Contract
from .arrays import Arrays
from .kinks import Kinks
from .nan_results import flowing_from_nan
from .recording import Recording


class GradientAllowance:
    """`recording` is `whole`, or an excerpt of it."""

    def __init__(
        self,
        recording: Recording,
        whole: Recording,
        arrays: Arrays,
        contract: Contract,
        convention: Convention,
        masks: Collection[str],
    ) -> None:
        names, wanted = convention.outputs, convention.wanted if convention.upstream else ()
        self._gradients = dict(enumerate(wanted, len(names) - len(wanted)))
        upstream = {names.index(result): name for result, name in convention.upstream}
        self._nan_question = (recording, whole, arrays, contract, upstream, masks)
        self._results, self._is_whole = list(upstream), recording is whole
        self._from_nan: list[np.ndarray] | None = None
        self._kinks = Kinks(recording, arrays, contract, self._gradients, masks)

    def settled(
        self,
        for_rounding: Callable[[], list[Expected]],
        settle: Callable[[], list[Expected]],
        got: Sequence[np.ndarray] | None,
    ) -> list[Expected]:
        """What `settle` gives, once `applied` admits what it can of `got`."""
        if got is None or not self._gradients or self._explains(expected := for_rounding(), got):
            return settle()
        if self._from_nan is None:
            has_nan = any(np.isnan(expected[place].value).any() for place in self._results)
            may_flow = has_nan or not self._is_whole
            self._from_nan = flowing_from_nan(*self._nan_question) if may_flow else []
        expected = self._without_nan(expected)
        if self._explains(expected, got):
            return settle()
        self._kinks.consider(expected, got)
        return self._kinks.refuting(settle(), for_rounding)

    @property
    def excuses_any(self) -> bool:
        return bool(self._from_nan) or self._kinks.admits_any

    def applied(self, expected: list[Expected]) -> list[Expected]:
        return self._kinks.admitting(self._without_nan(expected))

    def _explains(self, expected: list[Expected], got: Sequence[np.ndarray]) -> bool:
        return not any(disagreeing(expected[place], got[place]).any() for place in self._gradients)

    def _without_nan(self, expected: list[Expected]) -> list[Expected]:
        if not self._from_nan:
            return expected
        return [
            want._replace(tolerance=np.where(flows, np.inf, want.tolerance))
            if place in self._gradients
            else want
            for place, (want, flows) in enumerate(zip(expected, self._from_nan, strict=True))
        ]
