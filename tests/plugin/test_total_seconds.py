"""One time budget is shared among a run's checks. The clock here moves only when it is told to."""

import time

import pytest

from diffcheck import Session
from diffcheck.declare.decorator import declare_all
from diffcheck.engine.search import Phase
from diffcheck.engine.share import in_parts, once_loaded
from diffcheck.engine.status import decide
from diffcheck.phases.drawn import drawn
from diffcheck.plugin.budget import later_turns
from diffcheck.results import Result
from diffcheck.run.deadline import OutOfBudget
from diffcheck.settings import Settings
from tests.fakes import fake_search
from tests.kernels import softmax

TOTAL = "--diffcheck-total-seconds=102"  # of which 2 are kept for the end
ENDLESS = """
import diffcheck, numpy as np, pytest

@pytest.mark.parametrize("number", range(4))
def test_it(number):
    def kernel(x):
        return np.cumsum(x, axis=-1)

    assert diffcheck.check("cumsum", kernel, dtypes="f32", examples=10**7)
"""


class Clock:
    now = 0.0

    def tick(self, seconds=1.0):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: own.now)
    own = Clock()
    return own


def deadlines(inner):
    return [round(settings.deadline) for settings in inner.settings]


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "soon"])
def test_a_bad_value_is_one_error(inner, text):
    assert inner.run(f"--diffcheck-total-seconds={text}") == 4
    assert inner.printed.count("must be a number of seconds above 0") == 1


def test_time_is_kept_for_each_check_that_the_code_shows(inner, clock):
    inner.write("""
        @pytest.fixture
        def own(): return check("right")

        def test_twice(): check("right"), check("right")
        def test_plain(): pass

        @pytest.mark.skip
        def test_skipped(): check("right")

        def test_by_fixture(own): pass

        @pytest.mark.diffcheck
        def test_marked(): pass

        @diffcheck.implementation("softmax", dtypes="f32")
        def declared(x): return x
    """)
    assert inner.run(TOTAL) == 0
    assert deadlines(inner) == [20, 20, 33, 100]


def test_collection_and_other_tests_count_against_it(inner, clock, monkeypatch):
    monkeypatch.setattr(time, "sleep", clock.tick)
    inner.write("""
        import time
        time.sleep(20)

        def test_first(): check("right")
        def test_plain(): time.sleep(80)
        def test_last(): check("right")
    """)
    inner.run(TOTAL)
    assert deadlines(inner) == [60, 100]


def test_a_check_that_no_code_shows_leaves_time_for_the_tests_beside_it(inner, clock):
    inner.write("""
        @pytest.mark.parametrize("call", [check] * 3)
        def test_it(call): call("right")
    """)
    inner.run(TOTAL)
    assert deadlines(inner) == [25, 50, 100]


def test_a_worker_keeps_time_for_the_checks_that_may_be_in_its_queue():
    waiting = dict.fromkeys(range(1, 9), 1)
    assert [later_turns(waiting, range(1, end), workers=4) for end in (2, 7)] == [2, 6]


def test_a_dtype_gets_what_the_one_before_it_left(clock):
    parts = in_parts(Settings(deadline=30), 3)
    assert next(parts).deadline == 10
    clock.tick(2)
    assert next(parts).deadline == 16


def test_a_slow_start_moves_the_cutoff_and_shrinking_fits_before_it(clock):
    clock.tick(6)
    settings = once_loaded(Settings(deadline=8, latest=50), started=0)
    assert (settings.deadline, settings.cutoff, settings.shrink_seconds) == (8, 14, 2)


@pytest.mark.parametrize(
    ("deadline", "examples", "cases", "status"),
    [(100, 30, 30, "passed"), (100, 500, 85, "passed"), (10, 500, 10, "inconclusive")],
)
def test_drawing_ends_at_its_count_or_in_its_share(clock, deadline, examples, cases, status):
    search, _ = fake_search(clock.tick, deadline=deadline, examples=examples)
    search.run_phases([Phase(drawn)])
    result = decide(Result("double", "kernel", "numpy", "cpu", "float32"), [search.coverage])
    assert (search.coverage.examples, result.status) == (cases, status)
    assert ("--diffcheck-total-seconds" in (result.reason or "")) == (status != "passed")
    assert result.cut_short == (cases < examples)


def search_until(deadline, kernel):
    (declared,) = declare_all("softmax", kernel, {}, {"dtypes": "f32"})
    settings = Settings(deadline=deadline, in_process=True, state_dir=None)
    with Session() as session:
        return session.search(declared, "float32", settings)


def test_with_no_time_left_nothing_is_loaded(clock):
    result = search_until(0, softmax)
    assert (result.status, result.examples) == ("inconclusive", 0)
    assert "--diffcheck-total-seconds" in result.reason


def test_a_fault_is_kept_when_the_time_ends_its_explanation(clock):
    result = search_until(3, lambda x: clock.tick() or -softmax(x))
    assert (result.status, result.failures[0].minimal, clock.now) == ("failed", False, 3)
    assert f"the check ended early: {OutOfBudget()}" in result.notes


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["load", "worksteal"])
def test_under_xdist_it_ends_checks_that_would_take_hours(project, mode):
    project.write("test_endless.py", ENDLESS)
    options = "--diffcheck-total-seconds=20", "--diffcheck-json=report.json"
    with project.start("-m", "pytest", "-n2", f"--dist={mode}", *options) as process:
        assert "= diffcheck =" in process.communicate(timeout=300)[0]
    assert all(result["cut_short"] for result in project.results().values())
