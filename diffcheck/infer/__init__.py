"""Turns a torch, JAX or numpy function and an example call into an operator."""
