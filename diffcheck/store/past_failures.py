"""A kernel's past failures, in a Hypothesis example database. Each value is a saved case.

A Hypothesis profile's own database is not used: a seed turns that off, and so does CI.
"""

import hashlib
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from ..declare.implementation import Implementation
from ..errors import UsageError
from . import case_file
from .atomic import file_name, write_atomically
from .case_file import Saved

_MOST = 24  # for each kernel and dtype, as every run starts with them all


class PastFailures:
    def __init__(self, declared: Implementation, dtype: str, state_dir: str) -> None:
        home = declared.home.file if declared.home else ""
        owner = hashlib.sha1(home.encode(), usedforsecurity=False).hexdigest()[:6]
        self._key = file_name(declared.operator.name, declared.name, owner, dtype)
        self._folder = Path(state_dir) / "failures"
        self._added: list[bytes] = []  # these fail now, so none of them makes room for another
        self._database = DirectoryBasedExampleDatabase(self._folder)

    def contents(self) -> list[bytes]:
        """The smallest first, and then those that earlier releases kept as one file each."""
        files = sorted(self._folder.glob(f"{self._key}-*.npz"))
        return [*self._stored(), *(file.read_bytes() for file in files if file.is_file())]

    def add(self, saved: Saved) -> None:
        key, content = self._key.encode(), case_file.encode(saved, {})
        if not (ignore := self._folder.with_name(".gitignore")).exists():
            write_atomically(ignore, b"/.gitignore\n/failures/\n/reproducers/\n")
        self._database.save(key, content)
        self._added.append(content)
        if content not in (stored := self._stored()):  # the database raises no error
            raise UsageError(f"cannot write into {self._folder}")
        older = [each for each in stored if each not in self._added]
        for largest in older[max(_MOST - len(self._added), 0) :]:
            self._database.delete(key, largest)

    def _stored(self) -> list[bytes]:
        return sorted(self._database.fetch(self._key.encode()), key=lambda each: (len(each), each))
