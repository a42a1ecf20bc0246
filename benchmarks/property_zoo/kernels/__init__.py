"""Small kernels, faulty and correct, whose faults lie beyond the values of a single call."""

from . import (
    batch,
    drift,
    library,
    random_dropout,
    random_rounding,
    random_samplers,
    second,
    second_jax,
)
from .entry import Entry

ENTRIES: list[Entry] = [
    *batch.ENTRIES,
    *second.ENTRIES,
    *second_jax.ENTRIES,
    *random_dropout.ENTRIES,
    *random_rounding.ENTRIES,
    *random_samplers.ENTRIES,
    *library.ENTRIES,
    *drift.ENTRIES,
]

__all__ = ["ENTRIES", "Entry"]
