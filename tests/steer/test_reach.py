"""The search finds what hides behind a kernel's own thresholds, and says what it did not reach."""

import ast
import dataclasses
import functools

import numpy as np
import pytest
from hypothesis import Phase, find, settings

import diffcheck
from diffcheck import strategies
from diffcheck.generate.domain import CASE_BUDGET, Domain
from diffcheck.generate.expansion import build_case
from diffcheck.generate.layouts import place
from diffcheck.generate.sources import Plan
from diffcheck.introspect.constants import Constants
from diffcheck.introspect.static_evaluation import static_value
from tests.kernels import check, softmax

SHARED_BYTES = 41 * 1024
TUNED = {(344, 88): "wide", (40, 1208): "tall"}


@dataclasses.dataclass
class Card:
    units: int = 46
    tile: int = 48

    @property
    def wave(self):
        return self.units * self.tile


CARD = Card()


def cdiv(a, b):
    return -(-a // b)


def splits_for(m, k):
    if m > 12:
        return 1
    return min(k // 352, 8)


def product(a, b, wrong=False):
    return (a @ b) * np.float32(2 if wrong else 1)


def past_a_wave(a, b):
    (m, k), n = a.shape, b.shape[1]
    tiles = cdiv(m, CARD.tile) * cdiv(n, 24)
    if tiles > CARD.units and k % 24 == 7:
        return product(a, b, k > 70)
    return a @ b


def in_a_table(a, b):
    return product(a, b, TUNED.get(b.shape) == "tall")


def through_a_helper(a, b):
    splits = splits_for(*a.shape)
    if splits == 5 and b.shape[1] >= 40:
        return product(a, b, True)
    return a @ b


def with_a_layout(a, b):
    large = a.nbytes > SHARED_BYTES
    if large and b.shape[1] in (11, 77):
        return product(a, b, a.strides[0] == 2 * a.shape[1] * a.itemsize)
    return a @ b


def at_the_very_limit(a, b):
    if len(a) <= 212 and b.shape[1] >= 91:
        return np.where(np.arange(len(a))[:, None] < 211, a @ b, np.float32(7))
    return a @ b


def found(operator, kernel, **options):
    options = {"examples": 200, "stop_at_first": True, "shrink_seconds": 0.01} | options
    return check(operator, kernel, **options).failures


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernel", [past_a_wave, in_a_table, through_a_helper, with_a_layout, at_the_very_limit]
)
def test_a_fault_behind_a_conjunction_is_found(kernel):
    assert [failure.kind for failure in found("matmul", kernel)] == ["value"]


def test_a_size_that_stands_only_in_c_text_is_tried(tmp_path):
    (source := tmp_path / "rows.cu").write_text("// 777\n#define WIDE (1 << 13)\nint w = 1234u;")
    launcher = diffcheck.cuda.Kernel(source, "rows<float>")
    constants = Constants(lambda x: launcher(x, grid=1, block=96))
    assert {96, 1234, 8192} <= constants.integers and 777 not in constants.integers
    assert constants.gpu_kernels == {"rows"}
    domain = Domain(diffcheck.get_operator("softmax"))
    recipes = Plan(domain, "float32", 0).at_constants([1234], 400)
    assert {1234, 1235} <= {recipe.signature.sizes["n"] for _, recipe in recipes}


def test_constants_come_from_callees_objects_defaults_and_partials():
    def kernel(a, b, limit=333, *, tile):
        return past_a_wave(a, b) + in_a_table(a, b)

    assert {333, 555, 46, 48, 24, 1208} <= Constants(functools.partial(kernel, tile=555)).integers


def test_triton_kernels_give_their_configs_and_their_names():
    triton = pytest.importorskip("triton")
    import triton.language as tl

    @triton.jit
    def _softmax(x):
        tl.store(x + tl.program_id(0), 1.0)

    config = triton.Config({"BLOCK": 1536})
    constants = Constants(lambda: (_softmax, config))
    assert 1536 in constants.integers and constants.gpu_kernels == {"_softmax"}


def test_reading_code_runs_none_of_it():
    calls = []

    def counted(n):
        calls.append(n)
        return n

    names = {"CARD": CARD, "splits_for": splits_for, "counted": counted}
    assert (
        static_value(ast.parse("CARD.wave + splits_for(3, 800)", mode="eval").body, names) == 2210
    )
    with pytest.raises(Exception):  # noqa: B017
        static_value(ast.parse("counted(3)", mode="eval").body, names)
    assert calls == []


def test_the_report_names_what_no_case_reached():
    def kernel(x):
        if x.shape[-1] > 10**9:
            return np.zeros_like(x)
        if x.dtype == np.float16:
            return softmax(x.astype(np.float32)).astype(x.dtype)
        if x.shape[-1] < 0:
            raise ValueError("no branch to miss")
        return softmax(x)

    report = check("softmax", kernel, dtypes=["float32", "float16"], examples=30)
    assert report.passed and len(report.results[0].coverage["unreached"]) == 2
    (line,) = (line for line in str(report).splitlines() if "no case reached" in line)
    assert "test_reach.py" in line and "x.shape[-1] > 10 ** 9" in line and "float16" not in line


def test_more_axes_are_tried_where_the_kernel_has_a_branch_for_them():
    def kernel(x):
        if x.ndim >= 3:
            return softmax(x)[::-1]
        return softmax(x)

    assert len(found("softmax", kernel, examples=40)[0].shapes["x"]) == 3
    assert not found("softmax", kernel, examples=40, ranks={"batch": 1})


def test_the_plan_has_what_real_models_have():
    domain = Domain(diffcheck.get_operator("matmul"))
    recipes = [recipe for _, recipe in Plan(domain, "float32", 0)(400)]
    shapes = [tuple(recipe.signature.sizes.values()) for recipe in recipes]
    assert any(all(16 < size < 200 and size % 8 for size in shape) for shape in shapes)
    assert any(m == n != k and m % 8 and m > 8 for m, k, n in shapes)
    assert max(domain.cost(recipe.signature.sizes) for recipe in recipes) > CASE_BUDGET
    small = (
        build_case(domain, "float32", r) for r in recipes if domain.cost(r.signature.sizes) < 999
    )
    assert any(0 < max(abs(a).max(initial=0) for a in c.args) < 1e-5 for c in small)


def test_huge_offsets_come_with_many_rows_too():
    domain = Domain(diffcheck.get_operator("softmax"), layouts=["contiguous", "huge"])
    assert max(r.signature.sizes["batch"] for _, r in Plan(domain, "float32", 0).huge()) > 2**16


def test_channels_last_and_chunked_are_laid_out_as_frameworks_do():
    image = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    assert place(image, "channels_last", "nan").strides == (60, 1, 15, 3)
    assert place(image[0, 0, :2], "chunked", "nan").strides == (10, 1)


@pytest.mark.parametrize(
    ("operator", "wanted"),
    [
        ("attention", lambda case: "channels_last" in case.layouts.values()),
        ("softmax", lambda case: case.dims["n"] > 20_000 and case.dims["n"] % 64 == 0),
        ("matmul", lambda case: min(case.dims.values()) > 20),
    ],
)
def test_the_strategies_reach_as_far(operator, wanted):
    quick = settings(max_examples=500, phases=[Phase.generate])
    assert wanted(find(strategies.cases(operator, dtypes="float32"), wanted, settings=quick))
