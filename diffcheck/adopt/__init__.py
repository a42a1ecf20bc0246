"""Searches around a test as it is written: docs/existing-tests.md says how."""
