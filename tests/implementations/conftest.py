"""make test checks one type of each bundled kernel, in turn. The others are slow tests."""

import pytest


def is_slow(place, declared, dtype):
    if declared.device != "cpu":
        return declared.backend == "jax" and dtype != declared.dtypes[0]
    if declared.backend == "jax":  # XLA compiles for each shape and type
        return declared.operator.name not in ("softmax", "cumsum") or dtype != declared.dtypes[0]
    return dtype != declared.dtypes[place % len(declared.dtypes)]


@pytest.hookimpl(tryfirst=True)  # before -m deselects
def pytest_collection_modifyitems(items):
    places = {}
    for item in (item for item in items if item.path.name == "test_bundled.py"):
        declared = getattr(item, "implementation", None)
        if declared and is_slow(places.setdefault(declared, len(places)), declared, item.dtype):
            item.add_marker("slow")
