"""What one example can tell: relations are kept, habits are gone beyond, and the rest varies."""

import dataclasses
import json

import numpy as np
import pytest
import torch
from torch.nn import functional

import diffcheck
from diffcheck.results import Result
from diffcheck.store import case_file
from tests.infer import serving
from tests.infer.calls import check, failure, normal, passed
from tests.infer.serving import ints

SMALL = {"examples": 12}


@pytest.fixture(autouse=True)
def small_cases(monkeypatch):
    """These references loop in Python."""
    monkeypatch.setattr("diffcheck.generate.domain.CASE_BUDGET", 2**12)


def options(text):
    return eval(f"dict({text})", {"diffcheck": diffcheck})


def uniform(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.slow
@pytest.mark.parametrize("kind", serving.KINDS)
def test_a_kernel_that_relies_on_the_relations_passes(kind):
    passed(*serving.of_kind(kind), **SMALL)


@pytest.mark.slow
@pytest.mark.parametrize("kind", serving.KINDS)
def test_its_faulty_twin_fails(kind):
    assert failure(*serving.of_kind(kind, bug=True), shrink_seconds=0.05).kind == "value"


@pytest.mark.slow
@pytest.mark.parametrize("kind", serving.KINDS)
def test_the_declaration_can_be_pasted(kind):
    first = passed(*serving.of_kind(kind), **SMALL)
    again = passed(*serving.of_kind(kind), **SMALL, **options(first.declaration))
    assert not [note for note in again.notes if "assume" in note]


def test_a_relation_is_printed_and_can_be_dropped():
    words = "max_seqlen is the longest length in cu_seqlens"
    report = check(*serving.of_kind("prefix_sums"), **SMALL)
    assert words in report.results[0].coverage["assumed"]
    assert options(report.results[0].declaration)["assume"] == {words: True}
    assert failure(*serving.of_kind("prefix_sums"), assume={words: False})
    with pytest.raises(diffcheck.DiffcheckError, match="unknown relation 'anything' in assume"):
        check(*serving.of_kind("prefix_sums"), assume={"anything": True})


def by_list(x, lens):
    edges = np.cumsum([0, *lens])
    return serving.prefix_sums(x, torch.tensor(edges), 0)


def test_a_list_of_lengths_keeps_its_sum_and_changes_its_length():
    seen = []

    def kernel(x, lens):
        seen.append((type(lens), len(lens), sum(lens) == len(x)))
        return by_list(x, lens)

    passed(by_list, kernel, (normal(15, 4), [1, 5, 9]), **SMALL)
    kinds, counts, fits = map(set, zip(*seen, strict=True))
    assert (kinds, fits) == ({list}, {True})
    assert len(counts) > 2


def test_metadata_that_nothing_explains_is_frozen_and_said_to_be():
    def reference(x, ids, plan):
        return x[ids]

    example = normal(9, 4), torch.tensor([3, 3, 7, 1]), torch.tensor([41, 0, 17, 17, 5, 2])
    result = passed(reference, lambda x, ids, plan: x[ids] * (plan[0] == 41), example, **SMALL)
    assert "other values of ids, plan" in result.coverage["left_out"]


def test_two_of_four_sparsity_is_kept():
    def kernel(x, weight):
        groups = weight.unflatten(1, (-1, 4))
        kept = groups.abs().topk(2).indices
        return x @ torch.zeros_like(groups).scatter(2, kept, groups.gather(2, kept)).flatten(1).T

    weight = normal(6, 16) * torch.tensor([1, 0, 0, 1] * 4)
    passed(lambda x, weight: x @ weight.T, kernel, (normal(3, 16), weight), **SMALL)


def test_a_range_that_the_example_function_computes_is_kept():
    result = passed(torch.relu, torch.clone, lambda: normal(2, 3).sigmoid(), **SMALL)
    assert result.coverage["assumed"] == ["arg0 is positive and at most 1"]


def sums(x, cu_seqlens):
    return torch.stack([x[a:b].sum(0) for a, b in serving.spans(cu_seqlens)])


def sums_to_the_end(x, cu_seqlens):
    return sums(x, torch.cat([cu_seqlens[:-1], ints([len(x)])]))


def sums_from_the_start(x, cu_seqlens):
    return torch.stack([x[:b].sum(0) for _, b in serving.spans(cu_seqlens)])


def sums_of_at_least_one(x, cu_seqlens):
    return torch.stack([x[a : max(b, a + 1)].sum(0) for a, b in serving.spans(cu_seqlens)])


def halves(x, block=4):
    return x * 2 if block == 4 else x


HABITS = {
    "x outside 0 to 1": (lambda x: x.relu(), lambda x: x + 0, (uniform(8, 16),)),
    "w below 0": (lambda x, w: x * w, lambda x, w: x * w.abs(), (normal(4, 8), torch.ones(8))),
    "mask beyond": (
        lambda x, mask: x * mask,
        lambda x, mask: x + 0,
        (normal(4, 8), torch.ones(4, 8, dtype=torch.long)),
    ),
    "zero beyond": (
        lambda x, zero: x - zero,
        lambda x, zero: x - ((zero - 1) & 15) - 1,
        (normal(4, 8), torch.tensor([5, 9, 6, 7, 10, 8, 5, 6], dtype=torch.uint8)),
    ),
    "y holding -100": (
        lambda x, y: functional.cross_entropy(x, y),
        lambda x, y: functional.cross_entropy(x, y.clamp(min=0)),
        (normal(6, 16), torch.tensor([3, 9, 3, 15, 0, 7])),
    ),
    "ids out of order": (
        lambda x, ids: x[ids],
        lambda x, ids: x[ids.sort().values],
        (normal(12, 3), torch.arange(9)),
    ),
    "cu_seqlens ending before": (sums, sums_to_the_end, (normal(11, 3), ints([0, 4, 11]))),
    "cu_seqlens with an empty": (sums, sums_of_at_least_one, (normal(11, 3), ints([0, 4, 11]))),
    "more than one sequence": (sums, sums_from_the_start, (normal(11, 3), ints([0, 11]))),
    "block other than 4": (lambda x: x * 2, halves, (normal(3, 5),)),
}


@pytest.mark.slow
@pytest.mark.parametrize("needs", HABITS)
def test_a_mismatch_beyond_a_habit_is_inconclusive_until_a_declaration_settles_it(needs):
    report = check(*HABITS[needs], **SMALL)
    assert (report.results[0].status, report.failures) == ("inconclusive", [])
    guess = report.results[0].unsettled[0].guess
    assert guess["needs"].startswith(needs)
    assert guess["exclude"] in str(report)
    assert guess["include"] in str(report)
    passed(*HABITS[needs], **SMALL, **options(guess["exclude"]))
    assert failure(*HABITS[needs], **options(guess["include"]), shrink_seconds=0.05)


def test_pasting_what_was_inferred_leaves_a_guess_a_guess():
    first = check(*HABITS["x outside 0 to 1"], **SMALL).results[0]
    again = check(*HABITS["x outside 0 to 1"], **SMALL, **options(first.declaration)).results[0]
    assert again.status == "inconclusive"
    restored = Result.from_json(json.loads(json.dumps(again.to_json())))
    assert restored.unsettled[0].guess == again.unsettled[0].guess


def test_a_pin_counts_beyond_the_habits(tmp_path):
    folders = {"out": tmp_path / "out", "cases": tmp_path / "cases"}
    mismatch = check(*HABITS["x outside 0 to 1"], **SMALL, **folders).results[0].unsettled[0]
    (tmp_path / "cases/lambda").mkdir(parents=True)
    (tmp_path / mismatch.saved_case).rename(tmp_path / "cases/lambda/pinned.npz")
    assert failure(*HABITS["x outside 0 to 1"], **folders)


def scaled(x, causal=False, scale: float | None = None, reduction="mean"):
    x = (x.tril() if causal else x) * (scale or 1.0)
    return {"mean": x.mean(), "sum": x.sum(), "none": x}[reduction]


@pytest.mark.parametrize("ignored", ["causal", "scale", "reduction"])
def test_a_default_that_both_sides_take_is_varied(ignored):
    def kernel(x, causal=False, scale=None, reduction="mean"):
        given = {"causal": causal, "scale": scale, "reduction": reduction}
        return scaled(x, **{name: value for name, value in given.items() if name != ignored})

    found = failure(scaled, kernel, normal(4, 5), shrink_seconds=0.05)
    assert found.case.scalars[ignored] not in (False, None, "mean")


def test_defaults_that_differ_still_show():
    assert failure(lambda x, eps=0.1: x + eps, lambda x, eps=0.2: x + eps, normal(3, 4))


def test_a_case_that_was_saved_before_defaults_were_varied_is_replayed(tmp_path):
    def kernel(x, causal=False, scale=None, reduction="mean"):
        return scaled(x, causal, scale, reduction) + (x[0, 0] == 123)

    case = diffcheck.Case(
        "scaled", "float32", {"x_0": 1, "x_1": 1}, {"x": np.full((1, 1), 123, "f")}
    )
    (tmp_path / "scaled").mkdir()
    saved = dataclasses.replace(case_file.Saved(case), kind="value")
    (tmp_path / "scaled/old.npz").write_bytes(case_file.encode(saved, {}))
    assert failure(scaled, kernel, normal(4, 5), cases=tmp_path, **SMALL)


def pooled(x, lengths):
    return torch.stack([row[:n].sum(0) for row, n in zip(x, lengths.tolist(), strict=True)])


def pooled_by_weights(x, lengths):
    return (x * (torch.arange(x.shape[1]) < lengths[:, None])[..., None]).sum(1)


def test_nan_in_memory_that_the_reference_ignores_must_not_reach_the_result():
    example = normal(3, 9, 4), ints([9, 2, 5])
    found = failure(pooled, pooled_by_weights, example, **SMALL)
    assert found.kind == "non-finite"
    assert "clean_padding=True" in " ".join(found.hints)
    x, lengths = found.case.args
    assert not any(np.isnan(row[:n]).any() for row, n in zip(x, lengths, strict=True))
    passed(pooled, pooled_by_weights, example, clean_padding=True, **SMALL)
    held = passed(pooled, pooled, example, **SMALL).coverage["also_held"]
    assert "NaN in the unused parts of x" in held


def test_a_fixed_width_is_said_to_be_left_out():
    module = torch.nn.Linear(41, 2)
    left_out = passed(module, module, normal(3, 41), examples=5, grad=False).coverage["left_out"]
    assert "other sizes than 41 on axis 1 of input" in left_out


def test_a_group_size_is_a_dimension_that_rules_may_name():
    def product(x, codes, scales, group):
        return x @ (codes.reshape(len(codes), -1, group) * scales[..., None]).flatten(1).T

    passed(product, product, (normal(3, 32), normal(8, 32), normal(8, 4), 8), **SMALL)


@pytest.mark.slow
def test_a_mismatch_on_which_the_reference_indexes_out_of_range_is_inconclusive():
    def windows(x, starts, widths):
        pairs = zip(starts.tolist(), widths.tolist(), strict=True)
        return torch.stack([x[start : start + width].sum(0) for start, width in pairs])

    def kernel(x, starts, widths):
        is_inside = (starts + widths <= len(x))[:, None]
        return torch.where(is_inside, windows(x, starts, widths), 1)

    forms = {name: diffcheck.Array("n", low=1, high=9) for name in ("starts", "widths")}
    arguments = windows, kernel, (normal(20, 3), ints([2, 9, 4]), ints([5, 1, 8]))
    (mismatch,) = check(*arguments, inputs=forms).results[0].unsettled
    assert "slices past the end of an axis" in mismatch.guess["needs"]
    assert failure(*arguments, inputs=forms, **options(mismatch.guess["include"]))
    assert (
        not check(*arguments, inputs=forms, **options(mismatch.guess["exclude"]))
        .results[0]
        .unsettled
    )


def test_a_table_holds_numbers_in_the_rows_that_a_call_leaves_alone():
    def bag(table, ids):
        return torch.where(ids[..., None] >= 0, table[ids], 0).sum(1)

    def kernel(table, ids):
        return (table[ids.clamp(min=0)] * (ids[..., None] >= 0)).sum(1)

    passed(bag, kernel, (normal(12, 4), torch.tensor([[4, 9, -1], [2, 2, 11]])), **SMALL)


def test_indices_may_repeat_where_a_loop_adds_at_them():
    def reference(table, rows, updates):
        for row, update in zip(rows, updates, strict=True):
            table[row] += update

    def kernel(table, rows, updates):
        table[rows] += updates

    example = normal(9, 4).numpy(), np.array([3, 8, 0]), normal(3, 4).numpy()
    assert failure(reference, kernel, example, shrink_seconds=0.05)


def test_parents_stay_before_their_children():
    def kernel(x, parents):
        return x.gather(1, parents.clamp(min=0)) * (parents < torch.arange(x.shape[1])).all()

    parents = torch.tensor([[-1, 0, 0, 2, 1, 4], [-1, 0, 1, 1, 3, 2]])
    passed(lambda x, parents: x.gather(1, parents.clamp(min=0)), kernel, (normal(2, 6), parents))


def test_two_caches_that_are_written_keep_one_shape():
    def reference(keys, values, pairs):
        for source, target in pairs.tolist():
            keys[target], values[target] = keys[source], values[source]

    def kernel(keys, values, pairs):
        for cache in (keys, values):
            cache[pairs[:, 1], : keys.shape[1]] = cache[pairs[:, 0], : keys.shape[1]]

    pairs = torch.tensor([[2, 5], [2, 0], [7, 1]])
    passed(reference, kernel, (normal(9, 4, 3), -normal(9, 4, 3), pairs), **SMALL)


def test_a_check_that_could_vary_no_size_is_no_pass():
    def reference(x, order):
        assert sorted(order.tolist()) == list(range(len(x)))
        return x[order]

    result = check(reference, reference, (normal(6, 2), torch.tensor([4, 1, 0, 5, 2, 3])))
    assert "sizes were not varied" in result.results[0].reason
