"""Which function is checked when a declared kernel's name is bound again."""

import pytest

from diffcheck.declare.binding import as_called
from diffcheck.declare.implementation import DECLARED

DECLARATION = """
import diffcheck

@diffcheck.implementation("cumsum")
def scan(x):
    return x.cumsum(-1)

first = scan
"""


@pytest.mark.parametrize(
    ("later", "wraps"),
    [
        ("scan = (lambda f: lambda x: f(x))(scan)", True),
        ("def scan(x): return first(x)", True),
        ("def scan(x, inner=first): return inner(x)", True),
        ("def scan(x, block=4): return x", False),
        ("scan = 3", False),
    ],
)
def test_a_wrapper_is_checked_and_another_function_gets_a_note(later, wraps):
    namespace = {"__name__": "kernels"}
    exec(DECLARATION + later, namespace)
    called = as_called(namespace[DECLARED][0])
    assert called.kernel is namespace["scan" if wraps else "first"]
    assert bool(called.notes) != wraps
