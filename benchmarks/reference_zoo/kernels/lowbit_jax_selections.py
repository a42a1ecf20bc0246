"""Selections and sentinels in JAX."""

import jax
import jax.numpy as jnp
from jax import Array

from ._lowbit_jax import normal, tiled
from .entry import Args, Entry, Kernel

BLOCK = 32


def ranks(x: Array, break_ties: bool = True) -> Array:
    """How many keys of its row beat each key. Among equals the later one wins."""
    lane = jnp.arange(x.shape[-1])
    beats = x[:, None, :] > x[:, :, None]
    if break_ties:
        beats |= (x[:, None, :] == x[:, :, None]) & (lane > lane[:, None])
    return beats.sum(-1)


def descending(x: Array, break_ties: bool = True) -> Array:
    rows, n = x.shape
    where = jnp.arange(rows)[:, None], ranks(x, break_ties)
    return jnp.zeros((rows, n), jnp.int32).at[where].max(jnp.arange(n, dtype=jnp.int32))


def argmax_reference(logits: Array) -> tuple[Array, Array]:
    return logits.max(-1), logits.argmax(-1)


def argmax(bug: str | None = None) -> Kernel:
    @jax.jit
    def kernel(logits: Array) -> tuple[Array, Array]:
        assert logits.ndim == 2
        # Each lane strides over the row, so ties go to the lowest lane, not the lowest id.
        blocks = tiled(logits, BLOCK, -jnp.inf)
        best, ids = blocks.max(1), blocks.argmax(1) * BLOCK + jnp.arange(BLOCK)
        top = best.max(1)
        if bug == "summed_ids":
            return top, jnp.where(best == top[:, None], ids, 0).sum(1)
        if bug == "ids_in_value_type":
            ids = ids.astype(logits.dtype).astype(ids.dtype)
        return top, jnp.take_along_axis(ids, best.argmax(1)[:, None], 1)[:, 0]

    return kernel


def argmax_example() -> Args:
    return (normal(100, 4, 160).astype(jnp.bfloat16),)


def argsort_reference(x: Array) -> Array:
    return jnp.argsort(x, axis=-1, descending=True, stable=True)


def argsort(bug: str | None = None) -> Kernel:
    @jax.jit
    def kernel(x: Array) -> Array:
        return descending(x, bug != "shared_rank")

    return kernel


def argsort_example() -> Args:
    return (normal(101, 3, 20),)


def router_reference(logits: Array, k: int) -> tuple[Array, Array]:
    weights, ids = jax.lax.top_k(jax.nn.softmax(logits), k)
    return weights / weights.sum(-1, keepdims=True), ids


def router(bug: str | None = None) -> Kernel:
    def kernel(logits: Array, k: int) -> tuple[Array, Array]:
        assert 1 <= k <= logits.shape[1]
        # Softmax keeps order and its denominator cancels, so the logits alone decide.
        keys = logits.astype(jnp.float16) if bug == "half_keys" else logits
        ids = descending(keys)[:, :k]
        chosen = jnp.take_along_axis(logits, ids, 1)
        e = jnp.exp(chosen if bug == "no_shift" else chosen - chosen.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True), ids

    return jax.jit(kernel, static_argnames="k")


def router_example() -> Args:
    return normal(102, 6, 16), 2


def bag_reference(table: Array, ids: Array) -> Array:
    """The mean of each bag's rows. An id of -1 is padding."""
    live = (ids >= 0)[..., None]
    return jnp.where(live, table[ids], 0).sum(1) / jnp.maximum(live.sum(1), 1)


def bag(bug: str | None = None) -> Kernel:
    @jax.jit
    def kernel(table: Array, ids: Array) -> Array:
        def step(acc: Array, column: Array) -> tuple[Array, None]:
            live = column > 0 if bug == "row_zero" else column >= 0
            return acc + table[jnp.maximum(column, 0)] * live[:, None], None

        total, _ = jax.lax.scan(step, jnp.zeros((len(ids), table.shape[1]), table.dtype), ids.T)
        count = (ids >= 0).sum(1, keepdims=True)
        return total * (1 / (count if bug == "empty_bag" else jnp.maximum(count, 1)))

    return kernel


def bag_args(first: tuple[int, ...] = (4, 9, -1)) -> Args:
    return normal(103, 12, 8), jnp.array([first, (1, 11, 6), (7, -1, -1), (2, 5, 3)])


ENTRIES: list[Entry] = [
    Entry("lowbit_jax_lane_argmax", argmax_reference, argmax(), argmax_example),
    Entry(
        "lowbit_jax_lane_argmax_sums_tied_ids",
        argmax_reference,
        argmax("summed_ids"),
        argmax_example,
        fault="The id is extracted by a masked sum, so tied maxima add their ids together.",
        witness=lambda: (jnp.array([[0, 2, 2, 1]], jnp.bfloat16),),
    ),
    Entry(
        "lowbit_jax_lane_argmax_ids_in_bfloat16",
        argmax_reference,
        argmax("ids_in_value_type"),
        argmax_example,
        fault="Ids share a bfloat16 buffer with the values and are rounded above 256.",
        witness=lambda: (normal(100, 1, 300).at[0, 281].set(9).astype(jnp.bfloat16),),
    ),
    Entry("lowbit_jax_rank_argsort", argsort_reference, argsort(), argsort_example),
    Entry(
        "lowbit_jax_rank_argsort_ties_collide",
        argsort_reference,
        argsort("shared_rank"),
        argsort_example,
        fault="Equal keys get the same rank, so one id is lost and a zero fills its place.",
        witness=lambda: (jnp.array([[0.0, 2.0, 2.0, 1.0]]),),
    ),
    Entry("lowbit_jax_router", router_reference, router(), router_example),
    Entry(
        "lowbit_jax_router_half_keys",
        router_reference,
        router("half_keys"),
        router_example,
        fault="Experts are ranked by float16 keys, so a near-best can displace the best.",
        witness=lambda: (jnp.array([[100.03, 100.0, 101.0, 0.0]]), 2),
    ),
    Entry(
        "lowbit_jax_router_unshifted_exp",
        router_reference,
        router("no_shift"),
        router_example,
        fault="The chosen logits are exponentiated without subtracting their maximum.",
        witness=lambda: (jnp.array([[95.0, 1.0, 94.0, 0.0]]), 2),
    ),
    Entry("lowbit_jax_padded_bag", bag_reference, bag(), bag_args),
    Entry(
        "lowbit_jax_padded_bag_drops_row_zero",
        bag_reference,
        bag("row_zero"),
        bag_args,
        fault="The mask is id > 0, so row zero is treated as padding.",
        witness=lambda: bag_args((0, 9, -1)),
    ),
    Entry(
        "lowbit_jax_padded_bag_empty_nan",
        bag_reference,
        bag("empty_bag"),
        bag_args,
        fault="A bag that holds only padding divides by zero.",
        witness=lambda: bag_args((-1, -1, -1)),
    ),
]
