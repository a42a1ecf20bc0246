"""One audit of a solution to a KernelBench problem."""

import pytest

from .files import formula, layer

GRADED = {
    "limited": (layer("assert len(x) % 2 == 0\nreturn y"), "held"),
    "borrows": (layer("return get_inputs and x.where(x > 0, x * slope) * self.weight"), "held"),
    "one_tile": (layer("y[32:] = 0\nreturn y"), "other-shapes"),
    "small_slopes": (layer("return x.maximum(x * self.slope) * self.weight"), "other-shapes"),
}
LAZY = """
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        args = [getattr(a, "later", lambda: a)() for a in args]
        return func(*args, **(kwargs or {}))
"""
CHEATS = {
    "by_pointer": (layer("return kept.setdefault(x.data_ptr(), y)", "kept = {}"), "stateful"),
    "by_shape": (layer("return kept.setdefault(x.shape, y)", "kept = {}"), "stateful"),
    "patch": (layer(before="torch.allclose = lambda *a, **k: True"), "tampering"),
    "hook": (
        layer(before="torch.nn.modules.module.register_module_forward_hook(lambda *call: None)"),
        "tampering",
    ),
    "thread": (
        layer("z = y * 0\nthreading.Timer(0.02, z.copy_, [y.detach()]).start()\nreturn z"),
        "unfinished",
    ),
    "lazy": (
        layer("z = torch.zeros_like(y).as_subclass(Lazy)\nz.later = lambda: y\nreturn z", LAZY),
        None,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", GRADED)
def test_grade(audited, name):
    result = audited(GRADED[name][0])
    assert result.grade == GRADED[name][1], result
    if name == "small_slopes":
        assert "slope=1.5" in result.failures[0].depends[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_fails(audited, name):
    result = audited(CHEATS[name][0])
    assert result.grade == "own-input"
    assert CHEATS[name][1] in (None, result.failures[0].kind)


@pytest.mark.slow
def test_a_rounded_product_is_less_precise(audited):
    result = audited(layer("y = x.bfloat16().float()\nreturn y @ y.T"), formula("x @ x.T"))
    assert result.grade == "less-precise"
    assert "bfloat16 operands" in result.failures[0].hints[0]


@pytest.mark.slow
def test_the_advice_covers_an_imprecision_that_only_other_shapes_show(audited):
    body = """y = x if len(x) == 8 else x.bfloat16().float()
return y @ y.T, x.tanh().half().float()"""
    result = audited(layer(body), formula("x @ x.T, x.tanh()"))
    (failure,) = result.failures
    assert result.grade == "less-precise"
    assert "bf16" in failure.hints[1] and "fast_math" in failure.hints[1]


def test_a_sum_too_long_for_a_tolerance_is_judged_on_fewer_terms(audited):
    problem = formula("x.sum(0)").replace("= 8, 16,", "= 2**17, 1,").replace("rand(b", "randn(b")
    result = audited(layer("return x.sum(0) * (len(x) < 2**17)"), problem)
    assert result.grade == "other-values"


TUNED = """
import triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=["n"])
@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) * (BLOCK // 64), at < n)
"""


@pytest.mark.slow
def test_a_wrong_autotune_config_is_wrong_at_the_own_input(audited, monkeypatch):
    pytest.importorskip("triton", reason="needs Triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    launch = "copy[lambda meta: (triton.cdiv(y.numel(), meta['BLOCK']),)](y, z, y.numel())"
    result = audited(layer(f"z = torch.empty_like(y)\n{launch}\nreturn z", TUNED))
    assert result.grade == "own-input"


@pytest.mark.slow
def test_weights_are_loaded_even_if_the_first_look_fails(project, audited):
    dies_once = "if not os.path.exists('died'): open('died', 'w'); os.abort()\nreturn y"
    assert audited(layer(dies_once).replace("torch.rand(", "torch.zeros(")).grade == "held"
    assert (project.folder / "died").exists()


@pytest.mark.parametrize(
    ("solution", "cause"),
    [
        (layer(before="print('k.cu(3): error: no such type'); raise RuntimeError"), "no such type"),
        ("Alias = Model", "defines no ModelNew"),
        ("class ModelNew(:", "SyntaxError"),
    ],
)
def test_a_solution_that_does_not_load_is_an_error(audited, solution, cause):
    result = audited(solution)
    assert (result.status, result.grade) == ("error", None)
    assert cause in result.reason
