"""From a reference and its example to an operator."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..backends.convention import SECOND_FORWARD
from ..dtypes import is_float, widen
from ..errors import OutsideDomain, UsageError, unknown
from ..generate.arguments import Array, Lengths, dimension_of, dimensions
from ..generate.case import Case
from ..generate.choices import listing
from ..generate.domain import Domain
from ..generate.inferred import Frozen
from ..generate.ordinary import ordinary_case
from ..oracle.contract import default_contract
from .declaration import assumed_of, declaration_of, frozen_in, some_of
from .dimensions import Axis
from .example import Example, name_of
from .footprint import Footprint
from .forms import upstream_form
from .inferred_domain import InferredDomain, Terms, Wishes
from .operator import ReferenceOperator
from .pairing import kernel_call
from .reference_worker import ReferenceWorker
from .replayer import Study, is_slow
from .results import ask_on_example, learn_results
from .size_habits import key_and_value_widths
from .survey import Survey
from .values import leading_rows
from .work import Steps, Work

_LARGEST = 1e5  # of the values that are drawn; past it, a fair rewriting may overflow
_VETTED = 16  # long enough that no result is 0 for want of elements
_NOT_VARIED = "the reference refuses plain values, so sizes were not varied"
_BACKWARD = 3  # times the forward's work


class Inference:
    def __init__(
        self, worker: ReferenceWorker, example: Example, reference: Any, kernel: Any, wishes: Wishes
    ) -> None:
        self._worker, self._example = worker, example
        self._reference, self._wishes = reference, wishes
        self.notes: list[str] = []
        terms: Terms | None = wishes.terms
        state = example.convention.state
        pairs = terms.pairs if terms else None
        self._kernel_call = kernel_call(example, reference, kernel, wishes.config, pairs)
        for name in wishes.inputs:
            if name not in example.arrays:
                raise unknown("array", name, example.arrays, "in inputs")
        self._frozen = state.keys() - self._kernel_call.state.keys()
        self._frozen |= {name for name in state if terms and state[name] not in terms.redrawn}
        self._hold_unpaired_parameters(kernel)
        worker.use(example.dtype)
        contract = default_contract(example.dtype)
        _, study = learn_results(worker, example, contract)
        self._drop_what_cannot_be_judged()
        if terms:
            self.notes.clear()
        # A large example is vetted in small, which takes its dimensions.
        is_large = is_slow(study.held, example.arguments)
        self._vanishing = None if is_large else ask_on_example(worker, example, "vet", contract)
        self._survey = Survey(worker, example, study, wishes.inputs, wishes.params)
        if not self._survey.varies:
            self.notes.append(_NOT_VARIED)

    def _hold_unpaired_parameters(self, kernel: Any) -> None:
        example = self._example
        wanted = tuple(name for name in example.convention.wanted if name not in self._frozen)
        example.convention = example.convention._replace(wanted=wanted)
        if self._frozen - example.buffers:
            self.notes.append(
                f"{name_of(kernel)} is no module, so the reference's parameters were held at their "
                "values, and their gradients were not checked"
            )

    def _drop_what_cannot_be_judged(self) -> None:
        convention = self._example.convention
        if lost := [convention.state[n] for n in convention.written if n in self._frozen]:
            self.notes.append(
                f"the kernel has no buffer for {', '.join(lost)}, which the reference updates"
            )
        written = tuple(name for name in convention.written if name not in self._frozen)
        self._example.convention = convention._replace(written=written)
        if not convention.upstream and (self._wishes.grad or convention.order > 1):
            option = "grad_order" if convention.order > 1 else "grad"
            raise UsageError(
                f"{option}= was given, but no result of {self._worker.name} has a gradient"
            )
        parameters = self._example.trained - self._frozen
        if parameters and not convention.wanted and self._wishes.grad is None:
            self.notes.append(
                "no gradient was checked, as the kernel gives none for its parameters; "
                "grad=True demands them"
            )

    def operator(self) -> ReferenceOperator:
        example, survey, wishes = self._example, self._survey, self._wishes
        found = InferredDomain(survey, self._reference, wishes, self._frozen)
        self.notes += found.notes
        arrays = found.arrays | {
            name: upstream_form(survey, result, example.arguments[name])
            for result, name in example.convention.upstream
        }
        # The example's own value gets about half of the cases.
        scalars = found.scalars
        strategies = {n: listing(v[:1] * max(len(v) - 2, 0) + v) for n, v in scalars.items()}
        if example.convention.upstream and example.framework == "torch":
            strategies[SECOND_FORWARD] = listing([False, False, True])
        forms = {name: (arrays | strategies)[name] for name in [*example.arguments, *strategies]}
        dims, rules = found.size_rules()
        operator = ReferenceOperator(self._worker, example.convention, forms, dims, example.dtype)
        computed = {n: rule for n, rule in found.computed.items() if n not in wishes.params}
        operator.computed = {name: eval(rule) for name, rule in computed.items()}
        # Their relations fill them in, once the arrays are drawn.
        operator.computed |= dict.fromkeys(found.summaries, lambda: 0)
        operator.blanks = survey.probe.blanks._replace(
            summaries={name: survey.probe.blanks.summaries[name] for name in found.summaries}
        )
        operator.keep(found.relations)
        operator.readings = wishes.terms.readings if wishes.terms else None
        operator.guesses, operator.takes_blanks = found.guesses, survey.varies
        if not (survey.varies or wishes.terms or wishes.inputs):
            operator.doubt = f"{_NOT_VARIED}. Say what its arrays hold with inputs"
        operator.set_aside = [] if found.sets_aside else None
        self._describe_example(operator)
        if not wishes.terms:
            # A kernel may keep a state of keys by values, which its reference never makes.
            widths = key_and_value_widths(survey)
            operator.own_work += [functools.partial(_product, pair) for pair in widths]
        shaping = {name for name, values in scalars.items() if type(values[0]) is not float}
        operator.irregular = survey.irregular or bool(shaping & wishes.params.keys())
        operator.irregular |= bool(found.summaries or (found.guesses and survey.probe.offsets))
        varied = any(len(scalars[name]) > 1 for name in shaping)
        operator.constrained = any([rules, varied, wishes.inputs, wishes.dims, operator.irregular])
        self._describe_domain(operator, found, arrays, rules)
        vanishing = self._vet_small(operator) if self._vanishing is None else self._vanishing
        operator.vanishing = frozenset(vanishing)
        return operator

    def _vet_small(self, operator: ReferenceOperator) -> set[str]:
        example, whole = self._example, operator.example
        wishes = {a: max(min(n, _VETTED), operator.small_sizes[a]) for a, n in whole.sizes.items()}
        contract = default_contract(example.dtype)
        with contextlib.suppress(OutsideDomain, UsageError):
            domain = Domain(operator)
            space = domain.space_of(whole.sizes)
            sizes = space and space.nearest(wishes)
            if sizes and (built := ordinary_case(domain, example.dtype, sizes, 0, whole)):
                case = operator.completed(built)
                arguments = {name: case.arguments[name] for name in example.arguments}
                size = max(case.elements, operator.cost(sizes))
                return self._worker.ask("vet", example.convention, arguments, contract, size=size)
        return ask_on_example(self._worker, example, "vet", contract)

    def _describe_domain(
        self,
        operator: ReferenceOperator,
        found: InferredDomain,
        arrays: Mapping[str, Array],
        rules: Mapping[str, str],
    ) -> None:
        survey, guessed = self._survey, found.guessed
        shown = {name: form for name, form in arrays.items() if name in survey.probe.ranks}
        tables = {
            "dims": {name: rule for name, rule in rules.items() if name not in guessed},
            "params": found.computed | {n: repr(v) for n, v in found.scalars.items() if len(v) > 1},
            "assume": {each.words: "True" for each in found.relations if each.words not in guessed},
        }
        operator.declaration = declaration_of(shown, guessed, tables, self._example.convention)
        operator.assumed = [relation.words for relation in found.relations]
        for name in shown.keys() - survey.settled - found.derived:
            operator.assumed += assumed_of(name, shown[name])
        operator.assumed.sort()
        operator.kept = frozen_in(arrays, found.held)
        fixed = [
            f"{size} on axis {axis.position} of {axis.argument}"
            for axis, size in survey.probe.sizes.items()
            if axis.position is not None and size > 1 and not self._is_declared(axis)
            if rules.get(survey.found.names.get(axis, ""), "").isdigit()
            or (axis not in survey.found.names and not isinstance(arrays[axis.argument], Frozen))
        ]
        if fixed:
            operator.kept.append(f"other sizes than {some_of(fixed)}")

    def _is_declared(self, axis: Axis) -> bool:
        return self._survey.found.names.get(axis) in self._wishes.dims

    def _describe_example(self, operator: ReferenceOperator) -> None:
        example, survey, own = self._example, self._survey, self._example.convention
        operator.convention = self._kernel_call._replace(
            wanted=own.wanted, results=own.results, written=own.written, upstream=own.upstream
        )
        operator.always_contiguous = frozenset([*own.state, *dict(own.lists)])
        operator.default_ranks = survey.starred
        operator.rounding_points = survey.study.rounding_points
        peaks = (_peak(array) for array in example.arrays.values() if is_float(array.dtype))
        operator.largest = max([_LARGEST, *(4 * peak for peak in peaks if peak < _LARGEST**2)])
        found = survey.found.sizes
        sizes = {
            a: found[a] for name in operator.dimensions for a in found if dimension_of(a) == name
        }
        arguments = {name: example.arguments.get(name, False) for name in operator.parameters}
        operator.example = Case(operator.name, example.dtype, sizes, arguments)
        operator.small_sizes = {axis: survey.small.get(axis, size) for axis, size in sizes.items()}
        operator.own_work, operator.footprint = self._work(operator), Footprint(survey)

    def _work(self, operator: ReferenceOperator) -> list[Callable[[Mapping[str, int]], int]]:
        """By its steps, and by their results: at small sizes an input can hide an outer product."""
        survey, small = self._survey, self._survey.small
        passes = (
            _BACKWARD**self._example.convention.order if self._example.convention.upstream else 1
        )
        grown = {n: sizes for n, sizes in survey.grown.items() if "." not in n}

        def studied(sizes: Mapping[str, int]) -> Study:
            arguments, all_sizes = survey.at(sizes), survey.found.sizes | dict(sizes)
            longest = {  # the work depends on them
                name: np.full(arguments[name].shape, form.longest(all_sizes), form.dtype)
                for name, form in operator.arrays.items()
                if isinstance(form, Lengths) and name in survey.extents
            }
            full = survey.probe.study(arguments | longest) if longest else None
            return full or survey.probe.study(arguments) or survey.study

        base, *others = map(studied, (small, *grown.values()))

        def by(steps: Callable[[Study], Steps]) -> Work:
            pairs = zip(grown, others, strict=True)
            changed = {n: (grown[n][n] / small[n], steps(study)) for n, study in pairs}
            return Work(dimensions(small), steps(base), changed)

        return [by(lambda study: study.work * passes), by(lambda study: study.held)]


def _product(names: tuple[str, ...], sizes: Mapping[str, int]) -> int:
    return math.prod(sizes[name] for name in names)


def _peak(array: np.ndarray) -> float:
    values = np.abs(widen(leading_rows(array)))
    return float(values.max(where=np.isfinite(values), initial=0))
