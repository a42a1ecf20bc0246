"""Reads the call stack, to tell a test's own code from the code that it tests."""

import dis
import functools
import itertools
import linecache
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

from ..introspect.static import codes_in

_OURS = f"{Path(__file__).parent.parent}/"
_LIBRARIES = ("torch", "triton", "numpy", "einops", "contextlib", "unittest")
_COMPILED = "compile_wrapper"  # what torch.compile returns
_PASSING_ON = ("torch._tensor", "torch.overrides", "torch.utils._device")
_RUNNERS = ("_pytest", "pluggy")
ASSERTING = re.compile("assert|close|compar|diff|err|equal|match|verif", re.IGNORECASE)
_CONTIGUOUS = re.compile("(?<!is_)contig")  # as in maybe_contiguous, but not in a mere check
_TESTING = re.compile(r"_*(test|run|make|check|create|build|gen|setup|<)", re.IGNORECASE)


class Place(NamedTuple):
    file: str
    line: int
    source: str  # of the expression, in one line


class Stack:
    """Of one test. `root` is its project's folder."""

    def __init__(self, test: CodeType | None, file: Path, root: Path) -> None:
        self._test, self._file, self._root = test, str(file), root
        self.has_seen_the_compiler = False
        self._launching: set[CodeType] = set()
        self._comparing: set[CodeType] = set()
        self.is_test_file = functools.cache(self._is_test_file)

    def _is_test_file(self, file: str) -> bool:
        path = Path(file)
        if file == self._file or not path.is_relative_to(self._root):
            return file == self._file
        parts = path.relative_to(self._root).parts
        return "site-packages" not in parts and any("test" in part for part in parts)

    def frames(self) -> Iterator[FrameType]:
        """From the innermost out to the test or fixture, with none of ours."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and _package(frame) not in _RUNNERS:
            self.has_seen_the_compiler |= frame.f_code.co_name == _COMPILED
            if not frame.f_code.co_filename.startswith(_OURS):
                yield frame
            if frame.f_code is self._test:
                return
            frame = frame.f_back

    def users_frames(self) -> list[FrameType]:
        return [frame for frame in self.frames() if _package(frame) not in _LIBRARIES]

    def is_users_call(self) -> bool:
        """torch takes addresses for ends of its own."""
        frame = next(self.frames(), None)
        return frame is not None and (_package(frame) != "torch" or "array" in frame.f_code.co_name)

    def is_the_tests_call(self) -> bool:
        """Whether the test's own code is the caller, through no function under test."""
        return any(self.is_the_tests(frame.f_code) for frame in self.users_frames()[:1])

    def is_the_tests_backward(self) -> bool:
        """As against that of a function under test, or of torch's gradcheck and transforms."""
        frames = (f for f in self.frames() if f.f_globals.get("__name__") not in _PASSING_ON)
        return any(self.is_the_tests(frame.f_code) for frame in itertools.islice(frames, 1))

    def is_in_a_function(self) -> bool:
        """One of autograd's, whose backward somebody has written by hand."""
        return any(f.f_globals.get("__name__") == "torch.autograd.function" for f in self.frames())

    def is_making_weights(self) -> bool:
        for frame in self.frames():
            if frame.f_globals.get("__name__") == "torch.nn.init":
                return True
            if _package(frame) != "torch":
                lines = linecache.getlines(frame.f_code.co_filename)[: frame.f_lineno][-2:]
                return any(
                    map(str.__contains__, lines, ["Parameter(\n", "Parameter("][-len(lines) :])
                )
        return False

    def key(self) -> tuple[tuple[CodeType, int], ...]:
        """The same each time that the test comes by this way."""
        return tuple((frame.f_code, frame.f_lasti) for frame in self.frames())

    def is_the_tests(self, code: CodeType) -> bool:
        is_named_so = code is self._test or bool(_TESTING.match(code.co_name))
        return is_named_so and self.is_test_file(code.co_filename)

    def line(self, frames: list[FrameType]) -> tuple[str, int]:
        own = [frame for frame in frames if self.is_the_tests(frame.f_code)] or frames[-1:]
        return (own[0].f_code.co_filename, own[0].f_lineno) if own else ("", 0)

    def comparing_frame(self) -> FrameType | None:
        """The innermost of the test's file that is no assertion helper."""
        frames = self.users_frames()
        own = (frame for frame in frames if frame.f_code.co_filename == self._file)
        plain = (f for f in own if f.f_code is self._test or not ASSERTING.search(f.f_code.co_name))
        return next(plain, frames[-1] if frames else None)

    def note_launch(self) -> None:
        self._launching.update(frame.f_code for frame in self.users_frames())

    def note_kernel_code(self, codes: Iterable[CodeType]) -> None:
        self._launching.update(codes)

    def note_comparison(self, codes: Iterable[CodeType]) -> None:
        self._comparing.update(codes)

    def is_kernel_code(self, code: CodeType) -> bool:
        """Whether it has been seen to launch a kernel, and is no part of the test."""
        is_own = code in self._comparing or self.is_the_tests(code)
        return code in self._launching and not is_own

    def makes_contiguous(self) -> bool:
        """Of the callers, by their names: on a contiguous tensor that call leaves no trace."""
        return any(map(_names_contiguous, self._called()))

    def _called(self) -> list[CodeType]:
        """From the innermost out to the one that the test called."""
        codes = (frame.f_code for frame in self.users_frames())
        return list(itertools.takewhile(lambda code: not self.is_the_tests(code), codes))

    def is_asserting(self) -> bool:
        """Whether the caller is the test or an assertion helper, and nothing that it tests."""
        outermost = self._called()[-1:]
        return all(code in self._comparing or ASSERTING.search(code.co_name) for code in outermost)

    def is_raised_by_the_test(self, error: BaseException) -> bool:
        """By its own `raise`, or an assertion helper's: an `assert` by other means."""
        last = error.__traceback__
        while last is not None and last.tb_next is not None:
            last = last.tb_next
        if (
            last is None
            or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS"
        ):
            return False
        code = last.tb_frame.f_code
        return self.is_the_tests(code) or code in self._comparing

    def is_in_a_library(self, codes: Iterable[CodeType] | None = None) -> bool:
        """Whether the caller is a kernel's wrapper, whose comparisons are none of the test's."""
        codes = codes or (frame.f_code for frame in self.users_frames())
        return any(self.is_kernel_code(c) and not self.is_test_file(c.co_filename) for c in codes)


@functools.lru_cache(maxsize=4096)
def _names_contiguous(code: CodeType) -> bool:
    names = (name for each in codes_in(code) for name in (*each.co_names, *each.co_freevars))
    return any(map(_CONTIGUOUS.search, names))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


@functools.lru_cache(maxsize=4096)
def place_at(code: CodeType, offset: int, line: int) -> Place:
    first, last, _, _ = next(itertools.islice(code.co_positions(), offset // 2, None))
    numbers = range(first or line, (last or line) + 1)
    source = " ".join(linecache.getline(code.co_filename, n).strip() for n in numbers)
    return Place(code.co_filename, first or line, source.replace("( ", "(").replace(", )", ")"))
