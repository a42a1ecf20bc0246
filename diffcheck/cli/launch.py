"""Starts the checks of `run` or `replay`, and ends with their report whatever happens."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..run.server import server_for
from ..settings import Settings, load_settings
from .console import Console, Work
from .supervisor import Begin, Supervisor


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    keys = ("seed", "examples", "seconds", "budget", "out", "in_process", "stop_at_first")
    given = {key: getattr(arguments, key, None) for key in keys}
    return given | {"sanitize": tuple(arguments.sanitizer or ())}


def settings_from(arguments: argparse.Namespace) -> Settings:
    for flag in ("json", "html"):
        if (path := getattr(arguments, flag)) and Path(path).is_dir():
            raise UsageError(f"--{flag} takes a file, and {path} is a folder")
    if arguments.out and Path(arguments.out).is_file():
        raise UsageError(f"--out takes a folder, and {arguments.out} is a file")
    return load_settings(**given_settings(arguments))


def _start_workers(slot: int) -> None:
    server_for((), {})  # it loads numpy while we do


def launch(
    prepare: Callable[[argparse.Namespace], Work],
    arguments: argparse.Namespace,
    processes: int = 1,
    begin: Begin = _start_workers,
) -> int:
    console, prepared = Console(), functools.partial(prepare, arguments)
    for_a_debugger = settings_from(arguments).in_process and processes == 1
    try:
        if for_a_debugger:
            console.run_here(prepared)
        else:
            Supervisor(prepared, processes, console, begin).run()
    except Exception:
        if console.results:
            console.finish(arguments)
        raise
    return console.finish(arguments)
