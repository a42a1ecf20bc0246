"""A variation as text, and which failures count as the same."""

import pytest

from diffcheck.errors import UsageError
from diffcheck.faults import Fault, Kind
from diffcheck.vary.variation import Ending, Trial, Variation


@pytest.mark.parametrize(
    "variation",
    [
        Variation(),
        Variation("4-True", {"shape": (1, 2), "eps": 1e-6}, {0: "times 100"}, 7, dirty=True),
        Variation(changes={"mode": "it's"}, layouts={"x": "stepped"}),
        Variation(changes={"mode": 'a "b" \\'}, tuning={"kernel": ("BLOCK=16",)}),
    ],
)
def test_a_variation_is_read_back_from_its_text(variation):
    assert Variation.parse(str(variation)) == variation


def test_its_text_fits_in_single_quotes():
    assert str(Variation(changes={"n": 3})) == '{"changes": {"n": 3}}'


@pytest.mark.parametrize("text", ["", '{"seed": 1', "[1]", '{"sead": 1}', '{"seed": "1"}', "f()"])
def test_other_text_is_wrong_use(text):
    with pytest.raises(UsageError, match="is no case"):
        Variation.parse(text)


def test_a_row_with_any_config_is_the_users_own():
    assert Variation("row", tuning={"kernel": ("BLOCK=16",)}).is_own
    others = {"changes": {"n": 1}, "draws": {0: "zeros"}, "seed": 1, "dirty": True}
    assert not any(Variation(**{name: part}).is_own for name, part in others.items())


def failed(kind, *wrong):
    return Trial(Ending.FAILED, fault=Fault(kind, ""), wrong=wrong)


def test_wrong_numbers_are_one_fault_if_they_share_an_output():
    first = failed(Kind.VALUE, "out", "grad_x")
    assert failed(Kind.UNWRITTEN, "out").fails_as(first)
    assert not failed(Kind.VALUE, "grad_w").fails_as(first)
    assert not failed(Kind.CRASH, "out").fails_as(first)
    assert not Trial(Ending.PASSED).fails_as(Trial(Ending.PASSED))
