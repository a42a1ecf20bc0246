"""The saved-case format: an .npz of raw bits, with versioned JSON that says what they are."""

import ast
import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UsageError, describe
from ..generate.case import Case
from ..generate.layouts import HUGE, LAYOUTS, bits, strides_for

FORMAT, VERSION = "diffcheck-case", 1
HEADER = "header.json"
_WORTH_COMPRESSING = 2**25  # bytes; more takes seconds, and noise hardly shrinks


@dataclass(frozen=True)
class Saved:
    case: Case
    primers: list[Case] = field(default_factory=list)  # calls that come first, in a fresh worker
    kind: str = ""
    origin: Mapping[str, Any] = field(default_factory=dict)  # the implementation that it failed
    pin: str = ""  # its file's name, if it is pinned in the project


def encode(saved: Saved, extra: Mapping[str, np.ndarray]) -> bytes:
    """`extra` holds arrays that a reproducer reads and a replay does not."""
    calls = [*saved.primers, saved.case]
    header = {"format": FORMAT, "version": VERSION, "operator": saved.case.operator}
    header |= {"kind": saved.kind, "origin": saved.origin, "calls": [_describe(c) for c in calls]}
    arrays = {f"{n}.{name}": a for n, call in enumerate(calls) for name, a in call.arrays.items()}
    content = io.BytesIO()
    members: dict[str, Any] = {key: bits(array) for key, array in {**arrays, **extra}.items()}
    is_large = sum(member.nbytes for member in members.values()) > _WORTH_COMPRESSING
    (np.savez if is_large else np.savez_compressed)(content, **members)
    with zipfile.ZipFile(content, "a") as archive:  # undated, so that one case has one content
        archive.writestr(zipfile.ZipInfo(HEADER), json.dumps(header, indent=1))
    return content.getvalue()


def _describe(case: Case) -> dict[str, Any]:
    def argument(name: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, np.ndarray):
            return _scalar(value)
        layout = case.layouts.get(name, "contiguous")
        return {"dtype": value.dtype.name, "layout": layout, "strides": strides_for(value, layout)}

    return {
        "dtype": case.dtype,
        "sizes": case.sizes,
        "arguments": {name: argument(name, value) for name, value in case.arguments.items()},
        "config": {name: _scalar(value) for name, value in case.config.items()},
        "in_place": case.in_place,
        "poison": case.poison,
        "tuning": dict(case.tuning),
        **({"property": case.property_name} if case.property_name else {}),
    }


def literal(value: Any) -> str | None:
    """Source text that is only data and equals `value`, if there is such."""
    value = value.item() if isinstance(value, np.generic) else value
    try:
        return repr(value) if ast.literal_eval(repr(value)) == value else None
    except (ValueError, SyntaxError):
        return None


def _scalar(value: Any) -> dict[str, Any]:
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    text = literal(value)
    return {"object": repr(value)} if text is None else {"literal": text}


class Unsaved(str):
    """Stands for a scalar that was no literal. It is its repr, by which it can be found again."""


def _read_scalar(entry: Mapping[str, Any]) -> Any:
    if "literal" in entry:
        return ast.literal_eval(entry["literal"])
    return float(entry["float"]) if "float" in entry else Unsaved(entry["object"])


def is_saved_case(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return HEADER in archive.namelist()
    except (zipfile.BadZipFile, OSError):
        return False


def read(path: Path) -> Saved:
    try:
        return decode(path.read_bytes(), path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error


def decode(content: bytes, path: Path | str) -> Saved:
    """`path` is for messages."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            header = json.loads(archive.read(HEADER)) if HEADER in archive.namelist() else {}
        if header.get("format") != FORMAT:
            raise UsageError(f"{path} is not a case that diffcheck saved")
        if header["version"] > VERSION:
            raise UsageError(
                f"{path} was saved by a newer diffcheck, in format version {header['version']}; "
                f"this one reads up to {VERSION}. Upgrade diffcheck"
            )
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            operator = header["operator"]
            calls = [_read_call(operator, n, c, arrays) for n, c in enumerate(header["calls"])]
        return Saved(calls[-1], calls[:-1], header["kind"], header["origin"])
    except UsageError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise UsageError(f"{path} is truncated, damaged or no .npz file ({error})") from error
    except (LookupError, TypeError, ValueError, AttributeError, SyntaxError) as error:
        raise UsageError(
            f"{path} is damaged: its header does not fit it ({describe(error)})"
        ) from error


def _read_call(operator: str, number: int, call: Mapping[str, Any], arrays: Any) -> Case:
    arguments, layouts = {}, {}
    for name, entry in call["arguments"].items():
        if "dtype" not in entry:
            arguments[name] = _read_scalar(entry)
            continue
        arguments[name] = np.asarray(arrays[f"{number}.{name}"].view(entry["dtype"]), order="C")
        if entry["layout"] in (*LAYOUTS[1:], HUGE):
            layouts[name] = entry["layout"]
    config = {name: _read_scalar(entry) for name, entry in call["config"].items()}
    dtype, sizes, in_place, poison = call["dtype"], call["sizes"], call["in_place"], call["poison"]
    tuning = {name: tuple(map(str, configs)) for name, configs in call.get("tuning", {}).items()}
    rest = in_place, poison, tuning, str(call.get("property", ""))
    return Case(operator, dtype, sizes, arguments, layouts, config, *rest)
