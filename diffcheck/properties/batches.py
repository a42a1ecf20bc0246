"""batch_invariant: a row has the same bits alone, in any batch and at any position."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..declare.implementation import Implementation
from ..errors import UsageError
from ..faults import Fault, Kind
from ..generate.arguments import Sizes, dimension_of
from ..generate.case import Case, Tuning
from ..model import Executor, Verdict
from ..model.executor import Made
from ..model.property import Property, held, plain_failure
from ..model.verdict import Demonstration
from ..oracle.contract import Contract
from ..oracle.same_rows import SameRows
from ..run.tuned_call import Launch
from ..settings import Settings
from .cases import ordinary_at, sizes_near, usual_sizes, with_ordinary_values
from .rows import Part, Rows, along_arrays, along_dimensions, kept_totals, offset_counts

# Each is compared with one row less, a half and a quarter, so every threshold lies between two.
_BATCHES = (2, 3, 9, 33, 129, 513, 2049, 8193)
_FEW_BATCHES = (3, 17, 129, 1025, 8193)  # where each shape costs a compilation
_LONG, _NARROW = 2056, 96  # for the other axes: a sum is split only if it is long
_MANY = 1025  # rows
_MOST_BUDGETS = 5  # in one case
_EVERY, _EVERY_IF_BUILT, _EVERY_IF_COMPILED = 6, 3, 64  # drawn cases
_LESSONS = 8  # cases of a builder, after which no independent axis is taken to exist
_HINT = (
    "the order of a sum, or a path through the kernel, depends on the batch: a split, a tile size, "
    "a number of threads or a tail. Choose those from the other dimensions alone"
)


class BatchInvariant(Property):
    names = ("batch_invariant",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._rows: list[Rows] = []
        self._turns = self._lessons = self._compared = 0
        self._largest: dict[str, int] = {}  # by axis, of the batches that held
        self._refusal = "no case had two rows"

    @staticmethod
    def applies(kernel: Implementation) -> bool:
        return bool(kernel.batch_invariant)

    def following(self, executor: Executor, passed: Verdict) -> Iterator[Case]:
        case, is_compiled = passed.case, executor.kernel.adapter.cases_per_shape > 1
        if any(rows.count(case) > 1 for rows in self._learnt(executor, case)):
            self._turns += 1
            # A builder has no closing cases, so its own have to do.
            every = _EVERY_IF_COMPILED if is_compiled else _EVERY if case.sizes else _EVERY_IF_BUILT
            count, largest = self._rows[0].count(case), self._largest.get(self._rows[0].name, 0)
            is_due = self._turns % every == 0 and count <= _BATCHES[-1]
            if is_due or not largest or (2 * largest < count and largest <= _BATCHES[-1]):
                yield self.own(case)

    def closing(self, executor: Executor) -> Iterator[Case]:
        is_hurried = executor.kernel.adapter.cases_per_shape > 1 or self.share < 0.5
        domain, seen = executor.domain, set()
        for rows in self._rows if executor.operator.built_with is None else ():
            top = 0  # only one case needs the most rows
            for others in _other_sizes(executor, rows.name):
                for batch in _FEW_BATCHES if is_hurried else _BATCHES:
                    totals = {
                        a: max(others[a], 3 * batch) for a in kept_totals(executor, rows.name)
                    }
                    sizes = sizes_near(executor, {**others, **totals, rows.name: batch})
                    if sizes is None or str(sizes) in seen:
                        continue
                    if domain.cost(sizes) > _MOST_BUDGETS * domain.budget or _MANY < batch <= top:
                        break
                    top = max(top, batch)
                    seen.add(str(sizes))
                    if case := ordinary_at(executor, sizes, self.seed + len(seen)):
                        yield self.own(case)

    def run(self, executor: Executor, case: Case, contract: Contract) -> Verdict:
        if "contiguous" in executor.domain.layouts and case.sizes:
            case = dataclasses.replace(case, layouts={})  # one row is contiguous in any layout
        whole = executor.call(case)
        if not whole.outcome.has_only_outputs:
            return self._unjudged(executor, case, contract, whole)
        tuned = {each.kernel: (each.config,) for each in whole.outcome.launches if each.config}
        whole = whole._replace(call=whole.call._replace(tuning=tuned))
        for rows in self._learnt(executor, case):
            for part, made in self._parts(executor, rows, case, tuned, whole):
                if not made.outcome.has_only_outputs:
                    if (verdict := self._unjudged(executor, part.case, contract, made)).fault:
                        return verdict
                elif failure := _compared(executor, rows, held(case, contract), whole, part, made):
                    return failure
                else:
                    self._compared += 1
                    self._largest[rows.name] = max(
                        self._largest.get(rows.name, 0), rows.count(case)
                    )
        return held(case, contract)

    def _parts(
        self, executor: Executor, rows: Rows, case: Case, tuned: Tuning, whole: Made
    ) -> Iterator[tuple[Part, Made]]:
        count = rows.count(case)
        spans = [(0, 1), (count - 1, count), (1, count), (count // 2, count), (0, count // 4 + 1)]
        for span in dict.fromkeys(spans if count > 1 else ()):
            if part := rows.part(executor, case, np.arange(*span)):
                made = executor.call(part.case, tuning=tuned)
                yield part, made
                if rivals := _rivals(whole.outcome.launches, made.outcome.launches, self._compared):
                    yield part, executor.call(part.case, tuning={**tuned, **rivals})

    def _unjudged(self, executor: Executor, case: Case, contract: Contract, made: Made) -> Verdict:
        fault = made.outcome.fault
        self._refusal = f"the kernel {fault.message}" if fault else str(made.outcome.refusal)
        return plain_failure(executor, [case], contract) or Verdict.refused(
            case, contract, self._refusal
        )

    def _learnt(self, executor: Executor, case: Case) -> list[Rows]:
        """Raises UsageError if the reference has no such axis."""
        asked, values = executor.kernel.batch_invariant, executor.operator.built_with
        names = None if isinstance(asked, bool) else asked
        if self._rows:
            return self._rows
        if values is None:
            found = along_dimensions(executor, names)
            self._rows = found if names else _batch_axes(executor, found)
            missing = sorted(set(names or ()) - {dimension_of(rows.name) for rows in found})
            if missing or not self._rows:
                raise _no_batch(executor, missing, [rows.name for rows in found])
            return self._rows
        case = with_ordinary_values(executor, case, 1) or case
        first = executor.problem.oracle.expect(case, executor.contract_for(case)).outputs[0].shape
        leading = first[: max(len(first) - 1, 1)]
        wanted = {name: [values[name]] for name in names or () if type(values[name]) is int}
        wanted = wanted if names else {"the batch": [*offset_counts(case), *leading]}
        if all(max(sizes, default=0) > 2 for sizes in wanted.values()):
            built = [along_arrays(executor, case, sizes, name) for name, sizes in wanted.items()]
            self._rows = [rows for rows in built if rows] if all(built) else []
            self._lessons += 1
        if not self._rows and self._lessons >= _LESSONS:
            raise _no_batch(executor, names or [], [])
        return self._rows

    def axes_in_order(self, executor: Executor, case: Case) -> list[str]:
        own = [rows.name for rows in self._learnt(executor, case) if rows.name in case.sizes]
        others = [axis for axis in super().axes_in_order(executor, case) if axis not in own]
        return [*own, *others, *own]

    def summary(self) -> dict[str, Any] | None:
        sizes = ", ".join(f"{name} up to {size:,}" for name, size in self._largest.items())
        text = f"batch invariant along {sizes}: {self._compared:,} parts of batches kept their bits"
        figures = {"largest": self._largest, "parts": self._compared}
        return {"text": text, **figures} if self._compared else None

    def doubt(self) -> str | None:
        return None if self._compared else f"batch_invariant was not tested, as {self._refusal}"


def _compared(
    executor: Executor, rows: Rows, passed: Verdict, whole: Made, part: Part, made: Made
) -> Verdict | None:
    """The failure, if the part's bits differ though the reference's results do not."""
    case, outputs = passed.case, [whole.outcome.outputs, made.outcome.outputs]
    batches = rows.count(case), rows.count(part.case)
    for place, (axis, _) in rows.outputs.items():
        if min(map(len, outputs)) <= place or outputs[0][place].ndim <= axis:
            continue  # the search reports a wrong shape
        positions = rows.positions(place, outputs[0][place].shape, part)
        judge = SameRows(rows.results[place][0], place, axis, positions, batches)
        if (message := judge.problem(outputs)) is None:
            continue
        is_large = executor.domain.is_large(case.sizes)
        if not (is_large or rows.are_independent(executor, case, part)):
            return None
        hints = [
            f"the autotuner of {kernel} has the batch in its key, so it may choose {configs[0]} "
            f"for one batch and {whole.call.tuning[kernel][0]} for another"
            for kernel, configs in made.call.tuning.items()
            if configs != whole.call.tuning[kernel]
        ]
        return dataclasses.replace(
            passed,
            fault=Fault(Kind.BATCH_DEPENDENT, message),
            demonstration=Demonstration([whole.call, made.call], judge),
            hints=tuple(hints or [_HINT]),
        )
    return None


def _rivals(whole: tuple[Launch, ...], part: tuple[Launch, ...], turn: int) -> Tuning:
    """Another config for each tuner that would choose anew for the part."""
    keys = {(each.kernel, each.key) for each in whole}
    rivals: dict[str, tuple[str, ...]] = {}
    for launch in (each for each in part if each.config and (each.kernel, each.key) not in keys):
        if others := [config for config in launch.allowed if config != launch.config]:
            rivals[launch.kernel] = (others[turn % len(others)],)
    return rivals if rivals.keys() <= {each.kernel for each in whole} else {}


def _batch_axes(executor: Executor, found: list[Rows]) -> list[Rows]:
    """The results' first independent axis. All their leading axes, if each of them is one.

    So heads are no batch, nor are the columns of a matrix product.
    """
    place = min((place for rows in found for place in rows.outputs), default=0)
    by_axis = {rows.outputs[place][0]: rows for rows in reversed(found) if place in rows.outputs}
    leading = range(max(found[0].results[place][1] - 1, 1)) if found else range(0)
    own = [by_axis[axis] for axis in leading if axis in by_axis]
    forms, sizes = executor.operator.arrays.items(), usual_sizes(executor)
    holders = {tuple(n for n, form in forms if rows.name in form.axes(sizes)) for rows in own}
    return own if len(own) == len(leading) and len(holders) == 1 else own[:1]


def _other_sizes(executor: Executor, batch: str) -> Iterator[Sizes]:
    usual = usual_sizes(executor)
    narrow = {axis: min(size, _NARROW) for axis, size in usual.items()}
    others = [axis for axis in reversed(list(usual)) if axis != batch]
    yield from (usual, narrow)
    for axis in others[: 1 if executor.kernel.adapter.cases_per_shape > 1 else 3]:
        yield narrow | {axis: max(usual[axis], _LONG)}


def _no_batch(executor: Executor, asked: list[str], independent: list[str]) -> UsageError:
    along = f"along {', '.join(asked)}" if asked else "along their leading axes"
    advice = f". They are along {', '.join(independent)}: name that" if independent else ""
    return UsageError(
        f"batch_invariant does not apply, as the results of {executor.operator.name} are not "
        f"independent {along}{'' if asked else advice}"
    )
