"""Declares an implementation: a kernel, its domain and what it promises."""

import copy
import difflib
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..backends import backend_name, get_backend
from ..backends.adapter import Adapter
from ..dtypes import float_name
from ..errors import UsageError, unknown
from ..generate.at_sizes import completed_sizes, parse_at
from ..generate.by_name import listed
from ..generate.domain import Domain, parse_layouts
from ..generate.layouts import HUGE
from ..generate.operator import Operator
from ..run import transport
from ..settings import Settings
from .known import Known
from .precision import Precision
from .promises import parse_batch_invariant, parse_cuda_graph, parse_replaces
from .registry import get_operator
from .requirements import require_spelt_rightly

DECLARED = "__diffcheck__"  # the list of a module's implementations, which pytest and the CLI read


class Implementation:
    options: Mapping[str, Any]  # as they were written
    decorated = False  # then its name may be bound to something else by the time it is checked
    notes: tuple[str, ...] = ()
    example: Any = None  # a case, or the arguments of one, that is run first
    clean_padding = False  # memory that its reference ignores must still hold numbers
    checks_operators = True  # those of torch.library that it calls, by opcheck
    exception_is_failure: bool | None = None  # None where that depends on the case

    def __init__(
        self,
        operator: str | Operator,
        kernel: Callable[..., Any],
        namespace: Mapping[str, Any],
        *,
        name: str | None = None,
        backend: str = "numpy",
        device: Any = None,
        dtypes: Any = None,
        dims: Mapping[str, Any] | None = None,
        ranks: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        layouts: Iterable[str] | None = None,
        max_abs: float | None = None,
        config: Mapping[str, Any] | None = None,
        inplace: Any = None,
        accumulate: Any = None,
        allow: Iterable[str] | Mapping[str, Any] = (),
        nonfinite: str = "lenient",
        tolerance: tuple[float, float] | None = None,
        deterministic: bool = False,
        timeout: float | None = None,
        known: Known | Iterable[Known] = (),
        requires: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        outputs: Mapping[str, Any] | None = None,
        at: Iterable[Mapping[str, int]] | Mapping[str, int] | None = None,
        batch_invariant: bool | str | Iterable[str] = False,
        cuda_graph: bool = False,
        replaces: Callable[..., Any] | None = None,
    ) -> None:
        self.operator = get_operator(operator)
        if not callable(kernel):
            raise UsageError(f"the kernel must be callable, not {kernel!r}")
        by_name = {"dims": dims, "ranks": ranks, "params": params, "config": config, "env": env}
        for option, value in by_name.items():
            if value is not None and not isinstance(value, Mapping):
                raise UsageError(f"{option} must be a dict by name, not {value!r}")
        self.kernel, self.namespace = kernel, namespace
        self.name = name or _name_of(kernel)
        self.backend = backend_name(backend)
        self.adapter = Adapter(get_backend(self.backend))
        self.declares_device, self.declares_dtypes = device is not None, dtypes is not None
        self.declares_layouts = layouts is not None
        self.device = parse_device("cpu" if device is None else device)
        names = self.operator.dtypes if dtypes is None else map(float_name, listed(dtypes))
        self.dtypes = tuple(dict.fromkeys(names))
        if not self.dtypes:
            raise UsageError("the domain is empty: dtypes lists none")
        self.inplace = _parse_inplace(self.operator, inplace)
        # A named output is promised to be in that input. A bare one only frees the input.
        named = (*inplace, *inplace.values()) if isinstance(inplace, Mapping) else None
        self.must_store = named is not None and "out" not in named
        if convention := self.operator.convention:
            passed = (*convention.args, *convention.kwargs.values())
            self.takes_out = "out" in passed and "out" not in self.operator.parameters
        else:
            self.takes_out = self._check_signature(config or {})
        self.domain = Domain(
            self.operator,
            dims=dims,
            ranks=ranks,
            params=params,
            layouts=self._layouts(layouts),
            max_abs=max_abs,
            config=config,
            in_place=bool(self.inplace) and self.takes_out,
        )
        self.at = parse_at(at)
        for entry in self.at:  # so that a wrong one is refused where it is written
            completed_sizes(self.domain, entry, {})
        self.precision = Precision.parse(
            self.operator, accumulate, allow, nonfinite, tolerance, outputs
        )
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
            raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}")
        self.deterministic, self.timeout = bool(deterministic), timeout
        self.known: list[Known] = listed(known or ())
        offered = [*self.operator.parameters, *self.operator.dimensions, *(config or ())]
        for finding in self.known:
            if not isinstance(finding, Known):
                raise UsageError(f"known takes diffcheck.Known(reason, where=...), not {finding!r}")
            finding.require_names(offered)
        self.requires = [*self.adapter.requires, *listed(requires)]
        require_spelt_rightly(listed(requires))
        self.env = {key: str(value) for key, value in (env or {}).items()}
        self.batch_invariant = parse_batch_invariant(batch_invariant, self.operator)
        self.cuda_graph = parse_cuda_graph(cuda_graph, self.backend)
        self.replaces = parse_replaces(replaces, self.operator)

    def predecessor(self) -> "Implementation":
        """The same declaration, of the kernel that this one `replaces`."""
        assert self.replaces is not None
        old = copy.copy(self)
        old.kernel, old.name, old.replaces = self.replaces, _name_of(self.replaces), None
        if not self.operator.convention:
            old.takes_out = old._check_signature(self.domain.config)
        return old

    def resolved(self, settings: Settings) -> "Implementation":
        """Itself, once all that its example shows has been worked out."""
        return self

    @property
    def home(self) -> transport.Home | None:
        return transport.Home.of(self.kernel, self.namespace)

    @property
    def file(self) -> str | None:
        """The file that declares it."""
        return self.namespace.get("__file__")

    @property
    def frameworks(self) -> list[str]:
        """Those of torch and JAX that the kernel, or the file that it is in, uses."""
        in_its_file = getattr(self.kernel, "__globals__", {}).values()
        visible = [self.kernel, *type(self.kernel).__mro__, *in_its_file]
        names = (
            v.__name__ if inspect.ismodule(v) else getattr(v, "__module__", "") for v in visible
        )
        roots = {str(name).partition(".")[0].removesuffix("lib") for name in names}
        return [framework for framework in ("torch", "jax") if framework in roots]

    def _layouts(self, layouts: Iterable[str] | None) -> tuple[str, ...]:
        possible = self.adapter.layouts
        if layouts is None:
            return tuple(layout for layout in possible if layout != HUGE)
        asked = parse_layouts(layouts)
        expressible = tuple(layout for layout in asked if layout in possible)
        if not expressible or (HUGE in asked and HUGE not in possible):
            raise UsageError(
                f"the {self.backend} backend cannot express the layout {asked[-1]!r}. "
                f"Choose from: {', '.join(possible)}"
            )
        return expressible

    def _check_signature(self, config: Mapping[str, Any]) -> bool:
        """Whether the kernel gets an `out`. Raises if it cannot be called as the operator is."""
        try:
            signature = inspect.signature(getattr(self.kernel, "forward", self.kernel))
        except (TypeError, ValueError):
            return False  # a builtin: its first call will tell
        out = signature.parameters.get("out")
        takes_out = out is not None and out.kind != out.POSITIONAL_ONLY and self.adapter.has_views
        try:
            signature.bind(*self.operator.parameters, **config, **({"out": 0} if takes_out else {}))
        except TypeError as error:
            wanted = ", ".join([*self.operator.parameters, *(f"{key}=..." for key in config)])
            bare = ", ".join(signature.parameters)
            raise UsageError(
                f"{self.name}({bare}) does not fit {self.operator.name}, which is called as "
                f"{self.name}({wanted}): {error}"
            ) from None
        return takes_out


