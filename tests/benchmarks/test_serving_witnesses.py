"""The serving zoo's labels are right: only the faulty kernel differs, and only on its witness."""

import pytest

torch = pytest.importorskip("torch")

from benchmarks.serving_zoo.scoring import SETS  # noqa: E402
from diffcheck.backends.convention import leaves  # noqa: E402

ENTRIES = [entry for entries in SETS.values() for entry in entries]


def outputs(function, make):
    torch.manual_seed(0)
    arguments = make()
    result = function(*arguments)
    return [x for _, x in leaves((result, arguments)) if isinstance(x, torch.Tensor)]


def agrees(entry, kernel, make):
    try:
        got = outputs(kernel, make)
    except (IndexError, RuntimeError):
        return False
    for a, b in zip(got, outputs(entry.reference, make), strict=True):
        near = 0.05 if b.dtype.itemsize < 4 else 1e-3
        if a.shape != b.shape or not torch.allclose(a.double(), b.double(), near, near, True):
            return False
    return True


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
def test_labels(entry):
    assert agrees(entry, entry.correct, entry.example)
    assert agrees(entry, entry.correct, entry.witness)
    assert agrees(entry, entry.faulty, entry.example)
    assert not agrees(entry, entry.faulty, entry.witness)
