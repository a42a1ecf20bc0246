"""Which exceptions are a kernel's stated limits, and which are failures."""

import math

import numpy as np
import pytest

import diffcheck
from diffcheck.run.exceptions import is_mistake


def check(kernel, **options):
    example = (np.random.default_rng(0).standard_normal((4, 8), "f"),)
    options = {"examples": 40, "shrink_seconds": 0.1, "state_dir": None} | options
    return diffcheck.check(double, kernel, example=example, stop_at_first=True, **options)


def double(x):
    return x + x


def refuse(error):
    raise error


def insist(condition):
    assert condition


def translate():
    try:
        return {}[48]
    except KeyError:
        raise ValueError("no kernel for that head size") from None


def clean_up():
    try:
        return [][0]
    except IndexError as error:
        raise error


def unpack():
    rows, columns = (1, 2, 3)
    return rows, columns


def caught(function):
    with pytest.raises(Exception) as raised:
        function()
    return raised.value


@pytest.mark.parametrize(
    "function",
    [
        lambda: missing,  # noqa: F821
        lambda: {}[48],
        lambda: np.ones(3)[3],
        lambda: 1 // 0,
        lambda: np.ones(3).numel(),
        lambda: np.no_such_function,
        lambda: range(1.5),
        lambda: math.log2(0),
        clean_up,
        unpack,
    ],
)
def test_pythons_own_errors_are_mistakes(function):
    assert is_mistake(caught(function))


@pytest.mark.parametrize(
    "function",
    [
        lambda: refuse(TypeError("needs float16")),
        lambda: refuse(IndexError("too long")),
        lambda: insist(False),
        lambda: np.ones(3).reshape(2, -1),
        lambda: np.ones(3).sum(axis=2),
        translate,
    ],
)
def test_a_raise_or_a_librarys_check_is_meant(function):
    assert not is_mistake(caught(function))


def test_autograds_errors_are_mistakes_and_torchs_checks_are_not():
    torch = pytest.importorskip("torch", reason="needs torch")
    y = torch.ones(3, requires_grad=True).exp()
    assert is_mistake(caught(y.add_(1).sum().backward))
    assert is_mistake(caught(lambda: torch.nn.ReLU().weight))
    assert not is_mistake(caught(lambda: torch.ones(3).view(2, -1)))


def looks_up_a_tile(x):
    return x * {False: 2}[x.shape[1] > 16]


def refuses_long_rows(x):
    if x.shape[1] > 16:
        raise KeyError("no tile for rows this long")
    return x * 2


def test_an_error_away_from_the_example_fails_unless_it_is_raised():
    (failure,) = check(looks_up_a_tile).failures
    assert (failure.kind, failure.shapes["x"][1] > 16) == ("exception", True)
    assert check(refuses_long_rows).passed


CALLS, WORKSPACE = [], []


def raises_now_and_then(x):
    CALLS.append(None)
    if len(CALLS) % 7 == 0:
        raise RuntimeError("the queue is full")
    return x * 2


def keeps_its_first_workspace(x):
    if not WORKSPACE:
        WORKSPACE.append(np.empty(x.size, x.dtype))
    return np.multiply(x, 2, out=WORKSPACE[0].reshape(x.shape)).copy()


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [raises_now_and_then, keeps_its_first_workspace])
def test_a_refusal_that_does_not_repeat_is_a_failure(kernel):
    (failure,) = check(kernel).failures
    assert "raised" in failure.message


def unpacks_two_axes(x):
    rows, length = x.shape
    return x.reshape(rows, length) * 2


def test_a_rank_that_nobody_claimed_may_be_refused_by_unpacking():
    from diffcheck.declare.implementation import Implementation
    from diffcheck.executor.refusals import Refusals
    from diffcheck.faults import Fault, Kind
    from diffcheck.generate.case import Case
    from diffcheck.model.problem import Problem
    from diffcheck.run.guarded_call import Outcome

    declared = Implementation("softmax", unpacks_two_axes, {})
    refusals = Refusals(Problem.of(declared), declared, lambda: None, set())

    def is_limit(cause, sizes):
        fault = Fault(Kind.EXCEPTION, f"raised {cause}", cause, mistake=True)
        case = Case("softmax", "float32", sizes, {})
        return refusals.is_limit(fault, case, lambda: Outcome([], fault))

    deep = {"batch.0": 2, "batch.1": 2, "n": 3}
    assert is_limit("ValueError", deep)
    assert not is_limit("NameError", deep)
    assert not is_limit("ValueError", {"batch": 2, "n": 3})
