"""Torch references that hide their steps: each admits another algorithm, and catches 1%."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from diffcheck.oracle.replay.aten_float64 import IN_FLOAT64
from diffcheck.oracle.replay.recording import Segments
from tests.infer.calls import normal
from tests.kernels import rejects
from tests.oracle.replay.judging import holds, study_of


@torch.library.custom_op("diffcheck_tests::scaled_sum", mutates_args=())
def scaled_sum(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return (x * w).sum(-1)


scaled_sum.register_autograd(
    lambda ctx, g: (g[:, None] * ctx.saved_tensors[1], (g[:, None] * ctx.saved_tensors[0]).sum(0)),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@torch.library.custom_op("diffcheck_tests::numpy_sum", mutates_args=())
def numpy_sum(x: torch.Tensor) -> torch.Tensor:
    assert x.dtype == torch.float32
    return torch.from_numpy(x.numpy().sum(-1))


@torch.library.custom_op("diffcheck_tests::sum_into", mutates_args=["out"])
def sum_into(x: torch.Tensor, out: torch.Tensor, in_numpy: bool) -> None:
    if in_numpy:
        np.sum(x.numpy(), -1, out=out.numpy())
    else:
        torch.sum(x, -1, out=out)


def stored_sum(in_numpy):
    def reference(x):
        out = x.new_empty(len(x))
        sum_into(x, out, in_numpy)
        return out

    return reference


def sequential(x):
    return sum(x.unbind(-1))


def flex(q, k, bias):
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, q.shape[2], k.shape[2], "cpu")
    return flex_attention(q, k, k, lambda s, b, h, i, j: s + bias[h] * (i - j), mask)


def alibi(q, k, bias):
    gap = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    mask = (bias[:, None, None] * gap).masked_fill(gap < 0, -math.inf)
    return functional.scaled_dot_product_attention(q, k, k, mask)


def bilinear(image, grid):
    height, width = image.shape[2:]
    x, y = (grid[..., 0] + 1) * (width / 2) - 0.5, (grid[..., 1] + 1) * (height / 2) - 0.5
    total = 0
    for row, down in ((y.floor(), y.floor() + 1 - y), (y.floor() + 1, y - y.floor())):
        for column, across in ((x.floor(), x.floor() + 1 - x), (x.floor() + 1, x - x.floor())):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            flat = torch.where(inside, row * width + column, 0).long().flatten(1)
            taken = image.flatten(2).gather(2, flat[:, None].expand(-1, image.shape[1], -1))
            weight = down * across * inside
            total = total + taken.unflatten(2, x.shape[1:]) * weight[:, None]
    return total


def sampled(image, grid):
    return functional.grid_sample(image, grid, align_corners=False)


def ctc(x, targets, lengths, target_lengths):
    return functional.ctc_loss(
        x.log_softmax(-1), targets, lengths, target_lengths, reduction="none"
    )


def ctc_by_logarithms(x, targets, lengths, target_lengths):
    losses = []
    for row, (steps, count) in enumerate(zip(lengths, target_lengths, strict=True)):
        labels = torch.zeros(2 * count + 1, dtype=torch.long)
        labels[1::2] = targets[row, :count]
        p = x[:steps, row].log_softmax(-1)[:, labels]
        skips = functional.pad(labels[2:] != labels[:-2], (2, 0))[: len(labels)]
        alpha = p[0].masked_fill(torch.arange(len(labels)) >= 2, -1e30)
        for step in p[1:]:
            before = functional.pad(alpha, (2, 0), value=-1e30)
            ways = alpha, before[1:-1], before[:-2].masked_fill(~skips, -1e30)
            alpha = torch.stack(ways).logsumexp(0) + step
        losses.append(-alpha[-2:].logsumexp(0))
    return torch.where(torch.stack(losses) < 1e29, torch.stack(losses), math.inf)


def bags(mode):
    return lambda ids, table, offsets: functional.embedding_bag(ids, table, offsets, mode=mode)


def bags_by_loop(reduce):
    def kernel(ids, table, offsets):
        bags = ids.tensor_split(offsets[1:])
        return torch.stack([(reduce if len(bag) else torch.sum)(table[bag], 0) for bag in bags])

    return kernel


def grouped(x, w, ends):
    return functional.grouped_mm(x, w, offs=ends)


def grouped_by_rows(x, w, ends):
    groups = torch.bucketize(torch.arange(len(x)), ends, right=True)
    return (x[:, :, None] * w[groups.clamp(max=len(w) - 1)]).sum(1)


def unit_lower_solve(a, b):
    return torch.linalg.solve_triangular(a.tril(-1) / 4, b, upper=False, unitriangular=True)


def substitution(a, b):
    rows = []
    for n, row in enumerate(b):
        rows.append(row - sum(a[n, m] / 4 * rows[m] for m in range(n)))
    return torch.stack(rows)


def definite(a):
    return a @ a.T + 4 * torch.eye(len(a))


def gauss_jordan(a, b):
    both = torch.cat([a, b], 1)
    for n in range(len(a)):
        pivot = both[n] / both[n, n]
        both = torch.where(
            torch.arange(len(a))[:, None] == n, pivot, both - both[:, n, None] * pivot
        )
    return both[:, len(a) :]


def cholesky_by_columns(a):
    columns = []
    for n in range(len(a)):
        columns.append(a[:, n] / a[n, n].sqrt() * (torch.arange(len(a)) >= n))
        a = a - columns[-1][:, None] * columns[-1]
    return torch.stack(columns, 1)


def spectrum(x):
    return torch.view_as_real(torch.fft.rfft(x))


def spectrum_by_matrix(x):
    n = x.shape[-1]
    angles = torch.arange(n)[:, None] * torch.arange(n // 2 + 1) * (-2 * math.pi / n)
    return torch.stack([x @ angles.cos(), x @ angles.sin()], -1)


def circular(x, w):
    return torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(w), len(x))


def circular_by_rolls(x, w):
    return sum(x.roll(n) * w[n] for n in range(len(w)))


def halving(x):
    return torch.while_loop(lambda y: y.abs().max() > 1, lambda y: (y / 2,), (x,))[0]


def scanned(x):
    from torch._higher_order_ops import scan

    return scan(lambda total, row: (total + row, total + row), torch.zeros_like(x[0]), x)[1]


def associative(x):
    from torch._higher_order_ops import associative_scan

    return associative_scan(torch.add, x, 0, combine_mode="generic")


def grad(*shape):
    return normal(*shape, grad=True)


BAGS = torch.arange(40) % 7, grad(7, 6), torch.tensor([0, 1, 30])
GROUPS = grad(24, 16), grad(3, 16, 8), torch.tensor([4, 4, 24], dtype=torch.int32)
LABELS = grad(20, 2, 5), *map(torch.tensor, ([[1, 1, 3], [4, 2, -1]], [20, 11], [3, 2]))
PAIRS = {
    "custom op": (scaled_sum, lambda x, w: sequential(x * w), (grad(6, 300), grad(300))),
    "custom op in numpy": (numpy_sum, sequential, (normal(6, 300),)),
    "equal terms in numpy": (numpy_sum, sequential, (torch.full((2, 3000), 0.1),)),
    "custom op that stores": (stored_sum(False), sequential, (normal(6, 300),)),
    "and stores in numpy": (stored_sum(True), sequential, (normal(6, 300),)),
    "flex_attention": (flex, alibi, (normal(1, 2, 9, 16), normal(1, 2, 12, 16), normal(2))),
    "cond": (lambda x: torch.cond(x.sum() > 99, torch.sin, torch.cos, (x,)), torch.cos, (grad(9),)),
    "while_loop": (halving, lambda x: x / 8, (torch.tensor([7.0, 1.0], requires_grad=True),)),
    "scan": (scanned, lambda x: x.cumsum(0), (grad(9, 3),)),
    "associative_scan": (associative, lambda x: x.cumsum(0), (grad(9, 3),)),
    "grid_sample": (sampled, bilinear, (grad(2, 3, 5, 7), grad(2, 6, 4, 2))),
    "floored indices": (bilinear, sampled, (grad(2, 3, 5, 7), grad(2, 6, 4, 2))),
    "ctc_loss": (ctc, ctc_by_logarithms, LABELS),
    "ctc_loss of lists": (
        lambda x: functional.ctc_loss(x.log_softmax(-1), LABELS[1], (20, 11), (3, 2)),
        lambda x: (ctc_by_logarithms(x, *LABELS[1:]) / LABELS[3]).mean(),
        LABELS[:1],
    ),
    "bag sums": (bags("sum"), bags_by_loop(torch.sum), BAGS),
    "bag means": (bags("mean"), bags_by_loop(torch.mean), BAGS),
    "bag maxima": (bags("max"), bags_by_loop(torch.amax), BAGS),
    "grouped_mm": (grouped, grouped_by_rows, GROUPS),
    "triangular solve": (unit_lower_solve, substitution, (grad(16, 16), grad(16, 3))),
    "solve": (
        lambda a, b: torch.linalg.solve(definite(a), b),
        lambda a, b: gauss_jordan(definite(a), b),
        (grad(12, 12), grad(12, 3)),
    ),
    "inverse": (
        lambda a: definite(a).inverse(),
        lambda a: gauss_jordan(definite(a), torch.eye(len(a))),
        (grad(12, 12),),
    ),
    "cholesky": (
        lambda a: torch.linalg.cholesky(definite(a)),
        lambda a: cholesky_by_columns(definite(a)),
        (grad(12, 12),),
    ),
    "rfft": (spectrum, spectrum_by_matrix, (grad(3, 200),)),
    "convolution by FFT": (circular, circular_by_rolls, (grad(64), grad(64).flip(0).detach())),
    "no rule": (
        lambda a: torch.linalg.matrix_exp(a / 8),
        lambda a: sum((a / 8).matrix_power(n) / math.factorial(n) for n in range(14)),
        (grad(6, 6),),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_another_algorithm_holds_and_one_percent_fails(name):
    reference, kernel, example = PAIRS[name]
    assert holds(reference, kernel, example, sharp=True)


def test_a_guard_on_a_floored_index_is_exact():
    def lookup(table, x, last=3):
        right = x.floor() + 1
        return table[torch.where(right <= last, right, 0).long()]

    given = normal(4), torch.linspace(0.1, 3.9, 16)
    assert not rejects(lookup, given, lookup(*given))
    assert rejects(lookup, given, lookup(*given, last=2))


def test_an_index_that_rounding_could_push_out_of_range():
    def lookup(table, x):
        return table[(x * 4).long()]

    given = normal(4), torch.tensor([0.3, 1 - 2.0**-24])
    assert not rejects(lookup, given, lookup(*given))


def test_a_blank_among_the_labels_blames_nobody():
    labels = torch.tensor([[1, 1, 0], [4, 2, -1]])
    assert holds(ctc, ctc_by_logarithms, (LABELS[0], labels, *LABELS[2:]))


def test_a_numpy_solve():
    a, b = definite(normal(12, 12)).numpy(), normal(12, 3).numpy()
    by_inverse = gauss_jordan(torch.tensor(a), torch.eye(12)).numpy() @ b
    assert not rejects(lambda a, b: np.linalg.solve(a, b), (a, b), by_inverse)
    assert rejects(lambda a, b: np.linalg.solve(a, b), (a, b), by_inverse * 1.01)


def test_a_singular_system_blames_nobody():
    a = normal(6, 1) @ normal(1, 6) + 1e-7 * torch.eye(6)
    assert holds(torch.linalg.inv, lambda a: gauss_jordan(a, torch.eye(6)), (a,))


@pytest.mark.parametrize(
    ("reference", "example", "segments"),
    [
        (bags("sum"), BAGS, {"offsets": Segments("starts", 40)}),
        (grouped, GROUPS, {"ends": Segments("ends", 24)}),
        (
            lambda x, w, counts: grouped(x, w, counts.cumsum(0).int()),
            (*GROUPS[:2], torch.tensor([4, 0, 20])),
            {"counts": Segments("sizes", 24)},
        ),
        (
            ctc,
            LABELS,
            {"lengths": Segments("lengths", 20), "target_lengths": Segments("lengths", 3)},
        ),
    ],
)
def test_integers_that_cut_an_axis_are_reported(reference, example, segments):
    assert study_of(reference, example).segments == segments


@pytest.mark.parametrize("layout", [([2, 1], [1, 3], [1, 2]), ([1], [0], [1])])
def test_the_quick_grouped_convolution_is_torchs(layout):
    x, weight, bias = (
        normal(2, 16, 7, 6).double(),
        normal(24, 2, 3, 2).double(),
        normal(24).double(),
    )
    layout = (*layout, False, [0, 0], 8)
    result = torch.ops.aten.convolution(x, weight, bias, *layout)
    torch.testing.assert_close(IN_FLOAT64["convolution"](x, weight, bias, *layout), result)
    given = (result, x, weight, [24], *layout, [True] * 3)
    gradients = torch.ops.aten.convolution_backward(*given)
    torch.testing.assert_close(IN_FLOAT64["convolution_backward"](*given), list(gradients))
