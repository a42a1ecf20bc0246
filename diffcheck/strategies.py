"""Hypothesis strategies for anyone's own @given. They are structured, so they shrink."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from .builders.strategy import built_cases
from .declare.registry import get_operator
from .dtypes import float_name
from .errors import UsageError
from .generate.arguments import Array, Indices, Offsets
from .generate.by_name import listed
from .generate.case import Case
from .generate.choices import HypothesisChooser, chance, one_of
from .generate.domain import Domain, parse_layouts
from .generate.expansion import build_case, floats, stored
from .generate.layouts import HUGE, LAYOUTS, place
from .generate.operator import Operator
from .generate.patterns import Values, draw_row_pattern
from .generate.random_cases import recipes
from .generate.sizes import draw_size
from .generate.structures import expand_structure, patterns_for
from .infer.drawn_case import inferred_here
from .infer.example import several

__all__ = ["Case", "CsrGraph", "arrays", "cases", "csr_graphs", "sizes"]


def cases(
    operator: str | Operator | Callable[..., Any],
    *,
    dtypes: Any = None,
    dims: Mapping[str, Any] | None = None,
    ranks: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    layouts: Iterable[str] | None = None,
    max_abs: float | None = None,
    config: Mapping[str, Any] | None = None,
    example: Any = None,
    build: Any = None,
    inputs: Mapping[str, Any] | None = None,
    assume: Mapping[str, Any] | None = None,
) -> st.SearchStrategy[Case]:
    """Inputs for `operator`, each with `.args` and `.dtype`. The options are `implementation`'s.

    With `example=` or `build=`, `operator` is a reference, and the arguments are its own tensors.
    """
    options: dict[str, Any] = {"dims": dims, "ranks": ranks, "params": params, "config": config}
    options["max_abs"] = max_abs
    if build is not None:
        if example is not None or inputs or assume or isinstance(operator, (str, Operator)):
            raise UsageError("build= needs a reference, and says itself what the inputs are")
        if dtypes is not None or layouts is not None:
            raise UsageError("dtypes= and layouts= do not go with build=, which makes the tensors")
        return st.deferred(lambda: built_cases(operator, build, options))
    if example is None:
        spec = get_operator(operator)
        if inputs or assume:
            raise UsageError("inputs= and assume= need a reference and example=")
        return _built(Domain(spec, layouts=layouts, **options), dtypes).filter(spec.accepts)
    if isinstance(operator, (str, Operator)):
        raise UsageError("example= is for a reference. An operator declares its own inputs")

    def around(call: Any) -> st.SearchStrategy[Any]:
        inferred = inferred_here(operator, call, options | {"inputs": inputs, "assume": assume})
        wanted = LAYOUTS if layouts is None else parse_layouts(layouts)
        possible = [each for each in wanted if each in inferred.adapter.layouts and each != HUGE]
        domain = Domain(inferred.operator, layouts=possible, **options)
        return _built(domain, dtypes).map(inferred.answered).filter(bool)

    # The example may need a GPU, so it is not made while tests are only being collected.
    return st.deferred(lambda: st.one_of([around(call) for call in several(example)]))


def _built(domain: Domain, dtypes: Any) -> st.SearchStrategy[Case]:
    names = domain.operator.dtypes if dtypes is None else list(map(float_name, listed(dtypes)))
    drawn = st.tuples(st.sampled_from(names), recipes(domain))
    return drawn.map(lambda pair: build_case(domain, *pair))


@st.composite
def sizes(draw: st.DrawFn, min_size: int = 1, max_size: int = 4097) -> int:
    """Lengths that favour the edges of plausible tiles."""
    chooser = HypothesisChooser(draw)
    if not chance(chooser, 95) or max_size <= min_size:
        return min_size
    size = draw_size(chooser, max_size)
    return size if size >= min_size else min(min_size + size, max_size)


@st.composite
def arrays(
    draw: st.DrawFn,
    shape: Sequence[int | st.SearchStrategy[int]] | st.SearchStrategy[Sequence[int]],
    dtype: Any = "float32",
    *,
    role: str = "values",
    finite: bool = False,
    max_abs: float = math.inf,
    layouts: Iterable[str] = LAYOUTS,
) -> np.ndarray:
    """One array of adversarial values, in one of `layouts`."""
    given = draw(shape) if isinstance(shape, st.SearchStrategy) else listed(shape)
    lengths = [draw(n) if isinstance(n, st.SearchStrategy) else n for n in given]
    form, name = Array(" ".join(map(str, lengths)), role=role, finite=finite), float_name(dtype)
    chooser = HypothesisChooser(draw)
    recipe = Values(draw_row_pattern(chooser, role), chance(chooser, 50), chooser.below(2**16))
    array = stored(form, floats(form, recipe, {}, name, max_abs), name, max_abs)
    layout = one_of(chooser, [layout for layout in parse_layouts(layouts) if layout != HUGE])
    if layout == "broadcast" and array.ndim:
        array[...] = array[:1].copy()
    return place(array, layout, "nan").view()


class CsrGraph(NamedTuple):
    row_ptr: np.ndarray
    col_idx: np.ndarray
    sources: int


@st.composite
def csr_graphs(
    draw: st.DrawFn, max_rows: int = 300, max_sources: int = 300, max_edges: int = 4097
) -> CsrGraph:
    """Graphs with empty rows, hubs, and unsorted and repeated columns."""
    rows, sources = draw(sizes(0, max_rows)), draw(sizes(1, max_sources))
    counts = {"rows": rows, "sources": sources, "edges": draw(sizes(0, max_edges)) if rows else 0}
    chooser = HypothesisChooser(draw)
    rng = np.random.default_rng(chooser.below(2**16))
    forms = Offsets("rows", total="edges"), Indices("edges", into="sources")
    row_ptr, col_idx = (
        expand_structure(f, patterns_for(f).pick(chooser), rng, counts) for f in forms
    )
    return CsrGraph(row_ptr, col_idx, sources)
