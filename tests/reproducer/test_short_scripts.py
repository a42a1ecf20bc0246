"""An ordinary failure's reproducer is a short script, which fails until the kernel is fixed."""

import dataclasses
import functools
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import diffcheck
from diffcheck.generate.layouts import LAYOUTS, bits, strides_for
from diffcheck.reproducer.literals import FRAMEWORKS
from diffcheck.reproducer.script import MOST_LINES
from tests.kernels import cumsum, softmax

torch = pytest.importorskip("torch")

WITHOUT_DIFFCHECK = (
    "import runpy, sys; sys.modules['diffcheck'] = None; "
    "runpy.run_path(sys.argv[1], run_name='__main__')"
)
SCAN = "def scan(x):\n    return x.cumsum(-1) + WRONG\n"
KEEPS = "\nopen('kept', 'w').write('a report')"
GUARD = "if __name__ == '__main__':\n    "
CHECK = "diffcheck.check('cumsum', scan, dtypes='f32', examples=8, stop_at_first=True)"


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def script_of(tmp_path, reference, kernel, **options):
    options = {"examples": 40, "stop_at_first": True, "shrink_seconds": 2} | options
    (failure,) = diffcheck.check(reference, kernel, state_dir=tmp_path, **options).failures
    return Path(failure.reproducer)


def problem(file, kernel):
    try:
        return runpy.run_path(str(file))["reproduce"](kernel)
    except Exception as error:
        return repr(error)


def ignores_strides(x):
    return cumsum(np.lib.stride_tricks.as_strided(x, strides=(x.shape[1] * 4, 4)))


def fills(x, out, stop=None):
    out[:, :stop] = cumsum(x)[:, :stop]


def naive_softmax(x):
    with np.errstate(all="ignore"):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def scaling(rows=None, keeps_apart=True):
    shared = {}

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.saved = {} if keeps_apart else shared
            ctx.saved.update(x=x, weight=weight)
            return x * weight

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved["weight"], (g * ctx.saved["x"])[:rows].sum(0)

    return Scale.apply


class Unbiased(torch.nn.Linear):
    def forward(self, x):
        return x @ self.weight.T + 0 * self.bias


@dataclasses.dataclass
class Batch:
    values: torch.Tensor
    lens: list


def make_batch(longest=4):
    lens = torch.randint(1, longest + 1, (2,)).tolist()
    return Batch(torch.randn(sum(lens)), lens)


def segment_sums(batch, most=None):
    return {"sums": torch.stack([x[:most].sum() for x in batch.values.split(batch.lens)])}


def stores(cache, x, factor=1):
    cache[0] = x * factor


def with_a_count(x, factor=2):
    return x * factor, len(x)


