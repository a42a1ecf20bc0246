"""Writes that leave the old file or the new one, never a part."""

import contextlib
import os
import re
import shutil
import uuid
from pathlib import Path

from ..errors import UsageError


def write_atomically(path: Path, content: bytes) -> None:
    try:
        if (descriptor := _own_stream(path)) is not None:
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(content)
        elif path.is_char_device() or path.is_fifo():
            path.write_bytes(content)
        else:
            _replace(Path(os.path.realpath(path)), content)  # a link stays, and its target changes
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def _own_stream(path: Path) -> int | None:
    """As with /dev/stdout: were the file behind it replaced, what is printed next would be lost."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if path.is_symlink() and os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _replace(path: Path, content: bytes) -> None:
    draft = path.parent / f".{uuid.uuid4().hex}.part"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def file_name(*parts: str) -> str:
    """Any names as one safe file name."""
    return "-".join(re.sub(r"[^A-Za-z0-9_]+", "_", part)[:60] for part in parts)
