"""Cases at production sizes. The sizes from which a case is one are lowered here."""

from pathlib import Path

import numpy as np
import pytest

import diffcheck
from diffcheck.backends import get_backend
from diffcheck.backends.adapter import Adapter
from diffcheck.generate import domain, ordinary
from diffcheck.generate.repeated import Repeated
from diffcheck.oracle.screened import examination, far_off, judged_part
from diffcheck.run.guarded_call import Call, perform
from diffcheck.run.repeated_input import RepeatedInput

PRODUCT = {"m": 384, "k": 16, "n": 384}
QUICK = {"examples": 5, "state_dir": None, "dtypes": "float32", "shrink_seconds": 0.001}
QUICK["in_process"] = True
INPUTS = {"a": "m k", "b": "k n"}


@pytest.fixture(autouse=True)
def in_small(monkeypatch):
    monkeypatch.setattr(domain, "CASE_BUDGET", 2**9)
    monkeypatch.setattr(ordinary, "PERIOD", 8191)
    monkeypatch.setattr(examination, "_PART_COST", 2**16)
    monkeypatch.setattr(examination, "_PART_ELEMENTS", 2**14)
    monkeypatch.setattr(judged_part, "_LEAVES_WHOLE", 2**14)
    monkeypatch.setattr(judged_part, "_SPREAD", 2**9)


def check(operator, kernel, **options):
    return diffcheck.check(operator, kernel, **QUICK | options).results[0]


def product(a, b):
    return a @ b


def wrong_tile(a, b):
    out = a @ b
    if a.shape[1] >= 16:
        out[288:320, 160:192] += 1
    return out


def small_example():
    rng = np.random.default_rng(0)
    return rng.standard_normal((8, 16), np.float32), rng.standard_normal((16, 24), np.float32)


ORACLES = {
    "spec": ("matmul", {}),
    "reference": (product, {"example": small_example(), "inputs": INPUTS}),
}


@pytest.mark.slow
@pytest.mark.parametrize("oracle", ORACLES)
def test_a_pass_says_what_was_only_screened_and_one_wrong_tile_is_found(oracle):
    operator, options = ORACLES[oracle]
    result = check(operator, product, at=[PRODUCT], in_process=False, **options)
    assert result.status == "passed"
    assert result.coverage["sizes"]["n"]["max"] >= 384
    assert any("screened" in line for line in result.coverage["left_out"])
    (failure,) = check(operator, wrong_tile, at=PRODUCT, **options).failures
    assert "rows from 288 to 319 and columns from 160 to 191" in failure.where
    row, column = map(int, failure.message[4:].partition("]")[0].split(","))
    assert 288 <= row < 320 and 160 <= column < 192


def test_a_large_failure_is_bisected_saved_reproduced_and_replayed(tmp_path):
    (failure,) = check(
        "matmul", wrong_tile, at=PRODUCT, shrink_seconds=60, state_dir=tmp_path
    ).failures
    assert failure.shapes == {"a": [289, 16], "b": [16, 161]}
    assert {"passes at m=288", "passes at k=15", "passes at n=160"} == set(failure.depends)
    script = {"__file__": failure.reproducer, "__name__": "reproducer"}
    exec(Path(failure.reproducer).read_text(), script)
    assert "out[288, 160]" in script["reproduce"](wrong_tile)
    assert script["reproduce"](product) is None
    assert check("matmul", wrong_tile, state_dir=tmp_path).failures


def test_a_failure_that_shrinks_to_an_ordinary_size_gets_the_usual_investigation():
    def kernel(a, b):
        return a @ b + (a.shape[1] > 700) * 1000

    result = check("matmul", kernel, at={"m": 64, "k": 800, "n": 64}, shrink_seconds=5)
    assert result.failures[0].shapes == {"a": [1, 701], "b": [701, 1]}


def replay(kernel, **options):
    """Of one large case, and nothing before it."""
    rng = np.random.default_rng(0)
    example = rng.standard_normal((384, 16), np.float32), rng.standard_normal((16, 384), np.float32)
    return check(product, kernel, example=example, inputs=INPUTS, stop_at_first=True, **options)


def test_a_large_result_that_is_far_off_is_shown_wrong_on_a_small_case(monkeypatch):
    monkeypatch.delattr(examination.Examination, "judged")
    (failure,) = replay(lambda a, b: a[:, 1:] @ b[1:], shrink_seconds=5).failures
    assert (failure.kind, failure.shapes) == ("value", {"a": [1, 1], "b": [1, 1]})


def test_a_slight_error_on_the_small_case_does_not_hide_the_large_one():
    def kernel(a, b):
        return a @ b * (2 if len(a) == 384 else 1.001)

    (failure,) = replay(kernel, shrink_seconds=5).failures
    assert failure.original_ratio > 10_000


def test_a_result_that_is_far_off_only_once_is_not_lost():
    factors = iter([2])

    def kernel(a, b):
        return a @ b * (next(factors, 1) if len(a) == 384 else 1)

    assert replay(kernel).failures[0].flaky


