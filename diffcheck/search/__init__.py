"""Tries cases on a kernel, follows a failure to its cause, and reaches a verdict."""

from .loop import Progress, search

__all__ = ["Progress", "search"]
