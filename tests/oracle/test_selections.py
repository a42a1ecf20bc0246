"""At a tie every right choice passes, and no wrong one."""

import itertools
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import diffcheck
from diffcheck import Array, Indices
from tests.infer import calls
from tests.infer.calls import normal
from tests.kernels import check, failure, rejects


@diffcheck.operator(keys="rows n", payload="rows n", dims={"n": range(2, 300)})
def top_two(keys, payload):
    ids = np.argsort(-np.tanh(keys), axis=1)[:, :2]
    return ids, np.take_along_axis(payload, ids, 1)


def torch_top_two(keys, payload):
    ids = keys.tanh().topk(2).indices
    return ids, payload.gather(1, ids)


def jax_top_two(keys, payload):
    ids = jax.lax.top_k(jnp.tanh(keys), 2)[1]
    return ids, jnp.take_along_axis(payload, ids, 1)


def jax_sorted_two(keys, payload):
    ids = jnp.argsort(jnp.tanh(keys), descending=True)[:, :2]
    return ids, jnp.take_along_axis(payload, ids, 1)


FRONTS = {
    "spec": (top_two, np.asarray),
    "numpy": (top_two.spec, np.asarray),
    "torch": (torch_top_two, torch.tensor),
    "jax top_k": (jax_top_two, jnp.asarray),
    "jax argsort": (jax_sorted_two, jnp.asarray),
}
# The best, a tie, a near tie with that, and one clearly below.
KEYS = np.array([[0.5, 0.9, 0.5, 0.50000006, 0.499]], "float32")
PAYLOAD = np.array([[10, 20, 30, 40, 50]], "float32")


@pytest.mark.slow
@pytest.mark.parametrize("front", FRONTS)
def test_exactly_the_right_choices_pass(front):
    operator, array = FRONTS[front]
    args = array(KEYS), array(PAYLOAD)

    def passes(ids, taken):
        return not rejects(operator, args, (np.array([ids], "int32"), PAYLOAD[:, taken]))

    choices = [[1, 0], [1, 2], [1, 3], [1, 4], [1, 1], [0, 1], [0, 2]]
    assert [ids for ids in choices if passes(ids, ids)] == choices[:3]
    assert not passes([1, 5], [1, 0])
    assert not passes([1, 2], [1, 0]), "what hangs on the choice is judged for the kernel's"


@pytest.mark.filterwarnings("ignore:.*0 would have passed")
@pytest.mark.parametrize("front", FRONTS)
def test_a_choice_that_no_output_shows_leaves_only_its_row_open(front):
    shown, array = FRONTS[front]
    hidden = lambda keys, payload: shown(keys, payload)[1].sum(1)  # noqa: E731
    if front == "spec":
        hidden = diffcheck.operator(keys="rows n", payload="rows n")(hidden)
    args = array(np.concatenate([KEYS, PAYLOAD / 100])), array(np.tile(PAYLOAD, (2, 1)))
    for first, second in itertools.product((30, 50, 60), (90, 80)):
        assert rejects(hidden, args, np.array([first, second], "float32")) == (second != 90)


def keeping_two(front):
    """A filter of logits, which shows its choice in no index."""
    shown, array = FRONTS[front]

    def filtered(keys, payload):
        ids = shown(keys, payload)[0]
        return payload * (ids[:, :, None] == array(np.arange(keys.shape[1]))).any(1)

    declare = diffcheck.operator(keys="rows n", payload="rows n")
    return declare(filtered) if front == "spec" else filtered


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*0 would have passed")
@pytest.mark.parametrize("front", ["spec", "numpy", "torch", "jax top_k"])
def test_a_hidden_tie_must_fall_in_one_of_its_ways(front):
    array = FRONTS[front][1]
    args = array(np.tile(KEYS, (2, 1))), array(np.tile(PAYLOAD, (2, 1)))

    def passes(kept):
        masks = np.array([np.isin(range(5), ids) for ids in ([1, 3], kept)])
        return not rejects(keeping_two(front), args, PAYLOAD * masks)

    choices = [[1, 0], [1, 2], [1, 3], [1], [1, 0, 2], [1, 0, 2, 3], [1, 4]]
    assert [kept for kept in choices if passes(kept)] == choices[:3]


@pytest.mark.slow
def test_a_filter_by_threshold_fails_and_its_reproducer_takes_any_right_choice(tmp_path):
    def reference(x, flip=False):
        values, ids = (x.flip(-1) if flip else x).sort(descending=True, stable=True)
        kept = torch.zeros_like(x).scatter(-1, ids[:, :2], values[:, :2].exp2().clamp(1, 9))
        return kept.flip(-1) if flip else kept

    def threshold(x):
        return x.exp2().clamp(1, 9) * (x >= x.topk(2).values[:, -1:])

    small = {"dims": {"x_0": range(1, 4), "x_1": range(2, 7)}}
    calls.passed(reference, lambda x: reference(x, True), (normal(3, 5),), **small)
    found = calls.failure(reference, threshold, (normal(3, 5),), state_dir=tmp_path, **small)
    assert "no way to break a tie" in found.message
    reproduce = runpy.run_path(found.reproducer)["reproduce"]
    assert reproduce(threshold)
    assert reproduce(reference) is None and reproduce(lambda x: reference(x, True)) is None


