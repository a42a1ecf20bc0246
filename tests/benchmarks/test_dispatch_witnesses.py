"""Each dispatch fault shows on its witness, and its repair removes it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import diffcheck
from benchmarks.dispatch_zoo.kernels import REFERENCE_FAMILIES, Entry, entries
from benchmarks.dispatch_zoo.scoring import selected

FAR = 0.02
CLOSE = {"float32": 2e-5, "float16": 1e-3, "bfloat16": 5e-3}


def error(got: np.ndarray, want: np.ndarray) -> float:
    """The largest difference, relative to the largest right value."""
    assert got.shape == want.shape
    assert np.isfinite(want).all()
    difference = np.abs(got.astype(np.float64) - want)
    return float(np.nan_to_num(difference, nan=np.inf).max() / np.abs(want).max())


def is_floating(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind not in "iub"


@pytest.mark.parametrize("entry", list(selected([], specs=True)), ids=lambda entry: entry.name)
def test_witness_against_its_spec(entry: Entry) -> None:
    args, dtype = entry.witness(), entry.dtypes[0]
    assert {x.dtype.name for x in args if is_floating(x)} == {dtype}
    spec = diffcheck.get_operator(entry.operator)
    want = spec(*(x.astype(np.float64) if is_floating(x) else x for x in args))
    with np.errstate(all="ignore"):
        faulty, repaired = entry.kernel(*args), entry.repaired(*args)
    assert faulty.dtype.name == repaired.dtype.name == dtype
    assert error(faulty, want) > FAR
    assert error(repaired, want) < CLOSE[dtype]


def results(function: Callable[..., Any], args: tuple[Any, ...]) -> list[np.ndarray]:
    """The outputs, then the gradients of the arguments that ask for one."""
    import torch

    out = function(*args)
    outputs = list(out) if isinstance(out, tuple) else [out]
    leaves = [x for x in args if torch.is_tensor(x) and x.requires_grad]
    if leaves:
        upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(7))
        outputs += torch.autograd.grad((out * upstream).sum(), leaves)
    return [x.detach().numpy() for x in outputs]


def worst_error(entry: Entry, kernel: Callable[..., Any], args: tuple[Any, ...]) -> float:
    import torch

    doubled = tuple(x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in args)
    pairs = zip(results(kernel, args), results(entry.operator, doubled), strict=True)
    return max(error(got, want) for got, want in pairs)


@pytest.mark.parametrize("family", REFERENCE_FAMILIES)
def test_witnesses_against_their_references(family: str) -> None:
    pytest.importorskip("torch")
    for entry in entries(family):
        assert worst_error(entry, entry.kernel, entry.witness()) > FAR, entry.name
        assert worst_error(entry, entry.repaired, entry.witness()) < CLOSE["float32"], entry.name
        assert worst_error(entry, entry.kernel, entry.example()) < CLOSE["float32"], entry.name


def test_names_are_unique() -> None:
    pytest.importorskip("torch")
    names = [entry.name for entry in selected([], specs=False)]
    assert len(set(names)) == len(names)
