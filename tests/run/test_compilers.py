"""What compiling ahead assumes of Triton. A driver with no GPU behind it names the target."""

import pytest

pytest.importorskip("triton")

SCRIPT = """
import concurrent.futures, glob, os, sys, types

import torch, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

from diffcheck.run import triton_internals
from diffcheck.run.compilers import Compilers

triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    launcher_cls=lambda source, metadata: None,
))


@triton.jit
def twice(x):
    return 2 * x


@triton.jit
def apply(x, n, F: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(x + i, F(tl.load(x + i, i < n)), i < n)


def binaries():
    return len(glob.glob(os.environ["TRITON_CACHE_DIR"] + "/*/*.cubin"))


triton_internals.prepare_triton()
compilers, x = Compilers(2, "."), torch.zeros(64)
with compilers.taking_over():
    launched = [apply[(1,)](x, n, twice, 64) for n in (32, 48, 33)]
assert launched == [None] * 3
assert len(compilers._started) == 2, "32 and 48 share a binary"
concurrent.futures.wait(compilers._started.values())
assert binaries() == 2
own = [apply.warmup(x, n, twice, 64, grid=(1,)) for n in (32, 33)]
assert binaries() == 2, "it did not find what was compiled for it"
assert len(set(map(triton_internals.binary_of, own)) - {""}) == 2
"""


def test_a_copy_of_the_process_compiles_just_what_a_launch_will_ask_for(project):
    project.environment.pop("TRITON_INTERPRET", None)
    project.environment["TRITON_CACHE_DIR"] = str(project.folder / "cache")
    project.run(project.write("script.py", SCRIPT))