@pytest.mark.filterwarnings("ignore:.*no element of out was judged")
def test_any_key_of_a_long_hidden_tie_may_be_the_chosen_one():
    def reference(keys, payload):
        return payload.gather(1, keys.argmax(1, keepdim=True))

    for place in (7, 23, 41):
        args = torch.zeros(1, 60), (torch.arange(60) == place).float()[None]
        assert not rejects(reference, args, torch.ones(1, 1))


def test_an_unsorted_top_k_may_come_in_any_order():
    def reference(x):
        return x.topk(3, sorted=False)

    x = normal(4, 16)
    best = x.argsort(descending=True)
    for ranks in (*itertools.permutations(range(3)), (0, 1, 3), (1, 1, 0)):
        ids = best[:, ranks]
        assert rejects(reference, (x,), (x.gather(1, ids), ids)) != ({*ranks} == {0, 1, 2})


def test_indices_that_the_spec_sorts_afterwards():
    def reference(x):
        return x.topk(2).indices.sort().values

    x = torch.tensor([[1.0, 5, 1, 0]])
    assert not any(rejects(reference, (x,), torch.tensor([ids])) for ids in ([0, 1], [1, 2]))
    assert rejects(reference, (x,), torch.tensor([[1, 3]]))


def last_first(keys):
    return keys.shape[1] - 1 - np.argsort(keys[:, ::-1], 1, kind="stable")


def test_another_order_of_equal_keys_gets_a_note_and_can_be_forbidden():
    @diffcheck.operator(keys=Array("rows n", dtype="int64"))
    def stable_sort(keys):
        return keys.argsort(kind="stable")

    (result,) = check(stable_sort, last_first, examples=30).results
    assert result.status == "passed" and '"-ties"' in result.notes[0]
    assert failure(stable_sort, last_first, allow=["-ties"]).elements == 2


def test_a_stable_sort_of_integers_is_demanded_where_only_its_effect_shows():
    @diffcheck.operator(
        experts=Array("1 n", dtype="int32", low=0, high=3), x=Array("n", finite=True)
    )
    def grouped(experts, x):
        return x[np.argsort(experts[0], kind="stable")]

    assert failure(grouped, lambda experts, x: x[last_first(experts)[0]]).kind == "value"


@pytest.mark.slow
def test_a_gradient_follows_the_kernels_choice():
    def reference(x):
        return x.max(-1)

    def last_wins(x):
        values, ids = x.flip(-1).max(-1)
        return values, x.shape[-1] - 1 - ids

    def mismatched(x):
        return x.max(-1).values, last_wins(x)[1]

    example, small = (normal(3, 5, grad=True),), dict.fromkeys(["x_0", "x_1"], range(1, 9))
    calls.passed(reference, last_wins, example, dims=small)
    assert "grad_x" in calls.failure(reference, mismatched, example, dims=small).message


def test_a_choice_of_groups_before_the_choice_of_experts():
    def router(flip):
        def top(x, k):
            values, ids = (x.flip(-1) if flip else x).sort(descending=True, stable=True)
            return values[:, :k], (x.shape[1] - 1 - ids if flip else ids)[:, :k]

        def route(scores):
            groups = top(scores.view(-1, 8, 2).amax(-1), 2)[1]
            kept = torch.zeros(len(scores), 8).scatter(1, groups, 1.0).repeat_interleave(2, 1)
            return top(scores.masked_fill(kept == 0, -torch.inf), 3)

        return route

    calls.passed(
        router(False),
        router(True),
        (normal(3, 16),),
        inputs={"scores": "t 16"},
        dims={"t": range(1, 9)},
        layouts=["contiguous"],
    )


def test_a_sentinel_that_the_example_lacks_is_stated_with_pad():
    def reference(table, ids, weights):
        out = table.new_zeros(len(ids), table.shape[1])
        for t, j in (ids >= 0).nonzero().tolist():
            out[t] += weights[t, j] * table[ids[t, j]]
        return out

    def kernel(table, ids, weights, skips=True):
        return (table[ids] * weights.where((ids >= 0) | (not skips), 0)[..., None]).sum(1)

    example = normal(4, 8), torch.tensor([[0, 1], [3, 2], [1, 3]]), normal(3, 2)
    options = {
        "inputs": {"ids": Indices("t k", into="experts", pad=-1)},
        "dims": {"t": [3], "k": [2]},
    }
    assert 'into="table_0"' in calls.passed(reference, kernel, example, **options).declaration
    found = calls.failure(reference, lambda *a: kernel(*a, skips=False), example, **options)
    assert -1 in found.case.arguments["ids"]
