import tomllib

import pytest

from diffcheck.adopt.table import Table, heading, table_for
from diffcheck.errors import UsageError

TEST = "tests/test_norm.py::TestNorm::test_rms"


def table(entries, key=TEST):
    return table_for(TEST, {"n", "rows"}, {key: entries})


@pytest.mark.parametrize(
    "key",
    [
        TEST,
        "test_rms",
        "TestNorm::test_rms",
        "test_norm.py::TestNorm::test_rms",
        "tests/test_norm.py",
        "tests/test_norm.py::TestNorm",
        "*::test_r*",
    ],
)
def test_a_key_is_an_id_a_name_or_a_pattern(key):
    assert table({"own-values": True}, key) == Table(own_values=True)


@pytest.mark.parametrize("key", ["rms", "test_rm", "tests/test_no", "*::test_layer*"])
def test_the_table_of_another_test_is_not_read(key):
    assert table({"own-values": "malformed"}, key) == Table()


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        (8, [8]),
        ([64, 16], [16, 64]),
        ({"max": 3}, [1, 2, 3]),
        ({"min": 98}, [98, 99]),
        ({"multiple-of": 32}, [32, 64, 96]),
        ({"min": 17, "max": 64, "multiple_of": 16}, [32, 48, 64]),
    ],
)
def test_a_rule_allows_these_sizes_below_100(rule, allowed):
    sizes = table({"n": rule}).rules["n"].given({})
    assert [size for size in range(100) if size in sizes] == allowed


def test_each_switch_is_read():
    entries = {"own-switches": True, "own_tolerance": True, "not-searched": "slow"}
    assert table(entries) == Table(own_switches=True, own_tolerance=True, not_searched="slow")


def test_tables_add_up_and_the_later_one_wins():
    tables = {"*": {"n": [1], "rows": [2]}, "test_rms": {"n": [3]}}
    rules = table_for(TEST, {"n", "rows"}, tables).rules
    assert {name: list(rule.given({})) for name, rule in rules.items()} == {"n": [3], "rows": [2]}


def test_a_pattern_may_name_a_parameter_that_this_test_lacks():
    assert table({"heads": [1]}, "*") == Table()


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ({"row": [1]}, "size parameter 'row'.*rows"),
        ({"n": "even"}, "n must be a list of sizes"),
        ({"n": [0]}, "n must be a list of sizes"),
        ({"n": [True]}, "n must be a list of sizes"),
        ({"n": {"max": 1.5}}, "n must be a list of sizes"),
        ({"n": {"step": 2}}, "bound 'step'"),
        ({"n": {"min": 9, "max": 8}}, "empty"),
        ({"own-values": "yes"}, "own-values must be true or false"),
        ({"not-searched": True}, "not-searched must be a reason"),
    ],
)
def test_a_malformed_entry_is_refused_with_its_heading(entries, said):
    with pytest.raises(UsageError, match=said) as caught:
        table(entries)
    assert str(caught.value).startswith(f"pyproject.toml, {heading(TEST)}: ")


@pytest.mark.parametrize("test", [TEST, 'a "b"\\c.py::test_größe'])
def test_a_heading_is_toml(test):
    assert tomllib.loads(heading(test)) == {"tool": {"diffcheck": {"tests": {test: {}}}}}
