"""A session runs checks with its own settings, and leaves no worker behind."""

import psutil
import pytest

import diffcheck
from tests.kernels import softmax

QUICK = {"state_dir": None, "examples": 12}


def test_its_settings_hold_where_a_check_gives_no_other():
    with diffcheck.Session(seed=3, **QUICK) as session:
        own = session.check("softmax", softmax, dtypes="f32").results[0]
        other = session.check("softmax", softmax, dtypes="f32", seed=4, examples=20).results[0]
    assert (own.seed, own.examples, other.seed, other.examples) == (3, 12, 4, 20)


def test_check_gives_what_a_session_does():
    def plain(report):
        return {k: v for k, v in report.results[0].to_json().items() if "seconds" not in k}

    with diffcheck.Session(**QUICK) as session:
        report = session.check("cumsum", softmax, dtypes="f32")
    assert report.failures
    assert plain(report) == plain(diffcheck.check("cumsum", softmax, dtypes="f32", **QUICK))


def test_closing_stops_the_worker_and_the_session_can_go_on(tmp_path):
    def kernel(x):
        (tmp_path / str(psutil.Process().pid)).touch()
        return softmax(x)

    session = diffcheck.Session(**QUICK)
    assert session.check("softmax", kernel).passed
    (pid,) = (int(file.name) for file in tmp_path.iterdir())  # one for all three dtypes
    assert psutil.pid_exists(pid)
    session.close()
    assert not psutil.pid_exists(pid)
    with session:
        assert session.check("softmax", kernel, dtypes="f32").passed


def test_an_unknown_setting_is_named():
    with pytest.raises(diffcheck.UsageError, match="Did you mean 'examples'"):
        diffcheck.Session(exmaples=3)
