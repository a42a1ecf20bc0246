"""A kernel that is given its output buffer."""

import numpy as np

import diffcheck

QUICK = {"examples": 20, "shrink_seconds": 0.1, "state_dir": None, "stop_at_first": True}


def check_cumsum(kernel):
    return diffcheck.check("cumsum", kernel, dtypes=["float32"], in_process=True, **QUICK)


def test_what_is_returned_is_judged_beside_out():
    def returns_its_input(x, out):
        np.cumsum(x, -1, out=out)
        return x.copy()

    (failure,) = check_cumsum(returns_its_input).failures
    assert "in what it returns" in failure.message


def test_it_may_return_another_right_answer_or_something_else():
    def rounds_otherwise(x, out):
        np.cumsum(x, -1, out=out)
        return np.cumsum(x, -1, dtype=float).astype(x.dtype)

    def returns_a_copy_too(x, out):
        return x.copy(), np.cumsum(x, -1, out=out)

    assert check_cumsum(rounds_otherwise).passed
    assert check_cumsum(returns_a_copy_too).passed
