"""A kernel gets to a worker from wherever it was defined, and acts there as it does here."""

import importlib
import itertools
import linecache
import os
import sys
import textwrap
import types

import pytest

from diffcheck.backends import get_backend
from diffcheck.backends.adapter import Adapter
from diffcheck.run import transport
from diffcheck.run.caller_state import CallerState
from diffcheck.run.runner import WorkerRunner
from diffcheck.run.worker import Request

_numbers = itertools.count()


def cell(source):
    """Runs source as a notebook does: in __main__, with its text in linecache alone."""
    file, source = f"<cell {next(_numbers)}>", textwrap.dedent(source)
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"__name__": "__main__"}
    exec(compile(source, file, "exec", dont_inherit=True), namespace)
    return namespace


def in_a_worker(function, framework="numpy"):
    packed = transport.pack(function, transport.Home.of(function))
    state = CallerState(function, packed.home)
    runner = WorkerRunner(packed, Adapter(get_backend(framework)), "cpu", [framework], {}, state)
    try:
        return runner.submit(Request(_call, ()), 120, 0)()
    finally:
        runner.stop()


def _call(function):
    return function()


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return write


def test_closures_share_their_cells_and_their_modules_globals(module):
    made = module(
        "with_modes",
        """
        modes = []
        def inner():
            return list(modes)
        def make():
            count = 0
            def bump():
                nonlocal count
                count += 1
            def call():
                bump()
                modes.append("fast")
                return count, inner()
            return call
        """,
    )
    made.modes.append("set by the caller")
    assert in_a_worker(made.make()) == (1, ["set by the caller", "fast"])


def test_a_script_shares_what_it_imports_with_the_module(module):
    module("with_table", "table = {}\ndef read():\n    return dict(table)")
    script = cell(
        """
        from with_table import table, read
        table["before"] = 1
        def kernel():
            table["during"] = 2
            return read()
        """
    )
    assert in_a_worker(script["kernel"]) == {"before": 1, "during": 2}


def test_what_a_module_has_made_since_its_import_is_the_callers(module):
    source = (
        "table = None\ndef load():\n    global table\n    table = table or {}\n    return table"
    )
    later = module("with_later_state", source)
    table = later.load()
    table["size"] = 1
    added = later.added = [2]
    load = later.load
    assert in_a_worker(lambda: (load() is not None, table, added)) == (True, {"size": 1}, [2])


def test_caches_locks_counters_and_submodules_of_a_script():
    script = cell(
        """
        import functools, itertools, threading, xml.dom.minidom
        lock, ids, local = threading.Lock(), itertools.count(5, 2), threading.local()
        local.size, hidden = 3, 4
        @functools.cache
        def factorial(n):
            return n * factorial(n - 1) if n else 1
        def kernel():
            with lock:
                name = xml.dom.minidom.__name__
                return next(ids), next(ids), factorial(local.size), globals()["hid" + "den"], name
        """
    )
    assert in_a_worker(script["kernel"]) == (5, 7, 6, 4, "xml.dom.minidom")
    assert next(script["ids"]) == 5


def test_a_scripts_list_is_copied_though_multiprocessing_has_another_name_for_it(
    monkeypatch, tmp_path
):
    script = types.ModuleType("__main__")
    script.__file__, script.sizes = str(tmp_path / "script.py"), [1, 2]
    monkeypatch.setitem(sys.modules, "__mp_main__", script)
    sizes = script.sizes
    assert in_a_worker(lambda: sizes) == [1, 2]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_overloads_and_context_variables_of_a_script():
    pytest.importorskip("torch")
    script = cell(
        """
        import contextvars, functools, torch
        factor = contextvars.ContextVar("factor", default=1)
        factor.set(5)
        traced = torch.jit.trace(lambda x: x + 1, torch.ones(()))
        layer = torch.jit.script(torch.nn.ReLU())
        @functools.singledispatch
        def plain(x):
            return x
        plain.register(torch.Tensor, torch.Tensor.item)
        kernel = lambda: plain(layer(traced(torch.ones(())))) * factor.get()
        """
    )
    assert script["kernel"]() == in_a_worker(script["kernel"], "torch") == 10


