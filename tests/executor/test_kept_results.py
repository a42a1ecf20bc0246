"""A large case's further configs are compared with the results that have passed."""

import pytest

import diffcheck
from diffcheck.backends.adapter import Adapter
from diffcheck.executor.kept_results import KeptResults
from diffcheck.generate import domain
from diffcheck.model.executor import Executor
from diffcheck.run import guarded_call
from tests.tuned_kernels import double, launch, torch, tuned

ROWS = 299


@pytest.fixture
def spared(monkeypatch):
    """The CPU stands for a device of its own. Lists the configs that were not judged again."""
    monkeypatch.setattr(domain, "CASE_BUDGET", 2**10)
    monkeypatch.setattr(guarded_call, "_FETCHED_BYTES", 0)
    monkeypatch.setattr(Executor, "least_repeats", 3)
    monkeypatch.setattr(Adapter, "keeps_apart", lambda self, device: True)
    configs, real = [], KeptResults.verdict_on

    def verdict_on(self, case, outcome):
        configs.append(outcome.launches[0].config)
        return real(self, case, outcome)

    monkeypatch.setattr(KeptResults, "verdict_on", verdict_on)
    return configs


def check(change):
    """`change` gets a large result, its block size or 0 for the first, and that size's calls."""
    calls = []

    @tuned((16, 32, 64, 128))
    def kernel(x, y, n, BLOCK):
        y.copy_(x * 2)
        if x.shape == (ROWS, 64):
            calls.append(BLOCK)
            change(y, 0 if calls[0] == BLOCK else BLOCK, calls.count(BLOCK))

    options = {"examples": 5, "state_dir": None, "shrink_seconds": 0.001, "in_process": True}
    options |= {"example": (torch.randn(4, 64),), "at": {"x_0": ROWS}, "stop_at_first": True}
    return diffcheck.check(double, lambda x: launch(kernel, x), **options).results[0], calls


def test_the_same_bits_pass_and_every_call_is_still_made(spared):
    result, calls = check(lambda y, later, count: None)
    assert result.status == "passed" and len(set(spared[-3:])) == 3
    assert sorted(calls[-12:]) == sorted([16, 32, 64, 128] * 3)


def test_other_bits_are_judged(spared):
    result, calls = check(lambda y, later, count: y[later].copy_(y[later].nextafter(y[later] * 2)))
    assert result.status == "passed"
    assert all(config.startswith(f"BLOCK={calls[0]},") for config in spared)


@pytest.mark.parametrize("wrong_calls", [range(99), [2], [3]])
def test_one_wrong_element_of_one_call_fails(spared, wrong_calls):
    result, _ = check(lambda y, later, count: later and count in wrong_calls and y[200, 7].add_(1))
    assert result.status == "failed"
