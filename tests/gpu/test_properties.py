"""Batches, CUDA graphs and random kernels on a GPU."""

import gc
import itertools
import runpy
import threading

import pytest

import diffcheck

triton = pytest.importorskip("triton", reason="needs triton")
tl = triton.language

QUICK = {"examples": 16, "shrink_seconds": 1, "layouts": ["contiguous"], "state_dir": None}


@triton.jit(do_not_specialize=["n", "launch"])
def _combine(X, Y, Out, Flags, Kept, n, launch, BLOCK: tl.constexpr):
    """Skips its work on Y if the block's flag says that this launch has done it."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_done = tl.load(Flags + tl.program_id(0)) == launch
    doubled = tl.where(is_done, tl.load(Kept + at), 2 * tl.load(Y + at, at < n))
    tl.store(Kept + at, doubled)
    tl.debug_barrier()
    tl.store(Flags + tl.program_id(0), launch)
    tl.store(Out + at, tl.load(X + at, at < n) + doubled, at < n)


_launches, _workspace = itertools.count(1), []


def combined(x, y):
    return x + 2 * y


def keeps_its_flags(x, y, resets=False):
    if not _workspace:
        _workspace.extend([x.new_zeros(2**14).int(), x.new_zeros(2**24)])
    if resets:
        _workspace[0].zero_()
    out, n = x.new_empty(x.shape), x.numel()
    _combine[(triton.cdiv(n, 1024),)](x, y, out, *_workspace, n, next(_launches), 1024)
    return out


def resets_its_flags(x, y):
    return keeps_its_flags(x, y, resets=True)


def waits_for_the_device(x, y):
    if y.abs().max().item() == 0:
        return x.clone()
    return x + 2 * y


def pair(torch):
    options = {"example": tuple(torch.randn(300, device="cuda") for _ in "xy")}
    return options | {"inputs": {"x": "n", "y": "n"}, **QUICK}


def test_a_flag_in_a_workspace_shows_only_in_a_graph(torch, tmp_path):
    assert diffcheck.check(combined, keeps_its_flags, **pair(torch)).passed
    options = pair(torch) | {"cuda_graph": True, "out": tmp_path}
    (failure,) = diffcheck.check(combined, keeps_its_flags, **options).failures
    assert failure.kind == "cuda-graph"
    assert "in replay 2 of a CUDA graph" in failure.message
    reproduce = runpy.run_path(failure.reproducer)["reproduce"]
    assert reproduce(keeps_its_flags).startswith("out[")
    assert not (problem := reproduce(resets_its_flags)), problem


def test_a_kernel_that_resets_its_flags_holds_in_a_graph(torch):
    report = diffcheck.check(combined, resets_its_flags, cuda_graph=True, **pair(torch))
    assert report.passed, str(report)
    assert report.results[0].coverage["properties"]["cuda_graph"]["replays"] >= 8


def test_a_broadcast_input_keeps_its_strides_in_each_replay(torch):
    example = torch.randn(4, 8, device="cuda"), torch.randn(4, 8, device="cuda")
    options = {"layouts": ["broadcast"], "examples": 100, "state_dir": None}
    report = diffcheck.check(combined, combined, example=example, cuda_graph=True, **options)
    assert report.passed, str(report)


def test_the_line_that_prevents_a_capture_is_named(torch):
    report = diffcheck.check(combined, waits_for_the_device, cuda_graph=True, **pair(torch))
    (failure,) = report.failures
    assert "test_properties.py" in failure.message
    assert "y.abs().max().item()" in failure.message


class Garbage:
    """It stands for an old graph or module, which calls CUDA when it is collected."""

    def __init__(self, finalize):
        self.finalize, self.cycle = finalize, self

    def __del__(self):
        self.finalize()


def beside_garbage(x, y):
    import torch

    Garbage(torch.cuda.synchronize)
    _ = [[] for _ in range(10 * gc.get_threshold()[0])]
    return x + 2 * y


def beside_a_thread(x, y):
    import torch

    def watch():  # as NCCL's watchdog does
        (event := torch.cuda.Event()).record(torch.cuda.Stream())
        event.synchronize()

    (thread := threading.Thread(target=watch)).start()
    thread.join()
    return x + 2 * y


@pytest.mark.parametrize("kernel", [beside_garbage, beside_a_thread])
def test_what_else_goes_on_in_the_process_breaks_no_capture(torch, kernel):
    report = diffcheck.check(combined, kernel, cuda_graph=True, **pair(torch))
    assert report.passed, str(report)


def test_a_graph_of_a_kernel_on_the_cpu_is_an_error(torch):
    with pytest.raises(diffcheck.DiffcheckError, match='pass device="cuda"'):
        diffcheck.check(combined, combined, example=(torch.ones(3),) * 2, cuda_graph=True)


def stepped(x, weight, state):
    state.mul_(0.5).add_(x.detach().sum(0))
    return (x * weight).tanh()


def test_gradients_and_written_arguments_are_replayed_for_a_builder(torch):
    def build(rows=4, width=16):
        x, weight = torch.randn(rows, width, device="cuda"), torch.randn(width, device="cuda")
        return x.requires_grad_(), weight.requires_grad_(), torch.randn(width, device="cuda")

    report = diffcheck.check(stepped, stepped, build=build, cuda_graph=True, **QUICK)
    assert report.passed, str(report)
    assert report.results[0].coverage["properties"]["cuda_graph"]["captures"]


def product(a, b):
    return a @ b


def test_torchs_matmul_is_not_batch_invariant(torch):
    example = torch.randn(8, 1024, device="cuda"), torch.randn(1024, 256, device="cuda")
    report = diffcheck.check(product, product, example=example, batch_invariant=True, **QUICK)
    assert [failure.kind for failure in report.failures] == ["batch-dependent"]


def _row_sums(X, Out, rows, width, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(X + tl.program_id(0) * width + at, at < width, other=0)
    tl.store(Out + tl.program_id(0), tl.sum(total))


def _tuned_by(*key):
    configs = [triton.Config({"BLOCK": block}) for block in (64, 256)]
    return triton.autotune(configs, key=list(key))(triton.jit(_row_sums))


_by_width, _by_rows = _tuned_by("width"), _tuned_by("rows", "width")


def row_sums(x):
    return x.sum(-1)


def _summed(kernel, x):
    out = x.new_empty(len(x))
    kernel[(len(x),)](x, out, *x.shape)
    return out


def tuned_by_width(x):
    return _summed(_by_width, x)


def tuned_by_rows(x):
    return _summed(_by_rows, x)


def test_a_tuner_breaks_batch_invariance_only_with_the_batch_in_its_key(torch):
    options = {"example": (torch.randn(8, 1000, device="cuda"),), "batch_invariant": True, **QUICK}
    report = diffcheck.check(row_sums, tuned_by_width, **options)
    assert report.passed, str(report)
    (failure,) = diffcheck.check(row_sums, tuned_by_rows, **options).failures
    assert "has the batch in its key" in failure.hints[0]


@triton.jit(do_not_specialize=["n", "seed"])
def _dropout(X, Y, n, p, seed, BY_BLOCK: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    kept = tl.rand(seed, tl.arange(0, 1024) if BY_BLOCK else at) > p
    tl.store(Y + at, tl.where(kept, tl.load(X + at, at < n) / (1 - p), 0), at < n)


def dropout(x, p, seed):
    import torch

    return torch.nn.functional.dropout(x, p)


def triton_dropout(x, p, seed, by_block=False):
    y = x.new_empty(x.shape)
    _dropout[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel(), p, seed, by_block)
    return y


def repeats_in_each_block(x, p, seed):
    return triton_dropout(x, p, seed, by_block=True)


@pytest.mark.parametrize("kernel", [dropout, triton_dropout])
def test_a_dropout_passes(torch, kernel):
    example = torch.randn(8, 300, device="cuda"), 0.1, 7
    report = diffcheck.check(dropout, kernel, example=example, **QUICK)
    assert report.passed, str(report)
    assert report.results[0].coverage["properties"]["distribution"]["bias_shown"]["out"] < 0.01


def test_a_mask_that_repeats_in_each_block_fails(torch):
    example = torch.randn(8, 300, device="cuda"), 0.1, 7
    (failure,) = diffcheck.check(dropout, repeats_in_each_block, example=example, **QUICK).failures
    assert "1,024 apart" in failure.message


def sample(probs):
    return probs.multinomial(1)


def test_torchs_multinomial_passes(torch):
    example = (torch.randn(8, 100, device="cuda").softmax(-1),)
    report = diffcheck.check(sample, sample, example=example, **QUICK)
    assert report.passed, str(report)


def unseeded(x, p):
    return dropout(x, p, 0)


def seeds_in_python(x, p):
    return triton_dropout(x, p, next(_launches))


def test_a_graph_must_not_repeat_its_draws(torch):
    options = {"example": (torch.randn(8, 300, device="cuda"), 0.1), "cuda_graph": True, **QUICK}
    report = diffcheck.check(unseeded, unseeded, **options)
    assert report.passed, str(report)
    (failure,) = diffcheck.check(unseeded, seeds_in_python, **options).failures
    assert "the same random draws" in failure.message
