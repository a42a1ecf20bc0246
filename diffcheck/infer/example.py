"""Reads an example call: its framework, and its arguments under flat names."""

import inspect
import keyword
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backends import to_numpy
from ..backends.convention import SECOND_FORWARD, Convention, Place, leaves, rebuilt
from ..dtypes import ALL_FLOATS, FLOATS, NIBBLES
from ..errors import UsageError, describe, unknown, users_line
from ..generate.by_name import listed
from .origins import Origin, Origins

_POINTS = re.compile("ids|idx|ind[ie]|slots|rows|pages")
_PER_SEGMENT = re.compile("lens|lengths|counts|sizes|splits|sections|offs|(^|_)cu_|ptr|bounds|per_")


@dataclass
class Example:
    framework: str
    device: str
    convention: Convention  # the reference's
    arguments: dict[str, Any]  # numpy arrays and scalars, a module's state among them
    buffers: set[str] = field(default_factory=set)
    defaults: list[Any] = field(default_factory=list)  # of the parameters that it leaves out
    nibbles: dict[str, str] = field(default_factory=dict)  # the types of those held in 8 bits
    origins: dict[str, frozenset[Origin]] = field(default_factory=dict)
    annotations: dict[str, Any] = field(default_factory=dict)  # of the reference's parameters
    trained: set[str] = field(default_factory=set)  # a module's parameters that require a gradient
    held_lists: list[list[str]] = field(default_factory=list)  # the items of JAX's lists of lengths

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: a for name, a in self.arguments.items() if isinstance(a, np.ndarray)}

    @property
    def dtype(self) -> str:
        """That of the first float array of 16 bits or more. Arrays of another type keep theirs."""
        dtypes = (array.dtype.name for array in self.arrays.values())
        return next((dtype for dtype in dtypes if dtype in FLOATS), "float32")


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", None) or type(function).__name__
    if owner is not None and name in ("apply", "forward", "__call__"):
        name = (owner if isinstance(owner, type) else type(owner)).__name__
    return str(name).strip("<>")


def is_module(function: Any) -> bool:
    return "torch" in sys.modules and isinstance(function, sys.modules["torch"].nn.Module)


def signature_of(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function.forward if is_module(function) else function)
    except (TypeError, ValueError):
        return None  # a builtin


def framework_of(value: Any) -> str | None:
    """None for what is no array."""
    for name, kind in (("torch", "Tensor"), ("jax", "Array")):
        if name in sys.modules and isinstance(value, getattr(sys.modules[name], kind)):
            return name
    return "numpy" if isinstance(value, np.ndarray) else None


def several(example: Any) -> list[Any]:
    """A list of arrays is one call's arguments, and a list of calls is several examples."""
    calls = isinstance(example, list) and all(
        isinstance(item, (tuple, list, Mapping)) or callable(item) for item in example
    )
    if calls and not example:
        raise UsageError("example is an empty list. Give the arguments of one call, as a tuple")
    return list(example) if calls else [example]


def called(example: Any) -> tuple[Any, ...] | Mapping[str, Any]:
    """The arguments themselves, by position or by name."""
    if callable(example):
        try:
            example = example()
        except Exception as error:
            raise UsageError(
                f"the example function {name_of(example)} raised {describe(error)}"
                f"{users_line(error)}"
            ) from error
    if isinstance(example, Mapping):
        return example
    return tuple(example) if isinstance(example, (tuple, list)) else (example,)


def whereabouts(given: Any) -> tuple[str, str, str]:
    """The framework, device and first float type of some arguments."""
    arrays = [leaf for _, leaf in leaves(given) if framework_of(leaf)]
    frameworks = {str(framework_of(array)) for array in arrays}
    if "jax" in frameworks:
        frameworks.discard("numpy")
    if len(frameworks) != 1:
        raise UsageError(
            f"the example mixes arrays of {' and '.join(sorted(frameworks))}"
            if frameworks
            else "the example holds no torch, JAX or numpy array. Give the arguments of one call, "
            "as in example=(x, weight, 1e-6)"
        )
    devices = (_device_of(array) for array in arrays)
    dtypes = (str(array.dtype).removeprefix("torch.") for array in arrays)
    device = next((device for device in devices if device != "cpu"), "cpu")
    return frameworks.pop(), device, next((d for d in dtypes if d in FLOATS), "float32")


def _device_of(array: Any) -> str:
    if framework_of(array) == "jax":
        device = next(iter(array.devices()))
        platform = "cuda" if device.platform == "gpu" else device.platform
        return f"{platform}:{device.id}".removesuffix(":0")
    return str(array.device).removesuffix(":0")


