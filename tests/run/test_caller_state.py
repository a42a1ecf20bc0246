"""The kernel is checked as its caller has it: with its state, or with a note of what differs."""

import functools
import importlib
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import diffcheck
from tests.kernels import check, cumsum

FACTOR = 1
TABLE = {"factor": 1}
WEIGHTS = np.random.default_rng().random(4).astype(np.float32)  # others in each process
_ready = False


class Options:
    factor = 1


def helper(x):
    return x


def scan(x):
    return helper(cumsum(x)) * np.float32(FACTOR * TABLE["factor"] * Options.factor)


def builds_its_own_state(x):
    global _ready, _lock
    if not _ready:
        _ready, _lock = True, threading.Lock()
    with _lock:
        return cumsum(x)


def weighted(x):
    return x * WEIGHTS


@pytest.mark.parametrize(
    ("name", "value"),
    [("FACTOR", 2), ("TABLE", {"factor": 2}), ("Options.factor", 2), ("helper", lambda x: -x)],
)
def test_a_patched_global_reaches_the_worker(monkeypatch, name, value):
    holder = Options if "." in name else sys.modules[__name__]
    monkeypatch.setattr(holder, name.rpartition(".")[2], value)
    (result,) = check("cumsum", scan, examples=5).results
    assert result.status == "failed" and f".{name}, which" in result.notes[0]
    assert result.notes[0].startswith("checked with this")


def test_what_cannot_be_sent_is_named(monkeypatch):
    monkeypatch.setitem(globals(), "helper", mock.Mock(pending=(n for n in range(3))))
    (note,) = check("cumsum", scan, examples=5).results[0].notes
    assert note.startswith("checked without") and ".helper" in note


def test_an_unchanged_module_and_a_kernels_own_state_need_no_note():
    builds_its_own_state(np.ones(1, np.float32))
    for kernel in (scan, builds_its_own_state):
        report = check("cumsum", kernel, examples=5)
        assert report.passed and report.results[0].notes == []


def test_spec_and_kernel_share_what_their_file_draws_at_random():
    assert check(diffcheck.operator(x="m 4")(weighted), weighted, examples=5).passed


@pytest.mark.slow
def test_a_frameworks_switches_reach_the_worker():
    torch = pytest.importorskip("torch")

    def kernel(x):
        return x.cumsum(-1) * (torch.get_float32_matmul_precision() == "highest")

    torch.set_float32_matmul_precision("high")
    try:
        assert check("cumsum", kernel, backend="torch", examples=5).failures
    finally:
        torch.set_float32_matmul_precision("highest")


def test_an_object_whose_constructor_needs_arguments_gets_to_a_worker():
    jax = pytest.importorskip("jax")
    square = jax.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (square(x), x), lambda x, dy: (2 * x * dy,))
    operator = diffcheck.operator(x="n", dy="n", name="slope")(lambda x, dy: 2 * x * dy)
    options = {"backend": "jax", "dims": {"n": 3}, "examples": 5}
    report = check(operator, lambda x, dy: jax.vjp(square, x)[1](dy)[0], **options)
    assert report.passed and report.results[0].notes == []


_backend = _mode = None


def configure(backend=None, mode=None):
    global _backend, _mode
    _backend, _mode = backend, mode


def with_lazy_defaults(x):
    global _backend, _mode
    _backend, _mode = _backend or cumsum, _mode or "plain"
    return _backend(x)


def test_a_global_with_a_setter_is_carried_or_named_though_the_kernel_sets_it_too(monkeypatch):
    monkeypatch.setitem(globals(), "_backend", helper)
    monkeypatch.setitem(globals(), "_mode", "fast")
    (result,) = check("cumsum", with_lazy_defaults, examples=5).results
    assert result.status == "failed" and "._backend" in result.notes[0]
    assert result.notes[1].startswith("checked without") and "._mode" in result.notes[1]


class Scanner:
    def __call__(self, x):
        return self.step(x)

    def step(self, x):
        return cumsum(x) * np.float32(getattr(helper, "factor", 1))


@pytest.mark.parametrize(
    ("holder", "name", "value"),
    [
        (Scanner, "step", lambda _, x: x),
        (Scanner, "__call__", lambda _, x: x),
        (helper, "factor", 2),
    ],
)
def test_a_patched_method_or_function_attribute_reaches_the_worker(
    monkeypatch, holder, name, value
):
    monkeypatch.setattr(holder, name, value, raising=False)
    assert check("cumsum", Scanner(), examples=5).failures


@functools.singledispatch
def dispatching(x):
    return cumsum(x)


def test_a_later_overload_is_named():
    dispatching.register(np.ndarray, helper)
    (note,) = check("cumsum", dispatching, examples=5).results[0].notes
    assert note.startswith("checked without") and ".dispatching" in note


def test_a_hook_on_a_network_reaches_the_worker(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    source = (
        "import torch\nnet = torch.nn.Sequential(torch.nn.Softmax(-1))\ndef run(x): return net(x)"
    )
    (tmp_path / "hooked.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    hooked = importlib.import_module("hooked")
    hooked.net[0].register_forward_hook(lambda layer, args, out: out * 2)
    assert check("softmax", hooked.run, backend="torch", examples=5).failures
