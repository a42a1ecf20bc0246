"""A `check` inside a test or fixture takes the run's settings, and cannot fail unseen."""

import pytest

import diffcheck
from diffcheck import plugin
from diffcheck.report.report import looks_at
from diffcheck.settings import BUDGETS, load_settings


@pytest.mark.parametrize("name", ["passed", "failures", "faults", "results", "exit_status"])
def test_reading_a_verdict_is_a_look_and_printing_is_none(name):
    report = diffcheck.Report([])
    assert (str(report), looks_at(report)) == ("nothing was checked", 0)
    getattr(report, name)
    assert looks_at(report)


def test_a_check_that_did_not_pass_fails_the_test_that_ignores_it(inner):
    inner.write("""
        import unittest

        def test_ignored(): check("wrong")
        def test_printed(): print(check("wrong"))
        def test_inconclusive(): check("starved")
        def test_expected(): assert not check("wrong")
        def test_right(): check("right")

        @pytest.mark.xfail(strict=True)
        def test_marked(): check("wrong")

        class TestOld(unittest.TestCase):
            def test_ignored(self): check("wrong")
    """)
    assert inner.run() == 1
    assert inner.outcomes == {
        **dict.fromkeys(["test_ignored", "test_printed", "test_inconclusive"], "failed"),
        **dict.fromkeys(["test_expected", "test_right"], "passed"),
        "test_marked": "xfailed",
        "TestOld::test_ignored": "failed",
    }
    assert "nothing looked at its report" in inner.printed


def test_a_fixtures_check_may_be_looked_at_while_the_fixture_lasts(inner):
    inner.write("""
        @pytest.fixture
        def own(): return check("wrong")

        @pytest.fixture
        def late():
            yield
            check("wrong")

        @pytest.fixture(scope="module")
        def shared(): return check("wrong")

        @pytest.fixture(scope="module")
        def forgotten(): return check("wrong")

        def test_reads(own): assert own.failures
        def test_ignores(own): pass
        def test_late(late): pass
        def test_first(shared, forgotten): pass
        def test_second(shared): assert shared.failures
        def test_last(): pass
    """)
    inner.run()
    assert {name: word for name, word in inner.outcomes.items() if word != "passed"} == {
        "test_ignores": "failed",
        "test_late": "error",
        "test_last": "error",
    }


def test_a_calls_own_settings_come_before_flags_and_those_before_the_marker(inner):
    inner.write("""
        pytestmark = pytest.mark.diffcheck(seed=1, examples=11)

        @pytest.fixture
        def own(): return check("right")

        def test_it(own):
            check("right", seed=5, seconds=2)
            with diffcheck.Session(examples=7) as session:
                session.check("softmax", abs, dtypes="f32")
    """)
    assert inner.run("--diffcheck-seed=3", "--diffcheck-in-process") == 0
    seen = [(s.seed, s.examples, s.seconds, s.in_process, s.deadline) for s in inner.settings]
    assert seen == [(3, 11, None, True, None), (5, None, 2, True, None), (3, 7, None, True, None)]


def test_the_json_report_has_each_results_test(inner):
    inner.write("""
        @pytest.fixture(scope="module")
        def shared(): return check("b")

        def test_it(shared): check("a")

        @diffcheck.implementation("softmax", dtypes="f32")
        def c(x): return x
    """)
    assert inner.run("--diffcheck-json=report.json") == 0
    assert [result["test"] for result in inner.read("report.json")["results"]] == [
        {"id": f"test_own.py::{name}", "file": "test_own.py", "line": line}
        for name, line in [("test_it", 13), ("shared", 10), ("c[float32]", 15)]
    ]


def test_the_flag_offers_every_named_budget():
    assert tuple(BUDGETS) == plugin._BUDGETS


def test_the_tests_table_keeps_its_keys_and_holds_only_tables(project):
    project.write("pyproject.toml", '[tool.diffcheck.tests."a-b.py::test"]\nhead-dim = [8]\n')
    assert load_settings(project.folder).tests == {"a-b.py::test": {"head-dim": [8]}}
    project.write("pyproject.toml", "[tool.diffcheck.tests]\nn = 1\n")
    with pytest.raises(diffcheck.UsageError, match="tests must hold only tables"):
        load_settings(project.folder)


def test_a_suite_with_no_check_loads_next_to_nothing(project):
    test = """\
import sys
def test_it():
    print(*sorted(name for name in sys.modules if name.startswith(("diffcheck", "numpy"))))
"""
    project.write("test_other.py", test)
    project.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # another one may load numpy
    loaded = set(project.run("-m", "pytest", "-qs", "-p", "diffcheck").splitlines()[0].split())
    ours = "plugin", "plugin.checks", "session", "session.gate", "hypothesis_plugin"
    assert "diffcheck.plugin" in loaded
    assert loaded <= {"diffcheck", *(f"diffcheck.{name}" for name in ours)}
