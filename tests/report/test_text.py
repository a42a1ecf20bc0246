"""What a report says first, and what it keeps for -v."""

import numpy as np
import pytest

import diffcheck
from diffcheck.faults import Kind, Trigger
from diffcheck.model.events import Progress
from diffcheck.report.advice import what_to_try
from diffcheck.report.failures import fault_text
from diffcheck.results import Failure
from tests.fakes import case_at, fake_search, of_type, run_cases
from tests.kernels import check, softmax, wrong_when


def labels(text):
    return [line[2:10].strip() for line in text.splitlines() if line[:2] == "  " and line[2] != " "]


def test_a_pass_is_three_lines_for_all_its_dtypes():
    report = check("softmax", softmax, dtypes=["float32", "float16"], examples=30, max_abs=50)
    assert str(report).startswith("PASSED softmax / softmax (numpy) / float32, float16\n")
    assert labels(str(report)) == ["covered", "catches", "assumed"]
    assert "finite values up to 50 in magnitude" in str(report)
    assert {"layouts", "outputs", "method"} <= set(labels(report.text(verbose=True)))


@pytest.mark.parametrize("factor, passes", [(0.1, True), (4, False)])
def test_the_error_that_a_pass_says_it_detects_is_detected(factor, passes):
    def kernel(x, error=0.0):
        return (np.tanh(x.astype(float)) * (1 + error)).astype(x.dtype)

    options = {"example": np.linspace(-2, 2, 24, dtype="f").reshape(3, 8), "examples": 20}
    (result,) = check(np.tanh, kernel, **options).results
    error = factor * result.coverage["outputs"]["out"]["detects"]
    assert (
        check(np.tanh, lambda x: kernel(x, error), **options, stop_at_first=True).passed == passes
    )


def test_a_failure_leads_with_what_is_wrong_on_what_input_and_what_to_try(tmp_path):
    kernel = wrong_when(lambda x: x.shape[-1] > 200)
    report = check("softmax", kernel, state_dir=tmp_path, stop_at_first=True)
    assert labels(str(report)) == ["what", "input", "shrunk", "but", "try", "rerun"]
    assert not report.passed
    assert "it passes at n=200" in str(report) and "last tile" in str(report)
    assert labels(report.text(verbose=True))[6:] == ["keep", "where", "trigger", "method"]


def test_an_inferred_dimension_is_called_by_its_array_and_axis():
    def kernel(x):
        return np.tanh(x) + (x.shape[1] > 40)

    report = check(lambda x: np.tanh(x), kernel, example=np.zeros((3, 8), "f"), examples=30)
    assert not report.passed and "it passes at x.shape[1]=40" in str(report)
    assert 'dims={"x_1": range(1, 41)}\n  (x_1 is x.shape[1])' in str(report)


def test_many_kernels_make_a_table_unless_all_is_asked_for():
    (result,) = check("softmax", softmax, examples=5).results
    copies = [diffcheck.Result.from_json(result.to_json() | {"operator": name}) for name in "abcd"]
    report = diffcheck.Report(copies)
    assert (str(report).count("PASSED"), report.text(verbose=True).count("PASSED")) == (0, 4)
    assert str(report).count("numpy    passed") == 4


@pytest.mark.parametrize(
    "fields, words",
    [
        ({}, "compare its formula"),
        ({"depends": ["passes at n=1"]}, "compare its formula"),
        ({"depends": ["passes at n=16"]}, "last tile"),
        ({"trigger": [Trigger.SHAPE, Trigger.LAYOUT]}, "strides"),
        ({"trigger": [Trigger.EXTREME]}, "max_abs"),
        ({"trigger": [Trigger.EXTREME], "inputs": ["x: float32[2] = 0, -inf"]}, "inf - inf"),
        ({"hints": ["it is TF32"]}, None),
    ],
)
def test_what_to_try_follows_from_what_the_input_needs(fields, words):
    failure = Failure(Kind.VALUE, "out is 1", {}, 1, 50.0, **fields)
    advice = " ".join(what_to_try(failure, takes_options=True))
    assert words in advice if words else not advice
    assert "declare" not in " ".join(what_to_try(failure, takes_options=False))


def test_the_words_for_a_kind_have_its_name_in_them():
    assert all(kind in fault_text(Failure(kind, "", {}, 1, None)) for kind in Kind)


def test_progress_never_passes_its_total():
    search, events = fake_search(examples=2)
    run_cases(search, *(case_at(1, n) for n in (1, 2, 3)))
    told = [event.text for event in of_type(events, Progress)]
    assert told == ["1 of 2 cases", "2 of 2 cases", "3 cases"]


def test_the_command_line_and_pytest_take_v(project, command_line, capsys):
    project.write_kernels("test_brief.py")
    for flag, shows in (("", False), ("-v", True)):
        assert command_line(f"run test_brief.py::short --stop-at-first --in-process {flag}") == 1
        assert ("diffcheck pin" in capsys.readouterr().out) == shows
    words = "-m", "pytest", "-k", "short", "--diffcheck-stop-at-first", "-v"
    assert "diffcheck pin" in project.run(*words, status=1)


@pytest.mark.slow
def test_a_long_summary_under_pytest_has_only_the_checks_that_failed_a_test(project):
    check = "diffcheck.check('cumsum', lambda x: {}, dtypes='f32', examples=5, in_process=True)"
    right, wrong = check.format("x.cumsum(-1)"), check.format("-x")
    tests = f"def test_many():\n    assert all({right} for _ in range(61))\n"
    project.write("test_many.py", f"import diffcheck\n{tests}def test_one():\n    assert {wrong}")
    summary = project.run("-m", "pytest", status=1).partition("= diffcheck =")[2]
    assert "FAILED: value" in summary and "61 checks failed no test" in summary
    assert "PASSED" not in summary


def test_cases_that_the_kernel_refused_are_not_passed_off_as_covered():
    def kernel(x):
        if x.shape[-1] % 5 == 0:
            raise diffcheck.Unsupported("no fives")
        return softmax(x)

    report = check("softmax", kernel, examples=40)
    assert report.passed
    assert f"of which the kernel refused {report.results[0].coverage['refused']}" in str(report)
