"""Runs NVRTC on one kernel of a file."""

import os
from pathlib import Path

from diffcheck.errors import UsageError
from diffcheck.nvrtc import architectures, cache, diagnosis, toolkit
from diffcheck.nvrtc.cache import Binary
from diffcheck.nvrtc.flags import Flags

_STAND_INS = Path(__file__).with_name("include")
_PRELUDE = _STAND_INS / "nvcc_prelude.h"
_MACRO_REDEFINED = 47
_FIRST_WITH_A_CACHE = (12, 9)
_ALWAYS = (
    "-lineinfo",  # Lets compute-sanitizer name the source line, at no cost in speed.
    "-default-device",  # Helpers and constants written for both sides carry no __device__.
    "-device-int128",
    f"-diag-suppress={_MACRO_REDEFINED}",  # libcu++ defines INT_MAX and its like again.
)


def build(path: Path, name: str, arch: str, flags: Flags) -> Binary:
    """The machine code of kernel `name`, from the disk cache if it is there."""
    nvidia = toolkit.installed()
    # The stand-ins come before NVIDIA's folders, as one of them replaces <cub/cub.cuh>.
    folders = (path.parent, *flags.folders, _STAND_INS)
    pre_includes = [_locate(header, (*folders, *nvidia.folders)) for header in flags.pre_includes]
    has_standard = any(option.startswith(("-std=", "--std=")) for option in flags.options)
    options = [
        f"-arch={arch}",
        *_ALWAYS,
        # Where there is a driver, NVRTC keeps a cache too, whose key leaves out some options.
        *(["--no-cache"] if toolkit.nvrtc_version() >= _FIRST_WITH_A_CACHE else []),
        *(() if has_standard else ("-std=c++17",)),
        *flags.options,
        *(f"-I{folder}" for folder in (*folders, *nvidia.folders)),
        *(f"--pre-include={header}" for header in pre_includes),
    ]
    settings = (name, options, toolkit.nvrtc_version(), nvidia.fingerprint())
    entry = cache.entry(settings, (path, _PRELUDE, *pre_includes), folders)
    if entry and (cached := cache.load(entry)):
        return cached
    _require_support(arch)
    outcome = _run(path, name, [f"--pre-include={_PRELUDE}", *options])
    if isinstance(outcome, str) and "ptxas" not in outcome:
        # A file written for NVRTC may declare INFINITY or int64_t in a way of its own.
        outcome = min(outcome, _run(path, name, options), key=_error_count)
    if isinstance(outcome, str):
        raise diagnosis.explain(outcome, path, arch, nvidia)
    if entry:
        cache.store(entry, outcome)
    return outcome


def _run(path: Path, name: str, options: list[str]) -> Binary | str:
    """The binary, or the log of the failure. cuda-core's `Program` takes no free-form options."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(path.read_bytes(), os.fsencode(path), 0, [], [])
    try:
        nvrtc.nvrtcAddNameExpression(program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            return log.decode(errors="replace").rstrip("\0\n") or f"error: {status.name}"
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        if not cubin:
            raise UsageError(f"the compiler options for {path.name} leave no machine code to run")
        nvrtc.nvrtcGetCUBIN(program, cubin)
        _, symbol = nvrtc.nvrtcGetLoweredName(program, name.encode())
        return Binary(symbol.decode(), bytes(cubin))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _error_count(outcome: Binary | str) -> int:
    if isinstance(outcome, Binary):
        return -1
    return sum(map(diagnosis.is_error, outcome.splitlines()))


def _locate(header: str, folders: tuple[Path, ...]) -> Path:
    for folder in folders:
        if (folder / header).is_file():
            return folder / header
    raise UsageError(f"the header {header}, which the compiler options include, is missing")


def _require_support(arch: str) -> None:
    from cuda.bindings import nvrtc

    _, numbers = nvrtc.nvrtcGetSupportedArchs()
    if architectures.number(arch) not in numbers:
        major, minor = toolkit.nvrtc_version()
        known = ", ".join(f"sm_{number}" for number in numbers)
        raise UsageError(f"NVRTC {major}.{minor} cannot compile for {arch}. It knows {known}")
