"""Runs torch.cond, flex_attention and the other higher-order operators as plain torch code.

torch would compile each of them for each shape, and their steps would not show.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from .torch_internals import COMPILER, higher_order_name, leaves_of, map_leaves, unfused_flex

T = TypeVar("T")


def _cond(predicate: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(goes_on: Any, body: Any, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    result = tuple(carried)
    while goes_on(*leaves_of(result), *others):
        result = body(*leaves_of(result), *others)
    return result


def _stacked(turns: Sequence[Any]) -> Any:
    return map_leaves(lambda *rows: None if rows[0] is None else torch.stack(rows), *turns)


def _scan(step: Any, carried: Any, xs: Sequence[Any], additional_inputs: Sequence[Any]) -> Any:
    turns = []
    for rows in zip(*xs, strict=True):
        carried, result = step(*leaves_of(carried), *rows, *additional_inputs)
        turns.append(result)
    return carried, _stacked(turns)


def _associative_scan(combine: Any, xs: Sequence[Any], additional_inputs: Sequence[Any]) -> Any:
    first, *others = zip(*xs, strict=True)
    turns = [first]
    for rows in others:
        turns.append(combine(*leaves_of(turns[-1]), *rows, *additional_inputs))
    # Only `combine` knows how its leaves are nested.
    nested = turns[-1] if others else combine(*first, *first, *additional_inputs)
    stacks = iter(_stacked([leaves_of(turn) for turn in turns]))
    return map_leaves(lambda _: next(stacks), nested)


def _map(function: Any, xs: Sequence[Any], others: Sequence[Any]) -> Any:
    return _stacked([function(*rows, *others) for rows in zip(*xs, strict=True)])


_PLAIN_FORMS: dict[str | None, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "associative_scan": _associative_scan,
    "map_impl": _map,
    "flex_attention": unfused_flex,
}


class PlainForms(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (plain := _PLAIN_FORMS.get(higher_order_name(func))) is None:
            return func(*args, **(kwargs or {}))
        with self:
            return plain(*args, **(kwargs or {}))


def uncompiled(call: Callable[[], T]) -> T:
    """Calls it with torch.compile turned off. It may be called twice."""
    if COMPILER not in sys.modules:  # importing it takes seconds, and few references need it
        try:
            return call()
        except Exception:
            if COMPILER not in sys.modules:
                raise
    with torch.compiler.set_stance("force_eager"), PlainForms(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # flex_attention advises compiling
        return call()
