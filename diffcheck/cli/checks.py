"""Turns flags and kernels into the checks of a run. It imports all of diffcheck."""

import argparse
import functools
from collections.abc import Sequence
from typing import Any

from ..declare.implementation import Implementation
from ..engine.status import unstarted
from ..run.sanitizer import find_sanitizer
from ..session.session import Session
from ..settings import project_settings
from ..store.case_file import Saved
from .console import Check
from .launch import given_settings
from .targets import Selection

Job = tuple[Implementation, str, Sequence[Saved] | None]


def selection_from(arguments: argparse.Namespace) -> Selection:
    targets, dtypes = tuple(arguments.targets), tuple(arguments.dtype)
    return Selection(targets, arguments.op, arguments.backend, arguments.device, dtypes)


def checks_for(jobs: Sequence[Job], arguments: argparse.Namespace) -> list[Check]:
    if arguments.sanitizer:
        find_sanitizer()
    settings_for: Any = functools.cache(lambda f: project_settings(f, **given_settings(arguments)))
    checks, session = [], Session()  # it is closed when its process exits
    for implementation, dtype, only in jobs:
        settings = settings_for(implementation.file)
        run = functools.partial(session.search, implementation, dtype, settings, given=only)
        checks.append(Check(unstarted(implementation, dtype, settings.seed), run))
    return checks
