"""How much memory this process can have: the machine's, or its container's if that is less."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil


class Memory(NamedTuple):
    total: int
    free: int


class _Files(NamedTuple):
    mount: str
    limit: str
    usage: str
    cached: tuple[str, ...]  # in memory.stat: what the usage includes, and can be given up


_V1 = _Files(
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
)
_V2 = _Files("sys/fs/cgroup", "memory.max", "memory.current", ("inactive_file", "active_file"))


def host_memory(root: Path = Path("/")) -> Memory:
    machine = psutil.virtual_memory()
    bounds = [Memory(machine.total, machine.available), *_of_cgroups(root, machine.total)]
    return Memory(min(each.total for each in bounds), min(each.free for each in bounds))


def _of_cgroups(root: Path, machine: int) -> Iterator[Memory]:
    for folder, files in _cgroups(root):
        with contextlib.suppress(OSError, ValueError):  # no limit is "max" in version 2
            if (limit := int((folder / files.limit).read_text())) >= machine:
                continue
            yield Memory(limit, limit)
            counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            cached = sum(int(counts.get(name, 0)) for name in files.cached)
            yield Memory(limit, max(limit - int((folder / files.usage).read_text()) + cached, 0))


@functools.cache
def _cgroups(root: Path) -> list[tuple[Path, _Files]]:
    """Ours and those above it. A container may see its own at the top, whatever its path."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    found = []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            files, own = _V1 if controllers else _V2, Path(path.lstrip("/"))
            found += [(root / files.mount / each, files) for each in (own, *own.parents)]
    return [(folder, files) for folder, files in found if (folder / files.limit).exists()]
