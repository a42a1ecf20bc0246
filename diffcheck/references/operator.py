"""An operator whose spec is a reference, and whose domain was inferred from an example."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends.convention import SECOND_FORWARD, Convention
from ..errors import OutsideDomain
from ..inputs.arguments import Array, Offsets, Sizes, dimensions
from ..inputs.case import Case
from ..inputs.inferred import Shown, Trait, fitted_to
from ..inputs.operator import Operator
from ..oracle.contract import Contract
from ..oracle.expectation import Expectation
from .host import Host
from .replayer import Blank
from .work import Work

_HEAD = 251  # values of the example that fill a probe


def blank(example: np.ndarray, shape: tuple[int, ...], total: int | None = None) -> Blank:
    """Valid contents for any shape. With a `total` they are offsets."""
    if total is not None:
        return Blank(shape, (np.arange(shape[0]) * total // (shape[0] - 1)).astype(example.dtype))
    if example.dtype.kind in "iu":
        return Blank(shape, np.full(1, example.min() > 0 and example.size == 1, example.dtype))
    return Blank(shape, example.reshape(-1)[:_HEAD].copy())


class _Begun(NamedTuple):
    given: Case
    case: Case  # completed
    contract: Contract
    result: Callable[[], Expectation]


class ReferenceOperator(Operator):
    example: Case
    convention: Convention
    irregular = False  # a result's shape cannot be told without the reference
    constrained = False  # the reference refuses some of what the rules for sizes allow
    own_work: list[Work]  # estimates
    footprint: Callable[[Sizes], int]  # the elements of the largest array that it makes

    def __init__(
        self,
        host: Host,
        own: Convention,
        forms: Mapping[str, Any],
        dims: Mapping[str, Any],
        dtype: str,
    ) -> None:
        super().__init__(lambda: None, forms, name=host.name, dtypes=[dtype], dims=dims)
        self._host, self._own, self.preload = host, own, host.preload
        self._admitted: dict[str, bool] = {}
        self._begun: deque[_Begun] = deque(maxlen=2)  # the case in hand, and the next
        self._masks = [name for name, form in self.arrays.items() if _is_mask(form)]

    def close(self) -> None:
        self._host.close()
        self._begun.clear()

    def remarks(self) -> list[str]:
        return self._host.notes

    def left_out(self) -> list[str]:
        return self._host.expenses.left_out

    def cost(self, sizes: Sizes) -> int:
        return max(estimate(dimensions(sizes)) for estimate in self.own_work)

    def accepts(self, case: Case) -> bool:
        return self.admits(case.sizes, case.scalars)

    def admits(self, sizes: Sizes, scalars: Mapping[str, Any]) -> bool:
        if not self.constrained:
            return True
        key = repr(
            (
                sizes,
                [
                    v
                    for n, v in sorted(scalars.items())
                    if n != SECOND_FORWARD and type(v) is not float
                ],
            )
        )
        if key not in self._admitted:
            arrays = {
                name: blank(
                    self.example.arguments[name],
                    form.shape(sizes),
                    sizes[form.total] if isinstance(form, Offsets) else None,
                )
                for name, form in self.arrays.items()
                if form.exact_shape
            }
            try:
                described = self._host.ask(
                    "describe", self._own, {**scalars, **arrays}, size=self.cost(sizes)
                )
                self._admitted[key] = not described or any(
                    0 not in shape for shape, _ in described.values()
                )
            except OutsideDomain:
                self._admitted[key] = False
        return self._admitted[key]

    def completed(self, case: Case) -> Case:
        if not (self.irregular and self._own.upstream):
            return case
        if begun := next((b for b in self._begun if case is b.given or case is b.case), None):
            return begun.case
        self._use(case.dtype)
        given = {
            n: a for n, a in case.arguments.items() if n not in dict(self._own.upstream).values()
        }
        described = self._host.ask("describe", self._own, given, size=self.cost(case.sizes))
        fitted = {
            name: fitted_to(case.arguments[name], described[result][0])
            for result, name in self._own.upstream
            if case.arguments[name].shape != described[result][0]
        }
        return dataclasses.replace(case, arguments={**case.arguments, **fitted}) if fitted else case

    def prepare(self, case: Case, contract: Contract) -> None:
        with contextlib.suppress(OutsideDomain):  # it will say so again when its turn comes
            if self.accepts(case):
                self._begin(case, self.completed(case), contract)

    def expectation(self, case: Case, contract: Contract) -> Expectation:
        begun = next((b for b in self._begun if b.case is case and b.contract == contract), None)
        try:
            return (begun or self._begin(case, case, contract)).result()
        except OutsideDomain:
            self.constrained = self.irregular = True  # from now on it is asked first
            raise

    @property
    def replays_on_host(self) -> bool:
        return self._host.replays_on_host

    def free_memory(self) -> int | None:
        """On the reference's device, if that has memory of its own."""
        self._begun.clear()
        return self._host.ask("free_memory")

    def plain_outputs(self, case: Case) -> list[np.ndarray]:
        """Here and in `excerpt`, an array may be given as `Repeated`."""
        self._use(case.dtype)
        return self._host.ask("plain", self._own, _asked(case), size=self._size(case)).outputs

    def excerpt(
        self, case: Case, contract: Contract, positions: Sequence[np.ndarray | None] | None
    ) -> Expectation:
        """Of some flat positions in each output, which is all that leaves the device."""
        self._use(case.dtype)
        question = (self._own, _asked(case), contract, self._masks, positions, self._size(case))
        return self._host.expect(*question)()

    def _size(self, case: Case) -> int:
        return max(self.cost(case.sizes), self.footprint(case.dims))

    def _use(self, dtype: str) -> None:
        if self._host.use(dtype):
            self._begun.clear()

    def _begin(self, given: Case, case: Case, contract: Contract) -> _Begun:
        self._use(case.dtype)
        result = self._host.expect(self._own, _asked(case), contract, self._masks)
        self._begun.append(_Begun(given, case, contract, result))
        return self._begun[-1]


def _asked(case: Case) -> dict[str, Any]:
    return {name: a for name, a in case.arguments.items() if name != SECOND_FORWARD}


def _is_mask(form: Array) -> bool:
    return isinstance(form, Shown) and form.trait is Trait.LEVELS and form.levels[-1] == 1
