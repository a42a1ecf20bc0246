"""Each spec against its formula in 60-digit arithmetic."""

import numpy as np
import pytest
from hypothesis import given

import diffcheck
from tests.specs import exact, inputs
from tests.specs.exact import each_row

# Operator: its formula, and a function from a random generator to its arguments.
FORMULAS = {
    "softmax": (each_row(exact.softmax), lambda rng: [inputs.logits(rng)]),
    "log_softmax": (each_row(exact.log_softmax), lambda rng: [inputs.logits(rng)]),
    "logsumexp": (each_row(exact.logsumexp), lambda rng: [inputs.logits(rng)]),
    "cumsum": (each_row(exact.cumsum), lambda rng: [inputs.values(rng)]),
    "gelu": (each_row(exact.gelu), lambda rng: [inputs.values(rng)]),
    "rms_norm": (each_row(exact.rms_norm), lambda rng: inputs.norm(rng, vectors=1)),
    "layer_norm": (each_row(exact.layer_norm), lambda rng: inputs.norm(rng, vectors=2)),
    "matmul": (each_row(exact.matmul), inputs.matmul),
    "softmax_backward": (each_row(exact.softmax_backward, 2), inputs.softmax_backward),
    "online_softmax_step": (each_row(exact.online_softmax_step, 3), inputs.online_softmax_step),
    "pasa_step": (each_row(exact.pasa_step, 4), inputs.pasa_step),
    "csr_attention": (exact.csr_attention, inputs.csr_attention),
    "attention": (each_row(exact.attention, 3), inputs.attention),
    "masked_attention": (each_row(exact.masked_attention, 3), inputs.masked_attention),
    "paged_attention": (exact.paged_attention, inputs.paged_attention),
}


def outputs(result):
    parts = result if isinstance(result, tuple) else (result,)
    return [np.array(part, dtype=np.float64) for part in parts]


@pytest.mark.parametrize("name", FORMULAS)
@inputs.seeded
@given(rng=inputs.generators)
def test_spec_equals_its_formula(name, rng):
    formula, draw = FORMULAS[name]
    args = draw(rng)
    got = outputs(diffcheck.get_operator(name)(*args))
    expected = outputs(exact.evaluate(formula, *args))
    if name == "pasa_step" and not args[6]:
        got, expected = got[:4], expected[:4]  # A first step's exp_max is not judged.
    for actual, desired in zip(got, expected, strict=True):
        np.testing.assert_allclose(
            actual, desired, rtol=1e-11, atol=1e-12, equal_nan=False, strict=True
        )
