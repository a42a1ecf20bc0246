"""Sums that a spec writes term by term, with + and -. A kernel may add them in another order."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..contract import Arithmetic
from .interval import Chain, Interval, Radius, measure

_FOLDING_UNITS = 2  # each term's factor is rounded, and then its product


def joined(
    arithmetic: Arithmetic, a: Interval, b: Interval, subtracts: bool
) -> tuple[Chain, Radius]:
    """The chain of a + b or a - b, and what interleaving their terms can add to its error."""
    left, right = _chain_of(a), _chain_of(b)
    signs = left.subtracts | right.subtracts | subtracts
    chain = Chain(left.terms + right.terms, left.mass + right.mass, signs)
    if a.chain is None and b.chain is None:
        return chain, None  # two terms have only one order
    on_left, on_right = (np.minimum(arithmetic.unit * (x.terms + 1), 1) for x in (right, left))
    return chain, np.asarray(left.mass * on_left + right.mass * on_right)


def scaled(x: Interval, factor: np.ndarray) -> Chain | None:
    """A factor distributes over the terms, as it does when a recurrence is computed as a scan."""
    return None if x.chain is None else x.chain._replace(mass=x.chain.mass * factor)


def multiplied_out(arithmetic: Arithmetic, chain: Chain | None, size: np.ndarray) -> Radius:
    """What q * s - z * s errs by beyond (q - z) * s, which is of this `size`."""
    if chain is None:
        return None
    return np.asarray(_FOLDING_UNITS * arithmetic.sum_unit * np.fmax(chain.mass - size, 0))


def quantised_apart(
    arithmetic: Arithmetic,
    result: Interval,
    product: Callable[..., Any],
    factors: Sequence[Interval],
    quantised: Sequence[bool],
) -> Interval:
    """In x * (q * s - z), a kernel may quantise x for one term and take it whole for the other."""
    if len(factors) != 2 or sum(quantised) != 1:
        return result
    x, other = factors if quantised[0] else factors[::-1]
    if other.chain is None:
        return result
    sizes = [x.spread, np.fmax(other.chain.mass - other.magnitude, 0)]
    radius = np.asarray(result.spread + product(*sizes[:: 1 if quantised[0] else -1]))
    return measure(result.value, np.where(np.isnan(radius), np.inf, radius), arithmetic.largest)


def clipped(
    arithmetic: Arithmetic, x: Interval, bound: Interval, value: np.ndarray
) -> Chain | None:
    """A factor may move inside a constant bound, as in a hard sigmoid."""
    if x.chain is None or bound.value.ndim:
        return None
    reach = _FOLDING_UNITS * arithmetic.sum_unit * x.chain.mass
    return x.chain._replace(mass=np.where(np.abs(x.value - value) <= reach, x.chain.mass, 0.0))


def may_cancel(x: Interval) -> np.ndarray | bool:
    """Where an infinite factor, multiplied out, may give inf - inf."""
    if x.chain is None:
        return False
    return np.asarray(x.chain.subtracts | (x.chain.mass > 1.000001 * x.magnitude))


def _chain_of(x: Interval) -> Chain:
    if x.chain is None:
        return Chain(1.0, x.magnitude, False)
    return x.chain._replace(mass=np.fmax(x.chain.mass, x.magnitude))
