"""Checks KernelBench problems against themselves, and against a result that is 1% off.

python -m benchmarks.kernelbench FOLDER [FOLDER ...]    (its level1 and level2; the files will run)

Each problem's constants are capped until it is small, and its dropout is put in eval().
"""

import argparse
import ast
import importlib
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import diffcheck

CAPS = (8, 16, 32, 64, 128, 256, 1024)
MOST_ELEMENTS = 60_000
EXAMPLES = 20
OFF = """

class Off(Model):
    def forward(self, *arguments):
        out = super().forward(*arguments)
        return out * 1.01 if out.is_floating_point() else out + 1
"""


class Capped(ast.NodeTransformer):
    def __init__(self, cap: int) -> None:
        self._cap = cap

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        return ast.Constant(min(node.value, self._cap)) if type(node.value) is int else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if any(isinstance(part, ast.Name) for part in ast.walk(node)):
            return self.generic_visit(node)
        return self.visit_Constant(ast.Constant(eval(ast.unparse(node), {})))


def capped(source: str, cap: int, batch: int) -> ast.Module:
    tree = ast.parse(source)
    for node in tree.body:
        if isinstance(node, ast.Assign):
            is_batch = ast.unparse(node.targets[0]) == "batch_size"
            node.value = Capped(batch if is_batch else cap).visit(node.value)
    return tree


def elements(tree: ast.Module) -> int | None:
    """None if the capped sizes no longer fit together."""
    names: dict[str, Any] = {}
    try:
        with torch.device("meta"):
            exec(ast.unparse(tree), names)
            inputs, model = names["get_inputs"](), names["Model"](*names["get_init_inputs"]())
            tensors = [*inputs, model(*inputs), *model.parameters()]
    except Exception:
        return None
    return sum(x.numel() for x in tensors if torch.is_tensor(x))


def reduced(source: str) -> str:
    """The largest form that is small, or else the first that runs, with single sizes halved."""
    trees = [capped(source, cap, 3) for cap in CAPS] + [capped(source, CAPS[0], CAPS[0])]
    forms = [(size, tree) for tree in trees if (size := elements(tree))] or [(0, trees[0])]
    size, tree = ([form for form in forms[:4] if form[0] <= MOST_ELEMENTS] or forms[:1])[-1]
    assigned = (
        part for node in tree.body if isinstance(node, ast.Assign) for part in ast.walk(node)
    )
    numbers = [
        part for part in assigned if isinstance(part, ast.Constant) and type(part.value) is int
    ]
    for number in numbers * 4:
        if size > MOST_ELEMENTS and isinstance(value := number.value, int) and value > 2:
            number.value = value // 2
            smaller = elements(tree)
            size, number.value = (
                (smaller, value // 2) if smaller and smaller < size else (size, value)
            )
    return ast.unparse(tree) + OFF


def outcome(problem: Path, folder: str) -> tuple[str, str, str]:
    """The status against itself, that of the 1% error, and what else there is to say."""
    name = f"problem_{problem.parent.name}_{problem.name.partition('_')[0]}"
    Path(folder, f"{name}.py").write_text(reduced(problem.read_text()))
    sys.path += [folder] * (folder not in sys.path)
    importlib.invalidate_caches()
    module = importlib.import_module(name)

    def built(kind: type) -> Any:
        model = kind(*module.get_init_inputs())
        for part in model.modules():
            part.train(not isinstance(part, torch.nn.Dropout))
        return model

    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    options: dict[str, Any] = {"examples": EXAMPLES, "state_dir": None, "in_process": True}
    options |= {"example": tuple(module.get_inputs()), "shrink_seconds": 0.01}
    try:
        reference = built(module.Model)
        (own,) = diffcheck.check(reference, built(module.Model), **options).results
        (off,) = diffcheck.check(reference, built(module.Off), **options).results
    except diffcheck.DiffcheckError as error:
        return "error", "error", str(error)
    notes = [note for note in own.notes if not note.startswith("no gradient")]
    said = [own.reason or "", *(failure.message for failure in own.failures), *notes]
    return own.status, off.status, " ".join(filter(None, said))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    problems = [
        file for folder in parser.parse_args().folders for file in sorted(folder.glob("*.py"))
    ]
    os.environ["OMP_NUM_THREADS"] = "1"
    counts: Counter[str] = Counter()
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(mp_context=context) as pool:
        outcomes = pool.map(outcome, problems, [folder] * len(problems))
        for problem, (own, off, said) in zip(problems, outcomes, strict=True):
            counts[f"against itself {own}"] += 1
            counts["of those, 1% caught"] += (own, off) == ("passed", "failed")
            counts["helped by the reference's own result"] += "own result" in said
            if said or (own, off) != ("passed", "failed"):
                print(
                    f"{problem.parent.name}/{problem.stem}: {own}; 1% off {off}. {said}", flush=True
                )
    print(dict(counts))


if __name__ == "__main__":
    main()
