"""What each ATen operation is to the noise model."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..choices import Selecting
from .recording import CONVOLUTION_PRODUCTS, MULTIPLIES_PER_ELEMENT
from .rules import CAST, FLOOR, OPAQUE, RULES, SUM, Rule, Way, power_rule
from .torch_internals import decomposition_of

_SELECTIONS = {  # with their parameters after the first
    **dict.fromkeys(("argmax", "argmin", "max", "min", "median"), ("dim",)),
    "topk": ("k", "dim", "largest", "sorted"),
    "sort": ("dim", "descending"),
    "kthvalue": ("k", "dim"),
}
_BAG_MODES = {"embedding_bag": 4, "embedding_bag_forward_only": 4, "embedding_bag_backward": 8}
_MAXIMUM = 2  # as such a mode


@functools.cache
def name_of(operation: Any) -> str:
    """Without the overload, and the underscores of private and in-place forms."""
    return str(operation.__name__.partition(".")[0].strip("_"))


def rule_of(operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Rule | None:
    name = name_of(operation)
    if name == "pow" and isinstance(args[1], (int, float)):
        return power_rule(args[1])
    if name == "div" and kwargs.get("rounding_mode"):
        return FLOOR
    if name.endswith(("index_put", "index_put_impl")):
        accumulates = kwargs.get("accumulate") or (len(args) > 3 and args[3])
        return SUM if accumulates else RULES["index_put"]
    if name == "scatter_reduce" or (name == "scatter" and "reduce" in kwargs):
        how = kwargs.get("reduce") or args[4]
        return SUM if how in ("sum", "add", "mean") else RULES["amax"] if how[0] == "a" else OPAQUE
    if name.startswith("embedding_bag") and takes_maximum(name, args):
        return SUM if name.endswith("backward") else RULES["max"]
    if name == "copy":
        return CAST if args[0].dtype != args[1].dtype else RULES[name]
    return None if is_custom(operation) else RULES.get(name)


@functools.cache
def is_custom(operation: Any) -> bool:
    return operation.namespace not in ("aten", "prims")


def takes_maximum(name: str, args: Sequence[Any]) -> bool:
    place = _BAG_MODES.get(name, len(args))
    return place < len(args) and bool(args[place] == _MAXIMUM)


def prepared(name: str, args: Sequence[Any]) -> Sequence[Any]:
    """A grid's coordinates are counted from the corner, so they round at the size of 1."""
    if "grid_sampler" not in name:
        return args
    place = 2 if name in ("grid_sampler_2d_backward", "grid_sampler_3d_backward") else 1
    zero = torch.ones_like(args[place]) - 1
    return [*args[:place], args[place] + zero, *args[place + 1 :]]


