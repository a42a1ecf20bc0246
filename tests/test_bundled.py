"""Every bundled implementation, as one pytest item for each dtype."""

import pytest

from diffcheck.cli.targets import bundled

# Short checks, as there are some two hundred. --diffcheck-budget default makes them full ones.
pytestmark = pytest.mark.diffcheck(examples=36)

__diffcheck__, broken = bundled()

# XLA compiles for seconds in each, and they treat 16-bit types by jax_scan_attention's own code.
FULL_RUNS_ONLY = ["jax_scan_masked_attention[float16]", "jax_scan_masked_attention[bfloat16]"]


@pytest.fixture(autouse=True)
def spare_short_runs(request):
    if request.node.name in FULL_RUNS_ONLY and not request.config.getoption("--diffcheck-budget"):
        pytest.skip("slow to compile: --diffcheck-budget runs it")


def test_every_bundled_package_loads():
    assert broken == []


def test_each_main_operator_has_a_simulator_and_jax_torch_and_cuda_kernels():
    main = ["softmax", "cumsum", "csr_attention", "online_softmax_step", "attention"]
    have = {(each.operator.name, each.backend, each.device) for each in __diffcheck__}
    places = [("numpy", "cpu"), ("jax", "cpu"), ("torch", "cpu"), ("torch", "cuda")]
    for operator in [*main, "masked_attention", "paged_attention", "pasa_step"]:
        assert {(operator, *place) for place in places} <= have
