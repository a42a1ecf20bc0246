"""What a builder may return, in each framework, and the least parameters at which a fault shows."""

import dataclasses
import random

import jax
import numpy as np
import pytest
import torch

from tests.builders.calls import check, failure, first_tile, least, matrix, passed, row_sums


def torch_matrix(n=3, d=8):
    return torch.randn(n, d)


def jax_matrix(n=3, d=8):
    return jax.random.normal(jax.random.key(0), (n, d))


FRAMEWORKS = [
    ("numpy", matrix),
    ("torch", torch_matrix),
    pytest.param("jax", jax_matrix, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("backend", "build"), FRAMEWORKS)
def test_a_correct_kernel_passes_far_from_the_defaults(backend, build):
    result = passed(row_sums, lambda x: x[:, :1].sum(-1) + x[:, 1:].sum(-1), build, examples=12)
    assert (result.backend, result.dtype) == (backend, "float32")
    assert max(sizes["max"] for sizes in result.coverage["sizes"].values()) > 100


@pytest.mark.parametrize(("backend", "build"), FRAMEWORKS)
def test_a_fault_is_shrunk_to_the_least_parameters(backend, build):
    found = failure(row_sums, first_tile, build)
    assert found.parameters == {"n": "1", "d": "21"}
    assert found.inputs[0] == "built with n=1, d=21"
    assert (found.depends, found.trigger) == (["passes at d=20"], ["shape"])


@pytest.mark.slow
def test_a_fault_that_needs_large_values_is_found_through_the_draw():
    def softmax(x):
        return unshifted(x - x.max(-1, keepdims=True))

    def unshifted(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    for reference in (softmax, "softmax"):
        found = failure(reference, unshifted, matrix)
        assert (found.parameters, found.trigger) == ({"n": "1", "d": "1"}, ["values"])
    passed(softmax, unshifted, matrix, max_abs=10, examples=40)


@dataclasses.dataclass(frozen=True)
class Metadata:
    offsets: torch.Tensor
    longest: int


class Config:
    scale = 2.0


def ragged(seqs=3, longest=8, width=4):
    lens = torch.randint(1, longest + 1, (seqs,))
    offsets = torch.cat([lens.new_zeros(1), lens.cumsum(0)])
    x = torch.randn(int(offsets[-1]), width)
    return x, Metadata(offsets, int(lens.max())), lens.tolist(), Config()


def segment_sums(x, metadata, lens, config):
    return torch.stack([part.sum(0) for part in x.split(lens)]) * config.scale


def segment_kernel(reach, invalid):
    def kernel(x, metadata, lens, config):
        ends = metadata.offsets.tolist()
        kinds = type(metadata), type(lens), type(config)
        is_valid = np.diff(ends).tolist() == lens and ends[-1] == len(x)
        if not is_valid or metadata.longest != max(lens) or kinds != (Metadata, list, Config):
            invalid.append((metadata, lens))
        parts = (x[start : start + min(n, reach)] for start, n in zip(ends, lens, strict=False))
        return torch.stack([part.sum(0) for part in parts]) * config.scale

    return kernel


def test_a_dataclass_a_list_of_lengths_and_an_object_stay_consistent():
    invalid, few = [], {"seqs": range(1, 5), "longest": range(1, 40), "width": range(1, 9)}
    passed(segment_sums, segment_kernel(40, invalid), ragged, dims=few)
    found = least(segment_sums, segment_kernel(12, invalid), ragged, dims=few)
    assert found == {"seqs": 1, "longest": 13, "width": 1}
    assert not invalid


def test_an_array_inside_an_object_is_guarded():
    class Cache:
        def __init__(self, keys):
            self.keys = keys

    def clears(cache):
        sums = cache.keys.sum(-1)
        cache.keys[0] = 0
        return sums

    found = failure(lambda cache: cache.keys.sum(-1), clears, lambda n=3: Cache(matrix(n)))
    assert found.kind == "input-mutated"
    assert 'inplace="cache_keys"' in found.hints[0]


def test_a_parameter_that_lists_lengths_shrinks_to_one_segment():
    def build(lens=(3, 5, 2)):
        return matrix(sum(lens), 2), np.cumsum(lens)

    def sums(x, ends, reach=None):
        return np.stack([part[:reach].sum(0) for part in np.split(x, ends[:-1])])

    assert least(sums, lambda x, ends: sums(x, ends, 9), build) == {"lens": (10,)}


def test_a_shape_shrinks_axis_by_axis():
    assert least(row_sums, first_tile, lambda shape=(3, 4): matrix(*shape)) == {"shape": (1, 21)}


def test_arguments_by_name():
    assert least(row_sums, first_tile, lambda d=8: {"x": matrix(2, d)}) == {"d": 21}


def test_complex_tensors_go_in_and_come_out():
    def build(n=5):
        return torch.randn(n, 2), torch.polar(torch.ones(n), torch.rand(n) * 6)

    def rotate(x, turn):
        return torch.view_as_complex(x.contiguous()) * turn

    def by_parts(x, turn):
        a, b = x.unbind(-1)
        return torch.complex(a * turn.real - b * turn.imag, a * turn.imag + b * turn.real)

    passed(rotate, by_parts, build)
    assert least(rotate, lambda x, turn: by_parts(x, turn.conj()), build) == {"n": 1}


@pytest.mark.parametrize(("stored", "dtype"), [("complex64", "float32"), ("complex128", "float64")])
def test_a_complex_array_has_the_type_of_its_parts(stored, dtype):
    def build(n=4):
        return (np.random.randn(n) + 1j * np.random.randn(n)).astype(stored)

    assert passed(lambda z: z * z, lambda z: z**2, build, examples=10).dtype == dtype
    assert least(lambda z: z * z, lambda z: z * z.conj(), build) == {"n": 1}


def test_a_kernel_may_take_out_where_its_reference_does_not():
    def whole(x, out):
        out[:] = x.sum(-1)

    def short(x, *, out):
        out[:7] = x[:7].sum(-1)

    passed(row_sums, whole, matrix)
    found = failure(row_sums, short, matrix)
    assert (found.kind, found.parameters) == ("unwritten", {"n": "8", "d": "1"})


def test_shrinking_keeps_a_rule_that_the_builder_only_asserts():
    widths = []

    def build(d=8):
        assert d % 8 == 0
        return matrix(2, d)

    def kernel(x):
        widths.append(x.shape[1])
        return first_tile(x)

    assert least(row_sums, kernel, build) == {"d": 24}
    assert {width % 8 for width in widths} == {0}


def test_a_seed_gives_the_same_cases_and_leaves_the_callers_generators_alone():
    def cases(seed):
        seen = []

        def kernel(x):
            seen.append((x.shape, float(x[0, 0])))
            return x.sum(-1)

        check(row_sums, kernel, lambda n=3: matrix(n, random.randint(1, 9)), seed=seed, examples=10)
        return seen

    def states():
        return random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()

    before = states()
    assert cases(1) == cases(1) != cases(2)
    assert states() == before
