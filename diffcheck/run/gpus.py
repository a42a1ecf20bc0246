"""The machine's GPUs, found without a framework, which would take seconds to import."""

import functools
import os
import re
import subprocess
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"  # ROCm reads it too


def has_gpu() -> bool:
    drivers = ("/dev/nvidiactl", "/dev/kfd")
    return os.environ.get(VISIBLE) != "" and any(Path(driver).exists() for driver in drivers)


def visible_gpus() -> list[str]:
    """Each as a value for VISIBLE that shows it alone. Empty if they cannot be told apart."""
    if VISIBLE in os.environ:
        return [name.strip() for name in os.environ[VISIBLE].split(",") if name.strip()]
    return list(_listed()) if has_gpu() else []


def variables_for(slot: int, device: str | None = None) -> dict[str, str]:
    """For one of several processes, so that they take the GPUs in turn, unless `device` names one.

    Each sees only its own, as solutions name their device "cuda" or "cuda:0".
    """
    gpus = [] if ":" in (device or "") else visible_gpus()
    return {VISIBLE: gpus[slot % len(gpus)]} if len(gpus) > 1 else {}


@functools.cache
def _listed() -> tuple[str, ...]:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ()
    # A card that is partitioned can only be used by its parts.
    cards = re.split(r"^(?=GPU )", listing.stdout, flags=re.MULTILINE)
    names = (re.findall(r"UUID: ([\w/-]+)", card) for card in cards)
    return tuple(name for own in names for name in own[1:] or own)
