"""Follows one call through the kernel's own Python code."""

import contextlib
import operator
import sys
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .conditions import Condition, Site, Statement, outline_of
from .own_code import OwnCode, gpu_kernel_name
from .peeking import peek
from .plain_values import items_of, number, numbers

Line = tuple[str, int]
Key = tuple[str, Site, int]  # a file, a site, and the row of a table that it is tried on

RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "in": lambda left, right: left in right,
    "not in": lambda left, right: left not in right,
}

# Tracing slows a loop several times over, and a wrapper has mostly chosen its path by then.
_MOST_LINES, _MOST_CALLS, _MOST_ENTRIES = 150, 400, 4
_MOST_VISITS = 16  # to one statement, as in a loop over a table of configs
_TELLING = range(8, 2**26)
_LAUNCHERS = ("run", "__call__")


class Comparison(NamedTuple):
    left: Any
    modulus: int
    relation: str
    right: Any
    formula: int | None = None  # the first of the condition's that gives both sides
    operands: tuple[Any, ...] = ()

    @property
    def holds(self) -> bool:
        left = self.left % self.modulus if self.modulus else self.left
        return RELATIONS[self.relation](left, self.right)

    @property
    def has_an_edge(self) -> bool:
        is_order = self.relation in ("<", "<=", ">", ">=") and not self.modulus
        return is_order and type(self.left) is type(self.right) is int

    @property
    def is_on_its_edge(self) -> bool:
        """Whether 1 more or less on the left would turn it."""
        nudged = (self._replace(left=self.left + step) for step in (-1, 1))
        return self.has_an_edge and any(each.holds != self.holds for each in nudged)


class Trace(NamedTuple):
    lines: set[Line]
    comparisons: dict[Key, Comparison]  # in the order in which they were met
    launched: set[str]
    numbers: set[int]  # that its functions held as they returned
    cut_short: set[tuple[str, range]]  # functions of which not every line was seen
    whole: bool  # no function can have been entered unseen
    uses_triton: bool = False


class Tracer:
    def __init__(self, kernel: Any) -> None:
        self._own = OwnCode(kernel)
        self._statements: dict[str, dict[int, Statement] | None] = {}

    @contextlib.contextmanager
    def following(self) -> Iterator[Callable[[], Trace | None]]:
        """Gives what tells the trace. There is none under a debugger or a coverage tool."""
        if sys.gettrace() is not None:
            yield lambda: None
            return
        self._trace = Trace(set(), {}, set(), set(), set(), True)
        self._entries: Counter[CodeType] = Counter()
        self._visits: Counter[Line] = Counter()
        self._rows: Counter[Line] = Counter()
        self._calls = 0
        sys.settrace(self._on_call)
        try:
            yield lambda: self._trace
        finally:
            if sys.gettrace() == self._on_call:  # the kernel may have started a debugger
                sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code, file = frame.f_code, frame.f_code.co_filename
        if file not in self._statements:
            own = self._own.has_file(file) and not file.startswith("<string")
            self._statements[file] = outline_of(file).statements if own else None
        statements = self._statements[file]
        if statements is None:
            if code.co_name in _LAUNCHERS and ("triton" in file or file.endswith("cuda.py")):
                if name := gpu_kernel_name(frame.f_locals.get("self")):
                    self._trace.launched.add(name)
                    self._trace = self._trace._replace(uses_triton="triton" in file)
            elif "/torch/_dynamo/" in file:  # it would compile this very function
                self._stop()
            return None
        if code.co_name == "<module>" or _is_importing(frame):
            return None  # it happens in one call only, whatever the case
        self._calls += 1
        self._entries[code] += 1
        if self._calls > _MOST_CALLS:
            self._stop()
        elif self._entries[code] <= _MOST_ENTRIES:
            return self._follower(file, statements)
        elif self._entries[code] == _MOST_ENTRIES + 1:
            self._cut_short(code)
        return None

    def _stop(self) -> None:
        sys.settrace(None)
        self._trace = self._trace._replace(whole=False)

    def _cut_short(self, code: CodeType) -> None:
        last = max(line or 0 for _, _, line in code.co_lines())
        self._trace.cut_short.add((code.co_filename, range(code.co_firstlineno, last + 1)))

    def _follower(self, file: str, statements: dict[int, Statement]) -> Any:
        lines, count, last = self._trace.lines, 0, None

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal count, last
            is_comprehension = _is_comprehension(frame)
            if event == "return" and not is_comprehension:
                integers = (value for value in frame.f_locals.values() if type(value) is int)
                self._trace.numbers.update(n for n in integers if n in _TELLING)
            elif event == "line" or is_comprehension:
                lines.add((file, frame.f_lineno))
                statement, count = statements.get(frame.f_lineno), count + 1
                if statement is not None and (statement is not last or is_comprehension):
                    self._compare(file, statement, frame)
                last = statement
                if count == _MOST_LINES:
                    frame.f_trace_lines = False
                    self._cut_short(frame.f_code)
            return on_line

        return on_line

    def _compare(self, file: str, statement: Statement, frame: FrameType) -> None:
        """A later visit counts only if it holds the same number to another limit, as in a table."""
        place, known = (file, statement.line), self._trace.comparisons
        self._visits[place] += 1
        if self._visits[place] > _MOST_VISITS:
            return
        names, row, found = ChainMap(frame.f_locals, frame.f_globals), self._rows[place], {}
        for condition in statement.conditions:
            with contextlib.suppress(Exception):  # also what the kernel would never evaluate
                found[condition.site] = _comparison(condition, names)
        pairs = [(found[site], known.get((file, site, row - 1))) for site in found]
        if found and (not row or any(_is_next_row(*pair, frame) for pair in pairs)):
            self._rows[place] += 1
            for site, comparison in found.items():
                known.setdefault((file, site, row), comparison)
        elif row and not _is_comprehension(frame):
            self._visits[place] = _MOST_VISITS


def _is_comprehension(frame: FrameType) -> bool:
    return frame.f_code.co_name.startswith("<")


def _is_next_row(now: Comparison, before: Comparison | None, frame: FrameType) -> bool:
    if before is None:
        return True
    same_left, same_right = now.left == before.left, now.right == before.right
    # In a loop, a left side that moves is mostly a position.
    return same_left != same_right and (same_left or _is_comprehension(frame))


def _is_importing(frame: FrameType) -> bool:
    return frame.f_back is not None and frame.f_back.f_code.co_name == "<module>"


def _comparison(condition: Condition, names: Any) -> Comparison:
    left, right = numbers(peek(condition.left, names)), peek(condition.right, names)
    relation = condition.relation
    if relation.endswith("in"):
        right = tuple(sorted(map(numbers, items_of(right))))
    elif type(left) is tuple:
        relation, right = {"==": "in", "!=": "not in"}[relation], (numbers(right),)
    else:
        right = number(right)
    modulus = number(peek(condition.modulus, names)) if condition.modulus else 0
    comparison = Comparison(left, modulus, relation, right)
    comparison.holds  # noqa: B018 (it raises now, if ever)
    sides = (left, 0 if type(right) is tuple else right)
    for place, formula in enumerate(condition.formulas if type(left) is not tuple else ()):
        with contextlib.suppress(Exception):
            operands = tuple(numbers(peek(each, names)) for each in formula.operands)
            if formula.at(operands, names) == sides:
                return comparison._replace(formula=place, operands=operands)
    return comparison
