"""Faulty kernels whose mistakes lie behind dispatch thresholds and conjunctions."""
