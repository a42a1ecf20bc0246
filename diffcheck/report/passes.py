"""A pass in words: what was covered, how small an error would have shown, and what was assumed."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ..results import Result
from . import grades
from .failures import tolerance_text
from .plain import Rows, block, counted, filled, some_of, title, with_axes_spelt_out

_MOST_AXES, _MOST_ITEMS, _ALL = 4, 6, 1000
_UNREACHED = {"unreached": "no case reached", "never_launched": "no case launched"}
_PASSED_OVER = {"pruned": "always pruned", "discarded": "discarded by the compiler"}


def pass_text(results: Sequence[Result], verbose: bool = False) -> str:
    """`results` are the passes of one kernel."""
    heading = f"PASSED {title(results[0], [each.dtype for each in results[1:]])}"
    return block(heading, pass_rows(results, verbose))


def pass_rows(results: Sequence[Result], verbose: bool) -> dict[str, list[str]]:
    def gathered(key: str) -> list[str]:
        return _once(text for each in results for text in each.coverage.get(key, ()))

    def listed(items: list[str], most: int = _MOST_ITEMS) -> str:
        return with_axes_spelt_out(some_of(items, _ALL if verbose else most), results[0])

    assumed = [*gathered("assumed"), *gathered("bounds"), *_once(r.contract for r in results)]
    if "nan" in gathered("values") and not any("NaN" in each.contract for each in results):
        assumed.append("any result will do where the right one is NaN")
    beyond = listed(gathered("also_held"), 2)
    properties = (p["text"] for r in results for p in r.coverage.get("properties", {}).values())
    rows: Rows = {
        "covered": [with_axes_spelt_out(covered(results, verbose), results[0])],
        "catches": [_detects(results)],
        "assumed": [listed(assumed, _ALL) + (f" (it also passed with {beyond})" if beyond else "")],
        "configs": _configs(results),
        "also": _once(properties),
        "untested": [listed(gathered("left_out" if verbose else "gaps")), *unreached(results)],
    }
    rest: Rows = {
        "problem": grades.what_ran(results[0]),
        "layouts": [listed(gathered("layouts"))],
        "outputs": [line for each in results for line in _output_lines(each)],
        "method": _once(map(tolerance_text, results)),
        "inferred": _once(each.declaration for each in results),
    }
    return filled({**rows, **(rest if verbose else {})})


def _once(texts: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))


def covered(results: Sequence[Result], verbose: bool) -> str:
    sizes: dict[str, list[int]] = {}
    for result in results:
        for axis, size in result.coverage["sizes"].items():
            sizes.setdefault(axis, []).extend([size["min"], size["max"]])
    ranges = [
        f"{axis} from {min(own):,} to {max(own):,}" if len(set(own)) > 1 else f"{axis} = {own[0]:,}"
        for axis, own in sizes.items()
    ]
    layouts = _once(name for each in results for name in each.coverage["layouts"])
    outputs = [name for each in results for name in each.coverage.get("outputs", ())]
    orders = {"grad_": "gradients", "grad2_": "second derivatives"}
    parts = [
        _cases(results),
        some_of(ranges, _ALL if verbose else _MOST_AXES, ", "),
        f"{len(layouts)} memory layouts" if len(layouts) > 1 else "",
        " and ".join(w for start, w in orders.items() if any(x.startswith(start) for x in outputs)),
    ]
    return "; ".join(filter(None, parts))


def _detects(results: Sequence[Result]) -> str | None:
    """Of the output with the widest tolerance, so that it is true of them all."""
    shares = {
        result.dtype: [_typical(own) for own in _outputs(result).values() if own["cases"]]
        for result in results
    }
    widest = {dtype: max(own) for dtype, own in shares.items() if own and max(own) < math.inf}
    if not widest or not any(widest.values()):
        return "any difference, as the results have to be exact" if widest else None
    errors = ", ".join(f"{_share(share)} in {dtype}" for dtype, share in widest.items())
    return f"relative errors above about {errors}; smaller ones may pass"


def _typical(output: dict[str, Any]) -> float:
    """Infinite where most elements have no tolerance, and in an older report."""
    return math.inf if output.get("detects") is None else float(output["detects"])


def _outputs(result: Result) -> dict[str, dict[str, Any]]:
    return dict(result.coverage.get("outputs", {}))


def _share(share: float) -> str:
    return f"{share:.1e}".replace("e-0", "e-") if 0 < share < 0.01 else f"{share:.2g}"


def _output_lines(result: Result) -> Iterable[str]:
    for name, own in _outputs(result).items():
        measured = result.coverage.get("error", {}).get(name)
        parts = [f"tolerance {_share(own['detects'])}"] if own.get("detects") is not None else []
        parts += (
            [f"your kernel's error against float64 {_share(measured['typical'])}"]
            if measured
            else []
        )
        if parts:
            yield f"{name} in {result.dtype}: {', '.join(parts)} (relative, medians)"


def _cases(results: Sequence[Result]) -> str:
    words = {"refused": "the kernel refused {:,}", "unjudged": "{:,} could not be judged"}
    counts = {text: sum(each.coverage[key] for each in results) for key, text in words.items()}
    rest = " and ".join(text.format(count) for text, count in counts.items() if count)
    cases = counted(sum(each.examples for each in results), "case")
    return f"{cases}, of which {rest}" if rest else cases


def _configs(results: Sequence[Result]) -> list[str]:
    def line(kernel: str, counts: dict[str, int]) -> str:
        rest = "".join(
            f", {counts[key]} {text}" for key, text in _PASSED_OVER.items() if counts[key]
        )
        return (
            f"autotuned {kernel}: {counts['checked']} of {counts['configs']} configs checked{rest}"
        )

    return _once(line(*each) for r in results for each in r.coverage.get("autotune", {}).items())


def unreached(results: Sequence[Result]) -> list[str]:
    """A branch for one dtype is no gap in the check of another."""
    ran = [result.coverage for result in results if "unreached" in result.coverage]
    common = {
        label: [name for name in ran[0][key] if all(name in other[key] for other in ran)]
        for key, label in (_UNREACHED if ran else {}).items()
    }
    return [f"{label}: {some_of(names, _MOST_ITEMS)}" for label, names in common.items() if names]
