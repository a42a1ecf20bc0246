"""Calls a builder with other parameters, and with patterns in its random draws."""

import contextlib
import enum
import functools
import inspect
import math
import numbers
import sys
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st

from ..errors import UsageError, describe, unknown, users_line
from ..generate.by_name import call_by_name, parameter_names, require_known
from ..generate.choices import MOST_VALUES, QUIET, outside_any_test, pool
from ..generate.domain import as_strategy
from ..generate.space import SizeRule
from ..hypothesis_plugin import BACKEND, register
from ..infer.example import name_of, whereabouts
from ..vary.draws import Draws
from ..vary.host_draws import host_draws
from ..vary.parameters import Parameters, form_of
from ..vary.variation import Variation
from .reading import as_real, given_by

_FACTORS = (0.5, 2.0, 0.1, 10.0)
_MOST_ELEMENTS = 2**26  # of one tensor, unless the user has asked for that case

register()


class TooLarge(BaseException):
    """No `except Exception` in a builder can catch it."""


class Builder:
    """`config` is for the kernel alone, and is varied with the builder's own parameters."""

    def __init__(self, build: Any, options: Mapping[str, Any], at: Sequence[Any] = ()) -> None:
        self._build, self.is_strategy = build, isinstance(build, st.SearchStrategy)
        self.name = "the strategy" if self.is_strategy else f"the builder {name_of(build)}"
        signature = {} if self.is_strategy else _parameters_of(build, self.name)
        dims, params, config = (options.get(key) or {} for key in ("dims", "params", "config"))
        for name in (name for given in (dims, params, *at) for name in given):
            if name not in signature:
                raise unknown("parameter", name, signature, f"of {self.name}")
        self.names, self.config = list(signature), list(config)
        defaults = {name: parameter.default for name, parameter in signature.items()}
        rules = {name: SizeRule.parse(name, rule, signature) for name, rule in dims.items()}
        computed, choices = {}, {}
        for name, values in {**params, **config}.items():
            if name in params and inspect.isfunction(values):
                require_known(values, signature, f"the function for params[{name!r}]")
                computed[name] = functools.partial(_computed, name, values)
            else:
                choices[name] = _listed(name, values, defaults.get(name, ()))
        for name in signature.keys() - {*dims, *params}:
            if others := _others(name, signature[name]):
                choices[name] = [defaults[name], *others]
        choices = {name: choices[name] for name in (*signature, *config) if name in choices}
        row = defaults | {name: values[0] for name, values in choices.items()}
        for name in (name for name, value in row.items() if value is inspect.Parameter.empty):
            if name not in (*rules, *computed):
                raise UsageError(f"{self.name} needs a default for {name}, to start from")
            row[name] = 1

        def fitted(entry: Mapping[str, Any]) -> dict[str, Any]:
            """Shrinking returns to a row's own values, so those have to keep the rules too."""
            others = {name: rule for name, rule in rules.items() if name not in entry}
            following = {name: each for name, each in computed.items() if name not in entry}
            alone = Parameters({"": row | dict(entry)}, others, choices, following)
            if (variation := alone.changed(Variation(), {})) is None:
                where = f" at {dict(entry)}" if entry else ""
                raise UsageError(f"the domain is empty: dims leave no size for {self.name}{where}")
            return alone.values(variation) | dict(entry)

        rows = {"": fitted({})} | {f"at {dict(entry)}": fitted(entry) for entry in at}
        self.parameters = Parameters(rows, rules, choices, computed)
        self.declared = {*dims, *params, *config}  # the parameters whose values the user has listed
        largest = options.get("max_abs")
        if largest is not None and not (isinstance(largest, numbers.Real) and float(largest) > 0):
            raise UsageError(f"max_abs must be a positive number, not {largest!r}")
        self._largest = math.inf if largest is None else float(largest)

    def on_defaults(self) -> tuple[Any, Draws]:
        """The arguments that every search starts from. Raises UsageError if there are none."""
        try:
            with self.drawing(Variation()) as draws:
                given = given_by(self.arguments(Variation()))
        except (Exception, SystemExit) as error:
            when = "" if self.is_strategy else " on its defaults"
            message = f"{self.name} raised {describe(error)}{when}{users_line(error)}"
            raise UsageError(message) from error
        if isinstance(given, tuple) and any(isinstance(x, st.SearchStrategy) for x in given):
            raise UsageError(f"{self.name} returns a strategy. Pass that strategy itself as build=")
        try:
            whereabouts(as_real(given))
        except UsageError as error:
            said = str(error).partition(". ")[0].replace("the example", "what it returns")
            raise UsageError(f"{self.name} gives no arguments to check: {said}") from None
        return given, draws

    def reworded(self, error: Exception) -> str:
        """The code that reads arguments speaks of an example."""
        return str(error).replace("the example does", f"what {self.name} returns does")

    @contextlib.contextmanager
    def drawing(self, variation: Variation) -> Iterator[Draws]:
        """Afterwards the caller's generators are as they were."""
        draws = Draws(variation.draws, variation.seed, self._largest)
        with contextlib.ExitStack() as undo:
            namespace = getattr(self._build, "__globals__", {})
            undo.enter_context(host_draws(draws, variation.seed, namespace))
            if (torch := sys.modules.get("torch")) is not None:
                from ..vary.torch_draws import Redrawing

                gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
                undo.enter_context(torch.random.fork_rng(list(gpus)))
                torch.manual_seed(variation.seed)
                allocating = _require_room if variation.changes else lambda elements: None
                undo.enter_context(Redrawing(draws, allocating))
            undo.enter_context(np.errstate(all="ignore"))
            yield draws

    def arguments(self, variation: Variation) -> Any:
        """Within `drawing`. A strategy's seed of 0 gives its simplest value."""
        if not self.is_strategy:
            values = self.parameters.values(variation)
            return self._build(**{name: values[name] for name in self.names})
        drawn: list[Any] = []
        self.run_strategy(variation, drawn.append, contextlib.nullcontext, shrinks=False)
        return drawn[-1]

    def run_strategy(
        self,
        variation: Variation,
        test: Callable[[Any], None],
        drawing: Callable[[], Any],
        shrinks: bool,
    ) -> None:
        """Gives `test` the strategy's simplest value, and then the variation's."""
        phases = [hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrinks]
        count = 2 if variation.seed else 1

        @hypothesis.seed(variation.seed)
        @hypothesis.settings(QUIET, backend=BACKEND, max_examples=count, phases=phases)
        @hypothesis.given(st.data())
        def run(data: st.DataObject) -> None:
            with drawing():
                arguments = data.draw(self._build)
            test(arguments)

        outside_any_test(run)


