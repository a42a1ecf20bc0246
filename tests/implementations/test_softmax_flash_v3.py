import numpy as np
import pytest

import diffcheck
from diffcheck.implementations.tiled.chips import ASCEND
from diffcheck.implementations.tiled.machine import CapacityError, Machine, MachineError, poisoned
from diffcheck.implementations.tiled.softmax_flash_v3 import lane_sums, pasa_step

STEP = {"alpha": 0.9375, "loop_count": 2, "update": True}


def state_for(x):
    return [np.full(len(x), value, np.float32) for value in (1.5, 20, 0.5)]


def run(x, *, reuse=False):
    state, machine = state_for(x), Machine(cores=2, capacity=ASCEND)
    out = (np.empty_like(x), *poisoned((3, len(x)), np.float32), poisoned((len(x),), x.dtype))
    pasa_step(machine, x, state, out, reuse=reuse, **STEP)
    return out, machine


def test_three_vector_steps_give_the_lanes_grouping():
    column = np.arange(640)
    groups = lane_sums(np.eye(640, dtype=np.float32)).argmax(axis=1)
    np.testing.assert_array_equal(groups, np.where(column < 512, column // 64, column % 64 // 8))


def test_the_reference_point():
    column = np.arange(576)
    row = (37 * column % 101 / 128 + column // 100 / 64).astype(np.float16)
    (dst, *scalars), _ = run(np.tile(row, (8, 1)))
    assert dst[7, [0, 100, 575]].tolist() == np.float16([0.046619, 0.084967, 0.191476]).tolist()
    expected = [2.037516, 92.97564, 0.464166, 1]
    assert [values[7] for values in scalars] == pytest.approx(expected, rel=2e-6)


def test_the_vendor_example_moves_state_in_32_byte_blocks_and_may_reuse_its_inputs():
    x = np.random.default_rng(0).standard_normal((8, 1024)).astype(np.float16)
    out, machine = run(x)
    diffcheck.assert_matches("pasa_step", (x, *state_for(x), *STEP.values(), "lanes"), out)
    assert machine.bytes_in == x.nbytes + 3 * 8 * 32
    assert machine.bytes_out == x.nbytes + 4 * 8 * 32

    reused, smaller = run(x, reuse=True)
    assert smaller.peak_on_chip == machine.peak_on_chip - x.nbytes - 3 * 8 * 32
    for separate, shared in zip(out, reused, strict=True):
        np.testing.assert_array_equal(separate, shared)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((7, 512), np.float16),
        ((8, 448), np.float16),
        ((8, 544), np.float16),
        ((8, 512), np.float32),
    ],
)
def test_shapes_and_types_outside_the_limits_are_refused(shape, dtype):
    with pytest.raises(MachineError, match="SoftmaxFlashV3 takes"):
        run(np.zeros(shape, dtype))


def test_3008_columns_are_the_most_that_fit():
    assert run(np.zeros((8, 3008), np.float16))[1].peak_on_chip <= ASCEND
    with pytest.raises(CapacityError):
        run(np.zeros((8, 3072), np.float16))
