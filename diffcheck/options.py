"""Options as text to paste into a check, which can also be unpacked into one with `**`."""

import ast
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

_ENDLESS = 2**31


class Options(str):
    __slots__ = ("_whole",)
    _whole: Mapping[str, Any]

    @classmethod
    def of(cls, changes: Mapping[str, Any], whole: Mapping[str, Any]) -> "Options":
        """`whole` has the user's own entries of each table too. The text has those that it can."""
        shown = {name: (whole if _is_literal(whole[name]) else changes)[name] for name in changes}
        options = cls(", ".join(f"{name}={_source(value)}" for name, value in shown.items()))
        options._whole = whole
        return options

    def keys(self) -> Iterable[str]:
        return self._values().keys()

    def __getitem__(self, key: Any) -> Any:
        return self._values()[key] if isinstance(key, str) else super().__getitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Options, (str(self),)

    def _values(self) -> Mapping[str, Any]:
        if not hasattr(self, "_whole"):
            call = ast.parse(f"dict({self})", mode="eval").body
            assert isinstance(call, ast.Call)
            self._whole = {str(each.arg): _read(each.value) for each in call.keywords}
        return self._whole


def _is_literal(value: Any) -> bool:
    if isinstance(value, (dict, list, tuple)):
        return all(map(_is_literal, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str, range)


def _source(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_source(k)}: {_source(v)}" for k, v in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        inside = ", ".join(map(_source, value))
        if isinstance(value, list):
            return f"[{inside}]"
        return f"({inside},)" if len(value) == 1 else f"({inside})"
    if isinstance(value, range):
        stop = "2**31" if value.stop == _ENDLESS else value.stop
        step = "" if value.step == 1 else f", {value.step}"
        return f"range({value.start}, {stop}{step})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    is_word = isinstance(value, str) and re.fullmatch(r"[\w*.-]+", value)
    return f'"{value}"' if is_word else repr(value)


def _read(node: ast.expr) -> Any:
    """The reverse of `_source`. A report is data, so nothing in it is run."""
    match node:
        case ast.Dict(keys, values):
            return {k and _read(k): _read(v) for k, v in zip(keys, values, strict=True)}
        case ast.List(items) | ast.Tuple(items):
            return (list if isinstance(node, ast.List) else tuple)(map(_read, items))
        case ast.Call(ast.Name("range" | "float" as name), arguments):
            return (range if name == "range" else float)(*map(_read, arguments))
        case ast.BinOp(ast.Constant(2), ast.Pow(), ast.Constant(31)):
            return _ENDLESS
    return ast.literal_eval(node)
