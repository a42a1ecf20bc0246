"""How SOL-ExecBench draws a "random" float input whose name or description tells what it is."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

_BINARY = re.compile(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked")


class Named(NamedTuple):
    name: str
    description: str  # in lower case
    shape: list[int]
    dtype: Any

    def is_called(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self.name))

    def says(self, *phrases: str) -> bool:
        return all(phrase in self.description for phrase in phrases)


def _is_causal_mask(x: Named) -> bool:
    is_square = len(x.shape) > 1 and x.shape[-1] == x.shape[-2]
    is_mask = x.is_called("(attention|causal)_mask") or x.says("attention mask", "causal")
    return is_square and is_mask


def _is_binary_mask(x: Named) -> bool:
    is_described = x.name.endswith("_mask") and bool(_BINARY.search(x.description))
    return is_described or x.is_called("(x|text|aspect_ratio|drop|attention)_mask")


def _is_softmax(x: Named) -> bool:
    return x.is_called("(attn|attention|routing)_weights") or x.says("softmax", "output")


def _is_matrix(x: Named) -> bool:
    return len(x.shape) > 1 and x.is_called(r"(weight|.*_(weights?|projs?|weight_matrix))\d*")


def _called(pattern: str) -> Callable[[Named], bool]:
    return lambda x: x.is_called(pattern)


def _between(low: float, high: float) -> Callable[[Named], Any]:
    return lambda x: torch.empty(x.shape).uniform_(low, high)


def _angles(x: Named) -> Any:
    return torch.randn(x.shape).clamp(-math.pi, math.pi)


# The first that fits is taken.
_RULES: list[tuple[Callable[[Named], bool], Callable[[Named], Any]]] = [
    (_called(r".*norm\d*_weight"), lambda x: torch.ones(x.shape)),
    (_called(r".*norm\d*_bias"), lambda x: torch.zeros(x.shape)),
    (
        _is_causal_mask,
        lambda x: torch.full(x.shape, torch.finfo(x.dtype).min, dtype=x.dtype).triu(1),
    ),
    (_is_binary_mask, lambda x: torch.randint(2, x.shape)),
    (_called("cos|cos_cached|rope_cos"), lambda x: _angles(x).cos()),
    (_called("sin|sin_cached|rope_sin"), lambda x: _angles(x).sin()),
    (
        _called(r"(.*_)?(r?std|var)\d*|variance\d*|.*_variance"),
        lambda x: torch.randn(x.shape).abs() + 0.1,
    ),
    (_called("A"), _between(-1, -0.001)),
    (_called("A_log"), _between(-5, -1)),
    (_called("A_cumsum"), lambda x: _between(-0.1, 0)(x).cumsum(-1)),
    (_called("g"), _between(-5, 0)),
    (_is_softmax, lambda x: torch.randn(x.shape).softmax(-1)),
    (_is_matrix, lambda x: torch.randn(x.shape) / math.sqrt(max(x.shape[-1], 1))),
]


def drawn_by_name(named: Named) -> Any | None:
    return next((draw(named).to(named.dtype) for fits, draw in _RULES if fits(named)), None)
