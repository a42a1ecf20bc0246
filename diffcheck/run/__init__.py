"""Runs kernels apart from the search, between guard bands and under limits."""
