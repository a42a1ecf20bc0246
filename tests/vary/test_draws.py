"""Patterns replace the random draws of each framework, and stay inside their support."""

import random

import jax
import numpy as np
import pytest
import torch

from diffcheck.vary.draws import BY_SUPPORT, HIGHEST, Draws, Support
from diffcheck.vary.host_draws import host_draws
from diffcheck.vary.torch_draws import Redrawing


def patterned(support, shape, first, second, **options):
    for pattern in BY_SUPPORT[support]:
        draws = Draws({0: pattern}, 1, **options)
        values = draws.values(draws.number(support, shape, None), first, second)
        assert values.shape == shape
        yield values


@pytest.mark.parametrize("shape", [(), (1,), (3, 17)])
def test_every_pattern_stays_inside_its_support(shape):
    assert all(((x > -2) & (x < 3)).all() for x in patterned(Support.UNIFORM, shape, -2, 3))
    assert all(abs(x).max() <= 10 for x in patterned(Support.NORMAL, shape, 0, 1, largest=10))
    integers = np.stack(list(patterned(Support.INTEGERS, shape, -3, 5)))
    assert (integers.min(), integers.max(), integers.dtype) == (-3, 4, np.int64)
    assert all(x.min() >= 0 for x in patterned(Support.INTEGERS, shape, 0, 2**63 - 1))


def test_a_permutation_stays_one():
    assert all(sorted(x) == list(range(9)) for x in patterned(Support.PERMUTATION, (9,), 0, 9))


def test_a_uniform_draw_stays_below_one_in_bfloat16():
    assert all(torch.tensor(x).bfloat16().max() < 1 for x in patterned(Support.UNIFORM, (9,), 0, 1))


def test_a_pattern_of_another_support_leaves_the_draw_alone():
    draws = Draws({0: "times 100"}, 0)
    assert draws.values(draws.number(Support.INTEGERS, (4,), None), 0, 9) is None


def in_torch(patterns, build, allocating=lambda elements: None):
    with torch.random.fork_rng([]), Redrawing(draws := Draws(patterns, 0), allocating):
        torch.manual_seed(0)
        return build(), draws


def test_torch_draws_are_numbered_and_only_the_chosen_ones_change():
    def build():
        return torch.randn(50), torch.rand(50), torch.randint(2, 7, (50,)), torch.randperm(5)

    plain, draws = in_torch({}, build)
    assert draws.kinds == ["normal", "uniform", "integers", "permutation"]
    (x, u, ids, order), _ = in_torch({0: "plus 100", 2: HIGHEST, 3: "falling"}, build)
    assert x.min() > 90 and torch.equal(u, plain[1])
    assert (ids.unique().tolist(), order.tolist()) == ([6], [4, 3, 2, 1, 0])


def test_a_draw_in_place_keeps_its_mean_and_deviation():
    x, _ = in_torch({0: "plus 100"}, lambda: torch.empty(50).normal_(5, 0.01))
    assert x.mean().item() == pytest.approx(6, abs=0.01)


def test_code_that_reseeds_gets_the_same_pattern_twice():
    def weights():
        torch.manual_seed(3)
        return torch.randn(8)

    (first, second), draws = in_torch({0: "times 100"}, lambda: (weights(), weights()))
    assert torch.equal(first, second) and first.abs().max() > 20
    assert len(draws.kinds) == 1


def test_a_tensor_is_announced_before_it_is_made_and_an_empty_one_holds_zeros():
    sizes = []
    x, _ = in_torch({}, lambda: torch.empty(30, 5), sizes.append)
    assert sizes[0] == 150 and not x.any()


def on_host(patterns, build, seed=0, namespace=None):
    with host_draws(Draws(patterns, seed), seed, {} if namespace is None else namespace):
        return build()


@pytest.mark.parametrize(
    ("build", "pattern", "expected"),
    [
        (lambda: np.random.randn(3), "zeros", [0, 0, 0]),
        (lambda: np.random.normal(5, 2, 3), "zeros", [5, 5, 5]),
        (lambda: np.random.randint(9, size=2), HIGHEST, [8, 8]),
        (lambda: np.random.default_rng(0).integers(1, 9, 2, endpoint=True), HIGHEST, [9, 9]),
        (lambda: np.random.default_rng().permutation(3), "falling", [2, 1, 0]),
        (lambda: random.randint(1, 900), HIGHEST, 900),
        (lambda: jax.random.normal(jax.random.key(0), (2,)), "zeros", [0, 0]),
    ],
)
def test_a_draw_on_the_host_gets_its_pattern_and_keeps_its_type(build, pattern, expected):
    plain, drawn = on_host({}, build), on_host({0: pattern}, build)
    assert np.asarray(drawn).tolist() == expected != np.asarray(plain).tolist()
    assert (type(drawn), np.asarray(drawn).dtype) == (type(plain), np.asarray(plain).dtype)


def test_every_host_generator_is_seeded_and_then_put_back():
    namespace = {"rng": (own := np.random.default_rng(5))}

    def build():
        generators = random, np.random, np.random.default_rng(), namespace["rng"]
        return [generator.random() for generator in generators]

    def states():
        functions = np.random.randn, np.random.default_rng, random.randint
        return random.getstate(), np.random.get_state()[1].tobytes(), functions

    before = states()
    first, again, other = (on_host({}, build, seed, namespace) for seed in (1, 1, 2))
    assert first == again and not set(first) & set(other)
    assert states() == before and namespace["rng"] is own
    assert own.random() == np.random.default_rng(5).random()
