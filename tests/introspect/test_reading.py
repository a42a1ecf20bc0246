"""Reading a kernel's code runs, advances and changes nothing."""

import ast
import collections
import contextlib
import functools
import importlib.util
import itertools
import sys
import types

import pytest

from diffcheck.introspect.constants import Constants
from diffcheck.introspect.static_evaluation import static_value
from diffcheck.introspect.tracing import Tracer
from diffcheck.run import transport
from diffcheck.run.caller_state import CallerState
from diffcheck.run.fingerprints import fingerprint

RAN = []
SPECIAL = "getattribute getitem iter next len index int bool repr call contains eq".split()  # noqa: SIM905


def spy(base, *arguments):
    """An object of that type which notes each of its methods that is called."""

    def noting(name):
        def method(self, *_):
            RAN.append(name)
            raise AttributeError(name)

        return method

    methods = {f"__{name}__": noting(name) for name in SPECIAL}
    methods |= {name: property(noting(name)) for name in ("size", "dtype", "shape", "__class__")}
    return type("Spy", (base,), methods | {"__hash__": noting("hash")})(*arguments)


def numbers():
    RAN.append("generator")
    yield 1


HOSTILE = {
    "object": lambda: spy(object),
    "list": lambda: spy(list, [1]),
    "tuple": lambda: spy(tuple, [1]),
    "dict": lambda: spy(dict, {1: 2}),
    "int": lambda: spy(int, 7),
    "module": lambda: spy(types.ModuleType, "lazy"),
    "proxy": lambda: types.MappingProxyType(spy(dict, {1: 2})),
    "generator": numbers,
    "map": lambda: map(RAN.append, range(9)),
    "defaultdict": lambda: collections.defaultdict(lambda: RAN.append("default")),
}
EXPRESSIONS = ["next(it)", "it[0]", "it.size", "len(it)", "1 in it", "it(1)", "max(it)", "it > 1"]
EXPRESSIONS += ["[1, 2][it]", "table.get(it)", "table[it]", "[x for x in it]", "it.get(0)"]

held = None


def uses_a_global(x):
    if x is None and next(held) > held.size:
        return held[0]
    return x


@pytest.mark.parametrize("make", HOSTILE.values(), ids=HOSTILE)
def test_no_method_of_a_value_is_called(make):
    global held
    held = value = make()
    RAN.clear()
    try:
        for text in EXPRESSIONS:
            with contextlib.suppress(Exception):
                static_value(ast.parse(text, mode="eval").body, {"it": value, "table": {1: 2}})
        for kernel in (uses_a_global, functools.partial(uses_a_global, [value])):
            Constants(kernel)
            assert CallerState(kernel, transport.Home.of(kernel)).fingerprints
        with Tracer(uses_a_global).following():
            uses_a_global(1)
    finally:
        held = None
    assert RAN == []


def test_an_endless_iterator_stays_where_it_is():
    counter = itertools.count(3)
    with pytest.raises(Exception):  # noqa: B017
        static_value(ast.parse("next(counter)", mode="eval").body, {"counter": counter})
    assert fingerprint(counter) != fingerprint(itertools.count(4))
    assert next(counter) == 3


def test_a_lazy_module_is_not_loaded(tmp_path, monkeypatch):
    (file := tmp_path / "loaded_lazily.py").write_text("raise SystemExit('it was loaded')")
    spec = importlib.util.spec_from_file_location(file.stem, file)
    spec.loader = importlib.util.LazyLoader(spec.loader)
    lazy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(lazy)
    monkeypatch.setitem(sys.modules, file.stem, lazy)
    kernel = lambda x: x or lazy.slow(96)  # noqa: E731
    assert 96 in Constants(kernel).integers
    assert transport.pack(kernel, None).pickled
    assert file.stem in transport.Context.here({}).modules


def squares(n):
    for _ in range(64):
        n = n * n
    return n


def loops(n):
    for _ in range(64):
        for _ in range(64):
            for _ in range(64):
                n = loops(n) if n < 0 else n + 1
    return n


@pytest.mark.parametrize("helper", [squares, loops])
def test_endless_arithmetic_is_given_up(helper):
    with pytest.raises(Exception, match=r"^$"):
        static_value(ast.parse("helper(3)", mode="eval").body, {"helper": helper})


def test_a_huge_nest_of_containers_has_a_fingerprint():
    nest = [[[[0] * 5000] * 5000] * 5000] * 5000
    assert fingerprint(nest) != fingerprint(nest[1:])


def test_small_integers_and_slices_are_constants():
    def kernel(x):
        return [x[:48, start] for start in range(0, x.shape[1], 96)], x[24:]

    assert Constants(kernel).integers == {24, 48, 96}


def test_an_error_in_reading_the_code_is_not_raised_in_the_kernel(monkeypatch):
    def kernel():
        return 7

    monkeypatch.setattr(Tracer, "_read", lambda self, code: 1 / 0)
    with Tracer(kernel).following() as trace:
        result = kernel()
    assert result == 7 and not trace().whole
