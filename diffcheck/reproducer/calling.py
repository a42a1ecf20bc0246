"""The lines of a short reproducer that build the inputs and call the kernel."""

import dataclasses
import inspect
import keyword
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..backends.convention import SECOND_FORWARD
from ..dtypes import FLOATS
from ..run.guarded_call import Call
from ..store.case_file import literal
from .literals import Jax, Numpy, TooUnusual, Torch

_TAKEN = {"kernel", "backend", "call", "result", "state", "ends", "out", "launch", "sys", "types"}
_TAKEN |= {"np", "torch", "jax", "triton", "ml_dtypes", "mock", "runpy", "float", "abs", "tuple"}
_TAKEN |= {"list", "zip", "math", "str", "got", "expected"}


@dataclasses.dataclass(frozen=True)
class Style:
    guard: int = 0  # poisoned elements on each side of an input, for a kernel that reads there
    backward: bool = False
    jit: bool = False


class Calling:
    """`outputs` has the source of each output that `steps` gives, by its name."""

    def __init__(
        self, kernel: Any, call: Call, names: Sequence[str], framework: Numpy, style: Style
    ) -> None:
        self._call, self._framework, self._style = call, framework, style
        self._variables: dict[str, str] = {}
        self.inputs: list[str] = []
        self.steps: list[str] = []
        if call.convention is None:
            self.outputs = self._by_position(names)
        else:
            self.outputs = self._by_convention(kernel)

    def _value(self, name: str) -> str:
        """An array gets a variable when it is first used."""
        call, convention = self._call, self._call.convention
        if name == "out" and call.outs is not None:
            return name
        if not isinstance(value := call.arguments[name], np.ndarray):
            return self._scalar(value)
        if convention and (kind := dict(convention.lists).get(name)):
            return repr(value.tolist() if kind == "list" else tuple(value.tolist()))
        if name not in self._variables:
            layout = call.layouts.get(name, "contiguous")
            source = self._framework.argument(name, value, layout, call.poison, self._style.guard)
            if isinstance(self._framework, Torch) and convention and name in convention.wanted:
                source += ".requires_grad_()"
            self.inputs.append(f"{self._variable(name)} = {source}")
        return self._variables[name]

    def _variable(self, name: str) -> str:
        word = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
        while word in _TAKEN or keyword.iskeyword(word) or word in self._variables.values():
            word += "_"
        return self._variables.setdefault(name, word)

    def _scalar(self, value: Any) -> str:
        if isinstance(value, float):
            return self._framework.number(float(value))
        if isinstance(self._framework, Torch) and type(value) is sys.modules["torch"].dtype:
            return repr(value)
        if (source := literal(value)) is None:
            raise TooUnusual
        return source

    def _keywords(self, sources: Mapping[str, str]) -> list[str]:
        if not all(key.isidentifier() and not keyword.iskeyword(key) for key in sources):
            raise TooUnusual
        return [f"{key}={source}" for key, source in sources.items()]

    def _config(self) -> dict[str, str]:
        return {key: self._scalar(value) for key, value in self._call.config.items()}

    def _outs(self) -> list[str]:
        """Makes `out`, full of NaN as far as it can be, and returns its parts."""
        call, parts = self._call, []
        for position, (shape, dtype) in enumerate(call.outs or ()):
            blank = np.full(shape, np.nan if "float" in dtype else 1, dtype)
            alias = call.aliases.get(position)
            parts.append(self._value(alias) if alias else self._framework.array("out", blank))
        if call.outs is not None:
            self.inputs.append(f"out = {_tuple(parts) if call.several or not parts else parts[0]}")
        return [f"out[{n}]" for n in range(len(parts))] if call.several else ["out"] * len(parts)

    def _by_position(self, names: Sequence[str]) -> dict[str, str]:
        call = self._call
        arguments = [self._value(name) for name in call.arguments]
        parts = self._outs()
        out = {} if call.outs is None else {"out": "out"}
        arguments += self._keywords(self._config() | out)
        self.steps.append(f"result = kernel({', '.join(arguments)})")
        written = () if isinstance(self._framework, Jax) else call.mutated
        if call.outs is None:
            count = len(names) - len(written)
            parts = [f"result[{n}]" for n in range(count)] if count != 1 else ["result"]
        for position, name in enumerate(call.stores):
            if name and call.must_store:
                parts[position] = self._value(name)
            elif name:
                parts[position] = f"({self._value(name)} if result is None else {parts[position]})"
        return dict(zip(names, [*parts, *map(self._value, written)], strict=False))

    def _by_convention(self, kernel: Any) -> dict[str, str]:
        call, convention = self._call, self._call.convention
        assert convention is not None
        if convention.complexes or convention.keys:
            raise TooUnusual
        if convention.init is not None and inspect.isclass(kernel):
            named = {key: self._scalar(value) for key, value in convention.init[1].items()}
            given = [*map(self._scalar, convention.init[0]), *self._keywords(named)]
            self.steps.append(f"kernel = kernel({', '.join(given)})")
        parts, source = self._outs(), self._invocation(kernel)
        arrays = ", ".join(self._variables.values())
        if isinstance(self._framework, Jax):
            function = f"lambda {arrays}: {source}"
            self.steps.append(
                f"call = jax.jit({function})" if self._style.jit else f"call = {function}"
            )
            source = f"call({arrays})"
        self.steps.append(f"result = {source}")
        places = {
            n: "".join(f"[{k!r}]" for k in at) for n, at in (convention.results or {}).items()
        }
        outputs = {name: f"result{place}" for name, place in places.items()}
        outputs |= zip(places, parts, strict=False)
        for name in convention.written:
            own = convention.state.get(name)
            outputs[name] = f"state[{own!r}]" if own else self._value(name)
        if self._style.backward and convention.upstream:
            if call.arguments.get(SECOND_FORWARD):
                self._second_forward(kernel)
            outputs |= self._backward(source, places)
        return outputs

    def _second_forward(self, kernel: Any) -> None:
        """What the first call saved for its backward has to outlast it."""
        if self._call.writable or self._call.outs is not None:
            raise TooUnusual
        first, arrays = self._variables, self._call.arguments
        floats = (name for name in first if arrays[name].dtype.name in FLOATS)
        self._variables = first | {name: f"{first[name]} / 2" for name in floats}
        self.steps.append(f"{self._invocation(kernel)}  # another forward, before the backward")
        self._variables = first

    def _invocation(self, kernel: Any) -> str:
        convention = self._call.convention
        assert convention is not None
        args = [self._nested(each) for each in convention.args]
        kwargs = {key: self._nested(x) for key, x in convention.kwargs.items()} | self._config()
        if convention.state:
            state = (f"{own!r}: {self._value(name)}" for name, own in convention.state.items())
            self.steps.append(f"state = {{{', '.join(state)}}}")
            if hasattr(kernel, "named_parameters"):
                keywords = f", {_dict(kwargs)}" if kwargs else ""
                return f"torch.func.functional_call(kernel, state, {_tuple(args)}{keywords})"
            self.steps.append("kernel.load_state_dict(state)")
        return f"kernel({', '.join([*args, *self._keywords(kwargs)])})"

    def _backward(self, forward: str, places: Mapping[str, str]) -> dict[str, str]:
        convention = self._call.convention
        assert convention is not None
        wanted = [self._value(name) for name in convention.wanted]
        upstream = [self._value(name) for _, name in convention.upstream]
        ends = [places[name] for name, _ in convention.upstream]
        if isinstance(self._framework, Jax):
            results = ", ".join(forward + place for place in ends)
            vjp = f"jax.vjp(lambda {', '.join(wanted)}: [{results}], {', '.join(wanted)})"
            source = f"{vjp}[1]([{', '.join(upstream)}])"
        else:
            results, gradients = f"result{ends[0]}", upstream[0]
            if len(ends) > 1:  # some may be detached
                pairs = ", ".join(f"(result{e}, {g})" for e, g in zip(ends, upstream, strict=True))
                self.steps.append(
                    f"ends = list(zip(*(p for p in [{pairs}] if p[0].requires_grad)))"
                )
                results, gradients = "ends[0]", "ends[1]"
            inputs = f"[{', '.join(wanted)}]"
            source = (
                f"torch.autograd.grad({results}, {inputs}, {gradients}, materialize_grads=True)"
            )
        names = {f"grad_{name}": self._variable(f"grad_{name}") for name in convention.wanted}
        self.steps.append(f"[{', '.join(names.values())}] = {source}")
        return names

    def _nested(self, tree: Any) -> str:
        """It has a name at each leaf."""
        if isinstance(tree, str):
            return self._value(tree)
        if type(tree) in (tuple, list):
            parts = list(map(self._nested, tree))
            return _tuple(parts) if isinstance(tree, tuple) else f"[{', '.join(parts)}]"
        if type(tree) is dict:
            return _dict({key: self._nested(part) for key, part in tree.items()})
        is_record = dataclasses.is_dataclass(tree)
        members = (name for kind in type(tree).__mro__ for name in vars(kind))
        fields = {each.name for each in dataclasses.fields(tree)} if is_record else None
        if fields is None or not all(name in fields or name[:2] == "__" for name in members):
            raise TooUnusual  # it has methods, which a stand-in would lack
        self._framework.imports["types"] = None
        sources = {name: self._nested(getattr(tree, name)) for name in sorted(fields)}
        return f"types.SimpleNamespace({', '.join(self._keywords(sources))})"


def _tuple(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"


def _dict(sources: Mapping[Any, str]) -> str:
    if any(literal(key) is None for key in sources):
        raise TooUnusual
    return f"{{{', '.join(f'{key!r}: {source}' for key, source in sources.items())}}}"
