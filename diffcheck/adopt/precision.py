"""The precision that a kernel is held to, read off the types that its test and its code use."""

from typing import Any, NamedTuple

import torch

from ..dtypes import limits
from ..oracle.bound.sums import TF32_UNIT
from ..oracle.contract import FAST_MATH, INTERMEDIATES, TF32, Contract, default_accumulator
from ..oracle.replay.rules import MATRIX, RULES
from .comparisons import Comparison
from .graph import Node, Origin

_TYPES = {
    torch.float64: "float64",
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
}
# Nobody has promised the last bits, and a kernel may take its scalars in float32.
_SPARE_BITS = {"float64": 7, "float32": 7}


class Precision(NamedTuple):
    dtype: str  # the coarsest that any step may round to
    tf32: bool
    regroups: bool  # it multiplies matrices, and so may be another algorithm than its reference
    is_interpreted: bool  # by Triton, on the CPU

    @property
    def truncates(self) -> bool:
        """Through no fault of the kernel's, so its errors may have a bias."""
        return self.tf32 or (self.is_interpreted and self.dtype == "bfloat16")

    @property
    def unit(self) -> float:
        own = limits(self.dtype).unit * 2 ** _SPARE_BITS.get(self.dtype, 0)
        return max(own, TF32_UNIT * self.tf32)

    @property
    def contract(self) -> Contract:
        # TF32 has the bits of a float16, and a chunked kernel multiplies where its reference adds.
        dtype = "float16" if self.tf32 and self.dtype == "float32" else self.dtype
        allow = {INTERMEDIATES, *[TF32] * self.tf32, *[FAST_MATH] * (dtype == "float32")}
        return Contract(dtype, default_accumulator(dtype), frozenset(allow))

    def __str__(self) -> str:
        return f"{self.dtype} with TF32 products" if self.tf32 else self.dtype


def coarsest(precisions: list[Precision]) -> Precision:
    dtype = max((each.dtype for each in precisions), key=lambda name: limits(name).unit)
    tf32 = dtype != "bfloat16" and any(each.tf32 for each in precisions)
    regroups = any(each.regroups for each in precisions)
    return Precision(dtype, tf32, regroups, any(each.is_interpreted for each in precisions))


def precision_of(comparison: Comparison, device: str, uses_tf32: bool) -> Precision:
    """A type that only the kernel's own code casts to is no excuse, but in a matrix product."""
    own = comparison.kernels | {n for n in comparison.references if not n.step}
    given = {parent for node in comparison.kernels for parent in node.parents} - own
    cast = {node for node in own if not node.parents or (node.step and node.step.is_the_tests)}
    nodes = {*given, *cast, *_casts_behind(comparison.kernel.node)}
    if any(node.kernel for node in comparison.references):
        nodes |= _casts_behind(comparison.reference.node)
    names = {_TYPES[n.dtype] for n in nodes if n.dtype in _TYPES and n.origin is not Origin.BLANK}
    both = comparison.kernels | comparison.references
    kernels = [node.kernel for node in both if node.kernel]
    products = {name for kernel in kernels for name in kernel.products}
    products |= {_TYPES.get(n.dtype, "float32") for n in comparison.kernels if _multiplies(n)}
    may_multiply = any(k.is_opaque for k in kernels) and any(map(_multiplies, both))
    tf32 = uses_tf32 or "tf32" in products or (may_multiply and device != "cpu")
    names |= products & {"float16", "bfloat16"}
    regroups = bool(products) or may_multiply
    interpreted = device == "cpu" and not all(kernel.is_opaque for kernel in kernels)
    return coarsest([Precision(name, tf32, regroups, interpreted) for name in names or ["float32"]])


def _multiplies(node: Node) -> bool:
    return node.step is not None and RULES.get(node.step.name) is MATRIX


def _casts_behind(node: Node) -> set[Node]:
    """A result is as coarse as the narrowest type that the test has had it in."""
    found = {node}
    while node.step is not None and len(node.parents) == 1 and _is_the_tests(node):
        found.add(node := node.parents[0])
    return found


def _is_the_tests(node: Node) -> Any:
    return node.step and (node.step.is_the_tests or node.step.name in ("to_copy", "clone"))
