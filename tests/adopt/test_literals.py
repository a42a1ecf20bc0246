"""Which of the numbers in a test's body are sizes that are free to change."""

import runpy
import textwrap

import pytest

from diffcheck.adopt.literals import opened, sizes_in

AROUND = """
SCALE = 2 ** -(1 + 2)
def scaled(x): return x * SCALE
TILE = 64
def first_tile(x): return x[:, :TILE]
def offsets(): return [0, 7, 64]
"""


@pytest.fixture
def loaded(tmp_path):
    def load(source):
        (path := tmp_path / "sample.py").write_text(textwrap.dedent(source))
        return runpy.run_path(str(path))

    return load


@pytest.mark.parametrize(
    ("rest", "least"),
    [
        ("", {"B": 1, "T": 1}),
        ("manual_seed(64); close(x, y, atol=32, eps=0.125); ignore = -100", {"B": 1, "T": 1}),
        ("x[:, 41:] = 0", {"B": 1, "T": 42}),
        ("x[:, 63] = 0", {"B": 1}),
        ("x[:, :32] = 0", {"B": 1}),
        ("x.view(320)", {}),
        ("scale = 0.125", {"B": 1}),
        ("offsets = tensor([0, 7, 64])", {"B": 1}),
        ("lengths = tensor([23, 41])", {"B": 1}),
        ("lengths = tensor([7, 9, 7, 9, 7])", {"T": 10}),
        ("scaled(x)", {"B": 1}),
        ("first_tile(x)", {"B": 1, "T": 1}),
        ("launch(x, TILE)", {"B": 1}),
        ("T = T + 1", {"B": 1}),
        ("kernel[(B,)](x)", {}),
    ],
)
def test_a_size_that_another_number_may_depend_on_is_held(loaded, rest, least):
    test = loaded(f"{AROUND}def test():\n B, T = 5, 64\n x = torch.randn(B, T)\n {rest}")["test"]
    assert {name: each.allowed[0] for name, each in sizes_in(test).items()} == least


def test_a_size_stays_within_a_block_but_not_within_any_number(loaded):
    test = loaded("def test():\n n = 50\n launch(randn(n) * 77, block=128)")["test"]
    assert sizes_in(test)["n"].allowed == range(1, 129)


def test_a_fixture_may_hold_offsets(loaded):
    test = loaded(f"{AROUND}def test(offsets):\n B, T = 5, 64\n randn(B, T)")["test"]
    assert sizes_in(test).keys() == {"B"}


def test_only_what_goes_into_a_shape_is_a_size(loaded):
    source = """
    def test():
        rows = 11
        width = 13
        high, fill, step = 17, 19, 1
        tokens = rows * 2
        torch.randint(0, high, (tokens, step))
        torch.full((width,), fill)
    """
    assert sizes_in(loaded(source)["test"]).keys() == {"rows", "width"}


def test_a_function_without_source_has_none():
    assert sizes_in(eval("lambda: 3")) == sizes_in(print) == {}


def test_a_decorated_method_runs_with_other_sizes_and_then_its_own(loaded):
    source = """
    import functools
    from numpy import zeros

    def wrapped(function):
        return functools.wraps(function)(lambda self: function(self))

    class Tests:
        @wrapped
        def test(self):
            rows, width = 7, 7
            return zeros((rows, width)).shape, super().__eq__(self)
    """
    test = loaded(source)["Tests"]().test
    changes = opened(test)
    changes["width"] = 9
    assert test() == ((7, 9), True)
    changes.clear()
    assert test() == ((7, 7), True)
