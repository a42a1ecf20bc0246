"""Under GitHub Actions each new failure is an annotation, and nothing else is a command."""

import re

import pytest

from diffcheck.faults import Kind
from diffcheck.plugin.github import annotation
from diffcheck.results import Failure, Result

HOSTILE = "100%\n::warning::one\r  ::add-mask::two ##[error]three"


@pytest.fixture
def on_github(inner, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(inner.folder.parent))
    monkeypatch.setenv("CI", "true")  # pytest's short summary then has whole messages
    return inner


def commands(printed):
    return [line for line in printed.splitlines() if re.search(r"^\s*::|##\[", line)]


def test_only_new_failures_are_commands(on_github):
    on_github.write("""
        def test_raises(): check("wrong").raise_for_failures()
        def test_ignores(): check("wrong")
        def test_expects(): assert check("wrong").failures
    """)
    on_github.finds["wrong"] = {"message": HOSTILE, "detail": HOSTILE}
    on_github.run("-rA")
    start = f"::error file={on_github.folder.name}/test_own.py"
    assert [line.partition(",title=")[0] for line in commands(on_github.printed)] == [
        f"{start},line=10",
        f"{start},line=11",
    ]
    update = "--diffcheck-baseline=baseline.json", "--diffcheck-update-baseline"
    assert on_github.run("-rA", "-k", "not expects", *update) == 0
    assert commands(on_github.printed) == []


def test_elsewhere_there_is_no_annotation(inner):
    inner.write('def test_it(): check("wrong")')
    assert (inner.run(), commands(inner.printed)) == (1, [])


def test_an_annotation_is_at_the_comparison_and_escaped(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    failure = Failure(Kind.VALUE, "5%\nmore", {}, 1, None, file="a,b.py", line=7, hints=["c"])
    result = Result(
        "f", "g", "numpy", "cpu", "float32", test={"id": "t::u", "file": "t", "line": 1}
    )
    assert annotation(result, failure, tmp_path / "sub") == (
        "::error file=sub/a%2Cb.py,line=7,title=diffcheck%3A value in t%3A%3Au"
        "::FAILED f / g (numpy) / float32: wrong value%0A  what     5%25%0Amore%0A"
        "  at       a,b.py:7%0A  cause    c"
    )
