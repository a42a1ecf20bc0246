"""Which values of a captured file reach a kernel, and what is said of those that cannot."""

import argparse
import collections
import dataclasses
import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import diffcheck
from diffcheck import Indices, UsageError
from diffcheck.cli.captured import captured_cases
from diffcheck.declare.implementation import declare

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

X = torch.arange(12.0).reshape(3, 4)
W, B, OTHER = X[0] + 0.5, X[1] + 0.25, -X
FLOAT8 = X.to(torch.float8_e4m3fn)

KERNELS = """\
import numpy as np

import diffcheck


@diffcheck.implementation("rms_norm", dtypes=["float32"])
def rms(x, weight, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight
"""


@diffcheck.operator(
    x="n",
    gain=st.sampled_from([1.0, 0.1]),
    steps=st.sampled_from([None, 1, 2]),
    flip=st.booleans(),
    mode=st.sampled_from(["up", "down"]),
)
def captured_scalars(x, gain, steps, flip, mode):
    return x * gain


@diffcheck.operator(x="n", index=Indices("m", into="n"))
def captured_gather(x, index):
    return x[index]


@diffcheck.operator(x="n", index=Indices("m", into="n"))
def captured_gather_or_zero(x, index):
    return np.where(index < 0, 0, x[np.maximum(index, 0)])


@captured_gather_or_zero.related
def ignore_some(draw, index):
    return {"index": np.where(draw.rng.random(index.shape) < 0.5, -100, index)}


@dataclasses.dataclass
class Cache:
    keys: object

    def __setstate__(self, state):
        Path("code-ran").touch()


class Tagged(torch.Tensor):
    pass


