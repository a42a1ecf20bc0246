"""The command line. Each command's module has `execute(arguments)`, which gives the exit status."""

from .main import main

__all__ = ["main"]
