"""A declaration with an example. Its domain is inferred only when it is about to be checked."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ..backends import backend_name, get_backend
from ..backends.adapter import Adapter
from ..backends.convention import leaves
from ..dtypes import float_name
from ..errors import SpecError, UsageError
from ..generate.at_sizes import parse_at
from ..generate.by_name import listed
from ..generate.choices import pool
from ..generate.domain import as_strategy
from ..generate.operator import Operator
from ..infer.defaults import shared_defaults, tile_sizes
from ..infer.example import (
    Example,
    called,
    framework_of,
    name_of,
    read_example,
    several,
    whereabouts,
)
from ..infer.inference import Inference
from ..infer.inferred_domain import Terms, Wishes
from ..infer.origins import Origins
from ..infer.own_backward import own_gradients
from ..infer.pairing import kernel_call
from ..infer.reference_worker import ReferenceWorker
from ..run.limits import free_host_memory
from ..run.runner import Unavailable
from ..settings import Settings
from .implementation import EXAMPLE_OPTIONS, Implementation, parse_device, require_option
from .promises import parse_grad_order
from .registry import get_operator
from .requirements import missing_module

UNKNOWN_DTYPE = "example"  # until an example function has been called
_COPIES = 3  # of an example: the search's, the one in transit and a worker's


class Pending(Implementation):
    def __init__(
        self,
        reference: Any,
        kernel: Callable[..., Any],
        namespace: Mapping[str, Any],
        options: Mapping[str, Any],
        terms: Terms | None = None,
    ) -> None:
        if not callable(kernel):
            raise UsageError(f"the kernel must be callable, not {kernel!r}")
        self.options = options
        for role, given in (("reference", reference), ("kernel", kernel)):
            if (
                isinstance(given, type)
                and hasattr(given, "forward")
                and not self._takes_class(given)
            ):
                is_function = hasattr(given, "backward")
                use = f"{given.__name__}.apply" if is_function else "an instance of it, or init="
                raise UsageError(f"the {role} {given.__name__} is a class: pass {use}")
        for option in ("inputs", "dims", "params", "config", "ranks", "assume"):
            if not isinstance(options.get(option) or {}, Mapping):
                raise UsageError(f"{option} must be a dict by name, not {options[option]!r}")
        self.at, self.order = parse_at(options.get("at")), parse_grad_order(options)
        self.kernel, self.namespace = kernel, namespace
        self.name = options.get("name") or name_of(kernel)
        self._reference, self._terms = reference, terms
        if isinstance(reference, (str, Operator)):
            self.operator = get_operator(reference)
            if misplaced := [key for key in EXAMPLE_OPTIONS[2:] if options.get(key)]:
                name = self.operator.name
                why = (
                    f"{name} has no gradients"
                    if "grad" in misplaced[0]
                    else f"{name} declares its own"
                )
                raise UsageError(f"{misplaced[0]}= is for a reference, and {why}")
        else:
            self.operator = Operator(lambda: None, {}, name=name_of(reference))
            self.operator.origin = reference
        example = options["example"]
        usual = (next(iter(self.frameworks), "numpy"), "cpu", UNKNOWN_DTYPE)
        framework, device, dtype = usual if callable(example) else whereabouts(called(example))
        self.backend = backend_name(options.get("backend") or framework)
        self.device = self._first_device = parse_device(options.get("device") or device)
        names = map(float_name, listed(options["dtypes"])) if options.get("dtypes") else [dtype]
        self.dtypes = tuple(dict.fromkeys(names))
        self.declares_device = options.get("device") is not None
        self.declares_dtypes = options.get("dtypes") is not None
        self.requires, self.takes_out = listed(options.get("requires") or ()), False
        self._resolved: Implementation | None = None

    def _takes_class(self, given: type) -> bool:
        return False

    def resolved(self, settings: Settings) -> Implementation:
        if self._resolved is None:
            self._resolved = self._resolve(settings)
        return self._resolved

    def _resolve(self, settings: Settings) -> Implementation:
        placed = self.declares_device or self.device != self._first_device
        if reason := missing_module(self.requires):
            raise Unavailable(reason)
        origins = Origins()
        try:
            with origins.watching():
                given = called(self.options["example"])
        except UsageError:  # it may have asked for a device that is not there
            device = "cuda" if self.options.get("cuda_graph") and not placed else self.device
            needs_it = placed or device != self.device
            if needs_it and (reason := Adapter(get_backend(self.backend)).unavailable(device)):
                raise Unavailable(reason) from None
            raise
        framework, device, dtype = whereabouts(given)
        _require_room(given)
        options = {key: value for key, value in self.options.items() if key not in EXAMPLE_OPTIONS}
        options |= {"name": self.name, "backend": options.get("backend") or framework}
        options["device"] = device = self.device if placed else device
        options["dtypes"] = [dtype] if UNKNOWN_DTYPE in self.dtypes else self.dtypes
        if isinstance(self._reference, (str, Operator)):
            declared = Implementation(self.operator, self.kernel, self.namespace, **options)
            declared.example = given
        else:
            declared = self._inferred(given, origins, options, settings)
        declared.clean_padding = bool(self.options.get("clean_padding") or self._terms)
        declared.checks_operators = self._terms is None  # an audit grades results alone
        declared.options, declared.notes = self.options, (*self.notes, *declared.notes)
        return declared

    def _inferred(
        self, given: Any, origins: Origins, options: dict[str, Any], settings: Settings
    ) -> Implementation:
        reference, grad = self._reference, self.options.get("grad")
        params, config = (self.options.get(key) or {} for key in ("params", "config"))
        defaults = {} if self._terms else shared_defaults(reference, self.kernel, given, params)
        defaults = {name: value for name, value in defaults.items() if name not in config}
        wishes = Wishes(
            self.options.get("inputs") or {},
            self.options.get("dims") or {},
            params,
            config,
            self.options.get("assume") or {},
            options.get("nonfinite") == "strict",
            grad,
            self._terms,
            tile_sizes(self.kernel, given, [*defaults, *config]),
        )

        example = read_example(reference, given, grad, defaults, origins, order=self.order)
        is_open = grad is None and not example.convention.wanted
        if is_open and (own := self._own_gradients(example, options, settings)):
            try:
                with_gradients = read_example(reference, given, own, defaults, origins)
                return self._declared(with_gradients, wishes, options, settings)
            except SpecError as error:  # nobody asked for them, so the forward is still checked
                self.notes += (f"no gradient was checked: {error}",)
        return self._declared(example, wishes, options, settings)

    def _own_gradients(
        self, example: Example, options: Mapping[str, Any], settings: Settings
    ) -> list[str]:
        if backend_name(options["backend"]) != example.framework:
            return []
        tables = (self.options.get("config") or {}).items()
        config = {name: pool(as_strategy(name, values))[0] for name, values in tables}
        call = kernel_call(example, self._reference, self.kernel, config, None)
        env = {name: str(value) for name, value in (options.get("env") or {}).items()}
        where = (options["device"], None if settings.in_process else env)
        return own_gradients(self.kernel, self.home, example, call, config, *where)

    def _declared(
        self, example: Example, wishes: Wishes, options: dict[str, Any], settings: Settings
    ) -> Implementation:
        reference = self._reference
        if example.convention.wanted and backend_name(options["backend"]) not in ("torch", "jax"):
            raise UsageError(f"a {options['backend']} kernel has no gradients: pass grad=False")
        where = "cpu" if example.framework == "numpy" else options["device"]
        worker = ReferenceWorker(reference, example.framework, where, self.namespace, settings)
        try:
            inference = Inference(worker, example, reference, self.kernel, wishes)
            operator = inference.operator()
            operator.origin = reference
            declared = Implementation(operator, self.kernel, self.namespace, **options)
        except BaseException:
            worker.close()
            raise
        declared.example, declared.notes = operator.example, tuple(inference.notes)
        return declared


def _require_room(given: Any) -> None:
    """Before it is copied. Whether it can be judged is known only with its dimensions."""
    arrays = [leaf for _, leaf in leaves(given) if framework_of(leaf)]
    elements = [math.prod(array.shape) for array in arrays]
    needed = _COPIES * sum(n * a.dtype.itemsize for n, a in zip(elements, arrays, strict=True))
    if needed > (free := free_host_memory()):
        raise UsageError(
            f"the example does not fit: checking its {sum(elements):,} elements takes at least "
            f"{needed / 2**30:,.1f} GiB of host memory, and {free / 2**30:,.1f} GiB are free. "
            f"Up to {sum(elements) * free // needed:,} elements would fit"
        )


def declare_each(
    reference: Any,
    kernel: Callable[..., Any],
    namespace: Mapping[str, Any],
    options: Mapping[str, Any],
) -> list[Implementation]:
    """One for each example, as each may have other arguments, ranks and types."""
    for option in options:
        require_option(option)
    declared: list[Implementation] = []
    for number, example in enumerate(several(options["example"]), 1):
        declared.append(Pending(reference, kernel, namespace, {**options, "example": example}))
        if number > 1:
            declared[-1].name += f"-{number}"
    return declared
