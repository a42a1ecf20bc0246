"""PyTorch implementations. torch is imported only when one of them runs."""

from . import cpu, gpu, inference

__all__ = ["cpu", "gpu", "inference"]
