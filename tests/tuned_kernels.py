"""Kernels under Triton's own autotuner. They are torch code, as the interpreter is slow."""

import inspect

import pytest

torch = pytest.importorskip("torch", reason="needs torch")
triton = pytest.importorskip("triton", reason="needs triton")


class Eager(triton.KernelInterface):
    """Stands where triton.jit would."""

    def __init__(self, fn):
        self.fn, self.arg_names = fn, list(inspect.signature(fn).parameters)

    def run(self, *args, **kwargs):
        self.fn(*args, **{name: v for name, v in kwargs.items() if name in self.arg_names})


def never_timed(call, quantiles):
    raise AssertionError("a config was timed")


def tuned(blocks=(16, 32, 64), **options):
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    autotune = triton.autotune(configs, key=["n"], do_bench=never_timed, **options)
    return lambda function: autotune(Eager(function))


def launch(kernel, x, y=None):
    y = torch.empty(x.shape) if y is None else y
    kernel[(1,)](x, y, x.shape[-1])
    return y


def double(x):
    return x * 2


def fits(configs, arguments, **_):
    return [c for c in configs if c.kwargs["BLOCK"] <= max(arguments["n"], 16)]


@tuned((16, 32, 64, 128, 2**40), prune_configs_by={"early_config_prune": fits})
def _right(x, y, n, BLOCK):
    if BLOCK == 32:
        raise triton.OutOfResources(2**20, 2**16, "shared memory")
    y.detach().copy_(x.detach() * 2)


def right(x):
    return launch(_right, x)


@tuned((16, 32, 64, 512))
def _wrong_at_an_edge(x, y, n, BLOCK):
    y.copy_(x * 2)
    if BLOCK == 512 and n > BLOCK and n % BLOCK == 1:
        y[..., -1] = x[..., -1]


def wrong_at_an_edge(x):
    return launch(_wrong_at_an_edge, x)


@tuned((256, 512))
def _even_for_another_config(x, y, n, BLOCK):
    y.copy_(x * (3 if n % 256 == 0 and n % BLOCK else 2))


def even_for_another_config(x):
    return launch(_even_for_another_config, x)


@tuned((16, 32, 64, 128))
def _signed(x, y, n, negated, BLOCK):
    y.copy_(-x if negated and not (BLOCK == 128 and n % BLOCK == BLOCK - 1) else x)


def signed(x, negated):
    return -x if negated else x.clone()


def wrong_with_a_flag(x, negated):
    _signed[(1,)](x, y := torch.empty(x.shape), x.shape[-1], negated)
    return y


@triton.heuristics({"n": lambda arguments: arguments["x"].shape[-1]})
@tuned()
def _backward(x, y, n, BLOCK):
    y.copy_(x * (3 if BLOCK == 64 else 2))


class WrongBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return launch(_right, x)

    @staticmethod
    def backward(ctx, gradient):
        result = torch.empty(gradient.shape)
        _backward[(1,)](gradient, result)
        return result


@tuned()
def _for_long_rows(x, y, n, BLOCK):
    y.copy_(x * (3 if BLOCK == 32 else 2))


def wrong_in_a_rare_kernel(x):
    return launch(_for_long_rows if x.shape[-1] > 200 else _right, x)


@tuned((16, 32))
def _scale(x, y, n, BLOCK):
    y.copy_(x * BLOCK)


@tuned((16, 32))
def _unscale(x, y, n, BLOCK):
    y.copy_(x * 2 / BLOCK)


def needs_equal_configs(x):
    return launch(_unscale, launch(_scale, x))


def _add(x, y, n, BLOCK):
    y += x


_adding, _zeroing, _restoring = (
    tuned(**options)(_add) for options in ({}, {"reset_to_zero": ["y"]}, {"restore_value": ["y"]})
)


def adds_to_zeros(x):
    return launch(_adding, x * 2, torch.zeros(x.shape))


def adds_to_a_copy(x):
    return launch(_adding, x, x.clone())


def erases_its_copy(x):
    return launch(_zeroing, x, x.clone())


def relies_on_the_reset(x):
    return launch(_zeroing, x * 2)


def resets_zeros(x):
    return launch(_zeroing, x * 2, torch.zeros(x.shape))


def restores_its_copy(x):
    return launch(_restoring, x, x.clone())


@tuned()
def _dies(x, y, n, BLOCK):
    import os

    if BLOCK != 16:
        os._exit(3)
    y.copy_(x * 2)


def dies(x):
    return launch(_dies, x)


@tuned()
def _wrong_when_large(x, y, n, BLOCK):
    y.copy_(x * (3 if BLOCK == 32 and x.numel() > 2**24 else 2))


def wrong_when_large(x):
    return launch(_wrong_when_large, x)
