"""Serving-style operators, each with a correct kernel and a faulty twin."""

from . import moe, paged, state, varlen
from .entry import Entry

ENTRIES: list[Entry] = [*varlen.ENTRIES, *paged.ENTRIES, *moe.ENTRIES, *state.ENTRIES]

__all__ = ["ENTRIES", "Entry"]
