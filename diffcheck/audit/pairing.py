"""Finds which solution goes with which problem. It runs none of their code."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from .strays import CODE_SUFFIXES, unreferenced

_SUFFIXES = (".py", ".json")
_GENERIC = ("definition", "reference", "problem", "model")  # such a file is named by its folder
_SAMPLE = re.compile(r"level_?(\d+)_problem_(\d+)_")  # as KernelBench names a model's samples
_SOLUTION = re.compile(rb"\bModelNew\b|^class Model\b|^def run\b", re.MULTILINE)
_NEW_MODEL = re.compile(rb"^\s*(class ModelNew\b|ModelNew\s*=)", re.MULTILINE)
_ANY_MODEL = re.compile(rb"\bdef forward\b")
_PROBLEM = re.compile(rb"\bget_init_inputs\b")


class Pair(NamedTuple):
    name: str
    solution: Path
    problem: Path | None
    workloads: Path | None = None
    trouble: str = ""  # why it has no problem

    @property
    def problem_name(self) -> str:
        return name_of(self.problem) if self.problem else "?"


class Pairing(NamedTuple):
    pairs: list[Pair]
    unsolved: list[Path]
    helpers: list[Path]  # all else in the folders, which any solution or problem may read
    ignored: list[Path]  # code among the solutions that is none, and that none refers to

    def unchecked(self, is_campaign: bool) -> list[str]:
        strays = [f"{file} (not a solution, and none refers to it)" for file in self.ignored]
        unsolved = [f"{name_of(file)} (no solution)" for file in self.unsolved]
        return strays + unsolved if is_campaign else strays


def paired(solutions: list[Path], against: Path, workloads: Path | None) -> Pairing:
    for path in (*solutions, against, *filter(None, [workloads])):
        if not path.exists():
            raise UsageError(f"no such file or folder: {path}")
    for path in (*solutions, against):
        if not path.is_dir() and path.suffix not in _SUFFIXES:
            raise UsageError(f"{path} is neither a .py nor a .json file")
    others = list(_files(against))
    problems = [file for file in others if file == against or _is_problem(file)]
    if not problems:
        raise UsageError(f"{against} holds no KernelBench problem, and no definition")
    if workloads and len(problems) > 1:
        raise UsageError(
            "--workloads is for one definition; each in a folder has its own beside it"
        )
    pairs, ignored = [], []
    for root in solutions:
        files = list(_files(root))
        found, strays = _solutions_in(root, files, problems, against)
        pairs += [_pair(file, root, own, against, workloads) for file, own in found.items()]
        others += files
        ignored += strays
    if not pairs:
        raise UsageError(f"no solution was found in {', '.join(map(str, solutions))}")
    names = [pair.name for pair in pairs]
    pairs = [p._replace(name=str(p.solution)) if names.count(p.name) > 1 else p for p in pairs]
    solved, known = {pair.problem for pair in pairs}, {*problems, *(p.solution for p in pairs)}
    audited = {pair.solution.resolve() for pair in pairs}
    unsolved = [p for p in problems if p not in solved and p.resolve() not in audited]
    ignored = [file for file in ignored if file.resolve() not in audited]
    return Pairing(list(dict.fromkeys(pairs)), unsolved, sorted(set(others) - known), ignored)


def _solutions_in(
    root: Path, files: list[Path], problems: list[Path], against: Path
) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Each solution with the problems that it fits, and the code that is left over."""
    is_plain = against.is_file() or (root.is_file() and len(problems) == 1)
    sources = {source for file in files for source in _sources_named(file)}
    # A solution often carries a copy of its problem, and so looks like one.
    pure = [p for p in problems if p.suffix != ".py" or not _NEW_MODEL.search(p.read_bytes())]
    not_solutions = {file.resolve() for file in pure}
    fitting = {}
    for file in files:
        is_candidate = file.is_file() and file.suffix in _SUFFIXES and file not in sources
        if file == root or (is_candidate and file.resolve() not in not_solutions):
            own = problems if is_plain else _problems_for(file, root, pure, against)
            fitting[file] = own or _problems_for(file, root, problems, against)
    found = {
        file: own
        for file, own in fitting.items()
        if file == root or _is_solution(file, own, against.is_dir())
    }
    left = []
    for file in unreferenced(files, [*found, *problems]):
        if file.resolve() in not_solutions or _is_expected(file):
            continue
        # Its audit will say that its class has the wrong name.
        if file in fitting and file.suffix == ".py" and _ANY_MODEL.search(file.read_bytes()):
            found[file] = fitting[file]
        elif file.suffix in CODE_SUFFIXES:
            left.append(file)
    return dict(sorted(found.items())), left


