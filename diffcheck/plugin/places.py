"""Which test a result belongs to, and where that test is."""

import inspect
import os
from pathlib import Path
from typing import Any, NamedTuple

import pytest


class Place(NamedTuple):
    """As `Result.test` has it. Its id and file are relative to pytest's rootdir."""

    id: str
    file: str
    line: int  # from 1
    path: Path
    name: str  # the id without its file

    def to_json(self) -> dict[str, Any]:
        return {"id": self.id, "file": self.file, "line": self.line}


def place_of(item: pytest.Item) -> Place:
    file, line, _ = item.location
    # Not from its id, to which xdist may add a group.
    chain = item.listchain()
    files = [n for n, node in enumerate(chain) if isinstance(node, pytest.File)]
    name = "::".join(node.name for node in chain[files[-1] + 1 if files else -1 :])
    return Place(item.nodeid, Path(file).as_posix(), (line or 0) + 1, item.path, name)


def place_of_fixture(fixture: pytest.FixtureDef[Any], request: Any) -> Place:
    """For one that tests share. Which of them asks for it first differs from run to run."""
    code = inspect.unwrap(fixture.func).__code__
    root, node, source = request.config.rootpath, request.node, Path(code.co_filename)
    path = node.path if node.path.is_file() else source
    names = [each.name for each in node.listchain() if isinstance(each, pytest.Class)]
    own = fixture.argname + (f"[{request.param_index}]" if hasattr(request, "param") else "")
    name = "::".join([*names, own])
    line = code.co_firstlineno
    return Place(f"{relative(path, root)}::{name}", relative(source, root), line, path, name)


def relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()
