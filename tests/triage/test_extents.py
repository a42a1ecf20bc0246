"""The sizes of one axis at which a fault is taken to show."""

from diffcheck.triage.extents import Extent, measured


def test_a_fault_of_all_larger_sizes_takes_few_runs():
    tried = []
    extent = measured(41, lambda n: tried.append(n) or True, [])
    assert (extent, extent.is_particular) == (Extent(41), False)
    assert len(set(tried)) == len(tried) <= 4


def test_a_fault_of_small_sizes_ends_below_the_first_size_that_passed():
    extent = measured(1, lambda n: n < 4, [])
    assert [n for n in range(99) if extent.has(n)] == [1, 2, 3]
    assert extent.is_particular


def test_a_fault_of_a_ragged_last_tile_lies_off_the_multiples():
    assert measured(33, lambda n: n % 32 != 0, []) == Extent(33, None, 32, on_multiples=False)


def test_a_fault_of_whole_tiles_lies_on_the_multiples():
    extent = measured(64, lambda n: n % 64 == 0, [])
    assert [n for n in range(200) if extent.has(n)] == [64, 128, 192]


def test_a_period_that_is_no_power_of_two_comes_from_the_kernels_constants():
    assert measured(48, lambda n: n % 24 == 0, [24]).has(72)
    assert not measured(48, lambda n: n % 24 == 0, []).has(72)


def test_sizes_that_cannot_be_tried_bound_nothing():
    assert measured(41, lambda n: None, []) == Extent(41)


def test_passes_that_follow_no_rule_leave_all_larger_sizes_in():
    assert measured(41, lambda n: n != 43 and n != 256, []) == Extent(41)
