"""Keeps binaries on disk, under a key made of everything that they were compiled from."""

import contextlib
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..settings import user_cache

_NAMED_HEADER = re.compile(rb'(?:#\s*include|__has_include\s*\()\s*["<]([^">\n]+)[">]')
_COMPUTED_HEADER = re.compile(rb"^[ \t]*#[ \t]*include[ \t]+\w", re.MULTILINE)


class Binary(NamedTuple):
    """Machine code for one kernel, and the mangled name that it goes by there."""

    symbol: str
    cubin: bytes


def entry(settings: object, sources: Sequence[Path], folders: Sequence[Path]) -> Path | None:
    """The file for `sources` and all that they reach in `folders`, unless that cannot be told."""
    key = hashlib.sha256(repr(settings).encode())
    waiting, seen = list(sources), set(sources)
    while waiting:
        path = waiting.pop()
        text = path.read_bytes()
        if _COMPUTED_HEADER.search(text):
            return None
        # The path counts too, because the line information holds it.
        key.update(repr((path, len(text))).encode() + text)
        for name in _NAMED_HEADER.findall(text):
            for folder in (path.parent, *folders):
                header = folder / os.fsdecode(name)
                if header.is_file():
                    # A linked header finds its neighbours beside the link, not beside its target.
                    header = header.parent.resolve() / header.name
                    if header not in seen:
                        waiting.append(header)
                        seen.add(header)
    return user_cache() / "cuda" / key.hexdigest()


def load(file: Path) -> Binary | None:
    with contextlib.suppress(OSError):
        symbol, _, cubin = file.read_bytes().partition(b"\n")
        if cubin:
            return Binary(symbol.decode(), cubin)
    return None


def store(file: Path, binary: Binary) -> None:
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(binary.symbol.encode() + b"\n" + binary.cubin)
        partial.replace(file)
