"""Matches what a captured file holds to the arguments of an operator."""

import ast
import contextlib
import dataclasses
import math
import numbers
import re
import reprlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..declare.implementation import Implementation
from ..dtypes import is_float, narrow
from ..errors import UsageError, unknown
from ..generate.arguments import Indices
from ..generate.case import Case
from ..generate.choices import pool
from ..generate.domain import Domain
from ..generate.operator import Operator
from ..generate.packing import packed
from ..store.capture import array_of, case_of, layout_of, own_dtypes, scalar_of, show_dtypes
from ..store.case_file import Saved
from ..store.tensors import PICKLED, Unreadable, headline, is_tensor_file, read_tensors

_INPUTS = r"arr_\d+|(.*\.)?(args|inputs?)"  # the paths of sequences that hold a call's arguments
_OUTPUTS = {"out", "output", "outputs", "result"}
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_FEW = 12  # a strategy that gives no more distinct values than this has shown them all
_MOST_LISTED = 40


def captured_cases(
    path: Path,
    assignments: Sequence[str],
    implementations: Sequence[Implementation],
    dtypes: Sequence[str],
) -> list[tuple[Implementation, Saved]]:
    """The file's case for each implementation. `assignments` are --arg's, `dtypes` --dtype's.

    Given `dtypes`, mixed floats come in a type that holds them all, for the caller to round once.
    """
    contents = read_tensors(path)
    operators = sorted({each.operator.name for each in implementations})
    if len(operators) > 1:
        choices = ", ".join(operators)
        raise UsageError(f"say with --op which operator the tensors are for: {choices}")
    if not implementations:
        return []
    operator = implementations[0].operator
    keys, values = _assigned(operator, contents, assignments)
    keys = _matched(operator, contents, keys, values)
    if renamed := [f"{name} from {key}" for name, key in keys.items() if key != name]:
        print(f"reading {', '.join(renamed)}", file=sys.stderr)
    values |= {name: contents[key] for name, key in keys.items()}
    pairs = []
    for declared in implementations:
        given = _fixed_scalars(declared.domain) | values
        if missing := [name for name in operator.parameters if name not in given]:
            raise UsageError(
                f"{operator.name} needs {', '.join(missing)}, and the file holds "
                f"{_listed(contents) or 'nothing'}. Add --arg {missing[0]}=VALUE, with a number, "
                "a name in the file or another file"
            )
        pairs.append((declared, Saved(_case(declared.domain, given, set(values), bool(dtypes)))))
    return pairs


def _assigned(
    operator: Operator, contents: Mapping[str, Any], assignments: Sequence[str]
) -> tuple[dict[str, str], dict[str, Any]]:
    """What --arg gives, by argument: keys in the file, and values from outside it."""
    texts = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if name not in operator.parameters:
            raise unknown("argument", name, operator.parameters, f"of {operator.name} in --arg")
        if not equals:
            raise UsageError(f"--arg {name} has no value: write --arg {name}=VALUE")
        texts[name] = text
    keys, values = {}, {}
    for name, text in texts.items():
        is_scalar = name in operator.scalars
        if is_scalar and (spelled := _spelled(text, pool(operator.scalars[name]))):
            values[name] = spelled[0]
        elif found := [text] if text in contents else _called(text, contents):
            keys[name] = _only(name, found)
        elif is_tensor_file(Path(text)):
            other = read_tensors(Path(text))
            if len(other) != 1:
                raise UsageError(f"{text} holds {len(other)} values, and --arg takes a file of one")
            (values[name],) = other.values()
        elif is_scalar:
            values[name] = text
        else:
            raise UsageError(
                f"--arg {name}={text} names no file of tensors, and none of {_listed(contents)}"
            )
    return keys, values


def _spelled(text: str, options: Sequence[Any]) -> list[Any]:
    """The scalar that `text` spells, in a list, or an empty list."""
    for option in options:
        if text in (str(option), getattr(option, "name", None), getattr(option, "__name__", None)):
            return [option]
    if text.lower() in _WORDS:
        return [_WORDS[text.lower()]]
    for parse in (ast.literal_eval, float):  # nan and inf are no literals
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return [parse(text)]
    return []


