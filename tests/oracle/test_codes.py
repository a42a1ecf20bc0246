"""Low-bit formats, and which codes are right."""

import pickle

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import diffcheck
from diffcheck import Array, UsageError
from diffcheck.dtypes import LOW_BIT_FLOATS, format_of
from diffcheck.run.transport import by_value
from tests.infer import calls
from tests.infer.calls import normal
from tests.kernels import check, failure, rejects

FLOAT8 = ml_dtypes.float8_e4m3fn
THREE = np.array([3.0], "float32")


@diffcheck.operator(x="n", scale=Array("1", role="positive"))
def to_int8(x, scale):
    return np.clip(np.round(x / scale) + 1, -128, 127).astype(np.int8)


@diffcheck.operator(x="n", scale=Array("1", role="positive"))
def to_float8(x, scale):
    return np.clip(x / scale, -448, 448).astype(FLOAT8)


def torch_int8(x, scale):
    return ((x / scale).round() + 1).clamp(-128, 127).to(torch.int8)


def torch_float8(x, scale):
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn)


def jax_int8(x, scale):
    return jnp.clip(jnp.round(x / scale) + 1, -128, 127).astype(jnp.int8)


def jax_float8(x, scale):
    return jnp.clip(x / scale, -448, 448).astype(FLOAT8)


FRONTS = {
    "spec": (to_int8, to_float8, np.asarray),
    "numpy": (to_int8.spec, to_float8.spec, np.asarray),
    "torch": (torch_int8, torch_float8, torch.tensor),
    "jax": (jax_int8, jax_float8, jnp.asarray),
}


@pytest.mark.parametrize("name", LOW_BIT_FLOATS)
def test_rounding_agrees_with_ml_dtypes(name):
    storage = format_of(name)
    codes = np.arange(2**storage.bits, dtype=np.uint8).view(name).astype(float)
    codes = np.unique(codes[np.isfinite(codes) & (np.abs(codes) > 1e-37)])
    values = np.concatenate([codes[:-1] + share * np.diff(codes) for share in (0, 0.3, 0.7)])
    assert (storage.nearest(values) == values.astype(name).astype(float)).all()


@pytest.mark.slow
@pytest.mark.parametrize("front", FRONTS)
def test_both_codes_are_right_at_a_tie_and_one_elsewhere(front):
    int8, float8, array = FRONTS[front]

    def accepted(operator, quotient, codes, dtype):
        args = array(THREE * np.float32(quotient)), array(THREE)
        return [c for c in codes if not rejects(operator, args, np.array([c], dtype))]

    assert accepted(int8, 4.5, range(3, 9), "int8") == [5, 6]
    assert accepted(int8, 4.75, range(3, 9), "int8") == [6]
    assert accepted(int8, 300, [126, 127, 45, -128], "int8") == [127]
    assert accepted(float8, 17, [15, 16, 18, 20], FLOAT8) == [16, 18]
    assert accepted(float8, 17.25, [15, 16, 18, 20], FLOAT8) == [18]
    assert accepted(float8, 500, [416, 448, np.nan], FLOAT8) == [448]


def test_past_the_range_of_an_unclipped_spec_a_kernel_may_saturate_or_not():
    declared = diffcheck.operator(x="n", outputs={"out": "e4m3"}, name="unclipped")(lambda x: x * 2)
    with pytest.warns(UserWarning, match="no element"):
        taken = [
            code
            for code in (448, np.nan, 416, -448)
            if not rejects(declared, [THREE * 100], np.array([code], FLOAT8))
        ]
    assert len(taken) == 2 and taken[0] == 448


def quantiser(rounding):
    def kernel(x, block, to):
        columns, top = np.arange(x.shape[1]), np.float32(format_of(to).largest)
        peaks = np.maximum.reduceat(np.abs(x), columns[::block], 1).clip(1e-10)
        scaled = (x * (top / peaks)[:, columns // block]).clip(-top, top)
        return (rounding(scaled) if to == "int8" else scaled).astype(to), peaks / top

    return kernel


@pytest.mark.slow
def test_a_reciprocal_passes_and_truncation_fails():
    result = check("quantize", quantiser(lambda y: np.floor(y + np.float32(0.5)))).results[0]
    assert result.status == "passed" and result.coverage["sources"]["code edges"] > 10
    assert failure("quantize", quantiser(np.trunc), shrink_seconds=1).kind == "value"


def test_a_fault_only_just_past_the_range_is_reached():
    def wraps(x, scale):
        rounded = (x / scale).round() + 1
        return torch.where(rounded == 128, -128, rounded.clamp(-128, 127)).to(torch.int8)

    found = calls.failure(torch_int8, wraps, (normal(8), 0.02), dims={"x_0": [8]}, examples=60)
    assert "is -128, expected 127" in found.message


@diffcheck.operator(
    codes=Array("rows n", dtype="float4_e2m1fn_x2"),
    scale=Array("rows 1", dtype="e8m0", low=2**-8, high=2**8),
    offset=Array("rows n", dtype="int4x2"),
    outputs={"out": "int4x2"},
)
def requantise(codes, scale, offset):
    return codes * scale + offset


def packed_kernel(low_first=True):
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])

    def kernel(codes, scale, offset):
        assert codes.dtype == offset.dtype == torch.uint8 and scale.dtype == torch.float8_e8m0fnu
        parts = [
            (torch.cat([values, -values])[(codes >> n & 15).long()] * scale.float())
            + (((offset >> n & 15).float() + 8) % 16 - 8)
            for n in (0, 4)
        ]
        low, high = (p.round().clamp(-8, 7).int() & 15 for p in parts[:: 1 if low_first else -1])
        return (low | high << 4).to(torch.uint8)

    return kernel


