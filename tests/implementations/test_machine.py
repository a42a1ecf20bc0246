import ml_dtypes
import numpy as np
import pytest

from diffcheck.implementations.tiled.machine import (
    AlignmentError,
    CapacityError,
    GlobalTensor,
    Machine,
    MachineError,
)

SOURCE = GlobalTensor(np.arange(15, dtype=np.float32).reshape(3, 5))


def cores_of(machine):
    cores = []
    machine.launch(cores.append)
    return cores


@pytest.fixture
def core():
    return cores_of(Machine(cores=1, capacity=1024))[0]


@pytest.mark.parametrize(
    ("total", "lengths"), [(100, [13] * 7 + [9]), (3, [1] * 3 + [0] * 5), (0, [0] * 8)]
)
def test_cores_own_consecutive_shares(total, lengths):
    shares = [core.share(total) for core in cores_of(Machine(cores=8, capacity=0))]
    assert [len(share) for share in shares] == lengths
    assert [item for share in shares for item in share] == list(range(total))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_fresh_tile_is_nan_whatever_the_last_core_left(dtype):
    fresh = []

    def kernel(core):
        tile = core.allocate((2, 16), dtype)
        fresh.append(np.isnan(tile).all())
        tile.fill(1)

    Machine(cores=2, capacity=1024).launch(kernel)
    assert fresh == [True, True]


def test_buffers_may_fill_the_chip_but_not_pass_it(core):
    core.buffers((16, 8), np.float32, depth=2)
    assert core.machine.peak_on_chip == 1024
    with pytest.raises(CapacityError, match="1028 bytes, and a core has 1024"):
        core.allocate((1,), np.float32)


def test_tiles_start_on_32_bytes(core):
    first, second = core.allocate((3,), np.float16), core.allocate((3,), np.float16)
    assert second.ctypes.data - first.ctypes.data == 32


def test_unaligned_rows_and_copies_are_refused(core):
    with pytest.raises(AlignmentError, match="392 bytes"):
        core.allocate((2, 98), np.float32)
    with pytest.raises(AlignmentError, match="must start"):
        core.load(core.allocate((4, 8), np.float32)[:, 1:], SOURCE)


def test_impossible_copies_are_refused(core):
    with pytest.raises(MachineError, match="on the chip"):
        core.load(np.zeros((4, 8), np.float32), SOURCE)
    with pytest.raises(MachineError, match="cannot convert"):
        core.load(core.allocate((4, 16), np.float16), SOURCE)
    with pytest.raises(MachineError, match="exceeds its tile"):
        core.load(core.allocate((2, 8), np.float32), SOURCE)
    with pytest.raises(ValueError, match="read-only"):
        core.store(SOURCE.gather(np.array([2, 0])), core.allocate((2, 8), np.float32))


def test_a_load_pads_or_leaves_stale_and_counts_only_real_bytes(core):
    tile = core.allocate((4, 8), np.float32)
    core.load(tile, SOURCE[1:9], pad=-1)
    expected = np.full((4, 8), -1.0)
    expected[:2, :5] = np.arange(5, 15).reshape(2, 5)
    np.testing.assert_array_equal(tile, expected)
    core.load(tile, SOURCE[:1])
    expected[0, :5] = np.arange(5)
    np.testing.assert_array_equal(tile, expected)
    assert core.machine.bytes_in == 15 * 4


def test_a_store_clips_to_the_tensor(core):
    memory = np.zeros((4, 6), np.float32)
    tile = core.allocate((4, 8), np.float32)
    tile.fill(1)
    core.store(GlobalTensor(memory[:3, :5])[2:6], tile)
    assert memory.sum() == memory[2, :5].sum() == 5
    assert core.machine.bytes_out == 5 * 4


@pytest.mark.parametrize(("depth", "loaded"), [(1, [1, 2, 3]), (2, [2, 3, 3]), (4, [3, 3, 3])])
def test_a_stream_loads_ahead_without_overwriting_the_current_tile(core, depth, loaded):
    slots = core.buffers((8,), np.float32, depth)
    stream = core.stream(slots, (SOURCE[row] for row in range(3)))
    seen = [(tile[0], core.machine.bytes_in // 20) for tile in stream]
    assert seen == list(zip([0, 5, 10], loaded, strict=True))


def test_a_kernel_cannot_compute_on_global_memory():
    with pytest.raises(TypeError):
        Machine(cores=1, capacity=0).launch(lambda core, x: x + 1, np.ones(3))