def _matched(
    operator: Operator,
    contents: Mapping[str, Any],
    assigned: Mapping[str, str],
    outside: Mapping[str, Any],
) -> dict[str, str]:
    """The key in the file of each argument that it holds."""
    outputs = _OUTPUTS - set(operator.parameters)
    inputs = {key: value for key, value in contents.items() if outputs.isdisjoint(key.split("."))}
    if not any(map(_is_tensor, inputs.values())):
        inputs = dict(contents)
    keys = dict(assigned)

    def wanted(names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in keys and name not in outside]

    for name in wanted(operator.parameters):
        if found := _nearest(_called(name, inputs), assigned.values()):
            keys[name] = name if name in found else _only(name, found)
    nested = [name for name, key in keys.items() if name not in assigned and key != name]

    calls = _calls(inputs)
    if nearest := _nearest(list(calls), assigned.values()):
        if needed := wanted(operator.arrays):
            _only(needed[0], [calls[prefix][0] for prefix in nearest])
        if len(nearest) == 1:
            call = calls[nearest[0]]
            spare = {place: key for place, key in call.items() if key not in keys.values()}
            keys |= _by_position(operator, contents, spare, wanted(operator.parameters))
            for place, name in enumerate(operator.parameters):
                rival = spare.get(place)
                unused = rival is not None and rival not in keys.values()
                if name in nested and name in operator.arrays and unused:
                    _only(name, [keys[name], spare[place]])

    if needed := wanted(operator.arrays):
        tensors = [key for key in inputs if _is_tensor(inputs[key]) or len(inputs) == 1]
        tensors = _nearest(tensors, assigned.values())
        named = {key for name in operator.parameters for key in _called(name, tensors)}
        left = [key for key in tensors if key not in named and key not in keys.values()]
        # Models call their input anything, but a tensor left over is rarely the missing weight.
        if len(left) == 1 and (len(tensors) == 1 or needed == list(operator.arrays)[:1]):
            keys[needed[0]] = left[0]
    return {name: keys[name] for name in operator.parameters if name in keys}


def _called(name: str, keys: Iterable[str]) -> list[str]:
    """The keys that end in `name`, and the items of a sequence that does."""
    return [key for key in keys if re.fullmatch(rf"(.*\.)?{re.escape(name)}(\.\d+)?", key)]


def _nearest(keys: Sequence[str], anchors: Iterable[str]) -> list[str]:
    """The keys that lie deepest in a container that --arg has taken something from."""
    homes = {anchor[: dot.end()] for anchor in anchors for dot in re.finditer(r"\.", anchor)}
    depths = [sum(map(f"{key}.".startswith, homes)) for key in keys]
    deepest = max(depths, default=0)
    return [key for key, depth in zip(keys, depths, strict=True) if depth == deepest]


def _only(name: str, keys: Sequence[str]) -> str:
    if len(keys) > 1:
        raise UsageError(f"{name} could be {_listed(keys)}. Choose, as in --arg {name}={keys[0]}")
    return keys[0]


def _calls(contents: Mapping[str, Any]) -> dict[str, dict[int, str]]:
    """The sequences that may be a call's arguments, by path: the key at each position."""
    sequences: dict[str, dict[int, str]] = {}
    for key in contents:
        if match := re.fullmatch(r"(?:arr_|(.+)\.)(\d{1,9})", key):
            sequences.setdefault(match[1] or "", {})[int(match[2])] = key
    tensors = {key for key, value in contents.items() if _is_tensor(value)}
    return {
        prefix: dict(sorted(items.items()))
        for prefix, items in sequences.items()
        if 0 in items
        and (not prefix or re.fullmatch(_INPUTS, prefix) or tensors <= set(items.values()))
    }


def _by_position(
    operator: Operator, contents: Mapping[str, Any], spare: Mapping[int, str], wanted: list[str]
) -> dict[str, str]:
    """A sequence is either the whole call, with parts overridden, or just what is not named."""
    places = enumerate(operator.parameters)
    whole = {name: spare[place] for place, name in places if place in spare and name in wanted}
    rest = dict(zip(wanted, spare.values(), strict=False))
    fits = all(n in operator.arrays or not _is_tensor(contents[key]) for n, key in rest.items())
    return rest if fits and len(whole) < len(rest) == len(spare) else whole


def _is_tensor(value: Any) -> bool:
    """Whether `value` is more than a scalar in a tensor's form."""
    if isinstance(value, Unreadable):
        return value is not PICKLED
    return getattr(value, "is_nested", False) or getattr(value, "shape", ()) not in ((), (1,))