def test_packed_inputs_and_outputs():
    options = {"backend": "torch", "in_process": True, "examples": 40}
    assert check(requantise, packed_kernel(), **options).passed
    assert failure(requantise, packed_kernel(False), **options).shapes["codes"] == [1, 2]
    unpacked = failure(requantise, lambda codes, scale, offset: offset.float(), **options)
    assert "expected bytes of int4x2" in unpacked.message


def test_a_jax_reference_takes_and_gives_int4():
    def reference(w, x):
        return jnp.clip(jnp.round(w.astype(jnp.float32) * x), -8, 7).astype(jnp.int4)

    def kernel(w, x):
        assert w.dtype == jnp.int4
        return reference(w, x)

    example = jnp.arange(-8, 8).astype(jnp.int4), jnp.asarray(normal(16).numpy())
    calls.passed(reference, kernel, example, examples=8, dims={"w_0": [16]})
    assert (
        calls.failure(reference, lambda w, x: reference(w, x).astype("int8"), example).kind
        == "dtype"
    )


def test_a_reference_may_store_through_a_view_of_bits():
    def reference(cache, x):
        cache.view(torch.uint8)[: len(x)] = x.clamp(-448, 448).to(cache.dtype).view(torch.uint8)

    def kernel(cache, x, factor=1):
        cache[: len(x)] = (x * factor).clamp(-448, 448).to(cache.dtype)

    example = normal(9, 4).to(torch.float8_e4m3fn), normal(3, 4)
    calls.passed(reference, kernel, example)
    assert "cache[" in calls.failure(reference, lambda c, x: kernel(c, x, 0.97), example).message


def test_a_write_past_a_float8_result_is_seen():
    def kernel(x, scale):
        out = torch.empty(len(x), dtype=torch.float8_e4m3fn)
        np.lib.stride_tricks.as_strided(out.view(torch.uint8).numpy(), [len(x) + 1])[-1] = 0
        return out.copy_(torch_float8(x, scale))

    assert failure(to_float8, kernel, backend="torch", in_process=True).kind == "out-of-bounds"


def test_float8_may_be_the_type_of_a_case_with_another_for_the_result():
    def wide(a, b):
        return a.astype("float32") @ b.astype("float32")

    options = {"dtypes": ["float8_e5m2"], "examples": 30}
    assert check("matmul", wide, outputs={"out": "float32"}, **options).passed
    assert failure("matmul", wide, **options).kind == "dtype"


def tensor_core(run):
    """Keeps 13 bits below the leading one of the largest term, and of the sum over `run` terms."""

    def kernel(a, b, a_scale, b_scale):
        terms = a.astype(float)[:, None] * b.astype(float)
        total = partial = np.zeros(terms.shape[:2])
        for start in range(0, terms.shape[2], 32):
            group = np.concatenate([partial[..., None], terms[..., start : start + 32]], -1)
            step = np.ldexp(1.0, np.frexp(np.abs(group).max(-1, keepdims=True))[1] - 14)
            partial = (np.trunc(group / step) * step).sum(-1)
            if not (start + 32) % run:
                total, partial = total + partial, 0 * partial
        return ((total + partial) * a_scale[:, None] * b_scale).astype("float32")

    return kernel


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "option"),
    [(128, "fp8_sums"), pytest.param(2**20, "fp8_fast_sums", marks=pytest.mark.slow)],
)
def test_float8_tensor_cores_are_named_with_their_option(run, option):
    options = {"dims": {"m": 2, "n": 2, "k": [16, 4096]}, "examples": 60, "shrink_seconds": 0.5}
    (found,) = check("scaled_matmul", tensor_core(run), **options).failures
    assert found.kind == "precision" and "14 bits" in found.hints[0]
    assert f'allow=["{option}"]' in found.hints[1]
    assert check("scaled_matmul", tensor_core(run), allow=[option], **options).passed


def q4_dot(x, codes, step, offset):
    x = diffcheck.rounded(x, "activations", to="int8", per="row")
    return (x * (codes * step - offset)).sum(-1)


