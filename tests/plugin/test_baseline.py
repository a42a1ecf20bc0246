"""Listed faults are xfail, new ones fail, and an update changes only what the run has shown."""

import json

import pytest

from diffcheck.errors import UsageError
from diffcheck.faults import Kind, Trigger
from diffcheck.plugin import baseline_file
from diffcheck.plugin.baseline_file import Entry
from diffcheck.plugin.matching import covers, entry_for
from diffcheck.results import Failure, Status

GATE = "--diffcheck-baseline=baseline.json"
UPDATE = (GATE, "--diffcheck-update-baseline")
TESTS = """
    def test_raises(): check("a").raise_for_failures()
    def test_asserts(): assert check("b")
    def test_ignores(): check("c")

    @diffcheck.implementation("softmax", dtypes="f32")
    def d(x): return x
"""
VERSION_1 = """\
{
  "version": 1,
  "faults": [
    {"test": "a.py::k[float32]", "kind": "value", "trigger": ["shape"], "elements": 41},
    {"test": "a.py::test", "check": "f / g / float16", "kind": "exception", "exception": "E"},
    {"test": "b.py::test", "kind": "value", "compared": ["close(a, b)"]}
  ]
}
"""
ZOO = """
import diffcheck, pytest
from benchmarks.zoo.catalogue import ENTRIES

@pytest.mark.parametrize(
    "name",
    ["softmax.tail_overlaps_32", "softmax.assumes_contiguous", "cumsum.empty_grid_launched"],
)
def test_zoo(name):
    own = ENTRIES[name]
    assert diffcheck.check(own.operator, own.kernel(), dtypes="f32", state_dir=None, **own.options)
"""


def failure(kind="value", message="", elements=41, trigger=("shape",), **fields):
    triggers = list(map(Trigger, trigger))
    return Failure(Kind(kind), message, {}, elements, None, trigger=triggers, **fields)


@pytest.mark.parametrize(
    ("listed", "found", "is_same"),
    [
        (failure(), failure("non-finite", elements=60), True),
        (failure(), failure("out-of-bounds", hints=["it reads memory outside its inputs"]), True),
        (failure(), failure("out-of-bounds"), False),
        (failure(), failure(elements=7), False),
        (failure(), failure(trigger=["layout"]), False),
        (failure(), failure(trigger=[]), False),
        (failure(trigger=["values"]), failure(trigger=["scalar", "extreme"]), True),
        (failure(trigger=["values"]), failure(trigger=["shape", "values"]), False),
        (failure(), failure(trigger=[], elements=9000, minimal=False), True),
        (failure("precision"), failure(), False),
        (failure("precision"), failure(trigger=[], minimal=False), True),
        (failure("exception", "raised A: 1"), failure("exception", "raised A: 2"), True),
        (failure("exception", "raised A: 1"), failure("exception", "raised B: 1"), False),
        (failure(compared=["a", "b"]), failure("precision", trigger=[], compared=["b", "c"]), True),
        (failure(compared=["a"]), failure(compared=["b"]), False),
        (failure(compared=["a"]), failure("crash", compared=["a"]), False),
        (failure(compared=["a"]), failure(), False),
    ],
)
def test_which_failures_an_entry_covers(listed, found, is_same):
    assert covers(entry_for(listed, "test", None), found) == is_same


