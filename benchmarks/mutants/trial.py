"""Which kernels are mutated, and what diffcheck makes of one mutant."""

import contextlib
import importlib
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import diffcheck
from diffcheck.implementations import tiled

from .mutations import Mutant, mutants

SIMULATOR = Path(tiled.__file__).parent
PACKAGE = "mutated_simulator"

_IN_PLACE = ("softmax", "tiled_softmax_in_place")
_THREE_PASS = ("softmax", "tiled_softmax_three_pass")
_SPLIT = ("softmax", "tiled_softmax_split")
_STEP = ("online_softmax_step", "depth512_step")
_ATTENTION = ("attention", "tiled_attention")
_MASKED = ("masked_attention", "tiled_masked_attention")
_PAGED = ("paged_attention", "tiled_paged_attention")

# The checks that run each file's code, unless its function is listed below.
_BY_FILE = {
    "tiling.py": [_SPLIT, _ATTENTION],
    "softmax_fused.py": [_IN_PLACE],
    "row_passes.py": [_THREE_PASS],
    "softmax_long.py": [_SPLIT],
    "cumsum_nki.py": [("cumsum", "nki_cumsum_documented")],
    "depth512_masks.py": [_MASKED],
    "depth512_softmax.py": [_MASKED, _ATTENTION],
    "depth512_attention.py": [_MASKED, _ATTENTION, _PAGED],
    "softmax_flash_v3.py": [("pasa_step", "tiled_pasa_step")],
    "csr_online.py": [("csr_attention", "tiled_csr_attention")],
}
_BY_FUNCTION = {
    "three_pass_softmax": [_THREE_PASS],
    "eager_step": [_STEP],
    "dense_attention": [_ATTENTION],
    "paged_attention": [_PAGED],
}


def all_mutants() -> list[Mutant]:
    return [m for file in _BY_FILE for m in mutants(file, (SIMULATOR / file).read_text())]


def explanations() -> dict[str, str]:
    """Why a mutant is equivalent, by its name."""
    groups = tomllib.loads(Path(__file__).with_name("equivalent.toml").read_text())["group"]
    return {name: group["reason"] for group in groups for name in group["mutants"]}


def first_failure(mutant: Mutant, seed: int, budget: str = "default") -> str | None:
    """The kind of failure that catches the mutant, or None if it survives."""
    with _mutated_simulator(mutant) as package:
        kernels = vars(package.declare_rows) | vars(package.declare_attention)
        for operator, kernel in _BY_FUNCTION.get(mutant.function, _BY_FILE[mutant.file]):
            report = diffcheck.check(
                operator,
                kernels[kernel],
                seed=seed,
                budget=budget,
                stop_at_first=True,
                state_dir=None,
                # Only the verdict counts here, and shrinking cannot change it.
                shrink_seconds=0.001,
            )
            if report.failures:
                return report.failures[0].kind
    return None


@contextlib.contextmanager
def _mutated_simulator(mutant: Mutant) -> Iterator[ModuleType]:
    """A copy of the package with one file changed, on disk so that the worker can import it."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, PACKAGE)
        shutil.copytree(SIMULATOR, copy, ignore=shutil.ignore_patterns("__pycache__"))
        (copy / mutant.file).write_text(mutant.source)
        sys.path.insert(0, folder)
        try:
            yield importlib.import_module(PACKAGE)
        finally:
            sys.path.remove(folder)
            for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
                del sys.modules[name]
