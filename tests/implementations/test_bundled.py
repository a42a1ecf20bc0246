"""Every bundled implementation, as one pytest item for each dtype."""

import pytest

from diffcheck.cli.targets import bundled

# Short checks, as there are some two hundred. --diffcheck-budget default makes them full ones.
pytestmark = pytest.mark.diffcheck(examples=12)

__diffcheck__, broken = bundled()


def spared(place, each):
    """Short runs keep one type of each kernel, in turn. XLA compiles for each shape and type."""
    if (each.known and each.backend != "jax") or (each.device, each.backend) == ("cuda", "torch"):
        return []
    kept = 0 if each.backend == "jax" else place % len(each.dtypes)
    kept = None if each.name.startswith("jax_scan") and "softmax" not in each.name else kept
    return [f"{each.name}[{dtype}]" for n, dtype in enumerate(each.dtypes) if n != kept]


FULL_RUNS_ONLY = {name for entry in enumerate(__diffcheck__) for name in spared(*entry)}


@pytest.fixture(autouse=True)
def spare_short_runs(request):
    if request.node.name in FULL_RUNS_ONLY and not request.config.getoption("--diffcheck-budget"):
        pytest.skip("slow: make test-full runs it")


def test_every_bundled_package_loads():
    assert broken == []


def test_each_main_operator_has_a_simulator_and_jax_torch_and_cuda_kernels():
    main = ["softmax", "cumsum", "csr_attention", "online_softmax_step", "attention"]
    have = {(each.operator.name, each.backend, each.device) for each in __diffcheck__}
    places = [("numpy", "cpu"), ("jax", "cpu"), ("torch", "cpu"), ("torch", "cuda")]
    for operator in [*main, "masked_attention", "paged_attention", "pasa_step"]:
        assert {(operator, *place) for place in places} <= have