@pytest.mark.parametrize("text", [VERSION_1, "\ufeff" + VERSION_1.replace("\n", "\r\n")])
def test_a_file_of_version_1_opens_and_is_written_back_alike(tmp_path, text):
    (path := tmp_path / "baseline.json").write_bytes(text.encode())
    entries = baseline_file.read(path)
    assert Entry("a.py::k[float32]", "value", trigger=("shape",), elements=41) in entries
    baseline_file.write(path, entries)
    assert path.read_text() == VERSION_1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "is empty"),
        (b"\xff\xfe{", "not UTF-8"),
        (b"{\n<<<<<<< ours\n", "merge conflict at line 2"),
        (b'{"version": 1,', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "must be an object"),
        ({"version": 2}, "has version 2"),
        ({"version": True}, "has version True"),
        ({"faults": {}}, 'a list of "faults"'),
        ({"faults": [3]}, "fault 1 must be an object"),
        ({"faults": [{"test": "t"}]}, 'needs a "kind"'),
        ({"faults": [{"test": "t", "kind": "value", "compared": [[]]}]}, "a list of strings"),
        ({"faults": [{"test": "t", "kind": "value", "triger": []}]}, "has the key 'triger'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_is_one_error(tmp_path, content, message):
    if isinstance(content, dict):
        content = json.dumps({"version": 1, "faults": []} | content).encode()
    (path := tmp_path / "baseline.json").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        baseline_file.read(path)


def test_a_bad_baseline_stops_the_run_and_is_not_overwritten(inner):
    inner.write(TESTS)
    assert (inner.run(GATE), "does not exist" in inner.printed) == (4, True)
    assert (inner.run(UPDATE[1]), "--diffcheck-baseline FILE" in inner.printed) == (4, True)
    (path := inner.folder / "baseline.json").write_text("{")
    assert (inner.run(*UPDATE), inner.outcomes, path.read_text()) == (4, {}, "{")


@pytest.fixture
def recorded(inner):
    inner.write(TESTS)
    inner.finds = {name: {} for name in "abcd"}
    assert inner.run(*UPDATE) == 0
    return inner


def listed(inner):
    return [entry["test"].partition("::")[2] for entry in inner.read("baseline.json")["faults"]]


def test_listed_faults_are_xfail_and_new_ones_fail(recorded, monkeypatch):
    recorded.write("\n\n" + TESTS)
    (elsewhere := recorded.folder / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert recorded.run("--diffcheck-baseline=../baseline.json", "--rootdir=.", "..") == 0
    assert list(recorded.outcomes.values()) == ["xfailed"] * 4
    monkeypatch.chdir(recorded.folder)
    recorded.finds = {name: {"kind": Kind.CRASH} for name in "abcd"}
    assert recorded.run(GATE) == 1
    assert list(recorded.outcomes.values()) == ["failed"] * 4


def test_only_a_check_that_came_to_a_verdict_is_fixed(recorded):
    recorded.finds = {"b": Status.INCONCLUSIVE, "d": Status.SKIPPED}
    recorded.run(GATE, "-k", "not ignores")
    fixed = [line for line in recorded.printed.splitlines() if line.startswith("fixed: ")]
    assert fixed == ["fixed: test_own.py::test_raises: value (softmax / a / float32, shape)"]
    assert len(listed(recorded)) == 4
    recorded.run(*UPDATE, "-k", "not ignores")
    assert listed(recorded) == ["d[float32]", "test_asserts", "test_ignores"]


def test_a_listed_fault_hides_nothing_that_follows_it_in_its_test(inner):
    tests = 'def test_it():\n    assert check("wrong")\n'
    inner.write(tests)
    assert inner.run(*UPDATE) == 0
    for more in ('    assert check("wrong")', "    assert 1 == 2"):
        inner.write(tests + more)
        assert inner.run(GATE) == 1


def test_a_fault_that_its_test_expects_is_not_recorded(inner):
    inner.write('def test_it(): assert check("wrong").failures')
    assert (inner.run(*UPDATE), listed(inner)) == (1, [])
    assert "they were not recorded" in inner.printed


def test_a_shared_fixtures_fault_is_listed_whichever_test_asks_first(inner):
    inner.write("""
        @pytest.fixture(scope="module")
        def shared(): return check("wrong")

        def test_first(shared): assert shared
        def test_second(shared): assert shared
    """)
    assert (inner.run(*UPDATE), listed(inner)) == (0, ["shared"])
    assert (inner.run(GATE, "-k", "second"), inner.outcomes) == (0, {"test_second": "xfailed"})


@pytest.mark.slow
def test_real_faults_stay_listed_at_other_seeds_and_under_xdist(project, checkout):
    project.environment["PYTHONPATH"] = str(checkout)
    project.write("test_zoo.py", ZOO)
    project.write_kernels("test_kernels.py")
    usual = "-m", "pytest", "--diffcheck-budget=quick"
    assert "4 xfailed" in project.run(*usual, *UPDATE, "-n2")
    for seed in (1, 2):
        printed = project.run(*usual, GATE, f"--diffcheck-seed={seed}")
        assert "4 xfailed" in printed and "fixed: " not in printed
