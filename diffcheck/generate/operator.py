"""An operator: a plain numpy spec, the forms of its arguments, and its hooks."""

import copy
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

from hypothesis import strategies as st

from ..dtypes import DEFAULT_FLOATS, FLOATS, float_name, format_of
from ..errors import SpecError, UsageError, describe, unknown, users_line
from .arguments import UNBOUNDED, Array, Offsets, Sizes, dimension_of, dimensions
from .assumptions import Guess
from .by_name import call_by_name, listed, require_known
from .case import Case
from .space import SizeRule
from .watchdog import running_spec

Hook = TypeVar("Hook", bound=Callable[..., Any])

_NONE: Mapping[str, Any] = MappingProxyType({})


class Operator:
    """A spec with its declaration. Calling it calls the spec."""

    # What only an operator that was inferred from an example has:
    example: Case | None = None
    convention: Any = None  # how its kernel is called
    declaration = ""
    computed: Mapping[str, Callable[..., Any]] = _NONE  # scalars that follow from sizes
    default_ranks: Mapping[str, int] = _NONE
    small_sizes: Sizes = _NONE  # that it is known to accept
    always_contiguous: frozenset[str] = frozenset()
    vanishing: frozenset[str] = frozenset()  # outputs that are 0 but for rounding
    largest = math.inf  # of the magnitudes that are drawn
    preload: Sequence[str] = ()  # modules for the server that workers fork from
    rounding_points: Sequence[str] = ()
    kept: Sequence[str] = ()  # what it leaves out, in words
    assumed: Sequence[str] = ()  # what it keeps of its example, in words
    derived: frozenset[str] = frozenset()  # arguments that follow from, or are fitted to, others
    doubt = ""  # why too little was inferred for a pass
    guesses: Sequence[Guess] = ()
    # For a sampler: changes to a case's arguments, as other right kernels understand them
    readings: Callable[[Mapping[str, Any]], list[dict[str, Any]]] | None = None
    built_with: Mapping[str, Any] | None = None  # for a builder's case, its parameters
    randomness: Any = None  # what is known of its draws. False if it makes none.
    set_aside: list[tuple[Case, str]] | None = None  # by `sets_aside`, each with what it needs

    def __init__(
        self,
        spec: Callable[..., Any],
        arguments: Mapping[str, Any],
        *,
        name: str | None = None,
        dtypes: Iterable[Any] | None = None,
        dims: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        inner: Sequence[str] | None = None,
        independent: str | None = None,
        work: Callable[..., float] | None = None,
        mutates: Iterable[str] = (),
    ) -> None:
        functools.update_wrapper(self, spec)
        self.spec = spec
        self.origin: Any = self  # what the user passed for it
        self.name: str = name or spec.__name__
        self.parameters = tuple(arguments)
        forms = {name: _form(self.name, name, form) for name, form in arguments.items()}
        self.arrays = {name: form for name, form in forms.items() if isinstance(form, Array)}
        self.scalars = {name: form for name, form in forms.items() if not isinstance(form, Array)}
        floats = [form.dtype for form in self.arrays.values() if form.dtype in (None, *FLOATS)]
        if dtypes is None:  # with no array in the case's dtype, there is nothing to vary
            dtypes = DEFAULT_FLOATS if None in floats else (*floats, "float32")[:1]
        self.dtypes = tuple(float_name(dtype) for dtype in listed(dtypes))
        if not isinstance(outputs or {}, Mapping):
            raise UsageError(f'outputs must be a dict such as {{"out": "int8"}}, not {outputs!r}')
        self.outputs = {key: kind and format_of(kind).name for key, kind in (outputs or {}).items()}
        self.mutates = tuple(dict.fromkeys(listed(mutates or ())))
        for written in self.mutates:
            if written not in self.arrays:
                raise unknown("array argument", written, self.arrays, f"of {self.name} in mutates")
            if written in self.outputs:
                raise UsageError(
                    f"{written} is in both mutates and outputs of {self.name}. outputs names only "
                    "what the spec returns"
                )
        names = [name for form in self.arrays.values() for name in form.names]
        self.dimensions = tuple(dict.fromkeys(name.lstrip("*") for name in names))
        self.starred = tuple(dict.fromkeys(name[1:] for name in names if name.startswith("*")))
        self.dims = dict(dims or {})
        for given in (*self.dims, *(inner or ()), *filter(None, [independent])):
            if given not in self.dimensions:
                raise unknown("dimension", given, self.dimensions, f"of {self.name}")
        trailing = [name for form in self.arrays.values() for name in form.tokens[-2:]]
        self.inner = tuple(inner or (name for name in self.dimensions if name in trailing))
        self.independent, self.work = independent, work
        if work is not None:
            require_known(work, self.dimensions, "work")
        self.size_rules = self._size_rules()
        self.laws: list[Callable[..., Any]] = []
        self.relations: list[Callable[..., Any]] = []
        self.lookalikes: list[Callable[..., Any]] = []
        self.requirements: list[Callable[..., Any]] = []

    def _size_rules(self) -> list[SizeRule]:
        segmented = [form for form in self.arrays.values() if isinstance(form, Offsets)]
        may_be_empty = {*self.starred, *(name for form in segmented for name in form.names)}
        rules = [SizeRule.parse(name, rule, self.dimensions) for name, rule in self.dims.items()]
        for name in self.dimensions:
            if name not in self.dims and name not in may_be_empty:
                rules.append(SizeRule.parse(name, range(1, UNBOUNDED), ()))
        rules += [SizeRule(*rule) for form in self.arrays.values() for rule in form.size_rules()]
        return rules

    @property
    def float_arrays(self) -> list[str]:
        return [name for name, form in self.arrays.items() if form.is_float]

    def is_inner(self, axis: str) -> bool:
        return dimension_of(axis) in self.inner

    def named_sizes(self, sizes: Sizes) -> dict[str, int]:
        """Sizes by dimension, with 1 for a starred name that has no axes."""
        return dict.fromkeys(self.starred, 1) | dimensions(sizes)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.spec(*args, **kwargs)

    def require_output(self, name: str, option: str) -> None:
        """Raises unless it may be an output's name. A spec that declares none numbers them."""
        own = [*(self.outputs or ["out"]), *self.mutates]
        names = self.convention.outputs if self.convention else own
        are_numbered = not (self.convention or self.outputs)
        if name not in names and not (are_numbered and re.fullmatch(r"out\d+", str(name))):
            raise unknown("output", name, names, f"of {self.name} in {option}")

    def __repr__(self) -> str:
        return f"<operator {self.name}({', '.join(self.parameters)})>"

    def law(self, law: Hook) -> Hook:
        """Adds a property of any correct result, which holds even where the radius says nothing.

        The law takes arguments by name, `result`, and `slack` (how far rounding may move each
        element of the result), all plain float64. It returns where it holds: a boolean, or an array
        over the leading axes of the result.
        """
        require_known(law, (*self.parameters, *self.outputs, "result", "slack"), "a law")
        self.laws.append(law)
        return law

    def lookalike(self, spec: Hook) -> Hook:
        """Adds a spec that kernels implement by mistake.

        Where it explains a failure, the report quotes its docstring.
        """
        self.lookalikes.append(spec)
        return spec

    def related(self, hook: Hook) -> Hook:
        """Adds a hook that redraws arguments together.

        It takes arguments and dimensions by name, and `draw`. It returns new arrays by name.
        """
        require_known(hook, (*self.parameters, *self.dimensions, "draw"), "a related hook")
        self.relations.append(hook)
        return hook

    def requires(self, predicate: Hook) -> Hook:
        """Adds a condition on the arguments, taken by name, that every case must keep."""
        require_known(predicate, self.parameters, "a requirement")
        self.requirements.append(predicate)
        return predicate

    def cost(self, sizes: Sizes) -> int:
        if self.work is None:
            return math.prod(sizes.values()) // 4
        return int(call_by_name(self.work, self.named_sizes(sizes)))

    def admits(self, sizes: Sizes, scalars: Mapping[str, Any]) -> bool:
        """Whether some case has them, beyond what the rules for sizes say."""
        return True

    def completed(self, case: Case) -> Case:
        """`case` with the arguments that depend on the others fitted to them."""
        return case

    def beyond(self, guess: Guess) -> "Operator":
        """Itself, without the habit of its example that one of `guesses` is about."""
        return self

    def with_spec(self, spec: Any) -> "Operator":
        other = copy.copy(self)
        other.spec = spec
        return other

    def redrawn(self, seed: int) -> Case | None:
        """For a builder's operator, whose one case has no domain: that case with other values."""
        return None

    def sets_aside(self, case: Case) -> str | None:
        """Why a mismatch on that case may be the case's own fault, if there is a reason."""
        return None

    def upgraded(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A saved case's arguments, with those that were not yet checked when it was saved."""
        return dict(arguments)

    def unshaped_sizes(self, arguments: Mapping[str, Any], sizes: Sizes) -> dict[str, int]:
        """Sizes that no shape shows, but a scalar or a rule does."""
        return {}

    def unused_memory(self) -> Any:
        """What finds the memory that its result does not depend on, unless that is declared."""

    def too_many_invalid(self, cases: str) -> str:
        return (
            f"{cases} broke what the operator requires. Give it a related hook that draws valid "
            "arguments"
        )

    def remarks(self) -> list[str]:
        return []

    def left_out(self) -> list[str]:
        """Cases that were too expensive to judge."""
        return []

    def close(self) -> None:
        """Lets go of any process. It is started again when needed."""

    def accepts(self, case: Case) -> bool:
        if not self.requirements:
            return True
        what = f"a requirement of {self.name}"
        with running_spec(what, case.sizes):
            try:
                return all(call_by_name(holds, case.arguments) for holds in self.requirements)
            except Exception as error:
                raise SpecError(f"{what} raised {describe(error)}{users_line(error)}") from error


def _form(operator_name: str, name: str, form: Any) -> Array | st.SearchStrategy[Any]:
    if isinstance(form, str):
        return Array(form)
    if isinstance(form, (Array, st.SearchStrategy)):
        return form
    raise UsageError(
        f"{operator_name}'s {name}= must be a shape string, a diffcheck.Array or a Hypothesis "
        f"strategy (such as st.just({form!r})), not {form!r}"
    )