def test_the_environment_is_the_callers_as_it_is_now(monkeypatch):
    read = lambda: (os.environ.get("A_FLAG"), os.environ.get("OMP_SCHEDULE"))  # noqa: E731
    monkeypatch.setenv("OMP_SCHEDULE", "static,7")  # so that a server is started with the flag
    monkeypatch.setenv("A_FLAG", "1")
    assert in_a_worker(read) == ("1", "static,7")
    monkeypatch.delenv("A_FLAG")
    assert in_a_worker(read) == (None, "static,7")


TRITON = """
import torch, triton, triton.language as tl
from triton.language import constexpr

FACTOR: tl.constexpr = tl.constexpr(3)
DEFAULT = tl.constexpr(1)

@triton.jit
def plus(x, amount: constexpr = DEFAULT):
    return x + amount

@triton.jit
def scaled(x):
    return plus(x) * FACTOR

class Tuner(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        events.append("run")
        return super().run(*args, **kwargs)

@triton.heuristics({"EVEN": lambda args: args["n"] % 2 == 0})
@triton.jit
def inner(X, Y, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(Y + at, scaled(tl.load(X + at, at < n)), at < n)

events = []
configs = [triton.Config({"BLOCK": n}, pre_hook=lambda _: events.append("hook")) for n in (2, 4, 8)]
tuned = Tuner(
    inner, inner.arg_names, configs, ["n"], None, ["Y"],
    prune_configs_by={"early_config_prune": lambda configs, *_, **__: configs[1:]},
    do_bench=lambda call, quantiles: [call() and 0 or 1.0] * 3,
)

def kernel():
    events.clear()
    y = torch.empty(3)
    tuned[(1,)](torch.arange(3.0), y, 3)
    return y.tolist(), events, tuned.best_config.kwargs

def compiled():
    from triton.backends.compiler import GPUTarget
    signature = {"X": "*fp32", "Y": "*fp32", "n": "i32", "BLOCK": "constexpr", "EVEN": "constexpr"}
    source = triton.compiler.ASTSource(tuned.fn.fn, signature, {"BLOCK": 4, "EVEN": False})
    ptx = triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"]
    return tuned.fn.fn.cache_key, "0f40400000" in ptx, dict(tuned.fn.fn.device_caches)
"""