class Names:
    """Hands out identifiers, each once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {SECOND_FORWARD, "dtype", "case", *taken}

    def __call__(self, *parts: object) -> str:
        name = re.sub(r"\W", "_", "_".join(map(str, parts)), flags=re.ASCII)
        name = name if name.isidentifier() else f"arg_{name}"
        while name in self._taken or keyword.iskeyword(name):
            name += "_"
        self._taken.add(name)
        return name


def read_example(
    reference: Any,
    given: Any,
    grad: Any = None,
    spelt_out: Mapping[str, Any] | None = None,
    origins: Origins | None = None,
    may_be_empty: bool = False,
    order: int = 1,
) -> Example:
    """`spelt_out` are defaults to pass as arguments, and `origins` has watched the example made."""
    args, kwargs = ((), dict(given)) if isinstance(given, Mapping) else (given, {})
    kwargs |= spelt_out or {}
    positional, defaults = _bind(reference, args, kwargs)
    framework, device, _ = whereabouts(given)
    fresh, found = Names(), {}
    owners: dict[str, str] = {}
    lists: list[tuple[str, str]] = []
    held_lists: list[list[str]] = []
    sizes = {size for _, leaf in leaves(given) if framework_of(leaf) for size in leaf.shape}

    def named(owner: str, tree: Any) -> Any:
        is_data = _is_per_segment(owner, tree, sizes)
        if is_data and framework != "jax":
            lists.append((named(owner, np.array(tree, np.int64)), type(tree).__name__))
            return lists[-1][0]

        def leaf(place: Place, value: Any) -> str:
            name = fresh(owner, *place)
            found[name], owners[name] = value, owner
            return name

        names = rebuilt(tree, leaf)
        if is_data:
            held_lists.append(list(names))
        return names

    convention = Convention(
        tuple(map(named, positional, args)), {key: named(key, v) for key, v in kwargs.items()}, {}
    )
    requiring = any(getattr(value, "requires_grad", False) for value in found.values())
    state, buffers = {}, set()
    if is_module(reference):
        state = {named(own, tensor): own for own, tensor in reference.named_parameters()}
        held = {named(own, tensor): own for own, tensor in reference.named_buffers()}
        state, buffers = state | held, set(held)
    keys = tuple(n for n, x in found.items() if str(getattr(x, "dtype", "")).startswith("key<"))
    found |= {name: sys.modules["jax"].random.key_data(found[name]) for name in keys}
    arguments = {name: _plain(name, value) for name, value in found.items()}
    for name in (n for n, a in arguments.items() if isinstance(a, np.ndarray) and not a.size):
        if not may_be_empty:
            raise UsageError(f"the example's {name} is empty, and so shows nothing of its values")
    types = {name: a.dtype.name for name, a in arguments.items() if isinstance(a, np.ndarray)}
    nibbles = {name: dtype for name, dtype in types.items() if dtype in NIBBLES}
    arguments |= {name: arguments[name].astype(NIBBLES[dtype]) for name, dtype in nibbles.items()}
    floats = [name for name, dtype in types.items() if dtype in FLOATS]
    asked = (requiring or order > 1) if grad is None else grad
    wanted = _wanted(asked, floats, found, owners, buffers)
    if wanted and framework == "numpy":
        option = "grad_order" if order > 1 else "grad"
        raise UsageError(f"numpy has no gradients, so {option}= needs a torch or JAX reference")
    convention = convention._replace(state=state, wanted=wanted, lists=tuple(lists))
    convention = convention._replace(keys=keys, order=order)
    example = Example(framework, device, convention, arguments, buffers, defaults, nibbles)
    example.trained = {name for name in state if found[name].requires_grad}
    example.held_lists = held_lists
    example.origins = {name: origins.of(value) for name, value in found.items() if origins}
    if signature := signature_of(reference):
        example.annotations = {name: p.annotation for name, p in signature.parameters.items()}
    return example


def _is_per_segment(name: str, value: Any, sizes: Collection[int]) -> bool:
    """Whether a Python list of integers is data, as lengths are, and no setting like a stride."""
    if type(value) not in (list, tuple) or not value or any(type(n) is not int for n in value):
        return False
    cuts_an_axis = sum(value) in sizes or (value[0] == 0 and value[-1] in sizes)
    if type(value) is list and _POINTS.search(name) and max(value) < max(sizes, default=0):
        return True
    if _PER_SEGMENT.search(name):
        return cuts_an_axis or (type(value) is list and len(value) in sizes)
    return cuts_an_axis and type(value) is list and len(value) > 2 and min(value) >= 0


def _bind(
    reference: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[list[str], list[Any]]:
    """The names of the positional arguments, and the defaults that stay in force."""
    signature = signature_of(reference)
    if signature is None:
        return [f"arg{position}" for position in range(len(args))], []
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise UsageError(
            f"the example does not fit {name_of(reference)}({', '.join(signature.parameters)}): "
            f"{error}"
        ) from None
    parameters = list(signature.parameters.values())
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [f"arg{position}" for position in range(len(names), len(args))]
    return names[: len(args)], [p.default for p in parameters if p.name not in bound.arguments]


def _plain(name: str, value: Any) -> Any:
    if framework_of(value) is None:
        return value.item() if isinstance(value, np.generic) else value
    if str(value.dtype).endswith("_x2"):
        raise UsageError(
            f"the example's {name} holds {value.dtype}, on which a reference cannot compute. "
            "Pass its .view(torch.uint8)"
        )
    try:
        array = np.array(to_numpy(value), order="C")
    except TypeError as error:
        reason = f"holds {value.dtype}" if "ScalarType" in str(error) else f"is unreadable: {error}"
        raise UsageError(f"the example's {name} {reason}, which is not supported") from None
    if array.dtype.name not in (*ALL_FLOATS, *NIBBLES) and array.dtype.kind not in "biu":
        raise UsageError(
            f"the example's {name} holds {array.dtype}, which is an unsupported type. The floats "
            f"are {', '.join(ALL_FLOATS)}"
        )
    return array


def _wanted(
    grad: Any,
    floats: list[str],
    given: Mapping[str, Any],
    owners: Mapping[str, str],
    buffers: Collection[str],
) -> tuple[str, ...]:
    if grad is False:
        return ()
    if grad is True:
        requiring = [name for name in floats if getattr(given[name], "requires_grad", False)]
        if not floats:
            raise UsageError("grad=True needs a float array, and the example has none")
        return tuple(requiring or (name for name in floats if name not in buffers))
    asked = listed(grad)
    valid = {*floats, *(owners[name] for name in floats)}
    for name in asked:
        if not isinstance(name, str):
            raise UsageError(f"grad takes True, False or argument names, not {grad!r}")
        if name not in valid:
            raise unknown("float array", name, valid, "in grad")
    return tuple(name for name in floats if name in asked or owners[name] in asked)
