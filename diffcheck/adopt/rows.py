"""Names a test function and its parametrisations, alike in each process that collects them."""

from typing import Any

import pytest


def function_id(item: pytest.Function) -> str:
    assert item.parent is not None
    return f"{item.parent.nodeid}::{item.originalname}"


def row_id(item: pytest.Function) -> str:
    return item.name.removeprefix(item.originalname)[1:-1]


def parameters_of(item: pytest.Function) -> dict[str, Any]:
    return dict(item.callspec.params) if hasattr(item, "callspec") else {}


def parametrize_names(item: pytest.Function) -> list[list[str]]:
    """The names in each of its parametrize marks."""
    given = (
        m.args[0] if m.args else m.kwargs["argnames"] for m in item.iter_markers("parametrize")
    )
    split = (names.split(",") if isinstance(names, str) else names for names in given)
    return [[name.strip() for name in names if name.strip()] for names in split]