OPTIONS = tuple(inspect.signature(Implementation).parameters)[3:]
EXAMPLE_OPTIONS = (
    "example",
    "build",
    "init",
    "inputs",
    "grad",
    "grad_order",
    "assume",
    "clean_padding",
)


def declare(
    operator: str | Operator,
    kernel: Callable[..., Any],
    namespace: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Implementation:
    for option in options:
        if option == "init":
            raise UsageError("init= needs build=, whose parameters it takes")
        if option == "grad_order":
            raise UsageError(
                "grad_order= needs a torch or JAX reference, with example= or build=. A numpy spec "
                "has no gradients"
            )
        if option in EXAMPLE_OPTIONS:
            raise UsageError(f"{option}= needs a reference and example=, the arguments of one call")
        require_option(option)
    declared = Implementation(operator, kernel, namespace, **options)
    declared.options = options
    return declared


def parse_device(device: Any) -> str:
    """Plugins may have devices of their own, so only a near miss of a usual one is refused."""
    device = f"cuda:{device}" if isinstance(device, int) else device  # as torch reads a number
    kind, colon, index = str(device).lower().partition(":")
    kind = {"gpu": "cuda"}.get(kind, kind)
    if any(kind != usual and sorted(kind) == sorted(usual) for usual in ("cpu", "cuda")) or (
        len(kind) > 2 and kind != "cuda" and difflib.get_close_matches(kind, ["cuda"], cutoff=0.7)
    ):
        raise unknown("device", device, ["cpu", "cuda"])
    return kind + colon + index


def _name_of(kernel: Any) -> str:
    name = getattr(getattr(kernel, "func", kernel), "__name__", None) or type(kernel).__name__
    return str(name).strip("<>")


def _parse_inplace(operator: Operator, inplace: Any) -> dict[int, str]:
    """Input names by output position."""
    if (not inplace and inplace != 0) or inplace is False:
        return {}
    inputs, outputs = list(operator.parameters), list(operator.outputs) or ["out"]
    if inplace is True:
        inplace = next(name for name, form in operator.arrays.items() if form.is_float)
    items = inplace.items() if isinstance(inplace, Mapping) else listed(inplace)
    pairs, where = {}, f"of {operator.name} in inplace"
    for position, item in enumerate(items):
        output, source = item if isinstance(item, (tuple, list)) else (position, item)
        if output in operator.arrays and source not in operator.arrays:
            output, source = source, output
        source = inputs[source] if isinstance(source, int) and source < len(inputs) else source
        if source not in operator.arrays:
            raise unknown("array argument", source, operator.arrays, where)
        if not isinstance(output, int):
            if output not in (*outputs, "out"):
                raise unknown("output", output, outputs, where)
            output = outputs.index(output) if output in outputs else 0
        pairs[output] = source
    return pairs


def require_option(option: str) -> None:
    if option == "mutates":
        raise UsageError(
            "mutates= belongs to diffcheck.operator, and what a reference writes into is found "
            "by itself. If only the kernel changes an input, list that in inplace="
        )
    if option not in (*OPTIONS, *EXAMPLE_OPTIONS):
        raise unknown("option", option, (*OPTIONS, *EXAMPLE_OPTIONS))
