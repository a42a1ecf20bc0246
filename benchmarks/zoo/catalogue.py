"""Every entry of the zoo. Kept out of the packages' __init__, so that a worker loads one kernel."""

from importlib import import_module

from .entry import Entry
from .faulty.fault import Fault

OPERATORS = (
    "softmax",
    "cumsum",
    "online_softmax_step",
    "attention",
    "paged_attention",
    "pasa_step",
    "csr_attention",
    "log_softmax",
    "logsumexp",
    "rms_norm",
    "layer_norm",
    "gelu",
    "matmul",
    "softmax_backward",
)

FAULTY: list[Fault] = [
    fault for name in OPERATORS for fault in import_module(f".faulty.{name}", __package__).FAULTS
]
CORRECT: list[Entry] = [
    entry
    for name in ("softmax", "cumsum", "attention", "pasa_step", "layers")
    for entry in import_module(f".correct.{name}", __package__).CORRECT
]
ENTRIES: dict[str, Entry] = {entry.name: entry for entry in [*FAULTY, *CORRECT]}
