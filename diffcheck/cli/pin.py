"""diffcheck pin."""

import argparse
import os
from pathlib import Path

from ..settings import load_settings
from ..store.past_cases import pin, saved_case_path


def execute(arguments: argparse.Namespace) -> int:
    for path in arguments.paths:
        target = pin(saved_case_path(Path(path)), load_settings())
        print(f"pinned {os.path.relpath(target)}")
    print("Commit it. Every later run tries it first, on each kernel of that spec or reference.")
    return 0
