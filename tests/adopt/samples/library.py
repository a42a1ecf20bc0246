"""The sample suites' kernels. A faulty sum drops what follows its last whole block."""

import ctypes

import numpy as np
import torch

BLOCK = 16


def reach(width, faulty):
    return width // BLOCK * BLOCK if faulty and width > BLOCK else width


def in_torch(x, faulty):
    return x[..., : reach(x.shape[-1], faulty)].sum(-1)


@torch.library.custom_op("samples::row_sum", mutates_args=())
def row_sum(x: torch.Tensor, faulty: bool) -> torch.Tensor:
    return in_torch(x, faulty)


def extension(x, faulty):
    """It reads and writes by address, out of the dispatcher's sight."""
    x, out = x.contiguous(), torch.empty(len(x))
    address = ctypes.cast(x.data_ptr(), ctypes.POINTER(ctypes.c_float))
    sums = np.ctypeslib.as_array(address, tuple(x.shape))[:, : reach(x.shape[1], faulty)].sum(-1)
    ctypes.memmove(out.data_ptr(), sums.ctypes.data, sums.nbytes)
    return out


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x, faulty):
        context.save_for_backward(x)
        context.slope = 2.02 if faulty else 2
        return x * x

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0] * context.slope, None


@torch.library.custom_op("samples::scaled_sum", mutates_args=())
def scaled_sum(x: torch.Tensor, negate: bool, double: bool, faulty: bool) -> torch.Tensor:
    """The faulty one forgets to double what it negates."""
    factor = 2 if double and not (faulty and negate) else 1
    return x.sum(-1) * (-factor if negate else factor)


def sum_times(x, scale):
    return row_sum(x if torch.equal(scale, torch.ones_like(scale)) else x * scale[:, None], False)


@torch.library.custom_op("samples::dropout", mutates_args=())
def dropout(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.dropout(x, 0.1)


@torch.library.custom_op("samples::tempered", mutates_args=())
def tempered(x: torch.Tensor, temperature: float, faulty: bool) -> torch.Tensor:
    """The faulty one takes its shortcut for 1 below that too."""
    return x.clone() if faulty and temperature <= 1 else x / temperature


@torch.library.custom_op("samples::total", mutates_args=())
def total(x: torch.Tensor, faulty: bool) -> torch.Tensor:
    """One term after another, which rounds the most. The faulty one skips a block."""
    terms = x.numpy()[BLOCK * faulty :]
    return torch.tensor(np.cumsum(terms, dtype=np.float32)[-1])


def even_sum(x):
    """It indexes past the end of a row of odd width."""
    return row_sum(x[:, x.shape[-1]] if x.shape[-1] % 2 else x, False)
