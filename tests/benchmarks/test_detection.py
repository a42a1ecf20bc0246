"""A seeded slice of the zoo, which guards detection, shrinking and the absence of false alarms."""

import pytest

from benchmarks.zoo.catalogue import ENTRIES
from benchmarks.zoo.tools import run


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "pasa_step.exp_max_extra_c",
        "pasa_step.correction_tiled",
        "pasa_step.grouping_always_blocks",
        "attention.causal_top_left",
        "attention.head_modulo",
        "attention.output_not_rescaled_64",
        "attention.mask_sentinel_1e09",
        "paged_attention.page_tail_values_leak",
        "softmax.tail_padded_with_zero_128",
        "softmax.leading_masked_tile_32",
        "softmax.vector_store_overruns_256",
        "softmax.shifts_input_in_place",
        "cumsum.carry_rounded_2048",
        "cumsum.stride_sign_lost",
        "online_softmax_step.masked_row_unguarded",
        "csr_attention.empty_row_unwritten",
        "csr_attention.one_max_for_all_rows",
        "rms_norm.operand_cached_by_shape",
        "layer_norm.variance_from_raw_moments",
        "matmul.undeclared_tf32",
    ],
)
def test_fault_is_caught_and_shrunk(name):
    outcome = run("diffcheck", ENTRIES[name], seed=0)
    assert outcome.rejection is not None
    assert outcome.rejection.elements <= 2 * outcome.witness_elements


@pytest.mark.parametrize(
    "name",
    ["softmax.fast_math", "cumsum.doubling", "attention.lazy_rescale", "pasa_step.sequential"],
)
def test_correct_kernel_is_not_blamed(name):
    assert run("diffcheck", ENTRIES[name], seed=0, examples=25).rejection is None
