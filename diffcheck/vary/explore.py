"""Runs the moves of a search. The one that has cost the least so far goes next.

So a size for which Triton compiles anew gets as much time as one for which it does not, and
fewer cases.
"""

import contextlib
import heapq
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from . import moves
from .bases import Turns
from .configs import configs, unchecked_configs
from .paths import paths
from .turn_taking import WAITING, Turn
from .variation import Variation
from .walk import COMPILATION, Over, Walk
from .wide import wide

_IDLE = 40  # turns without a new case, after which a move has no more
_BACKING_OFF = 1.2


class Stream(NamedTuple):
    turns: Turns
    delay: float = 0  # where cases need a compiler: 1 for one that does in each turn


class Move(NamedTuple):
    streams: Callable[[Walk], list[Stream]]
    share: float  # of the cost, for all of its streams together


def _sizes(walk: Walk) -> list[Stream]:
    parameters, first = walk.parameters, walk.bases[0]
    constants = walk.trial_of(first).constants
    for axis, size in parameters.sizes(first).items():
        walk.compiling[axis.name] += size in constants or 1 << (size - 1).bit_length() in constants
    every = (axis.name for row in parameters.rows for axis in parameters.sizes(Variation(row)))
    names = list(dict.fromkeys(every))
    # The longest is mostly a count of tokens, and one token is often a path of its own.
    longest = max(names, key=lambda name: max(parameters.listed_sizes(name)), default=None)
    return [Stream(moves.one_size(walk, n), n != longest and walk.compiling[n] > 0) for n in names]


MOVES = (
    Move(lambda walk: [Stream(wide(walk), 0.02)], 7),  # after the others' first turns
    Move(_sizes, 3),
    Move(lambda walk: [Stream(moves.values(walk))] if walk.supports else [], 2),
    Move(lambda walk: [Stream(moves.rows(walk), 1), Stream(moves.choices(walk))], 2),
    Move(lambda walk: [Stream(moves.crossings(walk))], 3),
    Move(lambda walk: [Stream(paths(walk))], 4),
    Move(lambda walk: [Stream(moves.scalars(walk))], 1.5),
    Move(lambda walk: [Stream(configs(walk), 1)], 1.5),
    Move(lambda walk: [Stream(moves.layouts(walk))], 0.7),
    Move(lambda walk: [Stream(moves.equal_sizes(walk), 1)], 0.4),
    Move(lambda walk: [Stream(moves.two_large_sizes(walk), 0.5)], 1.5),
    Move(lambda walk: [Stream(moves.empty_segments(walk))], 0.7),
    Move(lambda walk: [Stream(moves.padding(walk))], 1.5),
    Move(lambda walk: [Stream(moves.mixed(walk), 1)], 1.5),
)


def explore(walk: Walk) -> None:
    """Until the count or the time is spent. There has to be a base."""
    # What needs no compiler has a head start, in case there is time for little else.
    handicap = COMPILATION * len(walk.trial_of(walk.bases[0]).compiled) / 4
    queue = [
        (
            handicap * stream.delay,
            (row, place),
            move.share / len(streams),
            0,
            Turn(walk, stream.turns),
        )
        for row, move in enumerate(MOVES)
        for streams in [move.streams(walk)]
        for place, stream in enumerate(streams)
    ]
    heapq.heapify(queue)
    paid: Counter[Turn] = Counter()  # for the compilations that each has waited for
    with contextlib.suppress(Over), contextlib.ExitStack() as undo:
        for *_, turn in queue:
            undo.callback(turn.end)
        while queue and not walk.is_spent:
            spent, order, share, idle, turn = heapq.heappop(queue)
            before = walk.cost
            if (answer := turn.go_on()) is WAITING:
                paid[turn] += COMPILATION
                heapq.heappush(queue, (spent + COMPILATION / share, order, share, idle, turn))
            elif answer is None and idle < _IDLE:
                cost, idle = walk.cost - before, (idle + 1) * (walk.cost == before)
                # An idle one waits ever longer, as the others may give it something to start from.
                cost = max(cost - paid.pop(turn, 0), _BACKING_OFF**idle)
                heapq.heappush(queue, (spent + cost / share, order, share, idle, turn))
        for _ in unchecked_configs(walk):
            pass
