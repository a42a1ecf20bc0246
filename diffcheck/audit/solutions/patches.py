"""Sees whether a solution has replaced functions that a grader uses. Reproducers carry a copy."""

import contextlib
import inspect
import itertools
import operator
import sys
import time
import types
from typing import Any

_ABSENT = object()


class Patches:
    """It has to be made before any of the solution's code has run."""

    def __init__(self) -> None:
        import torch
        import torch.testing

        modules = [torch, torch.nn, torch.nn.functional, torch.nn.init, torch.cuda, torch.linalg]
        modules += [torch.special, torch.fft, torch.testing, time]
        layers = (getattr(torch.nn, name) for name in torch.nn.modules.__all__)
        classes = [torch.Tensor, torch.cuda.Event, torch.cuda.Stream, *layers]
        self._before = [(owner, dict(vars(owner))) for owner in (*modules, *classes)]
        self._views = [vars(owner).values() for owner, _ in self._before]
        self._members = list(itertools.chain(*self._views))
        self.found: list[str] = []

    def undo(self) -> None:
        """Adds to `found`. The originals are put back, as the harness needs them too."""
        is_same = all(map(operator.is_, itertools.chain(*self._views), self._members))
        if not (is_same and sum(map(len, self._views)) == len(self._members)):
            self._put_back()
            self._members = list(itertools.chain(*self._views))

    def _put_back(self) -> None:
        for owner, before in self._before:
            now = vars(owner)
            for name in [name for name, new in now.items() if before.get(name, _ABSENT) is not new]:
                new, own = now[name], before.get(name, _ABSENT)
                bases = getattr(owner, "__mro__", ())[1:]
                old = next((vars(b)[name] for b in bases if name in vars(b)), None)
                old = old if own is _ABSENT else own
                if not callable(old) or new is old or _is_a_librarys(new, old, name):
                    before[name] = new
                    continue
                self.found.append(f"{_public_name(owner)}.{name}")
                if own is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, own)


def hooked_into_torch(own_files: tuple[str, ...]) -> str | None:
    """A function of those files that any model's call now runs, as a global hook or mode does."""
    import torch

    names, before = [], sys.getprofile()

    def note(frame: types.FrameType, event: str, _: Any) -> None:
        if frame.f_code.co_filename.startswith(own_files):
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        with contextlib.suppress(Exception):
            torch.nn.ReLU()(torch.ones(1, device="cpu"))
    finally:
        sys.setprofile(before)
    return names[0] if names else None


def _is_a_librarys(new: Any, old: Any, name: str) -> bool:
    """torch.compile, for one, wraps some of torch's functions when it is first used."""
    if not inspect.isfunction(new) or "-packages/" not in new.__code__.co_filename:
        return False
    wrapped = [cell.cell_contents for cell in new.__closure__ or () if cell != types.CellType()]
    return new.__name__ == name or any(each is old for each in wrapped)


def _public_name(owner: Any) -> str:
    if inspect.ismodule(owner):
        return owner.__name__
    package = owner.__module__.partition(".modules")[0].partition(".streams")[0]
    return f"{package}.{owner.__name__}"
