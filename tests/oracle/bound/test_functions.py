"""The bound admits each elementary function as torch and XLA compute it, over its whole range."""

import numpy as np
import pytest
import scipy.special

import diffcheck
from tests.kernels import rejects

NUMPY = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt reciprocal sin cos tan sinh cosh tanh"
NUMPY += " arcsin arccos arctan arcsinh arccosh arctanh"
SPECIAL = "erf erfc erfinv expit logit ndtr"
SPECS = {name: getattr(np, name) for name in NUMPY.split()}
SPECS |= {name: getattr(scipy.special, name) for name in SPECIAL.split()}


def sweep():
    rng = np.random.default_rng(0)
    wide = rng.choice([-1, 1], 8000) * 10 ** rng.uniform(-37, 38, 8000)
    return np.float32([*wide, *rng.uniform(-88, 88, 8000), *rng.uniform(-1.5, 1.5, 8000)])


def assert_admitted(name, x, result):
    operator = diffcheck.operator(x="n", name=name + "_alone")(lambda x: SPECS[name](x))
    diffcheck.assert_matches(operator, [x], result)
    assert rejects(operator, [x], result * 1.0001)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torch(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    x = torch.from_numpy(sweep()).to(device)
    x.sin()  # a process's first such call, on several threads, has given an error of 1e-4
    for name in sorted(SPECS.keys() - {"cbrt"}):
        assert_admitted(name, x, (getattr(torch, name, None) or getattr(torch.special, name))(x))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_xla(device, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    special = pytest.importorskip("jax.scipy.special")
    try:
        x = jax.device_put(sweep(), jax.devices(device)[0])
    except RuntimeError:
        pytest.skip("needs a GPU")
    functions = [getattr(jax.numpy, name, None) or getattr(special, name) for name in SPECS]
    for name, result in zip(SPECS, jax.jit(lambda x: [f(x) for f in functions])(x), strict=True):
        assert_admitted(name, x, result)
