"""Checks a kernel on the arguments that a function or a Hypothesis strategy builds."""
