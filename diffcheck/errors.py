"""The exceptions that users see, and the wording of "did you mean"."""

import difflib
import functools
import signal
import site
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

_OURS = f"{Path(__file__).parent}/"
_NOT_USERS = (
    _OURS,
    "<frozen",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
)


class DiffcheckError(Exception):
    """Something other than a kernel is wrong. The message is complete without a traceback."""


class UsageError(DiffcheckError, ValueError):
    """A name, option, signature or file cannot be used."""


class SpecError(DiffcheckError):
    """An operator's spec, law or input hook is broken."""


class ReferenceTimeout(SpecError):
    """A reference has not returned in its time."""


class OutsideDomain(SpecError):
    """A reference raises on a case, which therefore no kernel need take."""


class Unsupported(Exception):
    """Raised by a kernel to refuse a case. The case is neither a pass nor a failure."""


def unknown(what: str, name: object, valid: Iterable[str], where: str = "") -> UsageError:
    """The error for a name that is not one of `valid`, with the nearest that is."""
    names = sorted(set(valid))
    problem = f"unknown {what} {name!r} {where}".rstrip()
    if not names:
        return UsageError(f"{problem}: there are none")
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UsageError(f"{problem}.{hint} Choose from: {', '.join(names)}")


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


@functools.lru_cache(2**14)
def is_users(file: str) -> bool:
    """Whether a source file is neither diffcheck's, nor Python's, nor an installed package's."""
    installed = "/site-packages/" in file or "/dist-packages/" in file  # also in a shared base
    return not (installed or file.startswith(_NOT_USERS))


def users_line(error: BaseException) -> str:
    """The innermost line of the traceback that is the user's own, as a line to append."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    return f"\n  {own[-1].filename}:{own[-1].lineno}: {own[-1].line}" if own else ""


def unforeseen(error: BaseException) -> str:
    """One message for an exception that nothing expected, with the places that it came from."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.filename.startswith(_OURS)]
    place = f" in {Path(ours[-1].filename).name}:{ours[-1].lineno}" if ours else ""
    return f"diffcheck stopped on {describe(error)}{place}{users_line(error)}"


def signal_name(number: int) -> str:
    name = signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
    return f"{name} ({signal.strsignal(number)})"
