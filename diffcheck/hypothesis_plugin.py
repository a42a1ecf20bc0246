"""Registers the Hypothesis backend "diffcheck". Hypothesis loads this, so it imports no numpy."""

BACKEND = "diffcheck"


def register() -> None:
    from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS

    AVAILABLE_PROVIDERS[BACKEND] = "diffcheck.generate.provider.UniformProvider"
