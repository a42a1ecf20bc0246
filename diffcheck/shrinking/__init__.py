"""Reduces a failing case, from any source, to a small and simple one that fails alike.

It works on arrays, so unlike Hypothesis's shrinker it serves captured tensors too.
"""
