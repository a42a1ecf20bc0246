"""The built-in adapters, called directly."""

import contextlib
import ctypes
import json
import sys
from unittest import mock

import numpy as np
import pytest

import diffcheck
from diffcheck.backends.jax_backend import JaxBackend
from diffcheck.backends.numpy_backend import NumpyBackend
from diffcheck.backends.torch_backend import TorchBackend

torch = pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def lie(*args, **kwargs):
    raise AssertionError("an override was asked")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "overrides",
    [
        dict.fromkeys(["numpy", "detach", "cpu", "as_subclass", "size", "untyped_storage"], lie),
        dict.fromkeys(["dtype", "shape", "device", "layout", "data"], property(lie)),
        {"__torch_function__": classmethod(lie)},
        {"__torch_dispatch__": classmethod(lie)},
    ],
)
def test_a_tensor_subclass_is_judged_by_its_memory(overrides, dtype):
    plain = torch.arange(6, dtype=dtype).reshape(2, 3).T[1:]
    value = torch.Tensor._make_subclass(type("Odd", (torch.Tensor,), overrides), plain)
    assert TorchBackend().from_device(value).tolist() == [[1, 4], [2, 5]]


def test_a_tensor_without_dense_memory_is_refused():
    wrapper = type("Wrapper", (torch.Tensor,), {"__torch_dispatch__": classmethod(lie)})
    freed = torch.ones(3)
    freed.untyped_storage().resize_(0)
    for value, reason in [
        (torch.Tensor._make_wrapper_subclass(wrapper, (3,)), "no memory of its own"),
        (freed, "no memory of its own"),
        (torch.ones(3, device="meta"), "meta device"),
        (torch.ones(3).to_sparse(), "not dense"),
        (mock.Mock(spec=torch.Tensor), "no torch tensor"),
    ]:
        with pytest.raises(TypeError, match=reason):
            TorchBackend().from_device(value)


def test_a_numpy_subclass_is_judged_by_its_memory():
    overrides = dict.fromkeys(["__array__", "view", "__float__", "__int__", "__getitem__"], lie)
    values = [np.full((), 2.0).view(type("Odd", (np.ndarray,), overrides))]
    values += [type("Odd", (base,), overrides)(2) for base in (float, int, np.float32)]
    for value in values:
        array = NumpyBackend().from_device(value)
        assert (type(array), array.tolist()) == (np.ndarray, 2)
    with pytest.raises(TypeError, match="no numpy array"):
        NumpyBackend().from_device(mock.Mock(spec=np.ndarray))


def test_mps_is_synchronised_without_a_device(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.mps, "synchronize", lambda: calls.append("waited"))
    TorchBackend().synchronize("mps:0")
    assert calls == ["waited"]


def overruns_of(use):
    with TorchBackend().watching("cpu") as overruns:
        use(torch.empty(4))
    return overruns


def write_past(tensor):
    ctypes.memset(tensor.data_ptr() + tensor.nbytes, 0, 4)


