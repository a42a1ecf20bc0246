"""Model-written and model-labelled kernels whose faults lie behind dispatch conditions."""

from ..kernels.entry import Entry
from . import attention, elementwise, graphs, matmul, norms, paged, reductions, softmax

FAMILIES = (softmax, reductions, norms, elementwise, matmul, attention, paged, graphs)


def entries() -> list[Entry]:
    return [entry for family in FAMILIES for entry in family.ENTRIES]
