"""diffcheck replay."""

import argparse

from .console import Work
from .launch import launch


def execute(arguments: argparse.Namespace) -> int:
    return launch(_prepare, arguments)


def _prepare(arguments: argparse.Namespace) -> Work:
    from .replay_checks import prepare  # only the process that runs checks needs numpy

    return prepare(arguments)