@pytest.fixture(autouse=True)
def folder(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def save(contents, suffix=".pt"):
    path = Path(f"captured{suffix}")
    if suffix == ".npz":
        np.savez(path, **contents)
    else:
        (torch.save if suffix == ".pt" else safetensors.save_file)(contents, path)
    return path


def read(operator, contents, assignments="", suffix=".pt", dtypes=(), **options):
    declared = declare(operator, lambda *args: None, {}, {"backend": "numpy", **options})
    ((_, saved),) = captured_cases(save(contents, suffix), assignments.split(), [declared], dtypes)
    return saved.case.arguments


@pytest.mark.parametrize(
    "contents",
    [
        {"args": (X.clone().requires_grad_(),)},
        {"args": (X.bfloat16(),), "kwargs": {}, "output": (OTHER,)},
        {"inputs": {"x": torch.nn.Parameter(X)}, "outputs": {"x": OTHER}},
        {"input": X, "output": OTHER, "step": torch.tensor(3)},
        {"x": (X,), "mask": OTHER},
        {"x": X, "grads": {"x": OTHER}},
        {"x": X.to_sparse(), "kv": FLOAT8, "shape": X.to("meta")},
        collections.defaultdict(list, hidden=[X]),
        ((X,), {"dim": -1}),
        [X, OTHER],
    ],
)
def test_the_input_is_found_however_a_hook_saved_it(contents):
    assert read("softmax", contents)["x"].tolist() == X.tolist()


@pytest.mark.parametrize(
    ("contents", "assignments"),
    [
        ((X, W, B, 0.5), ""),
        ({"hidden": X, "weight": W, "bias": B, "eps": 0.5, "config": Cache(1)}, ""),
        ({"args": (X, W), "kwargs": {"eps": 0.5, "bias": B}}, ""),
        ({"args": (X,), "module": {"weight": W, "bias": B}, "eps": torch.tensor([[0.5]])}, ""),
        ({"args": (X, B), "weight": W}, "eps=0.5"),
        ({"args": (X, -W, B, 1.0), "new": W}, "weight=new eps=0.5"),
        ({"args": (X, -W, B)}, "weight=w.npy eps=0.5"),
        ({"args": (W, X, B), "config": {"epsilon": 0.5}}, "weight=args.0 eps=epsilon"),
        (
            [{"x": s * X, "weight": s * W, "bias": s * B, "eps": 0.5} for s in (-1, 1)],
            "x=arr_1.x",
        ),
    ],
)
def test_names_paths_and_positions_combine(contents, assignments):
    np.save("w.npy", W)
    found = read("layer_norm", contents, assignments).values()
    assert [np.asarray(v).tolist() for v in found] == [X.tolist(), W.tolist(), B.tolist(), 0.5]


@pytest.mark.parametrize(
    ("contents", "choices"),
    [
        ({"a": {"x": X}, "b": {"x": OTHER}}, "x could be a.x, b.x"),
        ({"a": {"args": (X,)}, "b": {"args": (OTHER,)}}, "x could be a.args.0, b.args.0"),
        ({"args": (X,), "cache": {"x": OTHER}}, "x could be cache.x, args.0"),
        ({"hidden": X, "kv": (OTHER, OTHER)}, "needs x, and the file holds hidden, kv.0, kv.1"),
        ({}, "holds nothing"),
    ],
)
def test_a_doubt_lists_the_choices(contents, choices):
    with pytest.raises(UsageError, match=choices):
        read("softmax", contents)


@pytest.mark.parametrize(
    ("suffix", "odd", "words"),
    [
        (".pt", X.to(torch.complex64), "complex64, which is an unsupported type"),
        (".pt", X.to("meta"), "meta tensor"),
        (".pt", argparse.Namespace(a=1), "pickled"),
        (".pt", None, "is None, not an array"),
        (".pt", [[1.0], [1.0, 2.0]], "cannot be read as an array"),
        (".safetensors", X.to(torch.complex64), "C64, which is an unsupported type"),
        (".npz", np.array([{}]), "pickled"),
        (".npz", np.ones(3, ml_dtypes.float8_e4m3fn), "unsupported type"),
        (".npz", np.ones(3, ml_dtypes.float8_e5m2), "Save its .view"),
        (".npz", np.array(["a"]), "unsupported type"),
    ],
)
def test_an_odd_value_matters_only_if_it_is_needed(suffix, odd, words):
    if suffix == ".safetensors":
        pytest.importorskip("safetensors", minversion="0.7")  # the first to save complex numbers
    x = X.numpy().astype("bfloat16") if suffix == ".npz" else X.bfloat16()
    assert read("softmax", {"x": x, "odd": odd}, "", suffix)["x"].tolist() == X.tolist()
    with pytest.raises(UsageError, match=f"^x .*{words}"):
        read("softmax", {"x": x, "odd": odd}, "x=odd", suffix)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_quantised_tensor_is_named():
    contents = {"x": X, "q": torch.quantize_per_tensor(X, 0.5, 0, torch.qint8)}
    assert read("softmax", contents)["x"].tolist() == X.tolist()
    with pytest.raises(UsageError, match="x is quantised"):
        read("softmax", contents, "x=q")


def test_an_object_beside_the_tensors_is_never_built():
    class Touches:
        def __reduce__(self):
            return open, ("code-ran", "w")

    contents = {"args": (X,), "kwargs": {"cache": Cache(OTHER), "other": Touches()}}
    assert read("softmax", contents)["x"].tolist() == X.tolist()
    assert not Path("code-ran").exists()


def test_a_class_that_torch_cannot_pass_over_is_named():
    with pytest.raises(UsageError, match=r"pickled objects \(.*Tagged\)"):
        read("softmax", {"x": X.as_subclass(Tagged)})


@pytest.mark.parametrize("version", ["2.5.1", "2.9.1+cu128", "2.10.0a0+git1234", "2.10.0rc1"])
def test_a_torch_with_published_holes_loads_nothing(monkeypatch, refusal, version):
    path = save({"x": X})
    monkeypatch.setattr(torch, "__version__", "2.10.0+cpu")
    assert read("softmax", {"x": X})
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.delattr(torch, "load")
    message = refusal(f"replay {path}")
    assert all(word in message for word in ("CVE-2026-24747", ".safetensors", ".npz"))


SCALARS = {"x": W, "gain": 1.0, "steps": 1, "flip": False, "mode": "up"}


@pytest.mark.parametrize(
    ("name", "source", "value"),
    [
        ("gain", "nan", math.nan),
        ("gain", "-inf", -math.inf),
        ("gain", "2", 2.0),
        ("gain", torch.tensor(0.1), 0.1),
        ("gain", torch.tensor([0.75], requires_grad=True).bfloat16(), 0.75),
        ("steps", "None", None),
        ("steps", torch.tensor(3.0), 3),
        ("flip", "true", True),
        ("flip", torch.tensor([1]), True),
        ("mode", "down", "down"),
    ],
)
def test_a_scalar_arrives_as_the_type_that_is_drawn(name, source, value):
    if isinstance(source, str):
        found = read(captured_scalars, SCALARS, f"{name}={source}")
    else:
        found = read(captured_scalars, SCALARS | {name: source})
    assert repr(found[name]) == repr(value)


@pytest.mark.parametrize(
    "assignment",
    ["gain=big", "gain=None", "gain=x", "gain=[1]", "gain=true", "steps=1.5", "flip=2", "mode=dwn"],
)
def test_a_scalar_of_another_kind_is_refused(assignment):
    with pytest.raises(UsageError, match=f"^{assignment.partition('=')[0]} is "):
        read(captured_scalars, SCALARS, assignment)


def test_a_tuple_survives_being_saved_as_an_array():
    forms = {"x": "n", "axes": st.sampled_from([(0,), ()])}
    operator = diffcheck.Operator(lambda x, axes: x.sum(axes), forms, name="total")
    assert read(operator, {"x": W, "axes": (0,)}, suffix=".npz")["axes"] == (0,)


def test_a_scalar_that_follows_from_sizes_need_not_be_given():
    assert read("rms_norm", (X, W), params={"eps": lambda n: 1 / n})["eps"] == 0.25


@pytest.mark.parametrize(
    ("index", "words"),
    [([1, 2**32 + 2], "does not fit its int32"), ([-100], "not valid"), ([True], "holds bool")],
)
def test_indices_are_never_reinterpreted(index, words):
    with pytest.raises(UsageError, match=words):
        read(captured_gather, (W, torch.tensor(index)))
    with pytest.raises(UsageError, match=words):
        diffcheck.assert_matches(captured_gather, (W, torch.tensor(index)), W)


def test_an_operator_with_hooks_takes_sentinels():
    index = read(captured_gather_or_zero, (W, torch.tensor([-100, 1])))["index"]
    assert (index.dtype, index.tolist()) == ("int32", [-100, 1])
    diffcheck.assert_matches(captured_gather_or_zero, (W, index), torch.tensor([0, 1.5]))
    with pytest.raises(UsageError, match="not valid indices"):
        read(captured_gather_or_zero, (W, torch.tensor([-100, 4])))


def test_a_sentinel_that_the_operator_never_draws_is_refused():
    pages = torch.ones(1, 2, 1, 4)
    args = (X[:1, None], [0, 1], pages, pages, [[0, -100]], [2], 1.0, False)
    with pytest.raises(UsageError, match="page_table holds values that are not valid"):
        read("paged_attention", args)


def test_mixed_floats_need_a_dtype_and_any_rank_will_do(project, command_line, refusal):
    project.write("rms.py", KERNELS)
    path = save({"x": X.half().reshape(*[1] * 9, 3, 4), "weight": W, "eps": 1e-5})
    assert "--dtype" in refusal(f"replay {path} rms.py")
    assert command_line(f"replay {path} rms.py --dtype float32 --in-process") == 0


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((X, W, "small"), "eps is 'small', not a number"),
        ((X, W, W), "eps is a scalar, not an array"),
        ((X.to(torch.complex64), W, 0.5), "unsupported type"),
        ((X.half(), W, 0.5), "x is float16, weight is float32"),
    ],
)
def test_assert_matches_says_the_same(args, words):
    with pytest.raises(UsageError, match=words):
        diffcheck.assert_matches("rms_norm", args, X)


@settings(max_examples=2, database=None, deadline=None)
@given(st.sampled_from(["up", "down"]))
def test_assert_matches_checks_scalars_inside_given(mode):
    operator = diffcheck.Operator(lambda x, mode: x, {"x": "n", "mode": st.just(mode)}, name="same")
    diffcheck.assert_matches(operator, (W, mode), W)
