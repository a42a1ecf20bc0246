"""Runs phases, counts what they cover, and decides a status. It knows no phase by name."""