def quantising_dot(levels):
    def kernel(x, codes, step, offset):
        wide = [np.asarray(a, float) for a in (x, codes, step, offset)]
        scale = np.abs(wide[0]).max(-1, keepdims=True).clip(1e-12) / levels
        terms = np.rint(wide[0] / scale) * scale * wide[1] * wide[2] - wide[0] * wide[3]
        result = terms.sum(-1).astype("float32")
        return torch.from_numpy(result) if isinstance(x, torch.Tensor) else result

    return kernel


@pytest.mark.slow
@pytest.mark.parametrize("front", ["spec", "torch", "jax"])
def test_a_kernel_that_quantises_by_design(front):
    arrays = normal(3, 32), (normal(32, 3).T * 4).round().clamp(0, 15), normal(3, 1), normal(3, 1)
    operator, options = q4_dot, {"examples": 30, "shrink_seconds": 0.3, "in_process": True}
    if front == "spec":
        forms = {"x": "m n", "codes": "m n", "step": "m 1", "offset": "m 1"}
        operator = diffcheck.operator(**{n: Array(s, finite=True) for n, s in forms.items()})(
            q4_dot
        )
    else:
        options["example"] = (
            arrays if front == "torch" else tuple(jnp.asarray(a.numpy()) for a in arrays)
        )
        options["examples"] = 12
    found = failure(operator, quantising_dot(127), **options)
    assert found.kind == "precision" and 'allow=["activations"]' in found.hints[1]
    assert check(operator, quantising_dot(127), allow=["activations"], **options).passed
    assert failure(operator, quantising_dot(7), allow=["activations"], **options).kind == "value"


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (lambda: Array("n", dtype="fp8"), "may mean any of"),
        (lambda: Array("n 3", dtype="int4x2"), "packs pairs"),
        (lambda: diffcheck.rounded(THREE, per=32), "beside to="),
        (lambda: check("softmax", abs, accumulate="e4m3"), "fp8_sums"),
        (lambda: check("softmax", abs, outputs={"ot": "float32"}), "Did you mean 'out'"),
        (lambda: check("adamw_step", lambda *a: 0, outputs={"mean": "bf16"}), "is an argument"),
        (lambda: diffcheck.Indices("n", into=8), "name of a dimension"),
        (lambda: diffcheck.Indices("n", into="blocks*size"), "lambda blocks, size"),
        (lambda: diffcheck.Indices("n", into="m", pad=True), "pad must be an integer"),
        (lambda: Array("n", dtype="int3"), "int4x2.*int8"),
        (lambda: diffcheck.operator(x="n", outputs=["int8"])(lambda x: x), "must be a dict"),
        (lambda: check("softmax", abs, mutates="x"), "belongs to diffcheck.operator"),
    ],
)
def test_wrong_use_names_its_cause(wrong, words):
    with pytest.raises(UsageError, match=words):
        wrong()


def test_torch_has_int4_only_packed():
    operator = diffcheck.operator(w=Array("n", dtype="int4"), name="widened")(lambda w: w * 1.0)
    (result,) = check(operator, lambda w: w.float(), backend="torch").results
    assert result.status == "skipped" and "int4x2" in result.reason
    assert check(operator, lambda w: w.astype("float32"), examples=10).passed


def test_a_format_given_as_the_name_of_a_point_gets_a_hint():
    @diffcheck.operator(x=Array("n", low=-99, high=99, finite=True))
    def whole(x):
        return diffcheck.rounded(x, "int8")

    found = failure(whole, np.rint, shrink_seconds=0.5)
    assert any('rounded(x, to="int8")' in hint for hint in found.hints)


def test_a_scale_under_one_is_also_tried_above_it():
    def dequantise(codes, scale):
        return codes * scale

    def clamps_the_scale(codes, scale):
        return codes * scale.clamp(max=1)

    example = torch.arange(-20, 20, dtype=torch.int8), torch.tensor([0.02])
    assert calls.failure(dequantise, clamps_the_scale, example).kind == "value"


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "inferred"), [((2, 3, 32), "x_0 x_1 32"), ((2, 32), "x_0 x_1")])
def test_an_axis_that_is_the_block_keeps_its_length(shape, inferred):
    def reference(x):
        return diffcheck.rounded(x, to="int8", per=32) * 2

    report = diffcheck.check(reference, lambda x: x * 2, example=(normal(*shape),), examples=5)
    assert f'"{inferred}"' in report.results[0].declaration


def test_a_module_with_float8_weights_reaches_a_worker():
    layer = torch.nn.Module()
    layer.register_buffer("table", torch.tensor([0.5, 448]).to(torch.float8_e4m3fn))
    layer.weight = torch.nn.Parameter(layer.table.clone(), requires_grad=False)
    copy = pickle.loads(by_value(layer))
    assert copy.table.tolist() == copy.weight.tolist() == [0.5, 448]
    assert (copy.weight.dtype, type(copy.weight)) == (torch.float8_e4m3fn, torch.nn.Parameter)
