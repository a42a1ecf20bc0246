"""Writes a failure as a script that runs without diffcheck."""
