"""Keeps on disk what a reference's worker has answered, for the next check against that reference.

Three things keep an answer from going stale. Its key has the reference's code, helpers and values.
Nothing is kept once a call has read a file of the user's. And the reference itself is called again:
on the example for every answer, and for an expectation on that very case too.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..run.content import digest_of
from ..run.disk_cache import DiskCache
from ..run.environment import library_settings
from ..run.files import files_read, installed

Evidence = Callable[[], Any]  # what the reference makes of one call now

_MOST_BYTES = 2**24  # of the arguments of one question
_LEAST_SECONDS = 0.001
_BYTES_A_SECOND = 5e7  # an answer that came faster than this is not worth its room


class Answers:
    """`setting` is all else that they depend on."""

    cache: DiskCache

    def __init__(self, reference: Any, setting: Any) -> None:
        self._files = files_read()
        self._key = digest_of(reference, setting, library_settings(), installed())
        self._reads = self._files.count
        self._example: bytes | None = None  # what the reference gave on it

    def begin(self, cache: DiskCache) -> None:
        """Before a check's first question."""
        self.cache, self._example = cache, None
        self._files.ignore(cache.folder)

    def learn_example(self, evidence: Evidence, arguments: Any) -> None:
        if self._key and self._example is None and _bytes_in(arguments) <= _MOST_BYTES:
            self._example = _digest(evidence)

    def get(self, question: Any, work_out: Callable[[], Any], evidence: Evidence = tuple) -> Any:
        is_modest = self._is_usable() and _bytes_in(question) <= _MOST_BYTES
        if not (key := is_modest and digest_of(self._key, self._example, question)):
            return work_out()
        if (entry := self.cache.get(key)) and entry[0] == _digest(evidence) and self._is_usable():
            return entry[1]
        started = time.perf_counter()
        answer = work_out()
        seconds = time.perf_counter() - started
        room = min(seconds * _BYTES_A_SECOND, self.cache.largest_entry)
        is_worth_it = seconds >= _LEAST_SECONDS and _bytes_in(answer) <= room
        if is_worth_it and (shown := _digest(evidence)) and self._is_usable():
            self.cache.put(key, (shown, answer))
        return answer

    def _is_usable(self) -> bool:
        return bool(self._key and self._example) and self._files.count == self._reads


def _digest(evidence: Evidence) -> bytes | None:
    try:
        return digest_of(evidence())
    except Exception:  # the question itself will tell of it
        return None


def _bytes_in(thing: Any) -> int:
    if isinstance(thing, (tuple, list, dict)):
        return sum(map(_bytes_in, thing.values() if isinstance(thing, dict) else thing))
    return thing.nbytes if isinstance(thing, np.ndarray) else 0
