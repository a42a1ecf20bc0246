"""Carries what has no name to load it by, such as a module with its settings, into a reproducer."""

import inspect
import io
import pickle
import sys
from typing import Any, NamedTuple

import numpy as np

from ..errors import is_users
from ..run.pickling import as_bits


class Pickled(NamedTuple):
    content: np.ndarray
    files: dict[str, str]  # of the user's own modules that it refers to


def pickled(thing: Any) -> Pickled | None:
    """Classes and functions go by name, so that a fix to them counts. None if one has no name."""
    files: dict[str, str] = {}

    class Noting(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if inspect.isclass(part) or inspect.isfunction(part):
                file = getattr(sys.modules.get(part.__module__), "__file__", None)
                if file is None and part.__module__ == "__main__":
                    raise pickle.PicklingError("it was typed in, and is in no file")
                if file is not None and is_users(file):
                    files[part.__module__] = file
            return as_bits(part) or NotImplemented

    content = io.BytesIO()
    try:
        Noting(content).dump(thing)
    except Exception:
        return None
    return Pickled(np.frombuffer(content.getvalue(), np.uint8), files)
