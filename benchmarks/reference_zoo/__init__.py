"""Idiomatic torch and JAX references, each with correct and faulty kernels."""
