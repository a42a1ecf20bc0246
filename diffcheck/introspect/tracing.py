"""Follows one call through the kernel's own Python code."""

import ast
import contextlib
import dis
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .conditions import Condition, Site, Statement, outline_of
from .own_code import OwnCode, gpu_kernel_name
from .plain_values import items_of, number, numbers
from .static_evaluation import static_value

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
_DYNAMO = "/torch/_dynamo/"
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


class _Function(NamedTuple):
    code: CodeType  # held, so that its id stays its own
    statements: dict[int, Statement] | None  # None if it is not the kernel's own
    has_branches: bool = False
    launches: bool = False


class Tracer:
    def __init__(self, kernel: Any) -> None:
        self._own, self._outline = OwnCode(kernel), functools.cache(outline_of)
        self._functions: dict[int, _Function] = {}

    @contextlib.contextmanager
    def following(self) -> Iterator[Callable[[], Trace | None]]:
        """Yields a function that returns the trace, or None under a debugger or coverage tool."""
        if sys.gettrace() is not None:
            yield lambda: None
            return
        self._trace = Trace(set(), {}, set(), set(), set(), True)
        self._entries: dict[int, int] = {}
        self._visits: dict[Line, int] = {}
        self._rows: dict[Line, int] = {}
        self._calls = 0
        sys.settrace(self._on_call)
        try:
            yield lambda: self._trace
        finally:
            if sys.gettrace() == self._on_call:  # the kernel may have started a debugger
                sys.settrace(None)

    def _read(self, code: CodeType) -> _Function:
        file = code.co_filename
        if not self._own.has_file(file) or file.startswith("<string"):
            is_gpu_code = "triton" in file or file.endswith("cuda.py")
            is_launcher = is_gpu_code and code.co_name in _LAUNCHERS
            return _Function(code, None, launches=is_launcher or _DYNAMO in file)
        has_tests = any("_IF_" in step.opname for step in dis.get_instructions(code))
        outline, lines = self._outline(file), {line for _, _, line in code.co_lines()}
        has_tests |= not lines.isdisjoint(outline.statements)
        has_tests |= any(branch.lines.start in lines for branch in outline.branches)
        return _Function(code, outline.statements, has_tests)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        function = self._functions.get(id(code))
        if function is None:
            try:
                function = self._functions[id(code)] = self._read(code)
            except Exception:  # it would be raised in the kernel, and taken for the kernel's own
                self._stop()
                return None
        if function.statements is None:
            return self._on_launch(frame) if function.launches else None
        if code.co_name == "<module>" or _is_importing(frame):
            return None  # it happens in one call only, whatever the case
        self._calls += 1
        entries = self._entries[id(code)] = self._entries.get(id(code), 0) + 1
        if entries == 1:
            self._trace.lines.add((code.co_filename, code.co_firstlineno))
        if self._calls > _MOST_CALLS:
            self._stop()
        elif not function.has_branches:
            frame.f_trace_lines = False
            return self._on_return if entries == 1 else None
        elif entries <= _MOST_ENTRIES:
            return self._follower(code.co_filename, function.statements)
        elif entries == _MOST_ENTRIES + 1:
            self._cut_short(code)
        return None

    def _on_launch(self, frame: FrameType) -> None:
        if _DYNAMO in frame.f_code.co_filename:  # it would compile the tracer's own functions
            self._stop()
        elif name := gpu_kernel_name(frame.f_locals.get("self")):
            self._trace.launched.add(name)

    def _on_return(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "return":
            integers = (value for value in frame.f_locals.values() if type(value) is int)
            self._trace.numbers.update(n for n in integers if n in _TELLING)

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
                self._on_return(frame, event, argument)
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
        self._visits[place] = self._visits.get(place, 0) + 1
        if self._visits[place] > _MOST_VISITS:
            return
        names, row, found = {**frame.f_globals, **frame.f_locals}, self._rows.get(place, 0), {}
        for condition in statement.conditions:
            with contextlib.suppress(Exception):  # also what the kernel would never evaluate
                found[condition.site] = _comparison(condition, names)
        pairs = [(found[site], known.get((file, site, row - 1))) for site in found]
        if found and (not row or any(_is_next_row(*pair, frame) for pair in pairs)):
            self._rows[place] = row + 1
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
    left, right = numbers(static_value(condition.left, names)), static_value(condition.right, names)
    relation = condition.relation
    if relation.endswith("in"):
        right = tuple(sorted(map(numbers, items_of(right))))
    elif type(left) is tuple:
        relation, right = {"==": "in", "!=": "not in"}[relation], (numbers(right),)
    else:
        right = number(right)
    modulus = number(static_value(condition.modulus, names)) if condition.modulus else 0
    comparison = Comparison(left, modulus, relation, right)
    comparison.holds  # noqa: B018 (it raises now, if ever)
    sides = (left, 0 if type(right) is tuple else right)
    is_bare = type(left) is bool and isinstance(condition.left, ast.Attribute)
    if type(left) is tuple or is_bare:
        return comparison
    for place, formula in enumerate(condition.formulas):
        with contextlib.suppress(Exception):
            operands = tuple(numbers(static_value(each, names)) for each in formula.operands)
            if formula.at(operands, names) == sides:
                return comparison._replace(formula=place, operands=operands)
    return comparison
