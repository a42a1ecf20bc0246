"""`pytest --diffcheck`: searches around the tests that a suite already has."""

import pytest


class Adoption:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
