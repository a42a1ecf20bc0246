"""JAX implementations, each under `jit`. JAX is imported only when one of them runs."""

from . import cpu, gpu, inference

__all__ = ["cpu", "gpu", "inference"]
