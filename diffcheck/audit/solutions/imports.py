"""Lets a problem or a solution import the files beside it. Reproducers carry a copy."""

import importlib.machinery
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class NeighbourFinder:
    """Finds a module in one folder ahead of other users' folders, but behind installed ones."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> Any:
        find = importlib.machinery.PathFinder.find_spec
        if path is not None:
            is_ours = any(Path(folder).parent == self._folder for folder in path)
            return find(name, path) if is_ours else None
        if name in sys.stdlib_module_names or name in ("diffcheck", "__main__"):
            return None
        spec = find(name, [str(self._folder)])
        installed = [folder for folder in sys.path if folder.endswith("-packages")]
        return spec if spec and spec.origin and not find(name, installed) else None


def import_from(folder: Path) -> None:
    """Helpers of different problems and solutions often have one name, such as utils."""
    finder = NeighbourFinder(folder)
    stop_importing()
    sys.meta_path.insert(0, finder)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    for name in {name for name in sys.modules if "." not in name} - sys.stdlib_module_names:
        loaded = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        spec = loaded and "-packages/" not in loaded and finder.find_spec(name)
        if spec and loaded and Path(spec.origin).resolve() != Path(loaded).resolve():
            for other in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[other]


def stop_importing() -> None:
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, NeighbourFinder)]
