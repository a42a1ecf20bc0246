"""Faults that are no wrong number: each gets its kind, is shrunk, and the run survives it."""

import ctypes
import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import diffcheck
from diffcheck.backends.numpy_backend import NumpyBackend
from diffcheck.run import limits
from tests.kernels import check, cumsum, failure, softmax


def from_width(width, accident):
    def kernel(x):
        if x.size and x.shape[-1] >= width:
            accident()
        return softmax(x)

    return kernel


def one_longer(array):
    return as_strided(array, (array.size + 1,), (array.itemsize,))


def mutates(x):
    result = softmax(x)
    x[..., 4:] = 3
    return result


def writes_past_the_end(x, out):
    out[...] = softmax(x)
    if x.size and x.shape[-1] >= 5:
        one_longer(out)[-1] = 0


def reads_past_the_end(x):
    extra = one_longer(x)[-1] if x.size and x.shape[-1] >= 5 else 0
    return softmax(x) + np.float32(0) * extra


def skips_the_tail(x, out):
    out[..., :4] = softmax(x)[..., :4]


def leaves_its_own_tail(x):
    out = np.empty_like(x)
    skips_the_tail(x, out)
    return out


FAULTS = [
    ("crash", from_width(5, lambda: ctypes.string_at(0))),
    ("crash", from_width(5, lambda: os._exit(0))),
    ("crash", from_width(5, sys.exit)),
    ("exception", from_width(5, lambda: 1 / 0)),
    ("timeout", from_width(5, lambda: time.sleep(1000))),
    ("input-mutated", mutates),
    ("out-of-bounds", writes_past_the_end),
    ("out-of-bounds", reads_past_the_end),
    ("unwritten", skips_the_tail),
    ("unwritten", leaves_its_own_tail),
    ("shape", lambda x: softmax(x)[..., :4]),
    ("dtype", lambda x: softmax(x).astype(float) if x.size and x.shape[-1] > 4 else softmax(x)),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "kernel"), FAULTS)
def test_each_fault_has_its_kind_and_its_minimal_width(kind, kernel):
    options = {"layouts": ["contiguous"], "dims": {"batch": [1, 2, 3]}}
    found = failure("softmax", kernel, timeout=1 if kind == "timeout" else None, **options)
    assert (found.kind, found.shapes) == (kind, {"x": [1, 5]})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mutates", "writes_past_the_end", "leaves_its_own_tail"])
def test_a_reproducer_shows_a_memory_fault(name, tmp_path):
    found = failure("softmax", globals()[name], out=tmp_path)
    run = subprocess.run([sys.executable, found.reproducer], capture_output=True, text=True)
    assert (run.returncode, run.stdout[:6]) == (1, "FAULT:"), run.stderr


def test_later_dtypes_run_after_a_crash():
    def kernel(x):
        return softmax(x) if x.dtype == np.float16 else os.abort()

    report = check("softmax", kernel, dtypes=["float32", "float16"], examples=10)
    assert [result.status for result in report.results] == ["failed", "passed"]
    assert "SIGABRT" in report.failures[0].message


def test_megabytes_of_printing_do_no_harm(capfd):
    report = check("softmax", lambda x: print("." * 2**22) or softmax(x), examples=10)
    assert report.passed
    assert len(capfd.readouterr().out) < 1000


def test_allocating_without_end_is_a_crash(monkeypatch):
    def hoard():
        kept = []
        while True:
            kept.append(np.ones(2**20))

    monkeypatch.setattr(limits, "memory_limit", lambda case_bytes: 2**28)
    found = failure("softmax", from_width(1, hoard), dims={"n": 1, "batch": 1}, shrink_seconds=0.1)
    assert found.kind == "crash" and "memory" in found.message


def test_compiling_is_no_hang():
    def compile_for(width):
        time.sleep(0.6)

    def kernel(x, seen=set()):  # noqa: B006
        if x.shape not in seen:
            seen.add(x.shape)
            compile_for(x.shape[-1])
        return softmax(x)

    assert check("softmax", kernel, dims={"n": [1, 2], "batch": 1}, examples=8, timeout=0.3).passed


@pytest.mark.slow
def test_state_left_by_an_earlier_call_keeps_its_priming_call():
    def kernel(x, cache={}):  # noqa: B006
        return cache.setdefault(x.shape, cumsum(x))

    found = failure("cumsum", kernel)
    assert (found.kind, found.elements) == ("stateful", 1)
    assert found.inputs[0].startswith("first: x")


def test_a_failure_that_does_not_repeat_is_kept():
    def kernel(x):
        return cumsum(x) + np.float32(random.SystemRandom().random() < 0.05)

    found = failure("cumsum", kernel, examples=600, max_abs=4, dims={"n": [3], "batch": [2]})
    assert found.kind == "nondeterministic" and found.flaky


@diffcheck.backend("accelerator")
class Accelerator(NumpyBackend):
    def unavailable(self, device):
        return None


@pytest.mark.parametrize("racy, kind", [(True, "nondeterministic"), (False, "value")])
def test_a_race_that_small_inputs_always_lose_is_named(racy, kind):
    def kernel(x):
        error = 1 + (random.SystemRandom().random() if racy and x.shape[-1] > 16 else 0)
        return softmax(x) + np.float32(error)

    assert failure("softmax", kernel, backend="accelerator", device="card").kind == kind


def test_bitwise_repeatability_is_demanded_only_on_request():
    def kernel(x):
        result = softmax(x)
        return np.nextafter(result, np.float32(0)) if os.urandom(1)[0] % 2 else result

    options = {"max_abs": 3, "examples": 40}
    assert check("softmax", kernel, **options).passed
    assert failure("softmax", kernel, deterministic=True, **options).kind == "nondeterministic"


def test_in_place_is_tried_where_it_is_declared():
    def clears_first(x, out):
        out[...] = 0
        out[...] = softmax(x)

    assert check("softmax", clears_first).passed
    assert "passes out of place" in failure("softmax", clears_first, inplace={"out": "x"}).depends
    assert check("softmax", mutates, inplace={"out": "x"}).passed


def test_offsets_past_32_bits_are_reached_on_request():
    def kernel(x):
        last_row = (len(x) - 1) * x.strides[0] // x.itemsize if x.size else 0
        return softmax(x) * np.float32(last_row < 2**31)

    assert check("softmax", kernel, examples=20).passed
    found = failure("softmax", kernel, layouts=["contiguous", "huge"], examples=20)
    assert found.shapes == {"x": [2, 1]} and "passes when contiguous" in found.depends


def test_in_process_runs_here():
    seen = []
    assert check("softmax", lambda x: seen.append(x) or softmax(x), in_process=True).passed
    assert len(seen) >= 80


def test_a_torch_kernel_is_guarded_in_what_it_allocates():
    pytest.importorskip("torch")

    def overruns(x):
        import torch

        out = torch.empty(x.shape).copy_(torch.softmax(x, -1))
        if x.numel() and out.untyped_storage().nbytes() > 4 * x.numel():
            out.as_strided((x.numel() + 1,), (1,))[-1] = 0
        return out

    assert failure("softmax", overruns, backend="torch").kind == "out-of-bounds"


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_built_in_adapters_conform(backend):
    pytest.importorskip(backend)
    assert diffcheck.check_backend(backend) > 20


def test_the_conformance_kit_finds_a_lossy_adapter():
    class Lossy(NumpyBackend):
        def from_device(self, value):
            return np.asarray(value + value.dtype.type(0))

    with pytest.raises(AssertionError, match="other bits"), np.errstate(all="ignore"):
        diffcheck.check_backend(Lossy)