def _is_expected(file: Path) -> bool:
    """Whether it is a report of diffcheck's, or has its place in a benchmark's folders."""
    return "schema" in _fields(file) or file.name in ("__init__.py", "reference.py", "config.json")


def _pair(file: Path, root: Path, own: list[Path], against: Path, workloads: Path | None) -> Pair:
    name = file.stem if file == root else file.relative_to(root).with_suffix("").as_posix()
    if len(own) == 1:
        return Pair(name, file, own[0], workloads or _workloads_of(own[0]))
    fit = f"it fits several problems: {', '.join(map(str, own))}"
    lacking = f"no problem in {against} has its name. Rename it, or give --against that one file"
    return Pair(name, file, None, None, fit if own else lacking)


def _files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    for folder, inner, names in os.walk(root, followlinks=True):
        above = [place.resolve() for place in (Path(folder), *Path(folder).parents)]
        inner[:] = sorted(
            name
            for name in inner
            if not name.startswith(".") and name != "__pycache__"
            if Path(folder, name).resolve() not in above  # a link may lead in a circle
        )
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.is_file() or not file.exists())


def _json(file: Path) -> dict[str, object] | None:
    """None if it is broken, which is for its audit to tell."""
    with contextlib.suppress(ValueError):
        return data if isinstance(data := json.loads(file.read_bytes()), dict) else {}
    return None


def _fields(file: Path) -> dict[str, object]:
    """Empty unless the file holds a JSON object."""
    return (_json(file) or {}) if file.suffix == ".json" and file.is_file() else {}


def _is_problem(file: Path) -> bool:
    if not file.is_file():
        return False
    if file.suffix == ".json":
        return (data := _json(file)) is None or bool({"reference", "axes"} & data.keys())
    return file.suffix == ".py" and bool(_PROBLEM.search(file.read_bytes()))


def _is_solution(file: Path, own: list[Path], by_name: bool) -> bool:
    if file.suffix == ".json":
        return (data := _json(file)) is None or bool({"sources", "spec"} & data.keys())
    if file.stem == "reference":
        return bool(_NEW_MODEL.search(file.read_bytes()))
    has_its_name = by_name and any(name_of(problem) in file.stem for problem in own)
    return has_its_name or bool(_SOLUTION.search(file.read_bytes()))


def _sources_named(file: Path) -> list[Path]:
    """A solution's JSON may have its sources beside it, and they are no solutions of their own."""
    sources = _fields(file).get("sources")
    listed = [s for s in sources if isinstance(s, dict)] if isinstance(sources, list) else []
    return [file.parent / str(source.get("path")) for source in listed]


def name_of(problem: Path) -> str:
    return problem.absolute().parent.name if problem.stem in _GENERIC else problem.stem


def _problems_for(file: Path, root: Path, problems: list[Path], against: Path) -> list[Path]:
    """By the first rule that any meets."""
    place = file.relative_to(root if root.is_dir() else root.parent).with_suffix("")
    solved = _fields(file).get("definition")
    sample = _SAMPLE.match(file.name)
    numbered = [p for p in problems if sample and p.name.startswith(f"{sample[2]}_")]
    level = sample and f"level{sample[1]}"
    # As in relu_second_try.py, or 20260618_relu_solution.py. The longest name wins.
    parts = [
        p for p in problems if re.search(rf"(^|[_.-]){re.escape(name_of(p))}($|[_.-])", file.stem)
    ]
    longest = max((len(name_of(problem)) for problem in parts), default=0)
    rules = (
        [p for p in problems if solved and _fields(p).get("name") == solved],
        [p for p in problems if p.relative_to(against).with_suffix("") == place],
        [p for p in problems if name_of(p) == file.stem],
        [p for p in numbered if p.absolute().parent.name == level],
        [p for p in numbered if not p.absolute().parent.name.startswith("level")],
        [p for p in problems if name_of(p) in (root.absolute().name, *place.parts[:-1])],
        [p for p in parts if len(name_of(p)) == longest],
    )
    found = next(filter(None, rules), [])
    return [p for p in found if p.parent == file.parent] or found


def _workloads_of(problem: Path) -> Path | None:
    """Beside it, as in SOL-ExecBench, or in the same place under workloads/, as in a trace set."""
    file = problem.absolute()
    places = [file.with_suffix(".jsonl")]
    if file.stem == "definition":
        places.append(file.with_name("workload.jsonl"))
    places += [
        folder.with_name("workloads") / file.relative_to(folder).with_suffix(".jsonl")
        for folder in file.parents
        if folder.name == "definitions"
    ]
    return next((p for p in places if problem.suffix == ".json" and p.is_file()), None)
