"""Which arguments of a random function are seeds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

DRAWS = "pinned_draws"  # an argument for a reference's worker: 0, 1 or None

_SEED = re.compile(r"seed|^(p?rng|prng_?|random_|dropout_)?_?keys?$|^p?rng|philox", re.IGNORECASE)
_NO_SEED = re.compile("offset|counter")


@dataclass(eq=False)
class Randomness:
    """What has been learnt of a random operator. All copies of the operator share it."""

    outputs: tuple[str, ...] = ()  # empty until it has been learnt
    seeds: tuple[str, ...] = ()
    # The places of the outputs in which an element has more than two possible values
    open: set[int] = field(default_factory=set)
    has_masks: bool = False  # an open output differs between the lowest and the highest draws


def may_be_a_seed(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.itemsize >= 4
    return is_array or type(value) is int


def named_seeds(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    """By its name, as a reference may take one only for its kernel's sake."""
    named = (name for name in arguments if _SEED.search(name) and not _NO_SEED.search(name))
    return tuple(name for name in named if may_be_a_seed(arguments[name]))
