"""Values on disk, by a digest of all that they follow from. What goes wrong only costs time."""

import contextlib
import os
import pickle
import uuid
import zlib
from pathlib import Path
from typing import Any, NamedTuple

_SHARDS = 256  # each is kept within its share, so that no write has to list the whole cache
_FEWEST_ENTRIES = 4  # that fit into a shard


class DiskCache(NamedTuple):
    folder: str
    most_bytes: int

    @property
    def largest_entry(self) -> int:
        return self.most_bytes // _SHARDS // _FEWEST_ENTRIES

    def get(self, key: bytes) -> Any:
        """None if there is no such entry, or it is damaged."""
        with contextlib.suppress(Exception):
            content = memoryview((file := self._file(key)).read_bytes())
            if content[:4] == _checksum(key, content[4:]):
                with contextlib.suppress(OSError):
                    os.utime(file)
                return pickle.loads(content[4:])
        return None

    def put(self, key: bytes, value: Any) -> None:
        content, file = pickle.dumps(value, 5), self._file(key)
        if len(content) > self.largest_entry:
            return
        with contextlib.suppress(OSError):
            if not file.parent.is_dir():
                # Entries are pickles, and hold results on the user's data.
                Path(self.folder).mkdir(0o700, parents=True, exist_ok=True)
                file.parent.mkdir(0o700, exist_ok=True)
            self._make_room(file.parent, len(content) + 4)
            draft = file.with_name(f"{uuid.uuid4().hex}{file.suffix}")
            with draft.open("wb") as stream:
                stream.writelines([_checksum(key, content), content])
            draft.replace(file)

    def _file(self, key: bytes) -> Path:
        return Path(self.folder, key[:1].hex(), f"{key.hex()}.answer")

    def _make_room(self, shard: Path, needed: int) -> None:
        """Those go first that were used longest ago."""
        own = (entry for entry in os.scandir(shard) if entry.name.endswith(".answer"))
        entries = [(entry.stat().st_mtime_ns, entry.stat().st_size, entry.path) for entry in own]
        excess = needed + sum(size for _, size, _ in entries) - self.most_bytes // _SHARDS
        for _, size, path in sorted(entries):
            if excess <= 0:
                return
            Path(path).unlink(missing_ok=True)
            excess -= size


def _checksum(key: bytes, content: Any) -> bytes:
    """With the key, so that an entry under another's name is damaged too."""
    return zlib.crc32(content, zlib.crc32(key)).to_bytes(4)
