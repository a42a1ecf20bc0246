"""Reads what a solution's JSON says of how it is built and called."""

import importlib.util
import os
from pathlib import Path, PurePosixPath
from typing import Any

from ...run.runner import Unavailable
from ..solutions.function import NATIVE_SUFFIXES
from .benchmarks import Benchmark, benchmark_of_spec
from .definition import Definition
from .fields import Fields

_INTERPRETED = ("python", "pytorch", "triton", "tilelang", "cute_dsl", "cutile", "cudnn_frontend")
_COMPILED = ("cpp", "cuda", "cuda_cpp", "cutlass", "cudnn", "cublas")
_HEADERS = (".h", ".hpp", ".cuh")
# The options of SOL-ExecBench, with the builder's names for them and their defaults.
_FLAGS = {
    "cflags": ("extra_cflags", []),
    "cuda_cflags": ("extra_cuda_cflags", ["-O3", "--use_fast_math"]),
    "ld_flags": ("extra_ldflags", ["-lcuda"]),
}


def build_options(file: Path, definition: Definition) -> dict[str, Any]:
    """As fields of a FunctionSolution."""
    fields = Fields.read(file)
    spec = fields.part("spec")
    is_sol = benchmark_of_spec(spec) is Benchmark.SOL
    # SOL-ExecBench goes by the folder, whatever name the solution gives.
    is_beside_it = is_sol and file.parent.samefile(definition.file.parent)
    if (solved := fields.get("definition", str)) != definition.name and not is_beside_it:
        raise fields.error("definition", f"is {solved!r}, but the problem is {definition.name!r}")
    paths = [_source_path(source, file) for _, source in fields.parts("sources", list)]
    if len(set(paths)) < len(paths):
        raise fields.error("sources", "has two files of one path")
    entry_point = spec.get("entry_point", str)
    path, _, function = entry_point.partition("::")
    if not function or PurePosixPath(path) not in paths:
        raise spec.error(
            "entry_point", f"is {entry_point!r}, and not FILE::FUNCTION for one of its sources"
        )
    key = "languages" if is_sol else "language"
    for language in spec.strings(key) if is_sol else [spec.get(key, str)]:
        spec.known(key, language, (*_INTERPRETED, *_COMPILED))
    options = {"entry_point": entry_point}
    options["gives_outputs"] = spec.get("destination_passing_style", bool, default=True)
    if not path.endswith((*NATIVE_SUFFIXES, *_HEADERS)):
        return options
    binding = spec.choice("binding", ("torch", "tvm-ffi"), "torch" if is_sol else "tvm-ffi")
    if binding == "tvm-ffi" and importlib.util.find_spec("tvm_ffi") is None:
        raise Unavailable("its binding is tvm-ffi: pip install apache-tvm-ffi")
    compiled = [path for path in paths if path.suffix in NATIVE_SUFFIXES]
    # SOL-ExecBench leaves the files in folders to be included.
    outermost = [path for path in compiled if len(path.parts) == 1]
    options["compiled"] = list(map(str, outermost if is_sol and outermost else compiled))
    if not compiled:
        raise fields.error("sources", "has no C++ or CUDA file to compile")
    has_cuda = any(path.suffix == ".cu" for path in compiled)
    targets = [target.lower() for target in spec.strings("target_hardware", [])]
    options["links_cuda"] = has_cuda or spec.data.get("language") == "cuda" or "cuda" in targets
    flags = {}
    if spec.get("compile_options", dict, default=None) is not None:
        given = spec.part("compile_options")
        flags = {name: given.strings(own, usual) for own, (name, usual) in _FLAGS.items()}
    elif has_cuda and is_sol:
        flags = {"extra_ldflags": ["-lcuda"]}
    if cutlass := os.environ.get("CUTLASS_DIR", "/usr/local/cutlass" if is_sol else ""):
        flags["extra_include_paths"] = [f"{cutlass}/include", f"{cutlass}/tools/util/include"]
    return options | {"binding": binding, "flags": flags}


def _source_path(source: Fields, file: Path) -> PurePosixPath:
    path = PurePosixPath(source.get("path", str))
    if path.is_absolute() or ".." in path.parts or not path.name:
        raise source.error("path", f"is {str(path)!r}, which leaves the solution's own folder")
    if source.get("content", str, default=None) is None and not (file.parent / path).is_file():
        raise source.error("content", f"is missing, and there is no {path} beside it")
    return path
