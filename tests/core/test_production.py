"""Cases at production sizes. These are just large enough to be judged by parts."""

import subprocess
import sys

import numpy as np
import pytest

import diffcheck
from diffcheck.inputs.repeated import Repeated

PRODUCT = {"m": 1536, "k": 64, "n": 1536}
QUICK = {"examples": 5, "state_dir": None, "dtypes": "float32", "shrink_seconds": 0.001}
INPUTS = {"a": "m k", "b": "k n"}


def check(operator, kernel, **options):
    return diffcheck.check(operator, kernel, **QUICK | options).results[0]


def product(a, b):
    return a @ b


def wrong_tile(a, b):
    out = a @ b
    if a.shape[1] >= 64:
        out[1152:1280, 640:768] += 1
    return out


def small_example():
    rng = np.random.default_rng(0)
    return rng.standard_normal((8, 16), np.float32), rng.standard_normal((16, 24), np.float32)


ORACLES = {
    "spec": ("matmul", {}),
    "reference": (product, {"example": small_example(), "inputs": INPUTS}),
}


@pytest.mark.parametrize("oracle", ORACLES)
def test_a_pass_says_what_was_only_screened_and_one_wrong_tile_is_found(oracle):
    operator, options = ORACLES[oracle]
    result = check(operator, product, at=[PRODUCT], **options)
    assert result.status == "passed"
    assert result.coverage["sizes"]["n"]["max"] >= 1536
    assert any("screened" in line for line in result.coverage["left_out"])
    (failure,) = check(operator, wrong_tile, at=PRODUCT, **options).failures
    assert "rows from 1152 to 1279 and columns from 640 to 767" in failure.where
    row, column = map(int, failure.message[4:].partition("]")[0].split(","))
    assert 1152 <= row < 1280 and 640 <= column < 768


def test_a_large_failure_is_bisected_saved_reproduced_and_replayed(tmp_path):
    (failure,) = check(
        "matmul", wrong_tile, at=PRODUCT, shrink_seconds=60, state_dir=tmp_path
    ).failures
    assert failure.shapes == {"a": [1153, 64], "b": [64, 641]}
    assert {"passes at m=1152", "passes at k=63", "passes at n=640"} == set(failure.depends)
    shown = subprocess.run([sys.executable, failure.reproducer], capture_output=True, text=True)
    assert shown.returncode == 1 and "out[1152, 640]" in shown.stdout
    fixed = {"__file__": failure.reproducer, "__name__": "reproducer"}
    with open(failure.reproducer) as source:  # noqa: PTH123
        exec(source.read(), fixed)
    assert fixed["reproduce"](product) is None
    assert check("matmul", wrong_tile, state_dir=tmp_path).failures


def test_a_failure_that_shrinks_to_an_ordinary_size_gets_the_usual_investigation():
    def kernel(a, b):
        return a[:, :40_000] @ b[:40_000] * (1 + (a.shape[1] > 70_000))

    result = check("matmul", kernel, at={"m": 8, "k": 80_000, "n": 8}, shrink_seconds=1)
    assert result.failures[0].shapes["a"][0] == 1


@pytest.mark.parametrize("kind", ["non-finite", "input-mutated", "out-of-bounds", "shape"])
def test_one_element_anywhere_is_enough(kind):
    def kernel(x):
        out = np.exp(x - x.max(-1, keepdims=True))
        out /= out.sum(-1, keepdims=True)
        if x.shape == (1100, 1000):
            if kind == "non-finite":
                out[777, 333] = np.nan
            elif kind == "input-mutated":
                x[777, 333] += 1
            elif kind == "out-of-bounds":
                np.lib.stride_tricks.as_strided(x, (x.size + 1,), (4,))[-1] = 0
            else:
                out = out[:-1]
        return out

    (failure,) = check("softmax", kernel, at={"batch": 1100, "n": 1000}, max_abs=9).failures
    assert failure.kind == kind
    assert kind in ("out-of-bounds", "shape") or "[777, 333]" in failure.message


def test_rows_that_are_independent_only_at_small_sizes_blame_no_kernel():
    def late_rows_doubled(x):
        return x * (1 + (np.arange(len(x)) >= 1400))[:, None]

    def kernel(x):
        return late_rows_doubled(x).astype(x.dtype)

    operator = diffcheck.operator(x="m n")(late_rows_doubled)
    assert check(operator, kernel, at={"m": 1500, "n": 1000}, max_abs=9).status == "passed"


def test_gradients_that_no_cut_holds_for_are_judged_on_an_excerpt_of_a_whole_replay():
    torch = pytest.importorskip("torch")

    def scaled(x, weight):
        return x * weight.sum()

    def kernel(x, weight):
        wrong = torch.zeros_like(x)
        wrong[1000:1001, 7:8] = 0.1 * (x.numel() > 2**20)
        return scaled(x, weight) + wrong * (x - x.detach())

    options = {"example": (torch.randn(4, 8), torch.randn(3)), "grad": True, "in_process": True}
    options |= {"inputs": {"x": "m n", "weight": "3"}, "at": {"m": 1030, "n": 1024}}
    (failure,) = check(scaled, kernel, **options).failures
    assert failure.message.startswith("grad_x[1000, 7] is")


def test_a_large_example_is_checked_on_its_own_values():
    a, b = np.random.default_rng(0).standard_normal((2, 1536, 1536), np.float32)
    a[700, 3] = 1234

    def kernel(a, b):
        return np.where(a == 1234, 0, a) @ b

    (failure,) = check("matmul", kernel, example=(a, b[:, :64])).failures
    assert failure.message.startswith("out[700, ")


def test_a_size_that_the_kernel_refuses_is_no_pass():
    def kernel(a, b):
        if a.shape[0] == 1536:
            raise diffcheck.Unsupported("too tall")
        return a @ b

    result = check("matmul", kernel, at=PRODUCT)
    assert result.status == "inconclusive"
    assert "m=1536, k=64, n=1536" in result.reason and "too tall" in result.reason


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"at": [{"mm": 8}]}, "Did you mean 'm'?"),
        ({"at": [4096, 4096]}, "at must be a list of sizes by dimension"),
        ({"at": {"m": [8, 16]}}, "an entry each"),
        ({"at": {"m": 100}, "dims": {"m": range(0, 999, 8)}}, "breaks the rules"),
        ({"at": {"m": 2**22, "k": 8, "n": 2**22}}, "would fit"),
        ({"example": [np.broadcast_to(np.float32(1), (2**21, 2**21))] * 2}, "would fit"),
        ({"dims": {"n": 2**30}}, "at=["),
    ],
)
def test_wrong_use_is_told(options, words):
    with pytest.raises(diffcheck.DiffcheckError) as raised:
        check("matmul", product, **options)
    assert words in str(raised.value)


def test_a_repeated_array_wraps_in_c_order():
    assert Repeated((2, 4), np.arange(3)).array().tolist() == [[0, 1, 2, 0], [1, 2, 0, 1]]