CORRECT = {
    "grown": lambda t: t.resize_(9).zero_(),
    "grown and back": lambda t: t.resize_(9).zero_().resize_(4),
    "grown past the band and back": lambda t: t.resize_(9999).zero_().resize_(4),
    "grown through a view": lambda t: t[2:].resize_(4).zero_(),
    "grown through a subclass": lambda t: torch.nn.Parameter(t, False).resize_(9).zero_(),
    "grown and strided": lambda t: t.view(4).resize_(9).as_strided((3,), (4,)).zero_(),
    "grown like another": lambda t: t.detach().resize_as_(torch.ones(9)).zero_(),
    "grown as out": lambda t: torch.ones(9, out=t[:0]),
    "grown as one of several outs": lambda t: torch.sort(
        torch.ones(9), out=(t[:0], torch.empty(0, dtype=torch.long))
    ),
    "grown by an operator": lambda t: torch.ops.aten.resize_(t[:], [9]).zero_(),
    "set wider": lambda t: torch.empty(0).set_(t.untyped_storage(), 0, (9,)).zero_(),
    "set elsewhere": lambda t: t.set_(torch.ones(9)).zero_(),
    "freed": lambda t: t.untyped_storage().resize_(0),
    "allocated into": lambda t: torch.empty(9, out=t.resize_(0)).zero_().resize_(4),
    "beside a sparse tensor": lambda t: torch.ones(4).to_sparse() * t,
    "beside a jagged tensor": lambda t: torch.nested.nested_tensor([t], layout=torch.jagged) * 2,
    "allocated under vmap": lambda t: torch.vmap(lambda x: x.new_empty(2).copy_(x))(t),
}
OVERRUNS = {
    "through a pointer": write_past,
    "through strides": lambda t: t.as_strided((5,), (1,)).zero_(),
    "after growing": lambda t: write_past(t.resize_(9)),
    "before shrinking": lambda t: (write_past(t), t.resize_(2)),
    "after use as out": lambda t: write_past(torch.ones(4, out=t)),
    "after a look at the storage": lambda t: (t.untyped_storage(), write_past(t)),
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_use_of_an_allocation_is_not_blamed(name):
    assert overruns_of(CORRECT[name]) == []


@pytest.mark.parametrize("name", OVERRUNS)
def test_an_overrun_of_an_allocation_is_caught(name):
    assert overruns_of(OVERRUNS[name]) == ["wrote past the end of a [4] tensor that it allocated"]


def test_empty_leaves_its_out_where_it_is():
    whole = torch.zeros(8)
    with TorchBackend().watching("cpu"):
        torch.empty(4, out=whole[:4]).fill_(1)
    assert whole.tolist() == [1] * 4 + [0] * 4


def test_pinned_memory_stays_pinned():
    asked = []

    class Unpinning(torch.overrides.TorchFunctionMode):  # pinning itself needs a GPU
        def __torch_function__(self, func, types, args=(), kwargs=None):
            options = dict(kwargs or {})
            if options.pop("pin_memory", False):
                asked.append(func)
            return func(*args, **options)

    with Unpinning(), TorchBackend().watching("cpu"):
        torch.empty(4, pin_memory=True)
    assert asked == [torch.empty, torch.full]


def encoder_layer():
    return torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()


@pytest.mark.parametrize("own_mode", [False, True])
@pytest.mark.parametrize(
    ("fused", "call"),
    [
        ("_native_multi_head_attention", lambda layer, x: layer.self_attn(x, x, x)),
        ("_transformer_encoder_layer_fwd", lambda layer, x: layer(x)),
        ("_transformer_encoder_layer_fwd", lambda layer, x: layer.forward(x)),
        (
            "_nested_tensor_from_mask",
            lambda layer, x: torch.nn.TransformerEncoder(layer, 1).eval()(
                x, src_key_padding_mask=torch.tensor([[False, False, True]])
            ),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_fused_path_runs_under_the_guard_just_when_it_does_without(fused, call, own_mode):
    layer, x = encoder_layer(), torch.ones(1, 3, 8)
    original = torch.overrides.has_torch_function
    with (
        mock.patch.object(torch, fused, wraps=getattr(torch, fused)) as operator,
        torch.no_grad(),
        torch.device("cpu") if own_mode else contextlib.nullcontext(),
    ):
        assert overruns_of(lambda _: (call(layer, x), write_past(torch.empty(2))))
    assert operator.call_count == (0 if own_mode else 1)
    assert torch.overrides.has_torch_function is original


def test_torch_compile_takes_a_whole_graph_once_under_the_guard():
    layer, x, graphs = encoder_layer(), torch.ones(1, 3, 8), []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    def kernel(x):
        return torch.empty_like(x).copy_(layer(x))

    for _ in range(2):
        with torch.no_grad(), TorchBackend().watching("cpu") as overruns:
            assert torch.allclose(layer(x), kernel(x), atol=1e-5)
        assert overruns == []
    assert len(graphs) == 1


@pytest.mark.parametrize(("backend", "module"), [(TorchBackend, "torch"), (JaxBackend, "jax")])
def test_switches_do_not_import_the_framework(backend, module, monkeypatch):
    monkeypatch.delitem(sys.modules, module, raising=False)
    assert backend().switches() == {}
    backend().set_switches({})
    assert module not in sys.modules


@pytest.mark.parametrize(
    "statement",
    [
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.backends.cudnn.allow_tf32 = False",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False",
        "torch.backends.cuda.enable_flash_sdp(False)",
        "torch.set_default_dtype(torch.float64)",
        "torch.set_deterministic_debug_mode('warn')",
    ],
)
def test_a_torch_switch_is_carried_over(statement):
    if "fp32_precision" in statement and not hasattr(torch.backends, "fp32_precision"):
        pytest.skip("this torch has only the older API")
    backend = TorchBackend()
    before = backend.switches()
    try:
        exec(statement)
        changed = json.loads(json.dumps(backend.switches()))
        assert changed != before
        backend.set_switches(before)
        assert backend.switches() == before
        backend.set_switches(changed)
        assert backend.switches() == changed
    finally:
        backend.set_switches(before)


def test_jax_switches_are_carried_over(jax):
    backend = JaxBackend()
    before = backend.switches()
    with (
        jax.default_matmul_precision("highest"),
        jax.disable_jit(),
        jax.numpy_dtype_promotion("strict"),
    ):
        changed = json.loads(json.dumps(backend.switches()))
    try:
        backend.set_switches(changed)
        assert jax.config.jax_default_matmul_precision == "highest"
        assert jax.config.jax_disable_jit
        assert backend.switches() == changed
    finally:
        backend.set_switches(before)
    assert backend.switches() == before


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_x64_stays_on_for_float64(jax, dtype):
    backend, before = JaxBackend(), jax.config.jax_enable_x64
    try:
        jax.config.update("jax_enable_x64", True)
        with mock.patch.dict("os.environ", backend.environment("cpu", dtype), clear=True):
            backend.set_switches({"jax_enable_x64": False})
        assert jax.config.jax_enable_x64 == (dtype == "float64")
    finally:
        jax.config.update("jax_enable_x64", before)


@pytest.mark.parametrize(
    ("device", "hip", "cuda", "words"),
    [
        ("cuda", "6.4", None, "needs an AMD GPU"),
        ("cuda:1", None, "13.0", "needs an NVIDIA GPU"),
        ("cuda", None, None, "or ROCm"),
        ("rocm", None, None, 'AMD GPU "cuda"'),
        ("tpu", None, None, "torch_xla"),
        ("mps", None, None, "Apple"),
        ("xpu", None, None, "Intel"),
    ],
)
def test_torch_advises_for_the_device(device, hip, cuda, words, monkeypatch):
    for module in (torch.cuda, torch.mps, torch.xpu):
        monkeypatch.setattr(module, "is_available", lambda: False, raising=False)
    monkeypatch.setattr(torch, "zeros", mock.Mock(side_effect=RuntimeError))
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert words in TorchBackend().unavailable(device)


@pytest.mark.parametrize(
    ("device", "words"),
    [("rocm", "ROCm"), ("tpu", "jax[tpu]"), ("mps", "Apple"), ("xpu", "Intel"), ("npu", "'npu'")],
)
def test_jax_advises_for_the_device(jax, device, words, monkeypatch):
    monkeypatch.setattr(jax, "devices", mock.Mock(side_effect=RuntimeError))
    reason = JaxBackend().unavailable(device)
    assert words in reason
    assert "cuda" not in reason


def test_cuda_finds_an_amd_gpu_in_jax(jax, monkeypatch):
    def devices(platform):
        if platform != "rocm":
            raise RuntimeError(f"Unknown backend {platform}")
        return ["first", "second"]

    monkeypatch.setattr(jax, "devices", devices)
    monkeypatch.setattr(jax, "device_put", lambda array, device: device)
    assert JaxBackend().unavailable("cuda") is None
    assert JaxBackend().to_device(np.zeros(1), "cuda:1") == "second"
    assert "the last is 'cuda:1'" in JaxBackend().unavailable("cuda:2")


def test_a_snapshot_tells_bits_shapes_and_types_apart():
    values = torch.tensor([[0.0, float("nan")], [2.0, 3.0]])
    has_its_bits = TorchBackend().snapshot([values, torch.tensor(True)])
    assert has_its_bits([values.T.contiguous().T, torch.tensor(True)])
    for other in (
        values.T,
        values.reshape(4),
        values.view(torch.int32),
        values.where(values != 0, -0.0),
    ):
        assert not has_its_bits([other, torch.tensor(True)])
    assert has_its_bits()
    values[1, 1] = 4
    assert not has_its_bits()


def test_an_adapter_that_lists_its_types_need_not_take_integers():
    class FloatsOnly:
        dtypes = ("float32",)
        unavailable = synchronize = staticmethod(lambda device: None)
        from_device = staticmethod(lambda value: value)

        def to_device(self, array, device):
            return {"float32": array}[array.dtype.name]

    assert diffcheck.check_backend(FloatsOnly()) == 7
    del FloatsOnly.dtypes
    with pytest.raises(AssertionError, match="round trips failed"):
        diffcheck.check_backend(FloatsOnly())
