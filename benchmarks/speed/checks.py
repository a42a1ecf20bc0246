"""A default check of each Triton kernel in one session: with an empty Triton cache, then again.

python -m benchmarks.speed.checks [FILE ...]

Each FILE defines `reference`, `kernel` and `example`. By default they are the two beside this one.
"""

import argparse
import importlib
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import diffcheck

OWN = [Path(__file__).with_name(name) for name in ("rms_norm.py", "matmul.py")]


def timed(session: diffcheck.Session, module: Any) -> str:
    started = time.monotonic()
    (result,) = session.check(module.reference, module.kernel, example=module.example).results
    return f"{time.monotonic() - started:.1f} s ({result.status}, {result.examples} cases)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=OWN)
    files = parser.parse_args().files
    sys.path += [str(file.absolute().parent) for file in files]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        modules = [importlib.import_module(file.stem) for file in files]
        with diffcheck.Session(state_dir=None) as session:
            started = time.monotonic()
            session.check(
                torch.neg, torch.neg, example=(torch.randn(8, device="cuda"),), examples=5
            )
            print(f"{torch.cuda.get_device_name()}; a session's start: ", end="")
            print(f"{time.monotonic() - started:.1f} s", flush=True)
            for module in modules:
                before = len(list(Path(folder).glob("*/*.cubin")))
                cold, warm = timed(session, module), timed(session, module)
                built = len(list(Path(folder).glob("*/*.cubin"))) - before
                print(f"{module.__name__}: cold {cold}, {built} binaries; warm {warm}", flush=True)


if __name__ == "__main__":
    main()
