"""Model-written and model-labelled CPU models of GPU kernels, each with one faulty path."""

from importlib import import_module

from .entry import Entry

SPEC_FAMILIES = (
    "softmax",
    "log_domain",
    "scan",
    "norm",
    "activation",
    "gemm",
    "attention",
    "graph",
    "paged",
)
REFERENCE_FAMILIES = ("vision", "language", "backward")

__all__ = ["REFERENCE_FAMILIES", "SPEC_FAMILIES", "Entry", "entries"]


def entries(*families: str) -> list[Entry]:
    """The entries of these families, or of all. Only the reference families import torch."""
    return [
        entry
        for family in families or SPEC_FAMILIES + REFERENCE_FAMILIES
        for entry in import_module(f"{__name__}.{family}").ENTRIES
    ]
