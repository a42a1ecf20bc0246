"""A solution to a definition: a Python file, or JSON with sources. Reproducers carry a copy."""

import dataclasses
import importlib
import json
import shutil
import sys
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from .imports import import_from
from .interface import Interface
from .solution import Solution, run_as_module

NATIVE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
_PACKAGE = "audited_solution"


@dataclasses.dataclass(eq=False, kw_only=True)
class FunctionSolution(Solution):
    CARRIED: ClassVar[tuple[str, ...]] = (*Solution.CARRIED, Interface.__module__, __name__)

    interface: tuple[Any, ...]
    entry_point: str = "::run"
    gives_outputs: bool | None = None  # None: if it has parameters for them
    binding: str | None = None  # of C++ and CUDA sources
    compiled: Sequence[str] = ()  # the sources that the compiler is given
    links_cuda: bool = False  # on a GPU, even if none of them is a .cu file
    returned: Mapping[str, str] = dataclasses.field(default_factory=dict)  # types, once it has run
    flags: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    def __call__(self, *arguments: Any) -> Any:
        return Interface(*self.interface).comparable(super().__call__(*arguments))

    def build(self, folder: Path) -> Any:
        path, _, name = self.entry_point.partition("::")
        if self.file.suffix == ".py":
            module: Any = run_as_module(self.file, _PACKAGE)
        else:
            self._unpack(root := folder / "sources")
            module = self._compiled(root) if self.binding else _imported(root, path)
        if not hasattr(module, name):
            raise NameError(f"it defines no {name}")
        if self.gives_outputs is None:
            self.gives_outputs = Interface(*self.interface).is_given_outputs(getattr(module, name))
        self._module = module  # a compiled one is unloaded with its last reference
        return getattr(module, name)

    def invoke(self, arguments: Sequence[Any]) -> Any:
        interface, given = Interface(*self.interface), bool(self.gives_outputs)
        results = interface.results(self.target, self.laid_out(arguments), given, self.device)
        self.returned = {
            name: str(getattr(result, "dtype", "")).removeprefix("torch.")
            for name, result in results.items()
        }
        return results

    def _unpack(self, root: Path) -> None:
        contents = {}
        for source in json.loads(self.file.read_bytes())["sources"]:
            content, beside = source.get("content") or "", self.file.parent / source["path"]
            is_beside = not content and beside.is_file()
            contents[root / source["path"]] = beside.read_bytes() if is_beside else content.encode()
        present = (f for f in root.rglob("*") if f.is_file() and f.parent.name != "__pycache__")
        if {file: file.read_bytes() for file in present} != contents:  # or it is built again
            shutil.rmtree(root, ignore_errors=True)
            for file, content in contents.items():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)

    def _compiled(self, root: Path) -> Any:
        builder = "torch.utils.cpp_extension" if self.binding == "torch" else "tvm_ffi.cpp"
        (products := root.with_name("extension")).mkdir(exist_ok=True)
        flags: dict[str, Any] = {key: list(values) for key, values in self.flags.items()}
        flags["extra_include_paths"] = [str(root), *flags.get("extra_include_paths", ())]
        if self.links_cuda and self.device != "cpu":
            if self.binding == "torch":
                flags["with_cuda"] = True
            else:
                flags.setdefault("extra_ldflags", ["-lcuda", "-lcublas"])
        return importlib.import_module(builder).load(
            name=_PACKAGE,
            sources=[str(root / path) for path in self.compiled],
            build_directory=str(products),
            **flags,
        )


def _imported(root: Path, path: str) -> types.ModuleType:
    """Its files may import each other as a package's do, or by their bare names."""
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [str(root)]
    sys.path[:0] = [str((root / path).parent), str(root)]
    import_from(root)
    return importlib.import_module(".".join([_PACKAGE, *Path(path).with_suffix("").parts]))
