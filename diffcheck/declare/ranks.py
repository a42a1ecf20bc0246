"""Gives a starred name more axes, where the kernel has a branch of its own for them."""

import copy

from ..introspect.constants import Constants
from .implementation import Implementation


def with_named_ranks(declared: Implementation) -> Implementation:
    domain, operator = declared.domain, declared.operator
    if len(operator.starred) != 1 or domain.declared_ranks or operator.example is not None:
        return declared
    (name,), sizes = operator.starred, domain.smallest(domain.spaces[0])
    forms = [form for form in operator.arrays.values() if f"*{name}" in form.tokens]
    own = max(len(form.axes(sizes)) for form in forms)
    named = [rank - own + 1 for rank in Constants(declared.kernel).ranks if own < rank <= own + 2]
    if not named or name in domain.declared_dims:
        return declared
    wider = copy.copy(declared)
    wider.domain = domain.narrowed(ranks={name: [1, *sorted(named)]})
    wider.domain.declared_ranks = {}  # nobody has promised them, so the kernel may refuse
    wider.notes += (
        f"its code has a branch for more axes, so {name} was given up to {max(named)}; "
        f'ranks={{"{name}": 1}} turns that off',
    )
    return wider
