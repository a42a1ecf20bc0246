"""The rounding point of the references whose kernels quantise by design."""

import functools

import diffcheck

rounded = functools.partial(diffcheck.rounded, default=True)
