"""FlashInfer-Bench's top-k indexer, whose keys are float8 codes and scales packed into bytes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ...generate.arguments import Array, Indices, Lengths, Sizes
from .definition import Definition

KEY_CACHE = "k_index_cache_fp8"

_SCALE_BYTES = 4
_NAN_CODE = 0x7F
_TOP_BYTES = (0x3A, 0x3D)  # of a float32 scale: from about 0.0005 to 0.125


def is_indexer(definition: Definition) -> bool:
    return definition.name.startswith("dsa_topk_indexer")


def has_key_cache(definition: Definition) -> bool:
    axes, dtype = definition.interface.inputs.get(KEY_CACHE, (None, ""))
    return is_indexer(definition) and len(axes or ()) == 4 and dtype == "int8"


def drawn_keys(shape: list[int]) -> Any:
    """Each page holds the codes of all its tokens, and then a scale for each."""
    pages, tokens, _, width = shape
    keys = torch.randn(pages, tokens, width - _SCALE_BYTES)
    scales = keys.abs().amax(-1, keepdim=True) / torch.finfo(torch.float8_e4m3fn).max
    parts = (keys / scales).to(torch.float8_e4m3fn), scales
    return torch.cat([part.view(torch.int8).flatten(1) for part in parts], 1).view(shape)


def indexer_inputs(shapes: Mapping[str, Any]) -> dict[str, Array]:
    """The reference reads its pages in a Python loop, which hides their bounds from inference."""
    forms: dict[str, Array] = {KEY_CACHE: PackedKeys(shapes[KEY_CACHE])}
    pages, page_size = shapes[KEY_CACHE].split()[:2]
    is_paged = pages.isidentifier() and page_size.isdecimal()
    table = str(shapes.get("block_table", ""))
    if "seq_lens" in shapes and table.endswith(" max_num_pages") and is_paged:
        forms["block_table"] = Indices(table, into=pages)
        forms["seq_lens"] = Lengths(
            shapes["seq_lens"], limit=lambda max_num_pages: max_num_pages * int(page_size)
        )
    return forms


class PackedKeys(Array):
    """Random bytes would be NaN codes, and scales that overflow."""

    def __init__(self, shape: str) -> None:
        super().__init__(shape, dtype="int8", low=-128, high=127)

    def repair(self, array: np.ndarray, sizes: Sizes) -> np.ndarray:
        pages, tokens, _, width = array.shape
        flat = array.astype(np.int8).view(np.uint8).reshape(pages, tokens * width)
        codes, scales = np.split(flat, [tokens * (width - _SCALE_BYTES)], axis=1)
        codes[codes & _NAN_CODE == _NAN_CODE] -= 1
        top = scales[:, _SCALE_BYTES - 1 :: _SCALE_BYTES]
        top[...] = top.clip(*_TOP_BYTES)
        return flat.view(np.int8).reshape(array.shape)
