"""JAX references with nested jaxprs or hidden steps: each admits a twin, and catches 1%."""

import pytest

from tests.infer.calls import normal
from tests.oracle.replay.judging import holds, study_of

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def array(*shape):
    return jnp.asarray(normal(*shape).numpy())


def definite(a):
    return a @ a.T + 4 * jnp.eye(len(a))


def gauss_jordan(a, b):
    both = jnp.concatenate([a, b], 1)
    for n in range(len(a)):
        pivot = both[n] / both[n, n]
        both = (both - both[:, n, None] * pivot).at[n].set(pivot)
    return both[:, len(a) :]


def ragged(x, w, sizes):
    return lax.ragged_dot(x, w, sizes)


def ragged_by_rows(x, w, sizes):
    return (x[:, :, None] * w[jnp.repeat(jnp.arange(3), sizes, total_repeat_length=len(x))]).sum(1)


def spectrum_by_matrix(x):
    return x @ jnp.cos(jnp.outer(jnp.arange(32), jnp.arange(17)) * (jnp.pi / 16))


def through(dtype):
    return lambda x: x.astype(dtype).astype(x.dtype)


ROWS = jnp.array([1, 1])
GROUPS = array(12, 5), array(3, 5, 4), jnp.array([2, 0, 10])
BACKWARD = {
    "solve": (
        lambda a, b: jnp.linalg.solve(definite(a), b),
        lambda a, b: gauss_jordan(definite(a), b),
        (array(5, 5), array(5, 3)),
    ),
    "cholesky": (
        lambda a, b: jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(definite(a)), True), b),
        lambda a, b: gauss_jordan(definite(a), b),
        (array(5, 5), array(5, 3)),
    ),
    "subtract": (
        lambda x: x.at[ROWS].subtract(x[2:]),
        lambda x: x.at[1].set(x[1] - (x[2] + x[3])),
        (array(4, 8),),
    ),
    "reduce": (
        lambda x: lax.reduce(x, 0.0, lambda a, b: a + b, (1,)),
        lambda x: x.cumsum(1)[:, -1],
        (array(4, 30),),
    ),
    "ragged_dot": (ragged, ragged_by_rows, GROUPS),
    "fft": (lambda x: jnp.fft.rfft(x).real, spectrum_by_matrix, (array(3, 32),)),
    "checkpoint": (jax.checkpoint(lambda x: jnp.sin(x * x)), lambda x: jnp.sin(x**2), (array(9),)),
}
FORWARD = {
    "any combiner": (
        lambda x: lax.reduce(x, -jnp.inf, lambda a, b: jnp.logaddexp(a, b), (1,)),
        lambda x: jax.nn.logsumexp(x, 1),
        (array(4, 30),),
    ),
    "window": (
        lambda x: lax.reduce_window(x, 1.0, lambda a, b: a * b, (2,), (2,), "VALID"),
        lambda x: x[::2] * x[1::2],
        (array(8),),
    ),
    "apply": (
        lambda x: x.at[ROWS[:1]].apply(jnp.sin),
        lambda x: x.at[1].set(jnp.sin(x[1])),
        (array(4, 8),),
    ),
    "multiply": (
        lambda x: x.at[ROWS].multiply(x[2:]),
        lambda x: x.at[1].set(x[1] * (x[2] * x[3])),
        (array(4, 8),),
    ),
    "three bits": (
        lambda x: lax.reduce_precision(x, 8, 3),
        lambda x: through(jnp.float8_e4m3fn)(x * 64) / 64,
        (array(4, 8),),
    ),
    "float16": (lambda x: lax.reduce_precision(x, 5, 10), through(jnp.float16), (array(4, 8),)),
}


@pytest.mark.parametrize(
    "name", [*(pytest.param(n, marks=pytest.mark.slow) for n in BACKWARD), *FORWARD]
)
def test_a_twin_holds_and_one_percent_fails(name):
    reference, kernel, example = (BACKWARD | FORWARD)[name]
    assert holds(reference, kernel, example, sharp=True, grad=name in BACKWARD)


def test_reduce_precision_rounds_overflows_and_flushes():
    def quantise(x):
        return lax.reduce_precision(x, 4, 3)

    x = jnp.array([1e-3, 0.3, -17.3, 247.0, 249.0])
    assert holds(quantise, quantise, (x,))
    assert not holds(quantise, lambda x: quantise(x).at[1].set(x[1]), (x,))


def test_group_sizes_are_reported():
    assert study_of(ragged, GROUPS).segments == {"sizes": ("sizes", 12)}


def test_subgradients():
    x = array(4, 6).round()
    assert holds(jax.nn.relu, lambda x: jnp.maximum(x, 0), (x,), grad=True)
    assert holds(lambda x: x.max(1), lambda x: x[jnp.arange(4), x.argmax(1)], (x,), grad=True)
    assert not holds(jax.nn.relu, lambda x: jax.nn.relu(x) + 2 * x * (x == 0), (x,), grad=True)


def test_nothing_that_flows_from_nan_is_judged():
    def reference(x, keep):
        return jax.nn.softmax(jnp.where(keep, x, -jnp.inf))

    def kernel(x, keep):
        return jax.nn.softmax(x + jnp.where(keep, 0, -jnp.inf))

    keep = jnp.arange(6) < jnp.array([[6], [0], [3]])
    assert holds(reference, kernel, (array(3, 6), keep), grad=True)
