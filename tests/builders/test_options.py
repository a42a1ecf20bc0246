"""The options that go with a builder, those that do not, and builders that give no case."""

import enum
import math
from typing import Literal

import numpy as np
import pytest
from hypothesis import strategies as st

import diffcheck
from diffcheck import Known
from diffcheck.builders.builder import Builder
from diffcheck.builders.subject import Subject
from diffcheck.declare.built import Built
from diffcheck.settings import Settings
from diffcheck.vary.variation import Variation
from tests.builders.calls import check, failure, first_tile, least, matrix, passed, row_sums


def halves(d=8, half=4):
    assert d == 2 * half
    return matrix(2, d)


HALVES = {"dims": {"d": range(2, 400, 2)}, "params": {"half": lambda d: d // 2}}


def test_dims_hold_in_every_case_even_where_they_exclude_the_default():
    widths = set()

    def kernel(x):
        widths.add(x.shape[1])
        return first_tile(x)

    found = failure(row_sums, kernel, matrix, dims={"d": [16, 32]}, at=[{"n": 5}])
    assert (found.parameters, found.depends) == ({"n": "1", "d": "32"}, ["passes at d=16"])
    assert widths == {16, 32}
    passed(row_sums, first_tile, matrix, dims={"d": range(1, 21)})


def test_a_rule_may_follow_another_parameter_and_stand_in_for_a_default():
    found = least(
        row_sums, first_tile, lambda d, n=3: matrix(n, d), dims={"d": lambda n: range(n, 99, n)}
    )
    assert found == {"n": 1, "d": 21}


def test_params_list_a_parameter_or_compute_it():
    assert least(row_sums, first_tile, matrix, params={"d": [16, 32]}) == {"n": 1, "d": 32}
    assert least(row_sums, first_tile, halves, **HALVES) == {"d": 22, "half": 11}


class Side(enum.Enum):
    LEFT, RIGHT = range(2)


def test_parameters_that_are_no_sizes_get_other_values():
    def build(
        causal=True,
        p=0.25,
        side=Side.LEFT,
        mode: Literal["sum", "max"] = "sum",
        postponed: "Literal['a', 'b']" = "b",
        name="x",
        seed=0,
    ):
        pass

    assert Builder(build, {}).parameters.choices == {
        "causal": [True, False],
        "p": [0.25, 0.125, 0.5, 0.025],
        "side": [Side.LEFT, Side.RIGHT],
        "mode": ["sum", "max"],
        "postponed": ["b", "a"],
    }


def test_a_switch_that_a_fault_needs_is_named():
    def build(n=3, negate=False):
        return matrix(n), negate

    found = failure(lambda x, negate: -x if negate else +x, lambda x, negate: +x, build)
    assert found.parameters == {"n": "1", "negate": "True"}
    assert (found.depends, found.trigger) == (["passes at negate=False"], ["scalar"])


def test_a_refusal_is_a_limit_unless_its_value_was_declared():
    def kernel(x):
        if x.shape[1] == 1:
            raise ValueError("too narrow")
        return x.sum(-1)

    assert "too narrow" in passed(row_sums, kernel, matrix).notes[0]
    for declared in ({"params": {"d": [8, 1]}}, {"dims": {"d": [1, 8]}}, {"at": [{"d": 1}]}):
        assert failure(row_sums, kernel, matrix, **declared).kind == "exception"


def test_config_goes_to_the_kernel_alone():
    def kernel(x, block):
        return x.sum(-1) * (2 if block == 32 else 1)

    passed(row_sums, kernel, matrix, config={"block": [8, 16]}, examples=10)
    found = failure(row_sums, kernel, matrix, config={"block": [8, 16, 32]})
    assert (found.case.config, found.parameters) == ({"block": 32}, {"n": "1", "d": "1"})


def test_at_is_run_with_the_parameters_that_follow_from_it():
    def kernel(x):
        return x.sum(-1) * (2 if x.shape[1] == 334 else 1)

    passed(row_sums, kernel, halves, **HALVES, examples=10)
    assert least(row_sums, kernel, halves, **HALVES, at=[{"d": 334}]) == {"d": 334, "half": 167}


def test_at_that_cannot_be_built_is_no_pass():
    (result,) = check(row_sums, row_sums, halves, at=[{"d": 7}], examples=10).results
    assert result.status == "inconclusive"
    assert "nothing was judged at {'d': 7}: the builder halves raised" in result.reason


def test_known_takes_the_builders_parameters_and_hides_nothing_else():
    known = [Known("one tile", where=lambda d: d > 20)]
    (result,) = check(row_sums, first_tile, matrix, known=known, at=[{"d": 50}]).results
    assert (result.status, [each.known for each in result.known]) == ("known", ["one tile"])
    found = least(row_sums, lambda x: first_tile(x) + (len(x) == 1), matrix, known=known)
    assert found == {"n": 1, "d": 1}


def test_dtypes_convert_what_the_builder_returns():
    seen = set()

    def kernel(x):
        seen.add(x.dtype.name)
        return x.astype(np.float32).sum(-1).astype(x.dtype)

    report = check(row_sums, kernel, matrix, dtypes=["float16", "float32"], examples=10)
    assert report.passed
    assert seen == {result.dtype for result in report.results} == {"float16", "float32"}


def test_unused_memory_holds_nan_unless_the_padding_is_declared_clean():
    def build(slots=8):
        return matrix(slots, 4), np.array([(slots + 1) // 2])

    def reference(cache, length):
        return cache[: length[0]].sum(0)

    def masked(cache, length):
        return (cache * (np.arange(len(cache)) < length[0])[:, None]).sum(0)

    found = failure(reference, masked, build)
    assert (found.kind, found.parameters) == ("non-finite", {"slots": "2"})
    assert "clean_padding=True" in found.hints[0]
    passed(reference, masked, build, clean_padding=True)


def assumes_unit_stride(x):
    return np.lib.stride_tricks.as_strided(x, x.shape, (x.strides[0], x.itemsize)).sum(-1)


@pytest.mark.parametrize(
    "build", [matrix, st.builds(matrix, st.integers(1, 5), st.integers(1, 50))]
)
def test_arrays_get_the_declared_layouts(build):
    found = failure(row_sums, assumes_unit_stride, build, layouts=["contiguous", "stepped"])
    assert (found.case.layouts, found.shapes) == ({"x": "stepped"}, {"x": [1, 2]})
    passed(row_sums, assumes_unit_stride, build, layouts=["contiguous"], examples=12)


@pytest.mark.parametrize(
    ("share", "options", "is_slow"),
    [
        (lambda d: (d / 3000) ** 2, {}, True),
        (lambda d: (d / 3000) ** 2, {"dims": {"d": range(1, 99_000)}}, False),
        (lambda d: 0.01 if d < 1500 else math.inf, {}, False),
        (lambda d: 0.3 if d < 1500 else math.inf, {}, False),
        (lambda d: 0.01, {}, False),
    ],
)
def test_running_out_of_time_is_a_hang_unless_the_time_grows_toward_it(share, options, is_slow):
    subject = Subject(Built(row_sums, row_sums, {}, {"build": matrix} | options), None, Settings())
    subject._share_of_limit = lambda variation: share(variation.changes.get("d", 8))
    assert subject._is_only_slow(Variation(changes={"d": 70_001})) is is_slow
    assert subject.too_slow == ({"d": 70_001} if is_slow else {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"example": (np.ones((2, 2)),)}, "example= does not go with build="),
        ({"inputs": {"x": "n d"}}, "inputs= does not go with build="),
        ({"assume": {"x is sorted": False}}, "assume= does not go with build="),
        ({"ranks": {"batch": [1]}}, "ranks= does not go with build="),
        ({"dimz": {}}, "Did you mean 'dims'?"),
        ({"dims": {"dd": 4}}, "unknown parameter 'dd' of the builder matrix. Did you mean 'd'?"),
        ({"at": [{"dd": 4}]}, "unknown parameter 'dd'"),
        ({"dims": {"d": lambda n: []}}, "the domain is empty"),
        ({"params": {"d": ()}}, "the domain is empty"),
        ({"params": {"d": lambda n: 1 // (n - 3)}}, "params['d'] raised ZeroDivisionError"),
        ({"config": {"block": [8]}}, "what the builder matrix returns does not fit the kernel"),
        ({"max_abs": -1}, "max_abs must be a positive number"),
        ({"known": ["wide"]}, "known takes diffcheck.Known"),
        ({"known": Known("wide", where=lambda n, dd: dd > 20)}, "unknown name 'dd'"),
    ],
)
def test_an_option_that_does_not_fit_gets_one_error(options, message):
    with pytest.raises(diffcheck.DiffcheckError) as raised:
        check(row_sums, row_sums, matrix, **options)
    assert message in str(raised.value).splitlines()[0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda n=0: 1 / n, "raised ZeroDivisionError: division by zero on its defaults"),
        (lambda n: matrix(n), "needs a default for n"),
        (lambda n=3, /: matrix(n), "has to take n by name"),
        (lambda n=3: None, "gives no arguments to check"),
        (lambda n=3: (matrix(n), n), "what the builder lambda returns does not fit row_sums(x)"),
        (lambda: st.builds(matrix), "returns a strategy. Pass that strategy itself"),
        (st.builds(lambda: 1 / 0), "the strategy raised ZeroDivisionError"),
        ((np.ones((2, 2)),), "For the arguments of one call, use example="),
    ],
)
def test_a_builder_that_gives_no_case_gets_one_error(build, message):
    with pytest.raises(diffcheck.DiffcheckError) as raised:
        check(row_sums, row_sums, build)
    assert message in str(raised.value).splitlines()[0]


def test_the_error_of_a_builder_names_its_line():
    with pytest.raises(diffcheck.DiffcheckError, match=r"py:\d+: assert d == 2 \* half$"):
        check(row_sums, row_sums, lambda d=7: halves(d))


def test_a_reference_that_refuses_the_defaults_is_not_the_kernels_fault():
    with pytest.raises(diffcheck.DiffcheckError, match="on the defaults of the builder matrix"):
        check(lambda x: x @ x, row_sums, matrix)
