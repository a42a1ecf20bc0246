import pytest

from benchmarks.mutants.mutations import mutants
from benchmarks.mutants.trial import all_mutants, explanations, first_failure

SOURCE = '''
def count(limit):
    """A docstring is no statement to drop."""
    total = 0
    for i in range(limit):
        if i < limit:
            total = total + i
    return total
'''


def test_each_kind_of_change_is_made_in_one_place():
    def result(mutant):
        namespace = {}
        exec(mutant.source, namespace)
        return namespace["count"](4)

    assert [(m.kind, m.name, result(m)) for m in mutants("f.py", SOURCE)] == [
        ("constant", "f.py count: 0 -> 1", 7),
        ("off-by-one", "f.py count: range(limit) -> range(limit + 1)", 6),
        ("off-by-one", "f.py count: range(limit) -> range(limit - 1)", 3),
        ("comparison", "f.py count: i < limit -> i <= limit", 6),
        ("dropped statement", "f.py count: total = total + i -> pass", 0),
    ]


@pytest.mark.slow
def test_every_explanation_names_a_mutant():
    assert set(explanations()) <= {mutant.name for mutant in all_mutants()}


@pytest.mark.slow
def test_a_dropped_carry_is_caught():
    (mutant,) = (m for m in all_mutants() if m.name.endswith("+= carry -> pass"))
    assert first_failure(mutant, seed=0) in ("value", "non-finite")
