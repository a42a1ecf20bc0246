"""A second blind set of serving-style operators."""

from ..kernels.entry import Entry
from . import moe, paged, state, varlen

ENTRIES: list[Entry] = [*varlen.ENTRIES, *paged.ENTRIES, *moe.ENTRIES, *state.ENTRIES]