def has_few_tiles(x):
    return with_a_count(x, [2][x.shape[1] // 9])


SINGLE = {"dtypes": "float32"}
ONE = {"example": normal(4, 8)}
PAIR = {"example": (normal(4, 8), normal(8))}
# A reference, a faulty kernel, its repair, and options.
CASES = {
    "bfloat16": ("cumsum", lambda x: cumsum(x)[:, ::-1], cumsum, {"dtypes": "bfloat16"}),
    "strides": ("cumsum", ignores_strides, cumsum, SINGLE | {"layouts": ["stepped"]}),
    "out": ("cumsum", functools.partial(fills, stop=9), fills, SINGLE),
    "nan": ("softmax", naive_softmax, softmax, SINGLE),
    "exception": ("cumsum", lambda x: cumsum(x.reshape(len(x), 4)), cumsum, SINGLE),
    "shape": ("cumsum", lambda x: cumsum(x)[0], cumsum, SINGLE),
    "dtype": ("cumsum", lambda x: cumsum(x).astype(float), cumsum, SINGLE),
    "raises before a number": (with_a_count, has_few_tiles, with_a_count, ONE),
    "beside a number": (with_a_count, lambda x: with_a_count(x, 3), with_a_count, ONE),
    "gradient": (torch.mul, scaling(rows=8), scaling(), PAIR),
    "second forward": (torch.mul, scaling(keeps_apart=False), scaling(), PAIR),
    "module": (
        torch.nn.Linear(3, 2),
        Unbiased(3, 2),
        torch.nn.Linear(3, 2),
        {"example": normal(4, 3)},
    ),
    "written": (stores, lambda *given: stores(*given, factor=2), stores, PAIR),
    "builder": (segment_sums, lambda x: segment_sums(x, 8), segment_sums, {"build": make_batch}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_tells_the_faulty_kernel_from_its_repair(name, tmp_path):
    reference, faulty, repaired, options = CASES[name]
    file = script_of(tmp_path, reference, faulty, **options)
    assert len(file.read_text().splitlines()) <= MOST_LINES
    assert problem(file, faulty)
    assert problem(file, repaired) is None


@pytest.mark.slow
def test_a_gradient_in_jax(tmp_path):
    jax = pytest.importorskip("jax")
    square = jax.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, x), lambda x, g: (g * x,))
    file = script_of(tmp_path, jax.numpy.square, square, example=jax.numpy.asarray(normal(2, 3)))
    assert len(file.read_text().splitlines()) <= MOST_LINES
    assert problem(file, square).startswith("grad_x") and problem(file, jax.numpy.square) is None


def test_a_fault_that_a_plain_call_does_not_show_gets_the_harness(tmp_path):
    def reads_empty(x):
        return cumsum(x) + np.isnan(np.empty_like(x))

    file = script_of(tmp_path, "cumsum", reads_empty, **SINGLE)
    assert len(file.read_text().splitlines()) > MOST_LINES
    assert problem(file, reads_empty) and problem(file, cumsum) is None


def test_whatever_goes_wrong_with_a_script_leaves_the_harness(tmp_path, monkeypatch):
    monkeypatch.setattr("diffcheck.reproducer.comparing.sample_of", lambda *_: 1 / 0)
    file = script_of(tmp_path, "cumsum", kernel := lambda x: -x, **SINGLE)
    assert problem(file, kernel) and problem(file, cumsum) is None


def test_a_builders_case_is_not_pinned(project, refusal):
    file = script_of(project.folder, *CASES["builder"][:2], build=make_batch)
    assert "put its sizes in at=" in refusal(f"pin {file}")


def test_a_name_stays_text(tmp_path):
    name = '"""\nraise SystemExit(7)\n\\'
    file = script_of(tmp_path, "cumsum", lambda x: -x, name=name, **SINGLE)
    assert runpy.run_path(str(file))["__doc__"].startswith(name)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn"])
def test_an_input_keeps_its_bits_and_strides(backend, dtype, tmp_path):
    info, rng = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    edges = [-0.0, info.max, -info.max, info.smallest_subnormal, 0.1]
    arrays = [np.reshape([*edges, 1], (2, 3)), np.repeat(edges, 20).reshape(4, 25)]
    arrays += [rng.normal(size=(20, 30)), np.zeros((0, 2))]
    adapter = diffcheck.backends.get_backend(backend)
    for array in (each.astype(dtype) for each in arrays):
        for layout in set(LAYOUTS) & set(adapter.layouts):
            framework = FRAMEWORKS[backend]("cpu")
            source = framework.argument("x", array, layout, "nan", 0)
            np.savez(tmp_path / "a.npz", **{k: bits(x) for k, x in framework.stored.items()})
            names = {"np": np, "ml_dtypes": ml_dtypes, "torch": torch}
            made = adapter.from_device(eval(source, names | {"__file__": f"{tmp_path}/a.py"}))
            assert made.dtype == array.dtype and np.array_equal(bits(made), bits(array))
            if array.size:
                assert tuple(x // made.itemsize for x in made.strides) == strides_for(array, layout)


@pytest.mark.slow
@pytest.mark.parametrize(
    "script, has_a_loader",
    [
        (f"{SCAN}if __name__ == '__main__':\n    {CHECK}", False),
        (f"{SCAN}report = {CHECK}{KEEPS}", True),
        (f"{SCAN}def main():\n    {CHECK}\nmain()", True),
        (f"N = 0\n{SCAN.replace('WRONG', 'N')}{GUARD}N = WRONG\n    {CHECK}", True),
        (f"import flags\n{SCAN.replace('WRONG', 'flags.N')}{GUARD}flags.N = WRONG; {CHECK}", True),
        (
            f"{SCAN}with diffcheck.Session() as s:\n    {CHECK.replace('diffcheck', 's')}{KEEPS}",
            True,
        ),
    ],
    ids=[
        "guarded",
        "at the top level",
        "through a function",
        "its global",
        "a module's global",
        "session",
    ],
)
def test_a_scripts_kernel_is_found_without_diffcheck_and_nothing_else_runs(
    project, script, has_a_loader
):
    project.write("flags.py", "N = 0")
    project.write("go.py", "import diffcheck\n" + script.replace("WRONG", "100"))
    project.run("go.py")
    kept = project.write("kept", "mine")
    (file,) = project.folder.glob(".diffcheck/reproducers/*.py")
    assert file.with_suffix(".loader").exists() == has_a_loader
    assert len(file.read_text().splitlines()) <= MOST_LINES
    assert "FAULT: out[" in project.run("-c", WITHOUT_DIFFCHECK, file, status=1)
    project.write("go.py", "import diffcheck\n" + script.replace("WRONG", "0"))
    project.run("-c", WITHOUT_DIFFCHECK, file)
    assert kept.read_text() == "mine"


@pytest.mark.slow
def test_a_switch_that_the_caller_has_set_is_set_again(project):
    kernel = "import torch\ndef scan(x):\n    return x.cumsum(-1) + (not torch.is_grad_enabled())"
    project.write("kernels.py", kernel)
    check = CHECK.replace("scan,", "kernels.scan, backend='torch',")
    project.write("go.py", f"import diffcheck, kernels, torch\nwith torch.no_grad():\n    {check}")
    project.run("go.py")
    project.run(*project.folder.glob(".diffcheck/reproducers/*.py"), status=1)
