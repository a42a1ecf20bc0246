"""Keeps a check within its share of a run's time budget."""

import dataclasses
import math
import time
from collections.abc import Iterator

from ..settings import Settings

_FOR_SHRINKING = 0.25  # of the share, for each fault


def in_parts(settings: Settings, count: int) -> Iterator[Settings]:
    """For `count` searches in a row. Each has an equal part, and what those before it left."""
    if settings.deadline is None:
        yield from [settings] * count
        return
    part = (settings.deadline - time.monotonic()) / count
    for left in range(count, 0, -1):
        now = time.monotonic()
        end = now + max(part, (settings.deadline - now) / left)
        yield dataclasses.replace(settings, deadline=min(end, settings.cutoff))


def once_loaded(settings: Settings, started: float) -> Settings:
    """The first check of a run pays for importing a framework, which must not starve it.

    So it may overrun its share by the time since it `started`, if it needs that for a verdict.
    """
    if settings.deadline is None:
        return settings
    now = time.monotonic()
    overrun = math.inf if settings.may_overrun else now - started
    latest = min(settings.cutoff, settings.deadline + overrun)
    shrinking = min(settings.shrink_seconds, _FOR_SHRINKING * (latest - now))
    return dataclasses.replace(settings, latest=latest, shrink_seconds=max(shrinking, 0))
