"""Reads compiler options as they are written for nvcc or NVRTC."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from diffcheck.errors import UsageError
from diffcheck.nvrtc import architectures

Folder = str | os.PathLike[str]

_FOLDER = {"-I", "--include-path", "-isystem", "--system-include"}
_PRE_INCLUDE = {"-include", "--pre-include"}
_ARCH = {"-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code"}
_ASSEMBLER = {"-Xptxas", "--ptxas-options"}
_MACRO = {"-D": "-D", "--define-macro": "-D", "-U": "-U", "--undefine-macro": "-U"}
# These steer nvcc's host compiler, linker or warnings. One file's device code is the same without.
_IDLE_WITH_VALUE = {
    *("-O", "--optimize", "-Xcompiler", "--compiler-options", "-ccbin", "--compiler-bindir"),
    *("-Xlinker", "--linker-options", "-L", "-l", "-Xcudafe", "-Xfatbin", "-t", "--threads"),
    *("-rdc", "--relocatable-device-code", "-Werror", "--warning-as-error"),
}
_IDLE = re.compile(
    r"-O[0-3]|-g|-c|-dc|-dlto|-m64|-Wall|-Wextra|-L.+|-l(cu|nv)\w+|--?(debug|shared|cubin)"
    r"|--?(expt-relaxed-constexpr|(expt-)?extended-lambda|Wno-deprecated-gpu-targets)"
)
_WITH_VALUE = {
    *(*_FOLDER, *_PRE_INCLUDE, *_ARCH, *_ASSEMBLER, *_MACRO, *_IDLE_WITH_VALUE),
    *(
        dashes + name
        for dashes in ("-", "--")
        for name in ("std", "maxrregcount", "fmad", "ftz", "prec-div", "prec-sqrt", "diag-suppress")
    ),
}


class Flags(NamedTuple):
    """How a file is to be compiled. Paths are absolute, so they hold in any process."""

    options: tuple[str, ...]
    folders: tuple[Path, ...]
    pre_includes: tuple[str, ...]
    archs: tuple[str, ...]


def read_flags(
    options: str | Iterable[str], include: Folder | Iterable[Folder], arch: str | None
) -> Flags:
    """Sort out what NVRTC takes. It is left to refuse the options that it does not know."""
    passed: list[str] = []
    folders = [include] if isinstance(include, str | os.PathLike) else list(include)
    pre_includes: list[str] = []
    archs: list[str] = []
    for name, value in _pairs(_words(options)):
        if name in _FOLDER:
            folders.append(value)
        elif name in _PRE_INCLUDE:
            pre_includes.append(str(Path(value).resolve()) if Path(value).is_file() else value)
        elif name in _ARCH:
            archs += _named_archs(value)
        elif name in _ASSEMBLER:
            passed += [f"-Xptxas={part}" for part in value.split(",")]
        elif name in _MACRO:
            passed.append(_MACRO[name] + value)
        elif name not in _IDLE_WITH_VALUE and not _IDLE.fullmatch(name):
            passed.append(f"{name}={value}" if value else name)
    if arch is not None:
        arch = architectures.canonical(arch)
        if archs and arch not in archs:
            raise UsageError(f'arch="{arch}" contradicts the options, which ask for {archs[0]}')
        archs = [arch]
    existing = tuple(map(_existing_folder, folders))
    return Flags(tuple(passed), existing, tuple(pre_includes), tuple(dict.fromkeys(archs)))


def _words(options: str | Iterable[str]) -> Iterator[str]:
    try:
        words = shlex.split(options) if isinstance(options, str) else list(options)
    except ValueError as error:
        raise UsageError(f"cannot split the compiler options {options!r}: {error}") from None
    for word in words:
        if not isinstance(word, str | os.PathLike):
            raise UsageError(f"a compiler option is a string, not {word!r}")
        if text := os.fspath(word).strip():
            yield text


def _pairs(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Each option with its value, which may be joined to it or be the next word."""
    for word in words:
        name, *joined = re.split(r"[=\s]\s*", word, maxsplit=1)
        if name in _WITH_VALUE:
            if not (value := joined[0] if joined else next(words, "")):
                raise UsageError(f"the compiler option {name} needs a value")
            yield name, value
        elif word.startswith(("-I", "-D", "-U")):
            yield word[:2], word[2:]
        elif word.startswith("-"):
            yield word, ""
        else:
            raise UsageError(f"{word!r} is not a compiler option: those start with a dash")


def _named_archs(value: str) -> list[str]:
    if value in ("native", "all", "all-major"):
        return []
    names = re.findall(r"sm_\w+", value) or re.findall(r"compute_\w+", value) or [value]
    return [architectures.canonical(name) for name in names]


def _existing_folder(folder: Folder) -> Path:
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        problem = "is a file" if path.exists() else "does not exist"
        raise UsageError(f"the include folder {path} {problem}")
    return path
