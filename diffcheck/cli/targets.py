"""Turns the command line's targets and filters into the checks to run."""

import copy
import importlib
import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from ..backends import backend_name
from ..declare import ledger, registry
from ..declare.implementation import DECLARED, Implementation, declare, parse_device
from ..declare.pending import Pending
from ..dtypes import float_name
from ..engine.status import decide
from ..entry_points import entry_points, load
from ..errors import DiffcheckError, UsageError, describe, unknown, users_line
from ..results import Result
from ..run.transport import SourceLoader, import_fresh_sources


@dataclass(frozen=True)
class Selection:
    targets: tuple[str, ...] = ()
    op: str | None = None
    backend: str | None = None
    device: str | None = None
    dtypes: tuple[str, ...] = ()


def select(selection: Selection) -> tuple[list[Implementation], list[Result]]:
    """The implementations, with their dtypes as selected, and an error for each broken plugin."""
    dtypes = dict.fromkeys(float_name(d) for text in selection.dtypes for d in text.split(","))
    found, broken = ([], []) if selection.targets else bundled()
    for target in selection.targets:
        found += _in_target(target, selection)
    # Only now, as a target may declare the operator or the backend.
    references = {declared.operator.name for declared in found if isinstance(declared, Pending)}
    operators = {
        name if name in references else registry.get_operator(name).name
        for name in ([] if selection.op is None else selection.op.split(","))
    }
    backend = selection.backend and backend_name(selection.backend)
    device = selection.device and parse_device(selection.device)
    chosen = []
    for declared in dict.fromkeys(found):
        narrowed = copy.copy(declared)
        if device and selection.targets and not declared.declares_device:
            narrowed.device = device
        elif device and device.partition(":")[0] == declared.device.partition(":")[0]:
            narrowed.device = device if ":" in device else declared.device
        elif device:
            continue
        if dtypes:
            narrowed.dtypes = tuple(
                d for d in dtypes if d in declared.dtypes or not declared.declares_dtypes
            )
            dropped = [d for d in dtypes if d not in narrowed.dtypes]
            notes = (f"not checked in {d}, which it does not declare" for d in dropped)
            narrowed.notes += tuple(notes)
        is_wanted = (not operators or declared.operator.name in operators) and narrowed.dtypes
        if is_wanted and backend in (None, declared.backend):
            chosen.append(narrowed)
    if not chosen and not broken:
        offers = "; ".join(
            f"{d.name} ({d.operator.name}, {d.backend}, {d.device}, {' '.join(d.dtypes)})"
            for d in found[:8]
        )
        raise UsageError(f"no implementation matches the filters. Some that exist: {offers}")
    return chosen, broken


def unselected(selection: Selection) -> list[str]:
    """After `select`: kernels that whole files import, which are not theirs and so are not run."""
    if not selection.targets or any(_split(target)[1] for target in selection.targets):
        return []
    for target in selection.targets:
        for declared in declared_in(import_place(target)):
            ledger.tick(declared)
    return sorted(ledger.declared() - ledger.checked())


def bundled() -> tuple[list[Implementation], list[Result]]:
    """The implementations of every installed package that offers some."""
    found, broken = [], []
    for name, point in sorted(entry_points("implementations").items()):
        try:
            load(point)
            found += declared_in(sys.modules[point.module])
        except DiffcheckError as error:
            broken.append(decide(Result("(plugin)", name, "", "cpu", "float32"), (), error))
    return found, broken


def declared_in(module: ModuleType) -> list[Implementation]:
    """A module's own declarations, and a package's with those of the submodules it has loaded."""
    inner = [m for name, m in sorted(sys.modules.items()) if name.startswith(f"{module.__name__}.")]
    return [d for each in (module, *inner) for d in getattr(each, "__dict__", {}).get(DECLARED, ())]


def _split(target: str) -> tuple[str, str]:
    place, _, name = target.rpartition("::") if "::" in target else (target, "", "")
    if not name and ":" in place and not Path(place).exists():
        place, _, name = place.rpartition(":")
    return place, name


def _in_target(target: str, selection: Selection) -> list[Implementation]:
    place, name = _split(target)
    module = import_place(place)
    declared = declared_in(module)
    functions = {
        key: value
        for key, value in vars(module).items()
        if callable(value) and not key.startswith("_") and not isinstance(value, type)
    }
    if not name:
        if declared:
            return declared
        own = [k for k, f in functions.items() if getattr(f, "__module__", "") == module.__name__]
        if hasattr(module, "ModelNew"):
            raise UsageError(f"{place} is a benchmark's solution: add --against PROBLEM")
        raise UsageError(
            f"{place} declares no implementation. Decorate a kernel with "
            "@diffcheck.implementation(...), or name one: "
            f"{place}::{own[-1] if own else 'FUNCTION'} --op {selection.op or 'OPERATOR'}"
        )
    kernel = getattr(module, name, None)
    elsewhere = getattr(kernel, "__globals__", {}).get(DECLARED, ())
    if named := [d for d in (*declared, *elsewhere) if d.kernel is kernel or d.name == name]:
        return named
    if kernel is None:
        raise unknown("function", name, [*functions, *(d.name for d in declared)], f"in {place}")
    if selection.op is None:
        raise UsageError(
            f"{name} has no @diffcheck.implementation, so say what it computes with --op. "
            f"Choose from: {', '.join(registry.operator_names())}"
        )
    options = {"name": name, "backend": selection.backend or "numpy"}
    return [declare(selection.op, kernel, vars(module), options)]


def import_place(place: str) -> ModuleType:
    """Imports a file or a module. Whatever goes wrong in it becomes one message."""
    path = Path(place)
    is_file = path.suffix == ".py" or "/" in place
    if is_file and not path.is_file():
        if path.is_dir():
            raise UsageError(f"{place} is a folder. Name the files in it, or run pytest on it")
        siblings = [str(file) for file in path.parent.glob("*.py")]
        raise unknown("file", place, siblings) if siblings else UsageError(f"no such file: {place}")
    if path.suffix == ".npz":
        raise UsageError(f"{place} is no Python file. replay takes one case at a time")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    import_fresh_sources()
    try:
        return _import_file(path.resolve()) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        line = users_line(error)
        if isinstance(error, DiffcheckError):
            raise UsageError(f"{error}{line}") from error
        raise UsageError(f"cannot import {place}: {describe(error)}{line}") from error


def _import_file(file: Path) -> ModuleType:
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(file):
            return module
    root, parts = file.parent, [] if file.name == "__init__.py" else [file.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    is_in_new_package = root != file.parent and parts[0] not in sys.modules
    if is_in_new_package or (len(parts) > 1 and str(root) in sys.path):
        sys.path.insert(0, str(root))
        module = importlib.import_module(".".join(parts))
        if not file.samefile(module.__file__ or root):
            raise UsageError(f"{file} is hidden by {module.__file__}, which has the same name")
        return module
    sys.path.append(str(file.parent))
    name, path = file.stem.replace(".", "_"), str(file)
    # A file called "softmax.py" is common, and one called "torch.py" must not replace torch.
    while name in sys.modules or getattr(importlib.util.find_spec(name), "origin", path) != path:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, file, loader=SourceLoader(name, path))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
