"""An operator whose spec is a reference, and whose domain was inferred from an example."""

import contextlib
import copy
import dataclasses
import itertools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..backends.convention import SECOND_FORWARD, Convention
from ..errors import OutsideDomain
from ..generate.arguments import Array, Offsets, Sizes, dimensions
from ..generate.assumptions import Guess, Relation
from ..generate.by_name import call_by_name, parameter_names
from ..generate.case import Case
from ..generate.choices import listing
from ..generate.inferred import Frozen, Shown, Trait, fitted_to
from ..generate.operator import Operator
from ..generate.repeated import compact
from ..generate.seeds import DRAWS
from ..limits import CASES_AHEAD
from ..oracle.contract import Contract
from ..oracle.estimating import Estimate
from ..oracle.expectation import Positions
from ..run.series import Series
from .blanks import Blanks
from .reference_worker import ReferenceWorker
from .unused_memory import UnusedMemory

_MOST_SET_ASIDE = 8
_MOST_BEGUN = CASES_AHEAD + 2


@dataclasses.dataclass(eq=False)
class _Begun:
    given: Case
    case: Case  # completed
    contract: Contract | None = None
    result: Callable[[], Estimate] | None = None
    plain: Callable[[], Any] | None = None


class ReferenceOperator(Operator):
    example: Case
    convention: Convention
    irregular = False  # a result's shape cannot be told without the reference
    constrained = False  # the reference refuses some of what the rules for sizes allow
    blanks: Blanks
    takes_blanks = True
    own_work: list[Callable[[Sizes], int]]  # estimates
    footprint: Callable[[Sizes], int]  # the elements of the largest array that it makes

    def __init__(
        self,
        worker: ReferenceWorker,
        own: Convention,
        forms: Mapping[str, Any],
        dims: Mapping[str, Any],
        dtype: str,
    ) -> None:
        super().__init__(lambda: None, forms, name=worker.name, dtypes=[dtype], dims=dims)
        self._worker, self._own, self.preload = worker, own, worker.preload
        self.randomness = own.is_random and worker.randomness
        self._draws: dict[str, int | None] = {}
        self._relations: list[Relation] = []
        self._usual: list[set[tuple[str, str]]] = []
        self._admitted: dict[str, bool] = {}
        self._begun: deque[_Begun] = deque(maxlen=_MOST_BEGUN)
        self._masks = [name for name, form in self.arrays.items() if _is_mask(form)]

    def keep(self, relations: Sequence[Relation]) -> None:
        self._relations = list(relations)
        self.derived = frozenset(relation.target for relation in relations)
        own = (rule for relation in relations for rule in relation.size_rules)
        self.size_rules = [*self._size_rules(), *own]

    def beyond(self, guess: Guess) -> "ReferenceOperator":
        wider = copy.copy(self)
        wider.arrays, wider.dims = self.arrays | dict(guess.forms), self.dims | dict(guess.dims)
        wider.scalars = self.scalars | {
            name: listing([self.example.arguments[name], *others])
            for name, others in guess.params.items()
        }
        wider.set_aside = None if guess.of_set_aside else self.set_aside
        wider._begun = deque(maxlen=_MOST_BEGUN)
        wider.keep([relation for relation in self._relations if relation is not guess.dropped])
        return wider

    def pinned(self, pin: int | None) -> "ReferenceOperator":
        """With every draw at its lowest for 0, at its highest for 1, and else from a fixed seed."""
        other = copy.copy(self)
        other._draws, other._begun = {DRAWS: pin}, deque(maxlen=_MOST_BEGUN)
        return other

    def series(self, case: Case, seed: int, series: Series) -> Callable[[], list[np.ndarray]]:
        self._use(case.dtype)
        size = self.cost(case.sizes) * series.calls
        answer = self._worker.submit("series", self._own, _asked(case), seed, series, size=size)
        return lambda: answer().outputs

    def _related(self, case: Case) -> Case:
        """`case`, changed as far as it takes for the example's relations to hold."""
        if not self._relations:
            return case
        example, arguments = self.example.arguments, dict(case.arguments)
        integers = [name for name, form in self.arrays.items() if not form.is_float]
        is_own = integers and all(arguments[name] is example[name] for name in integers)
        if is_own and case.scalars == self.example.scalars and case.sizes == self.example.sizes:
            return case
        for relation in self._relations:
            for name, value in relation.enforce(arguments, case.sizes).items():
                if not np.array_equal(value, arguments[name]):
                    arguments[name] = value
        is_same = all(arguments[name] is value for name, value in case.arguments.items())
        return case if is_same else dataclasses.replace(case, arguments=arguments)

    def sets_aside(self, case: Case) -> str | None:
        if self.set_aside is None:
            return None
        try:
            self._usual = self._usual or [self._forgiven(self.example)]
            events = sorted(self._forgiven(case) - self._usual[0])
        except OutsideDomain:
            return None
        if not events:
            return None
        reason = "the reference {} ({})".format(*events[0])
        if sum(other.dtype == case.dtype for other, _ in self.set_aside) < _MOST_SET_ASIDE:
            self.set_aside.append((case, f"input on which {reason}"))
        return reason

    def _forgiven(self, case: Case) -> set[tuple[str, str]]:
        self._use(case.dtype)
        return self._worker.ask("forgiven", self._own, _asked(case), size=self.cost(case.sizes))

    def upgraded(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(arguments)
        for name in dict(self._own.lists).keys() - given.keys():  # it was saved item by item
            items = itertools.takewhile(
                given.__contains__, (f"{name}_{n}" for n in itertools.count())
            )
            given[name] = np.array([given.pop(item) for item in list(items)], np.int64)
        upstream = {name: result for result, name in self._own.upstream}
        missing = [name for name in self.parameters if name not in given]
        if any(name in self.arrays and name not in upstream for name in missing):
            return given
        given |= {name: self.example.arguments[name] for name in missing}
        if upstream.keys() & missing:
            forward = {name: a for name, a in given.items() if name not in upstream}
            with contextlib.suppress(OutsideDomain):
                described = self._worker.ask("describe", self._own, forward)
                given |= {n: fitted_to(given[n], described[r][0]) for n, r in upstream.items()}
        return given

    def unshaped_sizes(self, arguments: Mapping[str, Any], sizes: Sizes) -> dict[str, int]:
        found = {
            parameter_names(rule)[0]: arguments[name]
            for name, rule in self.computed.items()
            if parameter_names(rule) and type(arguments[name]) is int
        }
        for name, rule in self.dims.items():
            known = {**found, **dimensions(sizes)}
            if callable(rule) and known.keys() >= set(parameter_names(rule)):
                rule = call_by_name(rule, known)
            if type(rule) is int:
                found[name] = rule
        return found

    def close(self) -> None:
        self._worker.close()
        self._begun.clear()

    def too_many_invalid(self, cases: str) -> str:
        return (
            f"the reference refused {cases}. Correct what was inferred with inputs, dims or params"
        )

    def remarks(self) -> list[str]:
        return self._worker.notes

    def left_out(self) -> list[str]:
        return self._worker.expenses.left_out

    def cost(self, sizes: Sizes) -> int:
        return max(estimate(dimensions(sizes)) for estimate in self.own_work)

    def accepts(self, case: Case) -> bool:
        return self.admits(case.sizes, case.scalars)

    def admits(self, sizes: Sizes, scalars: Mapping[str, Any]) -> bool:
        example = self.example
        if not self.constrained or (sizes == example.sizes and scalars == example.scalars):
            return True
        if not self.takes_blanks:
            return True  # it can only be asked with the case itself
        idle = (SECOND_FORWARD, *self.blanks.summaries)
        shaping = [v for n, v in sorted(scalars.items()) if n not in idle and type(v) is not float]
        key = repr((sizes, shaping))
        if key not in self._admitted:
            totals = {n: sizes[f.total] for n, f in self.arrays.items() if isinstance(f, Offsets)}
            arrays = {
                name: self.blanks.array(name, form.shape(sizes), totals.get(name))
                for name, form in self.arrays.items()
                if form.exact_shape
            }
            arrays |= {
                name: self.example.arguments[name]
                for name, form in self.arrays.items()
                if isinstance(form, Frozen) and not form.is_float
            }
            arguments = self.blanks.summed_up({**scalars, **arrays}, totals)
            try:
                described = self._worker.ask(
                    "describe", self._own, arguments, size=self.cost(sizes)
                )
                self._admitted[key] = not described or any(
                    0 not in shape for shape, _ in described.values()
                )
            except OutsideDomain:
                self._admitted[key] = False
        return self._admitted[key]

    def completed(self, case: Case) -> Case:
        if begun := next((b for b in self._begun if case is b.given or case is b.case), None):
            return begun.case
        case = self._related(case)
        if not (self.irregular and self._own.upstream):
            return case
        self._use(case.dtype)
        given = {
            n: a for n, a in case.arguments.items() if n not in dict(self._own.upstream).values()
        }
        described = self._worker.ask("describe", self._own, given, size=self.cost(case.sizes))
        fitted = {
            name: fitted_to(case.arguments[name], described[result][0])
            for result, name in self._own.upstream
            if case.arguments[name].shape != described[result][0]
        }
        return dataclasses.replace(case, arguments={**case.arguments, **fitted}) if fitted else case

    def prepare(self, case: Case, contract: Contract, plain: bool) -> None:
        with contextlib.suppress(OutsideDomain):  # it will say so again when its turn comes
            if not self.accepts(case):
                return
            begun = _Begun(case, self.completed(case), contract)
            self._use(case.dtype)
            arguments = _asked(begun.case) | self._draws
            if plain:
                size = self.cost(case.sizes)
                begun.plain = self._worker.submit("checked", self._own, arguments, size=size)
            elif not contract.scoped:  # or each output is asked for under a contract of its own
                begun.result = self._worker.expect(self._own, arguments, contract, self._masks)
            self._begun.append(begun)

    def prepared_plain(self, case: Case) -> list[np.ndarray] | None:
        begun = next((b for b in self._begun if b.case is case and b.plain), None)
        if begun is None or begun.plain is None:
            return None
        plain, begun.plain = begun.plain, None
        with contextlib.suppress(OutsideDomain):  # the replay will say so too
            return list(plain().outputs)
        return None

    def estimate(self, case: Case, contract: Contract, positions: Positions | None) -> Estimate:
        """With `positions`, only those elements leave the device."""
        if positions is not None:
            self._use(case.dtype)
            asked = (
                self._own,
                _compact(case) | self._draws,
                contract,
                self._masks,
                positions,
                self._size(case),
            )
            return self._worker.expect(*asked)()
        begun = next((b for b in self._begun if b.case is case and b.contract == contract), None)
        try:
            if begun is not None and (result := begun.result):
                begun.result = None  # an estimate is used once
                return result()
            self._use(case.dtype)
            if begun is None:
                self._note_completed(case)
            return self._worker.expect(
                self._own, _asked(case) | self._draws, contract, self._masks
            )()
        except OutsideDomain:
            self.constrained = self.irregular = True  # from now on it is asked first
            raise

    def unused_memory(self) -> UnusedMemory | None:
        """What one set of draws ignores, another may not."""
        return None if self.randomness else UnusedMemory(self, self.forward_outputs)

    @property
    def replays_on_host(self) -> bool:
        return self._worker.replays_on_host

    @property
    def is_cheap_to_call(self) -> bool:
        return self._worker.is_cheap_to_call

    def free_memory(self) -> int | None:
        """On the reference's device, if that has memory of its own."""
        self._begun.clear()
        return self._worker.ask("free_memory")

    def plain_outputs(self, case: Case) -> list[np.ndarray]:
        self._use(case.dtype)
        return self._worker.ask(
            "plain", self._own, _compact(case) | self._draws, size=self._size(case)
        ).outputs

    def forward_outputs(self, case: Case) -> dict[str, np.ndarray]:
        """Of a plain call, by name, with the arguments that it writes into."""
        self._use(case.dtype)
        forward = self._own._replace(wanted=(), upstream=())
        outputs = self._worker.ask(
            "plain", forward, _asked(case), size=self.cost(case.sizes)
        ).outputs
        return dict(zip(forward.outputs, outputs, strict=True))

    def _size(self, case: Case) -> int:
        return max(self.cost(case.sizes), self.footprint(case.dims))

    def _use(self, dtype: str) -> None:
        if self._worker.use(dtype):
            self._begun.clear()

    def _note_completed(self, case: Case) -> None:
        """It may be run again at once. Those that wait for their turn are not pushed out."""
        idle = next((b for b in self._begun if not (b.result or b.plain)), None)
        if idle is not None:
            self._begun.remove(idle)
        self._begun.append(_Begun(case, case))


def _asked(case: Case) -> dict[str, Any]:
    return {name: a for name, a in case.arguments.items() if name != SECOND_FORWARD}


def _compact(case: Case) -> dict[str, Any]:
    return {name: compact(argument) for name, argument in _asked(case).items()}


def _is_mask(form: Array) -> bool:
    return isinstance(form, Shown) and form.trait is Trait.LEVELS and form.levels[-1] == 1