def _computed(name: str, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    try:
        return call_by_name(function, values)
    except Exception as error:
        given = {key: values[key] for key in parameter_names(function)}
        raise UsageError(f"params[{name!r}] raised {describe(error)} for {given}") from error


def _require_room(elements: int) -> None:
    if elements > _MOST_ELEMENTS:
        raise TooLarge


def _parameters_of(build: Any, name: str) -> dict[str, inspect.Parameter]:
    try:
        every = inspect.signature(build).parameters
    except (TypeError, ValueError):
        return {}
    for parameter in (each for each in every.values() if each.kind is each.POSITIONAL_ONLY):
        raise UsageError(f"{name} has to take {parameter.name} by name")
    with contextlib.suppress(Exception):  # a `Literal` may be a string, and any other unresolvable
        every = inspect.signature(build, eval_str=True).parameters
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {key: each for key, each in every.items() if each.kind not in variadic}


def _listed(name: str, values: Any, default: Any) -> list[Any]:
    """The default comes first, if it is among them."""
    are_tuples = all(isinstance(each, tuple) and each for each in (default, values))
    is_one_shape = are_tuples and type(values[0]) is not tuple
    every = pool(as_strategy(name, [values] if is_one_shape else values))
    distinct = {repr(value): value for value in every}
    first = [distinct.pop(repr(default))] if repr(default) in distinct else []
    rest = list(distinct.values())
    return [*first, *rest[:: -(-len(rest) // MOST_VALUES) or 1]]


def _others(name: str, parameter: inspect.Parameter) -> list[Any]:
    """The values to try beside the default, for a parameter that is no size."""
    default = parameter.default
    if typing.get_origin(parameter.annotation) is typing.Literal:
        return [value for value in typing.get_args(parameter.annotation) if value != default]
    if isinstance(default, enum.Enum):
        return [member for member in type(default) if member is not default]
    if type(default) is bool:
        return [not default]
    if type(default) is float and math.isfinite(default):
        scaled = [default * factor for factor in _FACTORS] if default else [0.1, 0.5]
        return [value for value in scaled if value < 1 or not 0 < default < 1]  # as a probability
    if type(default) is int and form_of(name, default) is None and default >= 0:
        is_setting = any(word in name for word in ("device", "gpu", "rank", "seed", "world"))
        return [] if is_setting else [n for n in range(4) if n != default]
    return []