def test_a_right_result_that_looks_far_off_passes(monkeypatch):
    monkeypatch.setattr(far_off, "_MANY", -1)
    result = replay(lambda a, b: (b.T @ a.T).T)
    assert result.status == "passed"
    assert any("screened" in line for line in result.coverage["left_out"])


@pytest.mark.parametrize("kind", ["non-finite", "input-mutated", "out-of-bounds", "shape"])
def test_one_element_anywhere_is_enough(kind):
    def kernel(x):
        out = np.exp(x - x.max(-1, keepdims=True))
        out /= out.sum(-1, keepdims=True)
        if x.shape == (300, 200):
            if kind == "non-finite":
                out[277, 133] = np.nan
            elif kind == "input-mutated":
                x[277, 133] += 1
            elif kind == "out-of-bounds":
                np.lib.stride_tricks.as_strided(x, (x.size + 1,), (4,))[-1] = 0
            else:
                out = out[:-1]
        return out

    (failure,) = check(
        "softmax", kernel, at={"batch": 300, "n": 200}, max_abs=9, layouts="contiguous"
    ).failures
    assert failure.kind == kind
    assert kind in ("out-of-bounds", "shape") or "[277, 133]" in failure.message


def test_rows_that_are_independent_only_at_small_sizes_blame_no_kernel():
    def late_rows_doubled(x):
        return x * (1 + (np.arange(len(x)) >= 280))[:, None]

    def kernel(x):
        return late_rows_doubled(x).astype(x.dtype)

    operator = diffcheck.operator(x="m n")(late_rows_doubled)
    assert check(operator, kernel, at={"m": 300, "n": 200}, max_abs=9).status == "passed"


def test_a_kernel_that_does_what_the_slices_do_and_not_what_the_whole_does_is_caught():
    def clipped(x):
        return x / np.maximum(np.sqrt((x * x).sum()) / 200, 1)

    options = {"example": (small_example()[0],), "inputs": {"x": "m n"}, "max_abs": 2}
    (failure,) = check(clipped, lambda x: x.copy(), at={"m": 400, "n": 300}, **options).failures
    assert failure.kind == "value"


def test_gradients_that_no_cut_holds_for_are_judged_on_an_excerpt_of_a_whole_replay():
    torch = pytest.importorskip("torch")

    def scaled(x, weight):
        return x * weight.sum()

    def kernel(x, weight):
        wrong = torch.zeros_like(x)
        wrong[100:101, 7:8] = 0.1 * (x.numel() > 2**14)
        return scaled(x, weight) + wrong * (x - x.detach())

    options = {"example": (torch.randn(4, 8), torch.randn(3)), "grad": True}
    options |= {"inputs": {"x": "m n", "weight": "3"}, "at": {"m": 200, "n": 128}}
    (failure,) = check(scaled, kernel, **options).failures
    assert failure.message.startswith("grad_x[100, 7] is")


def test_a_large_example_is_checked_on_its_own_values():
    a, b = np.random.default_rng(0).standard_normal((2, 384, 384), np.float32)
    a[300, 3] = 1234

    def kernel(a, b):
        return np.where(a == 1234, 0, a) @ b

    (failure,) = check("matmul", kernel, example=(a, b[:, :64])).failures
    assert failure.message.startswith("out[300, ")


def test_a_size_that_the_kernel_refuses_is_no_pass():
    def kernel(a, b):
        if a.shape[0] == 384:
            raise diffcheck.Unsupported("too tall")
        return a @ b

    result = check("matmul", kernel, at=PRODUCT)
    assert result.status == "inconclusive"
    assert "m=384, k=16, n=384" in result.reason and "too tall" in result.reason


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


@pytest.mark.parametrize("guard", [0, 16])
def test_an_input_that_is_made_on_the_device_is_the_one_that_is_judged(guard):
    given = RepeatedInput((2, 4), np.arange(3.0))
    call = Call({"x": given}, {}, {}, "nan", None, False, {}, (), guard)
    outcome = perform(np.negative, Adapter(get_backend("numpy")), "cpu", call)
    assert outcome.fault is None and (outcome.outputs[0] == -given.array()).all()


def test_a_repeated_array_wraps_in_c_order():
    assert Repeated((2, 4), np.arange(3)).array().tolist() == [[0, 1, 2, 0], [1, 2, 0, 1]]


def test_a_split_keeps_the_rules_among_the_real_sizes():
    def attention(*args):
        wide = [a.astype(np.float64) if isinstance(a, np.ndarray) else a for a in args]
        return diffcheck.get_operator("attention")(*wide).astype(np.float32)

    at = {"batch": 1, "q_heads": 2, "kv_heads": 2, "q_len": 300, "kv_len": 300, "head_dim": 32}
    assert check("attention", attention, at=at, max_abs=4).status == "passed"
