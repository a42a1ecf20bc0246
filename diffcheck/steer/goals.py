"""What is worth a further case: a way for a test to come out that few cases or none have taken."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..introspect.conditions import Statement
from ..introspect.tracing import Key, Line
from .paths import Path, Paths

_USUAL = 0.6  # of all cases: so many try a test, as they come, that it needs no more
_RARE = 0.25
ENOUGH = 80  # cases in a branch, after which it is left to chance


class Goal(NamedTuple):
    name: object  # the same from round to round
    wanted: dict[Key, bool]
    paths: list[Path]  # from which to start
    reached: int  # by so many cases
    hidden: bool  # it depends on something else too, which could not be seen
    edge: Key | None = None  # the comparison that should only just come out so


def goals(paths: Paths) -> list[Goal]:
    usable = [path for path in paths.all.values() if path.visits]
    found = [*_ways(paths, usable), *_rare_lines(usable), *_frontier(paths, usable)]
    enough = min(ENOUGH, _RARE * _cases(usable))
    # Several tests may lead to the very same cases, which need no more for that.
    distinct: dict[object, Goal] = {}
    for goal in (goal for goal in found if goal.reached < enough):
        is_plain = goal.reached and not goal.edge and not goal.hidden
        distinct.setdefault(frozenset(goal.paths) if is_plain else goal.name, goal)
    return list(distinct.values())


def _cases(paths: Iterable[Path]) -> int:
    return sum(path.count for path in paths)


def _ways(paths: Paths, usable: list[Path]) -> Iterator[Goal]:
    met: defaultdict[Key, list[Path]] = defaultdict(list)
    for path in usable:
        for key in path.outcomes:
            met[key].append(path)
    for file, visit in sorted({(file, visit) for file, _, visit in met}):
        statements = {each.line: each for each in paths.outline(file).statements.values()}
        for statement in statements.values():
            yield from _ways_of(paths, met, file, visit, statement)


def _ways_of(
    paths: Paths, met: dict[Key, list[Path]], file: str, visit: int, statement: Statement
) -> Iterator[Goal]:
    for place, (term, lines) in enumerate(statement.ways):
        wanted = {(file, site, visit): outcome for site, outcome in term}
        wanted = {key: outcome for key, outcome in wanted.items() if key in met}
        hidden = len(wanted) < len(term)
        fixed = {key: met[key][0].outcomes[key] for key in wanted if _is_flag(paths, met, key)}
        if not fixed.items() <= wanted.items() or len(fixed) == len(wanted):
            continue
        starts = [path for path in met[next(iter(wanted))] if (file, statement.line) in path.lines]
        starts = starts or met[next(iter(wanted))]
        there = [path for path in starts if wanted.items() <= path.outcomes.items()]
        never_ran = lines and all((file, line) not in paths.lines for line in lines)
        hidden = hidden and bool(never_ran)
        count = _cases(there) // 2 if hidden else _cases(there)
        name = (file, statement.line, visit, place)
        yield Goal(name, wanted, there or starts, count, hidden)
        if not there or len(wanted) + bool(lines) <= 1:
            continue
        for key in wanted:
            seen = there[0].visits[0].trace.comparisons[key]
            if seen.has_an_edge and not any(key in path.edges for path in there):
                yield Goal((*name, key), wanted, there, 1, False, key)


def _is_flag(paths: Paths, met: dict[Key, list[Path]], key: Key) -> bool:
    """A count, or what a helper makes of sizes, may also stand still while those are small."""
    seen = met[key][0].visits[0].trace.comparisons[key]
    return paths.is_constant(key) and type(seen.left) is bool and len(seen.operands) <= 1


def _rare_lines(usable: list[Path]) -> Iterator[Goal]:
    through: defaultdict[Line, list[Path]] = defaultdict(list)
    for path in usable:
        for line in path.lines:
            through[line].append(path)
    blocks = {tuple(through[line]): line for line in sorted(through)}
    for own, line in blocks.items():
        yield Goal(line, {}, list(own), _cases(own), False)


def _frontier(paths: Paths, usable: list[Path]) -> Iterator[Goal]:
    """Unreached branches behind a test that only some cases meet. It may depend on anything."""
    total, blocks = _cases(usable), dict[tuple[Path, ...], object]()
    for file, branch in paths.unreached():
        lines = {(file, line) for line in branch.test_lines}
        there = tuple(path for path in usable if not lines.isdisjoint(path.lines))
        blocks.setdefault(there, (file, branch.lines.start, "unreached"))
    for there, name in blocks.items():
        if 0 < _cases(there) < _USUAL * total:
            yield Goal(name, {}, list(there), 0, True)
