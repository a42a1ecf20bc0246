"""A digest changes with all that a function computes with, and with nothing else."""

import threading

import numpy as np
import pytest

from diffcheck.run.content import digest_of

SOURCE = """
import functools, numpy as np
SCALE, TABLE, OTHER = 2.0, np.ones(3), 5

class Shift:
    by = 1
    def of(self, x): return x + self.by

def helper(x, power=2): return x ** power

cached = functools.lru_cache(lambda: 7)
shift = Shift()

def made(offset):
    def reference(x): return shift.of(helper(x)) * SCALE * TABLE[0] + offset + cached()
    return reference

reference = made(3)

def kernel(x): return x * OTHER
"""


def digest(source):
    namespace = {"__name__": "typed_in"}
    exec(source, namespace)
    return digest_of(namespace["reference"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ offset", "- offset"),
        ("x ** power", "x * power"),
        ("power=2", "power=3"),
        ("= 2.0,", "= 2,"),
        ("np.ones(3)", "np.ones(3, 'f4')"),
        ("np.ones(3)", "np.zeros(3)"),
        ("by = 1", "by = 2"),
        ("shift = Shift()", "shift = Shift(); shift.by = 2"),
        ("made(3)", "made(4)"),
        ("lambda: 7", "lambda: 8"),
    ],
)
def test_it_changes_with_a_helper_or_a_value(old, new):
    before, after = digest(SOURCE), digest(SOURCE.replace(old, new))
    assert before and after and before != after


@pytest.mark.parametrize(
    ("old", "new"),
    [("x * OTHER", "x / OTHER"), ("3), 5", "3), 6"), ("\nclass", "\n# more\n\nclass")],
)
def test_it_stays_when_the_rest_of_the_file_changes(old, new):
    assert old in SOURCE and digest(SOURCE.replace(old, new)) == digest(SOURCE) is not None


@pytest.mark.parametrize("hidden", ["globals()['OTHER']", "eval('OTHER')", "__import__('os').n"])
def test_code_that_looks_names_up_as_it_runs_has_none(hidden):
    assert digest(SOURCE.replace("+ offset", f"+ {hidden}")) is None


def test_a_handle_has_none():
    assert digest_of(np.ones(2)) and digest_of([threading.Lock()]) is None
