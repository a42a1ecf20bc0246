import numpy as np
import pytest

import diffcheck
from diffcheck.implementations.tiled import declare_rows
from diffcheck.implementations.tiled.chips import ASCEND, NEURON
from diffcheck.implementations.tiled.cumsum_nki import nki_cumsum
from diffcheck.implementations.tiled.machine import CapacityError, Machine, poisoned
from diffcheck.implementations.tiled.softmax_fused import fused_softmax
from diffcheck.implementations.tiled.softmax_long import split_softmax, three_pass_softmax


def logits(rows, n):
    x = np.random.default_rng(0).standard_normal((rows, n), dtype=np.float32)
    return x, poisoned(x.shape, x.dtype), Machine(cores=8, capacity=ASCEND)


def test_the_asctile_example_moves_each_element_in_once_and_out_once():
    x, y, machine = logits(256, 98)
    machine.launch(fused_softmax, x, y, tile_rows=16)
    assert machine.bytes_in == machine.bytes_out == x.nbytes
    assert machine.peak_on_chip == 4 * (16 * 104 * 4)
    assert np.abs(y - diffcheck.get_operator("softmax")(x.astype(np.float64))).max() < 1e-5


def test_three_passes_read_three_times():
    x, y, machine = logits(256, 98)
    machine.launch(three_pass_softmax, x, y, tile_rows=16, tile_cols=32)
    assert (machine.bytes_in, machine.bytes_out) == (3 * x.nbytes, x.nbytes)
    diffcheck.assert_matches("softmax", (x,), y)


def test_21_rows_are_written_twice_which_is_wrong_only_in_place():
    x, y, machine = logits(100, 98)
    machine.launch(fused_softmax, x, y, tile_rows=16)
    assert machine.bytes_out == (100 + 21) * x[0].nbytes
    # This also shows that the last core's padded rows, NaN on the chip, were not stored.
    diffcheck.assert_matches("softmax", (x,), y)

    machine.launch(fused_softmax, x, x, tile_rows=16)
    overlap = [13 * core + row for core in range(1, 8) for row in range(3)]
    assert np.flatnonzero((x != y).any(axis=1)).tolist() == overlap


def test_clipping_to_the_share_makes_in_place_right():
    x, y, machine = logits(100, 98)
    y[...] = x
    machine.launch(fused_softmax, y, y, tile_rows=16, clip_to_share=True)
    assert machine.bytes_out == x.nbytes
    diffcheck.assert_matches("softmax", (x,), y)


def test_the_declared_width_is_the_longest_row_that_fits():
    x, y, machine = logits(1, declare_rows.LONGEST_FUSED_ROW)
    machine.launch(fused_softmax, x, y, tile_rows=1)
    assert machine.peak_on_chip == ASCEND
    x, y, machine = logits(1, declare_rows.LONGEST_FUSED_ROW + 1)
    with pytest.raises(CapacityError):
        machine.launch(fused_softmax, x, y, tile_rows=1)


def test_the_split_form_takes_rows_too_long_for_the_chip_in_two_reads():
    x, y, machine = logits(2, 50_001)
    x[0, :20_000] = -np.inf
    split_softmax(machine, x, y, tile_rows=2, tile_cols=1024)
    diffcheck.assert_matches("softmax", (x,), y)
    runs = 7  # 49 column tiles, seven to a core
    partials = runs * 2 * len(x) * 4
    assert machine.bytes_in == 2 * x.nbytes + runs * partials
    assert machine.bytes_out == x.nbytes + partials


def cumsum(x, *, shipped):
    y = poisoned(x.shape, x.dtype)
    Machine(cores=2, capacity=NEURON).launch(nki_cumsum, x, y, carry_from_output=shipped)
    return y


def test_the_shipped_carry_is_rounded_from_column_2048_on():
    x = np.zeros((1, 2049), np.float16)
    x[0, [0, 1, 2048]] = 2048, 1, -2048
    assert cumsum(x, shipped=False)[0, -1] == 1
    assert cumsum(x, shipped=True)[0, -1] == 0


@pytest.mark.parametrize(("dtype", "n"), [(np.float16, 2048), (np.float32, 8192)])
def test_outside_the_known_region_shipped_equals_documented(dtype, n):
    x = logits(3, n)[0].astype(dtype)
    np.testing.assert_array_equal(cumsum(x, shipped=True), cumsum(x, shipped=False))
