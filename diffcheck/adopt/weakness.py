"""Finds the assertions that would accept a plainly wrong result, by showing them one."""

from collections.abc import Callable
from typing import Any

import torch

from . import judge
from .comparisons import Comparison
from .facts import Basis, WeakAssertion
from .meetings import PRODUCTS, Fake
from .stack import Place
from .stop import OutOfTime

_LARGE_ERROR = 0.05


def weak_among(
    comparisons: list[Comparison],
    row: str,
    error_with: Callable[[dict[Place, Fake | None]], BaseException | None],
) -> list[WeakAssertion]:
    """`error_with` runs the row with stand-ins for the kernel's results."""
    places = {
        each.meeting.place
        for each in comparisons
        if each.basis in (Basis.REFERENCE, Basis.KERNEL)
        and each.kernel.form.dtype.is_floating_point
        and each.meeting.step not in PRODUCTS  # its norms would not follow a stand-in
        and judge.magnitude_of(each)
    }
    found: list[WeakAssertion] = []
    for place in sorted(places):
        accepted = 0
        for fake in (lambda x: x * (1 + _LARGE_ERROR), torch.zeros_like, garbage):
            error = error_with({place: fake})
            if isinstance(error, OutOfTime):
                return found
            if error is not None:
                break
            accepted += 1
        if 0 < accepted < 3:  # one that accepts anything is no assertion
            words = "all zeros" if accepted == 2 else f"a {_LARGE_ERROR:.0%} error"
            found.append(WeakAssertion(place, words, row))
    return found


def garbage(x: Any) -> Any:
    if x.dtype == torch.bool:
        return ~x
    real = x.dtype.to_real()
    return (
        x + 100
        if not real.is_floating_point
        else torch.full_like(x, min(torch.finfo(real).max, 1e15))
    )