def _listed(keys: Iterable[str]) -> str:
    keys = list(keys)
    more = f" and {len(keys) - _MOST_LISTED} more" if len(keys) > _MOST_LISTED else ""
    return ", ".join(keys[:_MOST_LISTED]) + more


def _fixed_scalars(domain: Domain) -> dict[str, Any]:
    """The scalars that need not be given. Computed ones hold a stand-in until sizes are known."""
    return {
        name: pool(strategy)[0]
        for name, strategy in domain.scalars.items()
        if name in domain.computed_scalars or len(set(map(repr, pool(strategy)))) == 1
    }


def _case(domain: Domain, given: Mapping[str, Any], captured: set[str], convert: bool) -> Case:
    operator = domain.operator
    arrays = {name: array_of(name, given[name], form) for name, form in operator.arrays.items()}
    layouts = {name: layout_of(array) for name, array in arrays.items()}
    dtypes = own_dtypes(operator, arrays)
    if len(set(dtypes.values())) > 1:
        if not convert:
            raise UsageError(
                f"the arrays of one case share a dtype, but {show_dtypes(dtypes)}. "
                f"Convert them with --dtype, as in --dtype {next(iter(dtypes.values()))}"
            )
        widest = "float64" if "float64" in dtypes.values() else "float32"
        arrays |= {name: arrays[name].astype(widest) for name in dtypes}
    for name, form in operator.arrays.items():
        if form.dtype not in (None, arrays[name].dtype.name):
            arrays[name] = narrow(arrays[name], str(form.dtype))  # such as torch's int64 indices
    # As a kernel gets them, which is how they are read.
    stored = {name: packed(arrays[name], form.storage) for name, form in operator.arrays.items()}
    case = case_of(operator, {**given, **stored})
    computed = domain.computed(case.sizes)
    scalars = dict(computed)
    for name in captured.intersection(operator.scalars):
        own = [computed[name]] if name in computed else pool(domain.scalars[name])
        value = scalar_of(name, given[name], operator.scalars[name])
        value = _as_declared(name, value, [*own, *pool(operator.scalars[name])])
        scalars[name] = _unrounded(value, given[name], own)
    case = dataclasses.replace(case, arguments={**case.arguments, **scalars}, layouts=layouts)
    _require_known_sentinels(operator, case)
    return case


def _as_declared(name: str, value: Any, options: Sequence[Any]) -> Any:
    """`value` as a kind of value that the kernel is otherwise given, lest it be blamed for that."""
    kinds, kind = set(map(_kind, options)), _kind(value)
    distinct = list(dict.fromkeys(map(repr, options)))
    if kind is str and str in kinds and len(distinct) <= _FEW and value not in options:
        raise UsageError(f"{name} is {reprlib.repr(value)}, not one of {', '.join(distinct)}")
    if kind in kinds:
        return value
    if kind is int and float in kinds and abs(value) <= sys.float_info.max:
        return float(value)
    if kind is float and int in kinds and value.is_integer():
        return int(value)
    if kind in (int, float) and bool in kinds and value in (0, 1):
        return bool(value)
    for sequence in kinds & {tuple, list}:
        if isinstance(value, (tuple, list)):
            return sequence(value)
    raise UsageError(
        f"{name} is {reprlib.repr(value)}, where it takes values such as {', '.join(distinct[:4])}"
    )


def _kind(value: Any) -> type:
    if isinstance(value, (bool, np.bool_)):
        return bool
    if isinstance(value, numbers.Real):
        return int if isinstance(value, numbers.Integral) else float
    return type(value)


def _unrounded(value: Any, stored: Any, options: Sequence[Any]) -> Any:
    """The declared value that a float tensor stands for: float32 holds no 1e-5 exactly."""
    if not isinstance(stored, np.ndarray) or not is_float(stored.dtype) or not value:
        return value
    floats = (option for option in options if _kind(option) is float and math.isfinite(option))
    same = (f for f in floats if float(narrow(np.array(f), stored.dtype.name)) == value)
    return next(same, value)


def _require_known_sentinels(operator: Operator, case: Case) -> None:
    """An operator's hooks need not be the kind that draws sentinels, nor its code expect them."""
    for name, form in operator.arrays.items():
        if isinstance(form, Indices) and (least := case.arguments[name].min(initial=0)) < 0:
            try:
                operator.accepts(case)
            except Exception as error:
                raise UsageError(
                    f"{name} holds {least}, which {operator.name} does not take: {headline(error)}"
                ) from error
