"""Imports torch once for a campaign: each process that audits is a copy, as are its workers."""

import importlib.util
import os
import sys

from ..run.gpus import has_gpu
from ..run.preloading import preload
from ..run.server import server_for, worker_environment

# torch imports its compiler for shapes on the meta device, and for its profiler.
_MODULES = ("torch", "torch._dynamo", "torch._inductor.config", f"{__package__}.grading")


def import_all() -> bool:
    """Returns whether copies of this process can be workers, as torch has computed nothing."""
    if "torch" in sys.modules:
        return False
    os.environ.update(worker_environment({}))
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # only workers may open the GPU
    compiles = has_gpu() and "TRITON_INTERPRET" not in os.environ
    preload([*_MODULES, "diffcheck.oracle.replay.aten", *(["triton"] if compiles else [])])
    return True


def start_workers() -> None:
    """In a copy of a process that has imported all."""
    from ..infer.reference_worker import preloaded

    if importlib.util.find_spec("torch") is not None:
        server_for(preloaded("torch"), {}, from_here=True)
