"""Each fault of the zoo is real: its witness goes wrong with the switch on, and only then."""

from collections import Counter

import numpy as np
import pytest

import diffcheck
from benchmarks.zoo.catalogue import CORRECT, FAULTY, OPERATORS
from benchmarks.zoo.direct import arrays_of, as_tuple, call, reference
from benchmarks.zoo.faulty.fault import Cause
from benchmarks.zoo.memory import window


def complaint(fault, kernel, dtype):
    """What is wrong with the kernel on the fault's witness, or None."""
    *primers, args = fault.witness_calls(dtype)
    original = fault.witness_calls(dtype)[-1]
    like = reference(fault.operator, original)[0]
    for primer in primers:
        call(kernel, primer, like)
    try:
        result = call(kernel, args, like, "inplace" in fault.options)
    except RuntimeError:
        return "exception"
    pairs = zip(arrays_of(args), arrays_of(original), strict=True)
    if any(after.tobytes() != before.tobytes() for after, before in pairs):
        return "input mutated"
    if "store" in fault.switch and not np.isnan(window(result, result.size, 1)[0]):
        return "stray write"
    contract = {key: value for key, value in fault.options.items() if key == "nonfinite"}
    try:
        diffcheck.assert_matches(fault.operator, original, result, **contract)
    except AssertionError as error:
        return str(error)
    # Needs no oracle, so it also proves a fault in a range that the oracle leaves unjudged.
    if np.any(np.isnan(as_tuple(result)[0]) & np.isfinite(like)):
        return "NaN where the spec is finite"
    return None


@pytest.mark.parametrize("fault", FAULTY, ids=lambda fault: fault.name)
def test_witness_shows_the_fault(fault):
    for dtype in fault.dtypes:
        assert complaint(fault, fault.kernel(), dtype), dtype
        assert complaint(fault, fault.repaired(), dtype) is None, dtype


def test_zoo_covers_every_operator_and_cause():
    assert {fault.operator for fault in FAULTY} == set(OPERATORS)
    assert {entry.operator for entry in CORRECT} == set(OPERATORS)
    assert {fault.cause for fault in FAULTY} == set(Cause)


def test_names_are_unique():
    counts = Counter(entry.name for entry in [*FAULTY, *CORRECT])
    assert [name for name, count in counts.items() if count > 1] == []
