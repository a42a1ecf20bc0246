"""The cases that `strategies.cases` draws from a builder."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from hypothesis import strategies as st

from ..errors import OutsideDomain, SpecError, UsageError
from ..generate.choices import HypothesisChooser, Table, chance, one_of
from ..generate.sizes import FEW, MEDIUM, SMALL
from ..infer.drawn_case import Answerer, DrawnCase, any_kernel
from ..infer.reference_worker import ReferenceWorker
from ..vary.draws import BY_SUPPORT, Draws
from ..vary.variation import Variation
from .builder import Builder, TooLarge
from .reading import Operators, given_by, read

_SIZES = Table({SMALL: 5, FEW: 4, MEDIUM: 1})
_PATTERNS = ["", *dict.fromkeys(name for table in BY_SUPPORT.values() for name in table)]
_MOST_PATTERNED, _MOST_WEIGHT, _MOST_WORK = 8, 2**20, 40


@st.composite
def _variations(draw: st.DrawFn, builder: Builder) -> Variation:
    """Each size shrinks to 1, as a number of its own."""
    chooser, parameters = HypothesisChooser(draw), builder.parameters
    variation = Variation()
    for axis, own in parameters.sizes(variation).items():
        size = own if chance(chooser, 15) else _SIZES.pick(chooser).pick(chooser)
        resized = parameters.resized(variation, axis, size)
        if resized and (parameters.weight(resized) <= _MOST_WEIGHT or size < own):
            variation = resized
    for name, values in parameters.choices.items():
        variation = parameters.changed(variation, {name: one_of(chooser, values)}) or variation
    count = _MOST_PATTERNED if chance(chooser, 50) else 0
    draws = {n: one_of(chooser, _PATTERNS) for n in range(count) if chance(chooser, 40)}
    return variation.but(draws=draws, seed=chooser.below(10_000))


def built_cases(reference: Any, build: Any, options: Mapping[str, Any]) -> st.SearchStrategy[Any]:
    if options.get("ranks"):
        raise UsageError("ranks= does not go with build=, which says what the inputs are")
    builder, known = Builder(build, options), dict[tuple[str, str], Operators]()

    def answered(variation: Variation, given: Any, draws: Draws, most: float) -> DrawnCase | None:
        try:
            found = read(reference, any_kernel, given_by(given), None, False, [])
        except UsageError as error:
            raise UsageError(builder.reworded(error)) from None
        place = found.example.framework, found.example.device
        if place not in known:
            known[place] = Operators(ReferenceWorker(reference, *place, {}, None))
        operator = known[place].for_case(found, draws, most)[0]
        values = builder.parameters.values(variation)
        config = {name: values[name] for name in builder.config}
        case = dataclasses.replace(operator.example, config=config)
        return Answerer(reference, operator, *place).answered(case)

    # Otherwise a builder that never works would show only as a failed health check.
    if not builder.is_strategy:
        try:
            answered(Variation(), *builder.on_defaults(), math.inf)
        except OutsideDomain as error:
            raise SpecError(f"on the defaults of {builder.name}, {error}") from None

    @st.composite
    def cases(draw: st.DrawFn) -> DrawnCase | None:
        variation = draw(_variations(builder))
        is_own = not (variation.changes or variation.draws or builder.is_strategy)
        try:
            with builder.drawing(variation) as draws:
                given = draw(build) if builder.is_strategy else builder.arguments(variation)
        except TooLarge:
            return None
        except Exception:
            if is_own or builder.is_strategy:
                raise
            return None
        try:
            return answered(variation, given, draws, math.inf if is_own else _MOST_WORK)
        except OutsideDomain:
            return None

    return cases().filter(bool)
