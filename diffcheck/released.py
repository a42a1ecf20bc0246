"""Keeps the import paths and names of earlier releases working. Nothing here is for new code."""

import importlib
import importlib.machinery
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_BOUND = "chains comparisons elementwise functions interval marks movement rule_table scalar sums"

# A module that is gone, and those that hold what it held.
_MOVED = {
    "bench": "search.trial",
    "by_name": "inputs.by_name",
    "commands": "",
    "commands.parallel": "cli.supervisor",
    "commands.session": "cli.session cli.checks cli.launch",
    "coverage": "search.coverage",
    "declaration": "declare.implementation declare.decorator",
    "execution.calling": "execution.guarded_call",
    "explanation": "search.explanation",
    "inputs.capture": "storage.capture",
    "inputs.values": "inputs.patterns",
    "investigation": "search.investigation",
    "known": "declare.known",
    "operators": "inputs.operator declare.operator",
    "oracle.promise": "declare.precision",
    "pytest_items": "plugin.items plugin.options plugin.gathering",
    "registry": "declare.registry entry_points",
    "reporting.describing": "reporting.wording search.locating",
    "reporting.failures": "search.write_up",
    "reporting.harness": "reproducer.harness",
    "reporting.inlining": "reproducer.inlining",
    "reporting.reproducer": "reproducer.writer",
    "storage.library": "storage.past_cases",
    "targets": "cli.targets",
    **{f"commands.{name}": f"cli.{name}" for name in ["list", "pin", "replay", "run"]},
    **{f"oracle.{name}": f"oracle.bound.{name}" for name in (*_BOUND.split(), "tracked", "ufuncs")},
}
# A module that is still there, and where some of its names went.
_SPLIT = {"results": "reporting.report", "reporting.text": "reporting.report"}
_SPLIT |= {"inputs.recipe": "inputs.frames"}
_RENAMED = {
    "Bench": "Trial",
    "Line": "Lane",
    "Lodged": "GuardedArray",
    "Promise": "Precision",
    "draw_line": "draw_lane",
}


def forwarding(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which finds the names that it used to have."""
    homes = (_MOVED | _SPLIT)[module.partition(".")[2]].split()

    def find(name: str) -> Any:
        for home in () if name.startswith("__") else homes:
            members = vars(importlib.import_module(f".{home}", __package__))
            if _RENAMED.get(name, name) in members:
                return members[_RENAMED.get(name, name)]
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        package, _, old = name.partition(".")
        if package != __package__ or old not in _MOVED:
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=not _MOVED[old])

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = forwarding(module.__name__)


def install() -> None:
    # First, so that the cached bytecode of a folder that is gone does not pass for a package.
    sys.meta_path.insert(0, _Finder())
