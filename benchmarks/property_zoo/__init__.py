"""Kernels whose faults no single call shows, and correct ones of the same kinds."""
