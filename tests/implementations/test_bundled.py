"""Every bundled implementation, as one pytest item for each dtype."""

import pytest

from diffcheck.cli.targets import bundled

# Short checks, as there are some two hundred. make test-slow gives each the quick budget.
pytestmark = pytest.mark.diffcheck(examples=12)

__diffcheck__, broken = bundled()


def test_every_bundled_package_loads():
    assert broken == []


def test_each_main_operator_has_a_simulator_and_jax_torch_and_cuda_kernels():
    main = ["softmax", "cumsum", "csr_attention", "online_softmax_step", "attention"]
    have = {(each.operator.name, each.backend, each.device) for each in __diffcheck__}
    places = [("numpy", "cpu"), ("jax", "cpu"), ("torch", "cpu"), ("torch", "cuda")]
    for operator in [*main, "masked_attention", "paged_attention", "pasa_step"]:
        assert {(operator, *place) for place in places} <= have
