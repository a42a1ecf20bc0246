"""Sets most terms of a long sum to 0, so that its tolerance is sharp and a lost term shows.

It does nothing for a cross-entropy, whose terms zeros leave at log(n). See oracle/long_sums.py.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..dtypes import is_16_bit
from ..generate.case import Case
from ..generate.domain import Domain
from ..generate.expansion import with_values
from ..generate.inferred import Upstream
from ..oracle.expectation import Expectation
from ..oracle.screened.separability import Separability
from ..oracle.screened.split_axes import holding_for
from ..oracle.sharpness import relative_tolerance

LONG_SUM = 2**12  # terms
FEW_RESULTS = 64  # of more, some element shows a lost term even under a wide tolerance
_WIDE, USELESS = 0.02, 0.1  # tolerances as shares of the value, beyond those of a small case
# Terms that are kept. In 16 bits each has to be a larger share of the sum to show.
_SPREAD, _SPREAD_IN_16_BITS, _IN_THE_TAIL = 2048, 128, 256


class Thinning(NamedTuple):
    arrays: tuple[str, ...]
    axes: frozenset[str]  # that are summed over
    unsigned: tuple[str, ...] = ()  # arrays that lose their signs, so that the sum cannot cancel

    def applied(self, domain: Domain, case: Case) -> Case:
        values = {name: np.abs(case.arguments[name]) for name in self.unsigned}
        for name in self.arrays:
            dense = values.get(name, case.arguments[name])
            axes = domain.operator.arrays[name].axes(case.sizes)
            shape = [
                n if axis in self.axes else 1 for axis, n in zip(axes, dense.shape, strict=True)
            ]
            kept = _kept(math.prod(shape), is_16_bit(case.dtype)).reshape(shape)
            values[name] = np.where(kept, dense, np.zeros((), dense.dtype))
        return with_values(domain, case, values)


def _kept(length: int, is_narrow: bool) -> np.ndarray:
    """One term in each of equal runs, and ever more toward the end, where tails are lost."""
    count, kept = _SPREAD_IN_16_BITS if is_narrow else _SPREAD, np.zeros(length, bool)
    places = (np.arange(count) + np.random.default_rng(0).random(count)) / count
    kept[(places * length).astype(np.int64)] = True
    kept[length - np.geomspace(1, length, _IN_THE_TAIL).astype(np.int64)] = True
    return kept


def thinnings(
    domain: Domain, separability: Separability, case: Case, expectation: Expectation
) -> list[Thinning]:
    """Those that sharpen some output of `case` that needs it."""
    if separability.expectation is None or expectation.contract.tolerance is not None:
        return []
    found: list[Thinning] = []
    pairs = zip(expectation.outputs, separability.expectation.outputs, strict=True)
    for place, (large, small) in enumerate(pairs):
        excess = relative_tolerance(large) - 2 * relative_tolerance(small)
        is_few = math.prod(large.shape) < FEW_RESULTS
        if excess > _WIDE or is_few:
            options = list(_options(domain, separability, case, place))
            best = next(
                (each for each in options if separability.vanishes(place, each.arrays)), None
            )
            if best is not None and is_few and excess > USELESS:
                alike = (name for each in options if each.axes == best.axes for name in each.arrays)
                signed = (name for name in dict.fromkeys(alike) if _is_signed(domain, name))
                found.append(best._replace(unsigned=tuple(signed)))
            elif best is not None:
                found.append(best)
            elif excess > USELESS:  # a bias may be added to the sum, or a function taken of it
                found += [*options[:1], *[each for each in options if len(each.arrays) > 1][:1]]
    return list(dict.fromkeys(found))


def _is_signed(domain: Domain, name: str) -> bool:
    form = domain.operator.arrays[name]
    return form.low is None and form.high is None


def _options(
    domain: Domain, separability: Separability, case: Case, place: int
) -> Iterator[Thinning]:
    """One factor is enough for a product. A difference needs all of its operands."""
    forms = domain.operator.arrays
    floats = (name for name, form in forms.items() if form.is_float)
    names = [n for n in floats if case.arguments[n].shape == forms[n].shape(case.sizes)]
    # An upstream gradient first, as thinning that leaves the forward as it was.
    names.sort(key=lambda name: (not isinstance(forms[name], Upstream), -case.arguments[name].size))
    split = {axis for each in holding_for(separability.splits, [place]) for axis in each.units}
    # A scan keeps the axis that it sums over, but cannot be split along it.
    for summed in (separability.absent_axes(place), case.sizes.keys() - split):
        groups: dict[frozenset[str], list[str]] = {}
        for name in names:
            axes = frozenset(summed & set(forms[name].axes(case.sizes)))
            if math.prod(case.sizes[axis] for axis in axes) >= LONG_SUM:
                groups.setdefault(axes, []).append(name)
                yield Thinning((name,), axes)
        yield from (Thinning(tuple(own), axes) for axes, own in groups.items() if len(own) > 1)