@pytest.mark.slow
def test_interpreted_triton_of_a_notebook_that_has_been_launched(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    kernel = cell(TRITON)["kernel"]
    here = kernel()
    assert here == ([3, 6, 9], ["run", "hook", "hook", "hook"], {"BLOCK": 4})
    assert in_a_worker(kernel, "torch") == here


def test_jitted_triton_of_a_notebook_compiles_in_a_worker(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    script = cell(TRITON)
    jitted = script["inner"].fn
    jitted.device_caches[0] = (each for each in "compiled code, which cannot be pickled")
    assert in_a_worker(script["compiled"], "torch") == (jitted.cache_key, True, {})


def test_a_modules_triton_configs_are_the_callers(module, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    tuning = module("with_tuner", TRITON)
    tuning.tuned.configs[1].kwargs["BLOCK"] = 16
    values, _, config = in_a_worker(tuning.kernel, "torch")
    assert (values, config) == ([3, 6, 9], {"BLOCK": 16})


OPERATORS = """
import functools, torch
FACTOR = 2

@torch.library.custom_op("SPACE::custom", mutates_args=())
def custom(x: torch.Tensor, add: float = 1.0) -> torch.Tensor:
    return x * FACTOR + add
custom.register_fake(lambda x, add=1.0: torch.empty_like(x))
custom.register_autograd(lambda ctx, g: (custom(g, 5.0), None))

def times(x, dims, *, add=0.0, by=1):
    return x * by * FACTOR + add

class Holder:
    def negated(self, x):
        return -x

library = torch.library.Library("SPACE", "FRAGMENT")
library.define("plain(Tensor x, int[] dims, *, float add=0.0) -> Tensor")
library.impl("plain", functools.partial(times, by=10), "CPU")
library.define("plain.other(Tensor x) -> Tensor")
library.impl("plain.other", Holder().negated, "CompositeExplicitAutograd")
library.define("composite(Tensor x) -> Tensor")
library.impl("composite", lambda x: x + torch.ops.SPACE.plain.other(x) * 3)
torch.library.register_autograd("SPACE::plain", lambda ctx, g: (g * 7, None), lib=library)
torch.library.register_fake("SPACE::plain", lambda x, dims, add=0.0: x.clone(), lib=library)
"""

USES = """
import torch
packet, overload = torch.ops.SPACE.plain, torch.ops.SPACE.custom.default
def kernel():
    x = torch.ones((), requires_grad=True)
    results = [overload(x), packet(x, [0], add=0.5), torch.ops.SPACE.composite(x)]
    results += [torch.autograd.grad(y, x)[0] for y in results[:2]]
    return [y.item() for y in results], packet(x.to("meta"), [0]).device.type
"""


@pytest.mark.slow
def test_operators_that_a_script_registers():
    pytest.importorskip("torch")
    kernel = cell((OPERATORS + USES).replace("SPACE", "of_a_script"))["kernel"]
    assert kernel() == in_a_worker(kernel, "torch") == ([3, 20.5, -2, 7, 7], "meta")


def test_operators_of_a_module_that_the_kernel_does_not_import(module):
    pytest.importorskip("torch")
    module("with_operators", OPERATORS.replace("SPACE", "of_a_module")).FACTOR = 3
    kernel = module("using_operators", USES.replace("SPACE", "of_a_module")).kernel
    assert kernel() == in_a_worker(kernel, "torch") == ([4, 30.5, -2, 8, 7], "meta")


@pytest.mark.slow
def test_a_triton_op_of_a_script(monkeypatch):
    pytest.importorskip("triton")
    device = "cuda" if pytest.importorskip("torch").cuda.is_available() else "cpu"
    if device == "cpu" and pytest.importorskip("torch").__version__ < "2.12":
        pytest.skip("in torch 2.11, wrap_triton refuses an interpreted kernel")
    monkeypatch.setenv("TRITON_INTERPRET", str(int(device == "cpu")))
    source = f"""
@torch.library.triton_op("of_triton::scaled", mutates_args=())
def op(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    torch.library.wrap_triton(inner.fn)[(1,)](x, y, len(x), 4, False)
    return y
run = lambda: op(torch.arange(3.0, device="{device}")).tolist()
"""
    assert in_a_worker(cell(TRITON + source)["run"], "torch") == [3, 6, 9]


@pytest.mark.slow
def test_an_operator_and_a_function_of_an_extension(tmp_path):
    extension = pytest.importorskip("torch.utils.cpp_extension")
    source = """
    #include <torch/library.h>
    #include <pybind11/pybind11.h>
    TORCH_LIBRARY(of_an_extension, m) { m.def("doubled", [](int64_t n) { return 2 * n; }); }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("tripled", [](int n) { return 3 * n; }); }
    """
    built = extension.load_inline(
        "built_inline", source, build_directory=str(tmp_path), no_implicit_headers=True
    )
    script = cell("import torch\nkernel = lambda: torch.ops.of_an_extension.doubled(4)")
    assert in_a_worker(script["kernel"], "torch") == 8
    assert in_a_worker(lambda: built.tripled(4), "torch") == 12
    tripled = built.tripled
    assert in_a_worker(lambda: tripled(5), "torch") == 15
