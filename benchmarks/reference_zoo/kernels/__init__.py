"""CPU models of GPU kernels, model-written and model-labelled as correct or faulty.

Most kernels come from a factory whose ``bug`` argument switches on one fault.
"""

from importlib import import_module

from .entry import Entry

__all__ = ["FAMILIES", "Entry", "entries"]

FAMILIES: tuple[str, ...] = (
    "torch_norms",
    "torch_losses",
    "torch_attention",
    "torch_conv",
    "torch_embeddings",
    "torch_scans",
    "torch_mlp",
    "torch_optim",
    "jax_layers",
    "jax_attention",
    "jax_control",
    "lowbit_inplace",
    "lowbit_jax",
    "lowbit_jax_selections",
    "lowbit_products",
    "lowbit_quantisers",
    "lowbit_quantisers_packed",
    "lowbit_selections",
    "lowbit_sentinels",
)


def entries(*families: str) -> list[Entry]:
    """Import the named families, or all of them, and return their entries."""
    unknown = sorted(set(families) - set(FAMILIES))
    if unknown:
        raise ValueError(f"unknown families {unknown}; choose from {FAMILIES}")
    found: list[Entry] = []
    for family in families or FAMILIES:
        found += import_module(f"{__name__}.{family}").ENTRIES
    return found
