"""argsort, argmax and their like on tracked keys. See ../choices.py for what becomes of a tie."""

from typing import Any

import numpy as np

from ..choices import Selecting, Site
from .functions import Function, implements
from .tracked import Tracked


def _chosen(x: Tracked, how: Selecting, own: np.ndarray) -> Any:
    arithmetic, choices = x.arithmetic, x.arithmetic.choices
    arithmetic.selects = True
    if choices is None or not own.size:
        return own[()]
    site, number = Site(how, x.value, own, arithmetic.contract), len(choices.sites)
    choices.add(site)
    if x.radius is not None and not x.interval.whole:
        site.widen(site.rows(x.radius))
    index = site.shaped(choices.order(number))
    doubt = site.shaped(site.doubt(by_keys_alone=True) & choices.open_rows(number))
    if not doubt.any():
        return index[()]
    arithmetic.met_a_tie = True
    return Tracked(arithmetic, index, np.where(doubt, np.inf, 0.0), [False])


@implements(np.argsort)
def _argsort(x: Tracked, axis: int | None = -1, kind: str | None = None, stable: Any = None) -> Any:
    how = Selecting(axis, False, stable=bool(stable) or kind in ("stable", "mergesort"))
    return _chosen(x, how, np.argsort(x.value, axis, kind="stable"))


@implements(np.argpartition)
def _argpartition(x: Tracked, kth: Any, axis: int | None = -1, **_: Any) -> Any:
    how = Selecting(axis, False, ordered=False)
    return _chosen(x, how, np.argsort(x.value, axis, kind="stable"))


def _position(find: Function, descending: bool) -> Function:
    def position(x: Tracked, axis: int | None = None, *, keepdims: bool = False) -> Any:
        own = np.asarray(find(x.value, axis, keepdims=keepdims))
        return _chosen(x, Selecting(axis, descending, stable=True), own)

    return position


implements(np.argmax)(_position(np.argmax, True))
implements(np.argmin)(_position(np.argmin, False))
