"""Kernels in the style of an inference library, each checked from one example."""
