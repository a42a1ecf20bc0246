"""The sampler that a sampling definition describes. Its own reference loops over the rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..solutions.sampling import NUCLEUS_SLACK


def sample(probs: Any, top_k: Any = None, top_p: Any = None) -> Any:
    """top_p is of what top_k has left. Each is off where it is out of its range."""
    if top_k is None and top_p is None:
        return torch.multinomial(probs.float(), 1)[:, 0]
    ranked, order = probs.float().sort(dim=-1, descending=True, stable=True)
    if top_k is not None:
        k = torch.as_tensor(top_k, device=probs.device).reshape(-1, 1)
        ranked = ranked * ((torch.arange(probs.shape[1], device=probs.device) < k) | (k <= 0))
    if top_p is not None:
        p = torch.as_tensor(top_p, device=probs.device).reshape(-1, 1)
        before = torch.nn.functional.pad(ranked.cumsum(-1), (1, 0))
        ranked = ranked * ((before[:, :-1] <= p * before[:, -1:]) | (p >= 1))
    return order.gather(1, torch.multinomial(ranked, 1))[:, 0]


def readings(arguments: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Other values of top_p, under which `sample` keeps what the benchmark also admits.

    Those are top_p of the whole row, and every token up to a little more than top_p.
    """
    if "top_p" not in arguments:
        return []
    ranked = -np.sort(-arguments["probs"].astype(np.float64), axis=1)
    mass, (rows, tokens) = ranked.cumsum(1) / ranked.sum(1, keepdims=True), ranked.shape
    top_k, top_p = (np.broadcast_to(arguments.get(n, 0), rows) for n in ("top_k", "top_p"))
    left = mass[np.arange(rows), np.where((top_k > 0) & (top_k < tokens), top_k, tokens) - 1]
    last = np.maximum((mass <= top_p[:, None] + NUCLEUS_SLACK).sum(1), 1) - 1
    within_slack = (mass - ranked / 2)[np.arange(rows), last]
    return [{"top_p": (whole / left).astype(np.float32)} for whole in (top_p, within_slack)]
