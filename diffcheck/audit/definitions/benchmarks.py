"""Tells whose rules hold for an audit, as the two benchmarks' files look much alike."""

import enum
from pathlib import Path
from typing import Any

from .definition import Definition
from .fields import Fields


class Benchmark(enum.Enum):
    FLASHINFER = "FlashInfer-Bench"
    SOL = "SOL-ExecBench"


def benchmark_of_spec(spec: Fields) -> Benchmark:
    return Benchmark.SOL if "languages" in spec.data else Benchmark.FLASHINFER


def benchmark_of(definition: Definition, solution: Path, in_traces: bool) -> Benchmark:
    """`in_traces` is whether each workload is wrapped in a trace."""
    if solution.suffix == ".json":
        return benchmark_of_spec(Fields.read(solution).part("spec"))
    data: dict[str, Any] = Fields.read(definition.file).data
    has_formula = any(axis["type"] == "expr" for axis in data["axes"].values())
    if not definition.op_type or has_formula or definition.custom_inputs or "hf_id" in data:
        return Benchmark.SOL
    if in_traces or "tags" in data or "constraints" in data:
        return Benchmark.FLASHINFER
    return Benchmark.SOL if definition.file.stem == "definition" else Benchmark.FLASHINFER
