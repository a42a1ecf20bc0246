"""What was inferred, as options that can be pasted into a check and corrected."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from ..backends.convention import Convention
from ..generate.arguments import Array, Indices, Lengths, Offsets
from ..generate.inferred import Frozen, Shown

_MOST_NAMED = 6


def declaration_of(
    arrays: Mapping[str, Array],
    guessed: Collection[str],
    tables: Mapping[str, Mapping[str, str]],
    convention: Convention,
) -> str:
    """A `guessed` array gets its bare shape, as pasting must not turn a guess into a promise."""
    inputs = {
        name: _quoted(" ".join(form.tokens)) if name in guessed else source_of_form(form)
        for name, form in arrays.items()
    }
    parts = [option_text(option, table) for option, table in {"inputs": inputs, **tables}.items()]
    if convention.upstream:
        parts.append(f"grad=[{', '.join(map(_quoted, convention.wanted))}]")
    return ", ".join(filter(None, parts))


def option_text(option: str, sources: Mapping[str, str]) -> str:
    entries = ", ".join(f"{_quoted(name)}: {source}" for name, source in sources.items())
    return f"{option}={{{entries}}}" if sources else ""


def _quoted(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else getattr(value, "source", repr(value))


def source_of_form(form: Array, spelt_out: bool = False) -> str:
    """A bare shape keeps whatever else was inferred, which one that is `spelt_out` replaces."""
    options: dict[str, Any] = {}
    if isinstance(form, Offsets):
        options = {"total": form.total, "padded": form.padded or None}
        options["given_as"] = None if form.given_as == "bounds" else form.given_as
        options["empty"] = None if form.empty else False
    elif isinstance(form, Indices):
        options = {"into": form.into, "unique": form.unique or None, "pad": form.pad}
        options["ascending"] = form.ascending or None
    elif isinstance(form, Lengths):
        options = {"limit": form.limit, "low": form.low}
    elif spelt_out or getattr(form, "trait", None) is None:
        role = form.role if form.role != "values" else None
        options = {"role": role, "low": form.low, "high": form.high}
        if spelt_out and form.finite and all(value is None for value in options.values()):
            options = {"finite": True}
    given = "".join(f", {key}={_quoted(v)}" for key, v in options.items() if v is not None)
    kind = "Array" if isinstance(form, (Shown, Frozen)) else type(form).__name__
    shape = _quoted(" ".join(form.tokens))
    return f"diffcheck.{kind}({shape}{given})" if given or spelt_out else shape


def assumed_of(name: str, form: Array) -> Iterator[str]:
    """What narrows an array's values, and is easily missed in the declaration."""
    if isinstance(form, Shown) and form.trait:
        yield f"{name} has {form.trait}"
    if isinstance(form, Indices):
        if form.ascending:
            yield f"{name} is in order"
        if form.unique:
            is_by_row = form.unique != "all" and len(form.tokens) > 1
            yield f"{name} has no repeat" + (" in a row" if is_by_row else "")
    elif isinstance(form, Lengths):
        if form.low:
            yield f"{name} is at least {form.low}"
    elif isinstance(form, Offsets):
        if not form.empty:
            yield f"{name} has no empty segment"
        if not form.padded:
            yield f"{name} covers all of {form.total}"
    elif form.role == "probabilities":
        yield f"each row of {name} sums to 1"
    elif isinstance(form, Shown) and (bounds := _bounds(form)):
        yield f"{name} is {bounds}"


def _bounds(form: Array) -> str:
    if not form.is_float:
        info = np.iinfo(str(form.dtype))
        if (form.low, form.high) == (info.min, info.max) or form.storage:
            return ""
    lower = "positive" if form.role == "positive" else ""
    lower = lower if form.low is None else f"at least {form.low:g}"
    upper = "" if form.high is None else f"at most {form.high:g}"
    return " and ".join(filter(None, [lower, upper]))


def frozen_in(arrays: Mapping[str, Array], scalars: Collection[str]) -> list[str]:
    frozen = [*(name for name, form in arrays.items() if isinstance(form, Frozen)), *scalars]
    return [f"other values of {some_of(frozen)}"] if frozen else []


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
