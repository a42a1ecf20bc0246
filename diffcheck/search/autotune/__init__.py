"""Triton's autotuner: a case for each config, what was judged, and which config is to blame."""
