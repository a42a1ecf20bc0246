"""Cases at production sizes: those of the option `at`, and an example or saved case as large."""

from .cases import THINNED, Production

__all__ = ["THINNED", "Production"]
