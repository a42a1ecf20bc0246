"""Model-written and model-labelled kernels, each with one mistake behind its dispatch."""

from ..kernels.entry import Entry
from . import attention, gemm, norms, ragged, softmaxes, streaming


def entries() -> list[Entry]:
    families = (softmaxes, norms, streaming, gemm, attention, ragged)
    return [entry for family in families for entry in family.ENTRIES]
