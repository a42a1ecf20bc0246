"""The strategy for random recipes. `strategies.cases` and the search both draw from it."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import hypothesis
from hypothesis import strategies as st

from ..hypothesis_plugin import BACKEND, register
from .choices import (
    QUIET,
    BlockChooser,
    Chooser,
    HypothesisChooser,
    Table,
    chance,
    derive_seed,
    outside_any_test,
)
from .domain import Domain
from .recipe import CallSignature, Recipe, draw_recipe, with_first_scalars
from .signatures import large_signature, medium_signature, model_signature, wide_signature
from .space import at_most

T = TypeVar("T")

register()


class Kind(NamedTuple):
    share: float  # of a search's shapes
    signature: Callable[[Chooser, Domain], CallSignature]
    is_mild: bool = True  # it is about its shape
    is_near_zero: bool = False


def _near_zero_signature(chooser: Chooser, domain: Domain) -> CallSignature:
    signature = wide_signature(chooser, domain.low_budget)
    return signature if chance(chooser, 50) else with_first_scalars(domain, signature)


# The first is the simplest. It also gets all of a search's count that no other source takes.
KINDS = {
    "wide": Kind(0.18, wide_signature, is_mild=False),
    "near zero": Kind(0.03, _near_zero_signature, is_mild=False, is_near_zero=True),
    "medium": Kind(0.04, medium_signature),
    "models": Kind(0.05, model_signature),
    "large": Kind(0.006, large_signature),
}
_WEIGHTS = Table({name: int(1000 * kind.share) for name, kind in KINDS.items()} | {"wide": 874})
_CAPS, _EXACT_CAPS = 2**16, 2**11


@st.composite
def recipes(draw: st.DrawFn, domain: Domain, name: str | None = None) -> Recipe:
    """Of the kind of that `name`, or of any."""
    chooser = BlockChooser(draw)
    kind = KINDS[name or _WEIGHTS.pick(chooser)]
    signature = _capped(HypothesisChooser(draw), domain, kind.signature(chooser, domain))
    return draw_recipe(chooser, domain, signature, sweep=kind.is_mild, near_zero=kind.is_near_zero)


@st.composite
def contents(draw: st.DrawFn, domain: Domain, signature: CallSignature) -> Recipe:
    return draw_recipe(BlockChooser(draw), domain, signature)


def _capped(chooser: Chooser, domain: Domain, signature: CallSignature) -> CallSignature:
    """A cap on each axis, which seldom applies. By it Hypothesis shrinks any shape step by step."""
    drawn = {axis: chooser.below(_CAPS) for axis in signature.sizes}
    caps = {a: 1 + n + (max(n - _EXACT_CAPS, 0) ** 3 >> 13) for a, n in drawn.items()}
    wishes = {axis: min(size, caps[axis]) for axis, size in signature.sizes.items()}
    space = domain.space_of(wishes) if wishes != signature.sizes else None
    sizes = space and space.solve(lambda axis, allowed: at_most(allowed, wishes[axis]))
    if not sizes:
        return signature
    scalars = {**signature.scalars, **domain.computed(sizes)}
    is_valid = domain.operator.admits(sizes, scalars)
    return CallSignature(sizes, scalars, signature.config) if is_valid else signature


def sampled(strategy: st.SearchStrategy[T], seed: int, batch: int) -> Iterator[T]:
    """Without end, a `batch` at a time. They follow from the seed alone."""
    values: list[T] = []

    @hypothesis.settings(QUIET, backend=BACKEND, max_examples=batch + 1)
    @hypothesis.given(strategy)
    def collect(value: T) -> None:
        values.append(value)

    for turn in itertools.count():
        outside_any_test(hypothesis.seed(derive_seed(seed, turn))(collect))
        if len(values) < 2:
            return
        yield from values[1:]  # Hypothesis starts each run with the simplest
        values.clear()
