"""The pieces that every text report is made of."""

import re
from collections.abc import Mapping, Sequence

from ..results import Result

Rows = Mapping[str, Sequence[str | None]]  # lines, by their label

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_AXIS = re.compile(r"\b(\w+)_(\d+)\b")


def printable(text: str) -> str:
    """Kernels' names and messages must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def title(result: Result, other_dtypes: Sequence[str] = ()) -> str:
    if result.adopted is not None:
        return result.implementation
    device = "" if result.device == "cpu" else f" on {result.device}"
    dtypes = ", ".join([result.dtype, *other_dtypes])
    return f"{result.operator} / {result.implementation} ({result.backend}{device}) / {dtypes}"


def filled(rows: Rows) -> dict[str, list[str]]:
    """Without empty lines, and without the labels that have no other."""
    return {label: own for label, lines in rows.items() if (own := [x for x in lines if x])}


def block(heading: str, rows: Rows) -> str:
    lines = [heading]
    for label, texts in filled(rows).items():
        lines += [f"  {'' if n else label:<8} {text}" for n, text in enumerate(texts)]
    return printable("\n".join(lines))


def columns(lines: list[list[str]]) -> str:
    """A table whose first line is its heading."""
    widths = [max(len(line[column]) for line in lines) for column in range(len(lines[0]))]
    lines = [lines[0], ["-" * len(heading) for heading in lines[0]], *lines[1:]]
    return printable("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def some_of(names: Sequence[str], most: int, between: str = "; ") -> str:
    return between.join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def with_axes_spelt_out(text: str, result: Result) -> str:
    """From an example, axis 1 of x is called x_1. That is the name to give in `dims`."""

    def spelt_out(axis: re.Match[str]) -> str:
        is_inferred = f'"{axis[1]}": ' in result.declaration
        is_an_argument = f'"{axis[0]}": "' in result.declaration
        return f"{axis[1]}.shape[{axis[2]}]" if is_inferred and not is_an_argument else axis[0]

    return _AXIS.sub(spelt_out, text)
