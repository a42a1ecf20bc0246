"""Which tensors of a test are one node."""

import pytest

torch = pytest.importorskip("torch", reason="needs torch")

from diffcheck.adopt.graph import Origin  # noqa: E402
from diffcheck.adopt.memory import Memory  # noqa: E402


@pytest.mark.parametrize("length", [5, 100_000])
def test_draws_are_one_node_only_if_every_element_is_equal(length):
    memory, first, second = Memory(watchful=False), torch.ones(length), torch.ones(length)
    second[1] = 2
    nodes = [memory.leaf(x, Origin.DRAW) for x in (first, second, first.clone(), second.clone())]
    assert nodes[0] is nodes[2] and nodes[1] is nodes[3] and nodes[0] is not nodes[1]
