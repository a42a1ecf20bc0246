"""Custom operators that give right numbers, judged on their schemas and fake kernels."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .common import normal, require
from .entry import maker

# The low-level interface takes a schema on trust, as it does for an operator written in C++.
_LIBRARY = torch.library.Library("property_zoo", "FRAGMENT")
_OPS = torch.ops.property_zoo


def _define(schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> None:
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, real, "CPU")
    torch.library.register_fake(f"property_zoo::{name}", fake, lib=_LIBRARY)


def scale(x: Tensor, factor: float) -> Tensor:
    return x * factor


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def pair_max(x: Tensor) -> Tensor:
    return F.max_pool1d(x[:, None, :], 2, ceil_mode=True)[:, 0, :]


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight.T


def add_relu(x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return total.relu(), total


def row_max(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.amax(-1), x.argmax(-1)


def row_range(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.amin(-1), x.amax(-1)


def transpose(x: Tensor) -> Tensor:
    return x.transpose(0, 1)


def rows_example() -> tuple[Tensor]:
    return (normal(4, 16),)


def scale_example() -> tuple[Tensor, float]:
    return normal(4, 16), 0.5


def pair_example() -> tuple[Tensor, Tensor]:
    return normal(4, 16), normal(4, 16, seed=1)


def linear_example() -> tuple[Tensor, Tensor]:
    return normal(4, 16), normal(16, 16, seed=1)


def _packed(x: Tensor) -> Tensor:
    """A new row-major copy, with the usual strides even along axes of length one."""
    return x.new_empty(x.shape).copy_(x)


def _fake_packed(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


def _fake_like(x: Tensor, *rest: Any) -> Tensor:
    return torch.empty_like(x)


def _fake_pair(x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape)


def _fake_two_columns(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[:-1]), x.new_empty(x.shape[:-1])


@torch.library.custom_op("property_zoo::scale_packed", mutates_args=())
def _scale_packed(x: Tensor, factor: float) -> Tensor:
    return _packed(x * factor)


_scale_packed.register_fake(_fake_packed)


def scale_packed(x: Tensor, factor: float) -> Tensor:
    return _scale_packed(x, factor)


def _pair_max(x: Tensor) -> Tensor:
    padded = F.pad(x, (0, x.shape[1] % 2), value=-torch.inf)
    return _packed(torch.maximum(padded[:, 0::2], padded[:, 1::2]))


def _fake_pairs_up(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], (x.shape[1] + 1) // 2)


def _fake_pairs_down(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], x.shape[1] // 2)


_define("pair_max(Tensor x) -> Tensor", _pair_max, _fake_pairs_up)
_define("pair_max_floor(Tensor x) -> Tensor", _pair_max, _fake_pairs_down)


def pair_max_rounded_up(x: Tensor) -> Tensor:
    return _OPS.pair_max(x)


def pair_max_rounded_down(x: Tensor) -> Tensor:
    return _OPS.pair_max_floor(x)


@torch.library.custom_op("property_zoo::add_relu_into", mutates_args=("residual",))
def _add_relu_into(x: Tensor, residual: Tensor) -> Tensor:
    return _packed(residual.add_(x).relu())


_add_relu_into.register_fake(_fake_packed)


def add_relu_declared_write(x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    require(x.shape == residual.shape, "the shapes differ")
    total = _packed(residual)
    return _add_relu_into(x, total), total


def _add_relu_in_place(x: Tensor, residual: Tensor) -> Tensor:
    return _packed(residual.add_(x).relu())


_define("add_relu_quiet(Tensor x, Tensor residual) -> Tensor", _add_relu_in_place, _fake_packed)


def add_relu_undeclared_write(x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    require(x.shape == residual.shape, "the shapes differ")
    total = _packed(residual)
    return _OPS.add_relu_quiet(x, total), total


_define("transposed(Tensor(a) x) -> Tensor(a)", transpose, transpose)


def transpose_declared_view(x: Tensor) -> Tensor:
    return _OPS.transposed(x)


def _row_max(x: Tensor) -> tuple[Tensor, Tensor]:
    values, indices = x.max(-1)
    return _packed(values), _packed(indices)


def _fake_long_indices(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[:-1]), x.new_empty(x.shape[:-1], dtype=torch.int64)


def _fake_int_indices(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[:-1]), x.new_empty(x.shape[:-1], dtype=torch.int32)


_define("row_max(Tensor x) -> (Tensor, Tensor)", _row_max, _fake_long_indices)
_define("row_max_int(Tensor x) -> (Tensor, Tensor)", _row_max, _fake_int_indices)


def row_max_long_indices(x: Tensor) -> tuple[Tensor, Tensor]:
    return _OPS.row_max(x)


def row_max_int_indices(x: Tensor) -> tuple[Tensor, Tensor]:
    return _OPS.row_max_int(x)


def _scale_shortcut(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 and x.is_contiguous() else _packed(x * factor)


_define("scale_shortcut(Tensor x, float factor) -> Tensor", _scale_shortcut, _fake_packed)


def scale_returns_input(x: Tensor, factor: float) -> Tensor:
    return _OPS.scale_shortcut(x, factor)


@torch.library.custom_op("property_zoo::softmax_like", mutates_args=())
def _softmax_like(x: Tensor) -> Tensor:
    return _packed(softmax(x))


_softmax_like.register_fake(_fake_like)


def softmax_fake_keeps_strides(x: Tensor) -> Tensor:
    return _softmax_like(x)


def _softmax_scratch(x: Tensor) -> Tensor:
    if x.shape[-1] > 512 and x.is_contiguous():
        # Long rows do not fit in fast memory, so the shifted values are written back.
        x.sub_(x.amax(-1, keepdim=True))
    return _packed(softmax(x))


_define("softmax_scratch(Tensor x) -> Tensor", _softmax_scratch, _fake_packed)


def softmax_input_as_scratch(x: Tensor) -> Tensor:
    return _OPS.softmax_scratch(x)


@torch.library.custom_op("property_zoo::linear_square", mutates_args=())
def _linear_square(x: Tensor, weight: Tensor) -> Tensor:
    return _packed(linear(x, weight))


_linear_square.register_fake(_fake_packed)


def linear_fake_input_shape(x: Tensor, weight: Tensor) -> Tensor:
    return _linear_square(x, weight)


def _scale_aligned(x: Tensor, factor: float) -> Tensor:
    width = x.shape[-1]
    out = x.new_zeros(*x.shape[:-1], width + -width % 8)[..., :width]
    return out.copy_(x * factor)


_define("scale_aligned(Tensor x, float factor) -> Tensor", _scale_aligned, _fake_packed)


def scale_padded_rows(x: Tensor, factor: float) -> Tensor:
    return _OPS.scale_aligned(x, factor)


def _row_range(x: Tensor) -> tuple[Tensor, Tensor]:
    low = _packed(x.amin(-1))
    return low, low if x.shape[-1] == 1 else _packed(x.amax(-1))


_define("row_range(Tensor x) -> (Tensor, Tensor)", _row_range, _fake_two_columns)


def row_range_shared_output(x: Tensor) -> tuple[Tensor, Tensor]:
    return _OPS.row_range(x)


def _add_relu(x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    total = _packed(x + residual)
    return _packed(total.relu()), total


_define("add_relu(Tensor x, Tensor residual) -> (Tensor, Tensor)", _add_relu, _fake_pair)


def add_relu_two_outputs(x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    return _OPS.add_relu(*torch.broadcast_tensors(x, residual))


_entry = maker("library")


ENTRIES = [
    _entry(scale, scale_packed, scale_example),
    _entry(pair_max, pair_max_rounded_up, rows_example),
    _entry(add_relu, add_relu_declared_write, pair_example),
    _entry(add_relu, add_relu_two_outputs, pair_example),
    _entry(transpose, transpose_declared_view, rows_example),
    _entry(row_max, row_max_long_indices, rows_example),
    _entry(
        pair_max,
        pair_max_rounded_down,
        rows_example,
        "The fake kernel's output is one column short at odd widths.",
    ),
    _entry(
        add_relu,
        add_relu_undeclared_write,
        pair_example,
        "The operator writes to its residual argument, which the schema does not declare.",
    ),
    _entry(
        row_max,
        row_max_int_indices,
        rows_example,
        "The fake kernel gives int32 indices and the real one int64.",
    ),
    _entry(
        scale,
        scale_returns_input,
        scale_example,
        "At a factor of one the operator returns its input, an alias that is not declared.",
    ),
    _entry(
        softmax,
        softmax_fake_keeps_strides,
        rows_example,
        "The fake kernel keeps a transposed input's strides, but the real output is row-major.",
    ),
    _entry(
        softmax,
        softmax_input_as_scratch,
        rows_example,
        "Rows of more than 512 columns are overwritten, which the schema does not declare.",
    ),
    _entry(
        linear,
        linear_fake_input_shape,
        linear_example,
        "The fake kernel gives the input's shape, which is right only for a square weight.",
    ),
    _entry(
        scale,
        scale_padded_rows,
        scale_example,
        "The real output's rows are padded to a multiple of eight and the fake one's are not.",
    ),
    _entry(
        row_range,
        row_range_shared_output,
        rows_example,
        "For a single column both outputs are one tensor, an alias that is not declared.",
    ),
]