def selecting_of(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Selecting | None:
    """For an operation that gives the indices of what it chooses."""
    if name not in _SELECTIONS or not args[0].ndim:
        return None
    given = dict(zip(_SELECTIONS[name], args[1:], strict=False)) | dict(kwargs)
    if name in ("argmax", "argmin"):
        return Selecting(given.get("dim"), name == "argmax", stable=True)
    axis = given.get("dim", None if name in ("max", "min", "median") else -1)
    if not isinstance(axis, int):  # of all elements, or of two tensors
        return None
    if name == "topk":
        return Selecting(axis, given.get("largest", True), ordered=given.get("sorted", True))
    if name == "sort":
        return Selecting(axis, given.get("descending", False), stable=bool(given.get("stable")))
    first = (args[0].shape[axis] - 1) // 2 if name == "median" else given.get("k", 1) - 1
    return Selecting(axis, name == "max", first, stable=name in ("max", "min"))


def terms_of(name: str, rule: Rule, args: Sequence[Any], results: Sequence[Any]) -> int:
    """The length of each sum or product, or 0 if only running it can tell."""
    if name in ("mm", "bmm", "mv", "dot", "vdot"):
        return max(int(args[0].shape[-1]), 1)
    if name in ("addmm", "baddbmm", "addmv"):
        return int(args[1].shape[-1]) + 1
    if name in ("cumsum", "cumprod", "logcumsumexp"):
        return int(args[0].shape[args[1]]) if args[0].ndim else 1
    if name.startswith("adaptive_avg_pool"):
        sides = zip(args[0].shape, results[0].shape, strict=True)
        return math.prod(1 if own == other else own // max(other, 1) + 2 for own, other in sides)
    if name.startswith("embedding_bag") and rule.way is Way.MEAN:
        return _longest_bag(name, args)
    if rule.way in (Way.OPAQUE, Way.SOLVE):
        return max(_hidden_terms(name, rule, args, results), 1)
    if name in ("sum", "nansum", "prod") or rule.way is Way.MEAN:
        window = args[1 + name.endswith("backward")] if name.startswith("avg_pool") else [1]
        window = window * int(name[8]) if len(window) == 1 and name.startswith("avg") else window
        return max(args[0].numel() // max(results[0].numel(), 1), math.prod(window), 1)
    return 0


def _longest_bag(name: str, args: Sequence[Any]) -> int:
    if name.endswith("backward"):
        return max(args[1].unique(return_counts=True)[1].tolist(), default=1)
    edges = [*args[2].tolist(), len(args[1])]
    return max([1, *(end - start for start, end in itertools.pairwise(edges))])


def _hidden_terms(name: str, rule: Rule, args: Sequence[Any], results: Sequence[Any]) -> int:
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    if rule.way is Way.SOLVE:
        return max(tensors[0].shape[-2:], default=1)
    if name.startswith("fft_"):
        return sum(args[0].shape[axis] for axis in args[1])
    if name.startswith("ctc_loss"):
        return len(args[name.endswith("backward")])
    if name.startswith("grid_sampler"):
        return max(math.prod(args[0].shape[2:]), args[0].shape[1]) if "backward" in name else 1
    given = max((tensor.numel() for tensor in tensors), default=1)
    sides = (side for tensor in tensors for side in tensor.shape)
    return max([given // max(results[0].numel(), 1), *sides])


def work_of(
    name: str, args: Sequence[Any], sizes: Sequence[int], terms: int
) -> list[tuple[str, float]]:
    """`sizes` are those of all its tensors."""
    if name.startswith("convolution"):
        backward = name.endswith("backward")
        weight = args[1 + backward]
        # Each element of the side that has the weight's first axis meets one whole filter.
        transposed = args[6 + backward]
        side = args[backward] if transposed else args[0] if backward else None
        products = (sizes[-1] if side is None else side.numel()) * weight[:1].numel() * 4
        # Apart, or at small sizes it would not show that padding makes them grow as a square.
        return [(name, max(sizes)), (CONVOLUTION_PRODUCTS, products / MULTIPLIES_PER_ELEMENT)]
    rule = RULES.get(name, CAST)
    multiplies = rule.way in (Way.MATRIX, Way.SOLVE) or "pool" in name
    products = sizes[-1] * terms if multiplies else 0
    return [(name, max(sizes) + products / MULTIPLIES_PER_ELEMENT)]


def uses_tf32(name: str, tensor: Any) -> bool:
    if tensor.dtype != torch.float32 or not tensor.is_cuda:
        return False
    cudnn, cuda = torch.backends.cudnn, torch.backends.cuda
    library: Any = getattr(cudnn, "conv", cudnn) if name.startswith("conv") else cuda.matmul
    if hasattr(library, "fp32_precision"):
        return bool(library.fp32_precision == "tf32")
    return bool(library.allow_tf32)


def _moments(
    x: Any, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: Any = None
) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    dim = dim or list(range(x.ndim))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(dim, keepdim=True)
    centred = wide - mean
    count = x.numel() // max(mean.numel(), 1) - (unbiased if correction is None else correction)
    variance = (centred * centred).sum(dim, keepdim=keepdim) / max(count, 0)
    return variance, mean.reshape(variance.shape)


def _statistic(root: bool, with_mean: bool) -> Callable[..., Any]:
    def decomposed(x: Any, *args: Any, **kwargs: Any) -> Any:
        variance, mean = _moments(x, *args, **kwargs)
        spread = (variance.sqrt() if root else variance).to(x.dtype)
        return (spread, mean.to(x.dtype)) if with_mean else spread

    return decomposed


def _each(operation: Any) -> Callable[..., Any]:
    """A _foreach_ operation, one tensor at a time."""
    name = operation.__name__.partition(".")[0].removeprefix("_foreach_")
    single = getattr(torch.ops.aten, {"norm": "linalg_vector_norm"}.get(name, name))

    def decomposed(*args: Any, **kwargs: Any) -> Any:
        results = []
        for place in range(len(args[0])):
            own = [arg[place] if isinstance(arg, (list, tuple)) else arg for arg in args]
            named = {"value": own.pop()} if name.startswith("addc") and len(own) > 3 else {}
            results.append(single(*own, **named, **kwargs))
        return None if name.endswith("_") else results

    return decomposed


def _scaled_mm(
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    bias: Any = None,
    scale_result: Any = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Any:
    by_row = a_scale.numel() in (1, len(a)) and b_scale.numel() in (1, b.shape[1])
    if scale_result is not None or not by_row:
        return NotImplemented  # scales by block come in layouts of their own
    product = (a.float() @ b.float()) * a_scale.reshape(-1, 1) * b_scale.reshape(1, -1)
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


# torch decomposes these no further than to a primitive that still hides the sums.
_OWN: dict[str, Callable[..., Any]] = {
    "scaled_mm": _scaled_mm,
    "var": _statistic(False, False),
    "std": _statistic(True, False),
    "var_mean": _statistic(False, True),
    "std_mean": _statistic(True, True),
}


def composite(operation: Any) -> Callable[..., Any] | None:
    name = name_of(operation)
    if name.startswith("foreach_"):
        return _each(operation)
    if name in _OWN and operation.namespace == "aten":
        return _OWN[name]
    return decomposition_of(operation)
