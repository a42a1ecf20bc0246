"""What other packages offer. An entry point is loaded only when it is asked for."""

import functools
from importlib import metadata
from typing import Any

from .errors import UsageError, describe


@functools.cache
def entry_points(kind: str) -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group=f"diffcheck.{kind}")}


def load(point: metadata.EntryPoint) -> Any:
    try:
        return point.load()
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"the plugin {point.name!r} ({point.value}) is broken: {describe(error)}"
        ) from error
