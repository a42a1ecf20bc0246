"""Checks the same kernels with a release and with this checkout, taking turns.

python -m benchmarks.release correct|dispatch|triton [PART OF A NAME ...] [--release REV or FOLDER]
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .checking import SETS

ROOT = Path(__file__).parents[2]
_PACKAGE = {"diffcheck": "", "specs": "specs", "implementations": "implementations"}


def unpacked(release: str, folder: Path) -> Path:
    """A folder from which that release can be imported."""
    source = Path(release)
    if not source.is_dir():
        (source := folder / "source").mkdir()
        archive = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True)
        archive.check_returncode()
        subprocess.run(["tar", "-xC", source], input=archive.stdout, check=True)
    for name, place in _PACKAGE.items():
        shutil.copytree(source / name, folder / "path" / "diffcheck" / place)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "path"], check=True)
    return folder / "path"


@contextlib.contextmanager
def checker(path: list[Path], kernels: str) -> Iterator[Callable[[str], dict[str, Any]]]:
    """A process of its own, whose compilers have empty caches."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"PYTHONPATH": os.pathsep.join(map(str, path)), "TRITON_CACHE_DIR": folder}
        with subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.checking", kernels],
            cwd=folder,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:

            def check(name: str) -> dict[str, Any]:
                assert process.stdin and process.stdout
                print(name, file=process.stdin, flush=True)
                return dict(json.loads(process.stdout.readline()))

            yield check


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", choices=SETS)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--release", default="3b289a0")
    parser.add_argument("--alone", action="store_true", help="the release only")
    parser.add_argument("--every", type=int, default=1, help="only every Nth kernel")
    options = parser.parse_args()
    names = [n for n in SETS[options.kernels]() if any(p in n for p in options.names or [""])]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        paths = {"release": [unpacked(options.release, Path(folder)), ROOT], "now": [ROOT]}
        sides = list(paths)[: 1 if options.alone else 2]
        checks = {
            side: stack.enter_context(checker(paths[side], options.kernels)) for side in sides
        }
        outcomes: dict[str, list[dict[str, Any]]] = {side: [] for side in sides}
        for name in names[:: options.every]:
            for side, check in checks.items():
                outcomes[side].append(check(name))
            print(name, *(f"{side}: {own[-1]}" for side, own in outcomes.items()), flush=True)
    seconds = {side: sum(each["seconds"] for each in own) for side, own in outcomes.items()}
    for side, own in outcomes.items():
        failed, cases = (sum(each[key] for each in own) for key in ("failed", "cases"))
        print(
            f"{side}: {failed} of {len(own)} failed; {cases:,} cases in {seconds[side]:.1f} s, "
            f"{seconds[side] / seconds['release']:.2f} of the release's time"
        )


if __name__ == "__main__":
    main()
