"""The inputs on which a kernel is to be checked: the operator's domain, narrowed by options."""

import copy
import functools
import itertools
import math
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from ..dtypes import widen
from ..errors import UsageError, unknown
from ..limits import CASE_BUDGET, LARGE_COST, LARGE_ELEMENTS, MOST_ELEMENTS, MOST_WORK
from .arguments import UNBOUNDED, Sizes, axes_of, dimension_of
from .assumptions import Guess
from .by_name import call_by_name, listed, parameter_names, require_known
from .case import Case
from .choices import MOST_VALUES, all_values, listing, pool
from .layouts import HUGE, LAYOUTS
from .operator import Operator
from .sizes import SMALLEST, granted
from .space import Allowed, SizeRule, SizeSpace, intersection

_LAYOUT_SPELLINGS = {"strided": "stepped", "pitched": "padded", "misaligned": "offset"}


class Domain:
    def __init__(
        self,
        operator: Operator,
        *,
        dims: Mapping[str, Any] | None = None,
        ranks: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        layouts: Iterable[str] | None = None,
        max_abs: float | None = None,
        config: Mapping[str, Any] | None = None,
        in_place: bool = False,
    ) -> None:
        self.operator = operator
        self._options: dict[str, Any] = {"dims": dims, "params": params, "config": config}
        self._options |= {"ranks": ranks, "layouts": layouts, "max_abs": max_abs}
        self.declared_dims = dict(dims or {})
        self.declared_ranks = {name.lstrip("*"): listed(n) for name, n in (ranks or {}).items()}
        self.layouts = LAYOUTS if layouts is None else parse_layouts(layouts)
        if max_abs is not None and not (isinstance(max_abs, numbers.Real) and max_abs > 0):
            raise UsageError(f"max_abs must be a positive number, not {max_abs!r}")
        self.max_abs = math.inf if max_abs is None else float(max_abs)
        self.in_place = in_place
        self.config = {name: as_strategy(name, v) for name, v in (config or {}).items()}
        self.scalars: dict[str, st.SearchStrategy[Any]] = dict(operator.scalars)
        self.computed_scalars = dict(operator.computed)
        self.declared_params = tuple(params or ())
        self.refused_layouts: set[tuple[str, str]] = set()  # by argument
        self._limits: list[SizeRule] = []
        for name, values in (params or {}).items():
            if name not in operator.scalars:
                raise unknown("scalar", name, operator.scalars, f"of {operator.name}")
            if callable(values):
                require_known(values, operator.dimensions, f"the function for params[{name!r}]")
                self.computed_scalars[name] = values
            else:
                self.scalars[name] = as_strategy(name, values)
        self._costs = functools.lru_cache(maxsize=4096)(self._cost)
        self.spaces = self._spaces()
        least = self._least_cost()
        self._refuse_past_limit()
        # A module's parameters are a cost that no size lowers.
        has_example = operator.example is not None
        self.budget = CASE_BUDGET + 2 * least if has_example else max(CASE_BUDGET, least)

    @functools.cached_property
    def low_budget(self) -> "Domain":
        """With a lower budget, for most draws. Other sources have the large cases."""
        lower = self.budget - CASE_BUDGET + CASE_BUDGET // 8
        return self.with_budget(min(max(lower, 16 * self._least_cost()), self.budget))

    def _least_cost(self) -> int:
        return min(self.cost(self.smallest(space)) for space in self.spaces)

    @property
    def fullest_space(self) -> SizeSpace:
        """The space that has the most axes."""
        return max(self.spaces, key=lambda space: len(space.axes))

    def merged(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """`changes` to its options, each table with the entries that stay."""
        own = self._options
        return {
            k: {**(own.get(k) or {}), **v} if isinstance(v, dict) else v for k, v in changes.items()
        }

    def narrowed(self, **changes: Any) -> "Domain":
        in_place = self.in_place and changes.pop("inplace", None) is None
        return Domain(self.operator, **self._options | self.merged(changes), in_place=in_place)

    def beyond(self, guess: Guess) -> "Domain":
        config = {**(self._options["config"] or {}), **guess.config}
        options: dict[str, Any] = {**self._options, "config": config}
        return Domain(self.operator.beyond(guess), **options, in_place=self.in_place)

    def widest(self) -> "Domain":
        """Beyond all habits of the example, but for its kernel's own defaults."""
        guesses = (guess for guess in self.operator.guesses if not guess.config)
        return functools.reduce(Domain.beyond, guesses, self)

    def with_budget(self, budget: int) -> "Domain":
        part = copy.copy(self)
        part.budget = budget
        return part

    def within(
        self, sizes: list[SizeRule], scalars: Mapping[str, list[Any]], layouts: set[tuple[str, str]]
    ) -> "Domain":
        """The part that a kernel has shown that it takes. `layouts` are those that it does not."""
        part = copy.copy(self)
        vars(part).pop("low_budget", None)
        part._limits, part.refused_layouts = sizes, layouts
        part.scalars = self.scalars | {name: listing(values) for name, values in scalars.items()}
        part.spaces = part._spaces()
        return part

    def _spaces(self) -> list[SizeSpace]:
        operator = self.operator
        ranks = {name: [rank] for name, rank in operator.default_ranks.items()}
        ranks |= self.declared_ranks
        for name in ranks:
            if name not in operator.starred:
                raise unknown("starred dimension", name, operator.starred, f"of {operator.name}")
        for name, counts in ranks.items():
            if not counts or not all(isinstance(n, int) and 0 <= n <= 8 for n in counts):
                raise UsageError(f"ranks[{name!r}] must be numbers of axes, 0 to 8, not {counts}")
        rules = []
        for name, rule in self.declared_dims.items():
            if dimension_of(name) not in (operator.starred if "." in name else operator.dimensions):
                raise unknown("dimension", name, operator.dimensions, f"of {operator.name}")
            rules.append(SizeRule.parse(name, rule, operator.dimensions))
            if not callable(rule) and (least := rules[-1].given({})[0]) > MOST_ELEMENTS:
                raise _too_large({name: least})
        spaces = []
        for chosen in itertools.product(*(ranks.get(name, [1]) for name in operator.dimensions)):
            axes = list(itertools.chain(*map(axes_of, operator.dimensions, chosen)))
            space = SizeSpace(axes, rules + operator.size_rules + self._limits)
            if space.has_sizes():
                spaces.append(space)
        if not spaces:
            own = {name: operator.dims.get(name, "1 or more") for name in self.declared_dims}
            raise UsageError(
                f"the domain is empty: no sizes satisfy both dims={_show(self.declared_dims)} "
                f"and {operator.name}'s own {_show(own | operator.dims)}"
            )
        return spaces

    def _refuse_past_limit(self) -> None:
        smallest, lists = self.smallest(self.spaces[0]), size_lists(self.declared_dims)
        longest = [smallest | {axis: lists[axis][-1]} for axis in smallest if axis in lists]
        for sizes in (smallest, *longest):
            if not self.can_run(sizes):
                raise _too_large(sizes)

    def can_run(self, sizes: Sizes) -> bool:
        return self.elements(sizes) <= MOST_ELEMENTS and self.cost(sizes) <= MOST_WORK

    def is_large(self, sizes: Sizes) -> bool:
        return self.cost(sizes) > self.budget and (
            self.cost(sizes) > LARGE_COST * self.budget
            or self.elements(sizes) > LARGE_ELEMENTS * self.budget
        )

    def smallest(self, space: SizeSpace) -> dict[str, int]:
        """The smallest sizes that leave no array empty, where the domain has such."""
        sizes = space.solve(lambda axis, allowed: granted(SMALLEST, allowed))
        assert sizes is not None
        return sizes

    def elements(self, sizes: Sizes) -> int:
        return sum(math.prod(form.shape(sizes)) for form in self.operator.arrays.values())

    def cost(self, sizes: Sizes) -> int:
        return self._costs(tuple(sizes.items()))

    def _cost(self, given: tuple[tuple[str, int], ...]) -> int:
        # An empty axis does not make the others free: kernels and specs still loop over them.
        sizes = {axis: max(size, 1) for axis, size in given}
        return max(self.elements(sizes), self.operator.cost(sizes))

    def space_of(self, sizes: Sizes) -> SizeSpace | None:
        return next((space for space in self.spaces if space.axes == tuple(sizes)), None)

    def computed(self, sizes: Sizes) -> dict[str, Any]:
        named = self.operator.named_sizes(sizes)
        return {name: call_by_name(f, named) for name, f in self.computed_scalars.items()}

    def allowed_sizes(self, name: str) -> Allowed | None:
        """None if that depends on other dimensions, by a rule that an option would replace."""
        rules = [self.declared_dims.get(name)]
        if self.operator.example is not None or not callable(self.operator.dims.get(name)):
            rules.append(self.operator.dims.get(name))
        if any(map(callable, rules)):
            return None
        space = self.spaces[-1]
        sizes = self.smallest(space)
        may_be_empty = name in sizes and space.near(sizes, name, 0, round_up=True) == 0
        allowed: Allowed = range(0 if may_be_empty else 1, UNBOUNDED)
        for rule in (rule for rule in rules if rule is not None):
            allowed = intersection(allowed, SizeRule.parse(name, rule, ()).given({}))
        return allowed

    def open_strategies(self) -> dict[str, str]:
        """In words, those of its scalars and config that have too many values to list."""
        every = self.scalars | self.config
        return {n: repr(own) for n, own in every.items() if all_values(own, MOST_VALUES) is None}

    def excludes(self, case: Case, drawn: Collection[str] = ()) -> str | None:
        """Why a case from elsewhere (saved, or captured) lies outside this domain, if it does.

        The scalars in `drawn` are known to come from its strategies.
        """
        space = self.space_of(case.sizes)
        if space is None or not space.contains(case.sizes):
            return f"its sizes ({show_sizes(case.sizes)}) are outside the declared dims or ranks"
        for name, strategy in self.scalars.items():
            value = case.arguments[name]
            if name in self.computed_scalars:
                if name not in self.operator.derived and value != self.computed(case.sizes)[name]:
                    return f"{name}={value!r} is outside the declared params"
            elif name in self.declared_params and not (name in drawn or value in pool(strategy)):
                return f"{name}={value!r} is outside the declared params"
        for name, array in case.arrays.items():
            form = self.operator.arrays[name]
            values = widen(array)[np.isfinite(array)]
            may_be_special = form.dtype or self.max_abs == math.inf
            if form.is_float and (np.abs(values) > form.bound(self.max_abs)).any():
                return f"{name} holds values beyond max_abs"
            # A reference may ignore some of its memory, and then NaN is put there.
            has_unused = form.unused or (self.operator.example and not np.isinf(array).any())
            if values.size < array.size and not has_unused and (form.finite or not may_be_special):
                return f"{name} holds an infinity or NaN"
            low, high = form.interval
            outside = (values < low) | (values > high)
            if outside.any() or (form.role == "positive" and (values <= 0).any()):
                return f"{name} holds values outside the operator's bounds"
        return None


def size_lists(dims: Mapping[str, Any]) -> dict[str, list[int]]:
    """The rules that name their sizes one by one, each in ascending order."""
    return {
        name: sorted({int(size) for size in listed(rule)})
        for name, rule in dims.items()
        if not callable(rule) and not isinstance(rule, range)
    }


def simplest(strategies: Mapping[str, st.SearchStrategy[Any]]) -> dict[str, Any]:
    return {name: pool(strategy)[0] for name, strategy in strategies.items()}


def _too_large(sizes: Sizes) -> UsageError:
    return UsageError(
        f"the domain is too large: a case at {show_sizes(sizes)} is past the limit of "
        f"{MOST_ELEMENTS:,} input elements and {MOST_WORK:,} units of work. "
        f"Lower dims, and ask for that one case with at=[{dict(sizes)}]; "
        'for offsets past 2^31, add "huge" to layouts instead'
    )


def parse_layouts(layouts: Iterable[str]) -> tuple[str, ...]:
    names = [_LAYOUT_SPELLINGS.get(str(n).lower(), str(n).lower()) for n in listed(layouts)]
    for name in names:
        if name not in (*LAYOUTS, HUGE):
            raise unknown("layout", name, (*LAYOUTS, HUGE))
    if not names:
        raise UsageError("the domain is empty: layouts lists none")
    return tuple(name for name in (*LAYOUTS, HUGE) if name in names)


def show_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{axis}={size}" for axis, size in sizes.items())


def as_strategy(name: str, values: Any) -> st.SearchStrategy[Any]:
    if isinstance(values, st.SearchStrategy):
        return values
    options: Sequence[Any] = listed(values)
    if not options:
        raise UsageError(f"the domain is empty: {name} has no values")
    return listing(options)


def show_rule(rule: Any) -> str:
    if callable(rule):
        return f"a function of {', '.join(parameter_names(rule))}"
    if isinstance(rule, range) and rule.stop >= UNBOUNDED:
        if rule.start == rule.step > 1:
            return f"multiples of {rule.step}"
        return f"{rule.start} or more" + (f" in steps of {rule.step}" if rule.step > 1 else "")
    return str(rule)


def _show(dims: Mapping[str, Any]) -> str:
    return "{" + ", ".join(f"{name}: {show_rule(rule)}" for name, rule in dims.items()) + "}"
