"""The command line: its arguments, and its one way of reporting wrong use."""

import argparse
import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from ..errors import DiffcheckError, UsageError, unforeseen, unknown
from ..settings import BUDGETS

_SANITIZERS = ("memcheck", "racecheck", "initcheck")
_COMMANDS = {
    "run": "search for inputs on which kernels are wrong",
    "list": "show operators, implementations and backends, and why any is unavailable",
    "replay": "run a saved case, or tensors captured from a model, again",
    "pin": "keep a failure in the project, to be replayed first by every later run",
}
_TARGETS = "file.py, file.py::function, module or module:function"
_TARGETS_HELP = {
    "run": f"{_TARGETS}; by default all that are installed",
    "list": _TARGETS,
    "replay": f"{_TARGETS}; by default the kernel that failed",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help")


class _Once(argparse.Action):
    """argparse would keep the last of several, and so silently check less than was asked."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (None, value):
            parser.error(f"{option} takes one name, and was given twice")
        setattr(namespace, self.dest, value)


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="diffcheck",
        description="Check numerical kernels against their references, or numpy specs.",
        epilog="Exit status: 0 passed, 1 failed, 2 wrong use or a broken set-up, 3 inconclusive.",
    )
    parser.add_argument("--version", action="version", version=f"diffcheck {__version__}")
    group = parser.add_subparsers(dest="command", metavar="COMMAND")
    commands = {
        name: group.add_parser(name, help=text, description=text)
        for name, text in _COMMANDS.items()
    }
    _add_operands(commands)
    _add_check_options(commands["run"])
    _add_check_options(commands["replay"])
    _add_run_options(commands["run"])
    return parser, commands


def _add_operands(commands: dict[str, _Parser]) -> None:
    saved = "a saved case or its reproducer"
    commands["pin"].add_argument("paths", nargs="+", metavar="PATH", help=saved)
    add = commands["replay"].add_argument
    replayable = "a saved case, its reproducer, or .npz, .npy, .pt, .safetensors"
    add("path", metavar="PATH", help=replayable)
    sources = "a scalar, a key in the file, or another file"
    add("--arg", action="append", default=[], metavar="NAME=VALUE", help=sources)
    for name, text in _TARGETS_HELP.items():
        commands[name].add_argument("targets", nargs="*", metavar="TARGET", help=text)


def _add_check_options(command: _Parser) -> None:
    add = command.add_argument
    once = functools.partial(add, action=_Once, metavar="NAME")
    once("--op", help="only these operators (a,b,c), or what an undecorated function computes")
    once("--backend", help="only kernels on this backend, or that of an undecorated function")
    once("--device", metavar="D", help="cpu, cuda, cuda:1 ...")
    add("--dtype", action="append", default=[], metavar="T", help="may be given several times")
    add("-v", "--verbose", action="store_true", help="show all that is known of each result")
    add("--json", metavar="FILE", help="write the results as JSON")
    add("--html", metavar="FILE", help="write the results as one HTML page")
    add("--out", metavar="DIR", help="where reproducers go (.diffcheck/reproducers)")
    add("--in-process", action="store_true", default=None, help="no worker process, for debuggers")
    add("--sanitize", action="store_true", help="run under each of compute-sanitizer's tools")
    add("--sanitizer", action="append", choices=_SANITIZERS, help="run under this one")


def _add_run_options(run: _Parser) -> None:
    add = run.add_argument
    add("--seed", type=int, metavar="N", help="0 by default")
    add("--examples", type=int, metavar="N", help="cases for each kernel and dtype")
    add("--seconds", type=float, metavar="S", help="time for each kernel and dtype")
    add("--budget", metavar="NAME", help=", ".join(f"{k} ({n} cases)" for k, n in BUDGETS.items()))
    first = "end each check at its first fault"
    add("--stop-at-first", action="store_true", default=None, help=first)
    add("-n", dest="processes", metavar="N", help="processes, or auto")
    add = run.add_argument_group("published solutions, whose code will run").add_argument
    add(
        "--against",
        action=_Once,
        metavar="PROBLEM",
        help="a KernelBench problem, a FlashInfer-Bench or SOL-ExecBench definition, or a folder "
        "of them. Each TARGET is then a solution, or a folder of them",
    )
    add("--workloads", metavar="FILE", help="a definition's, if they are not beside it")
    add("--memory", type=float, metavar="GIB", help="the most that checking one solution may take")
    add("--fresh", action="store_true", help="take no result from an earlier run of a campaign")


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser, commands = _parsers()
    if not words or words[0].startswith("-"):
        parser.parse_args(words)
        parser.print_help()
        raise SystemExit(2)
    if words[0] not in commands:
        raise unknown("command", words[0], commands)
    command = commands[words[0]]
    arguments, strays = command.parse_known_intermixed_args(words[1:])
    if strays:
        options = [w.strip("[]") for w in command.format_usage().split() if w.startswith("[-")]
        raise unknown("option", strays[0].partition("=")[0], options)
    arguments.command = words[0]
    if getattr(arguments, "sanitize", False):
        arguments.sanitizer = arguments.sanitizer or list(_SANITIZERS)
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    _reopen_closed_streams()
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        try:
            Path.cwd()
        except FileNotFoundError:
            raise UsageError("the current folder no longer exists") from None
        command = importlib.import_module(f".{arguments.command}", __package__)
        return int(command.execute(arguments))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:  # Python's own status for it, 1, is that of a wrong kernel
        message = error if isinstance(error, DiffcheckError) else unforeseen(error)
        with contextlib.suppress(OSError):
            print(f"diffcheck: error: {message}", file=sys.stderr, flush=True)
        return 2


def _reopen_closed_streams() -> None:
    """A socket would take a closed stream's number, and then whatever is printed."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            stream = Path(os.devnull).open("r" if name == "stdin" else "w")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
