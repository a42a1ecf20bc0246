"""Lets one move wait for a compiler while the others go on.

A move is a generator that calls the walk from deep inside itself, so its turn has a thread. Only
one thread runs at a time.
"""

import math
import queue
import threading
from typing import Any

from .bases import Turns
from .walk import Over, Walk

WAITING = object()


class Turn:
    """`go_on` gives what the move yields, False once it has ended, or WAITING."""

    def __init__(self, walk: Walk, turns: Turns) -> None:
        self._walk, self._turns = walk, turns
        self._orders: queue.SimpleQueue[bool] = queue.SimpleQueue()  # whether to go on
        self._answers: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._is_waiting = False

    def go_on(self) -> Any:
        if self._walk.run_or_wait is None:
            return next(self._turns, False)
        self._walk.wait = self._wait
        was_waiting, self._is_waiting = self._is_waiting, False
        if was_waiting:
            self._orders.put(True)
        else:
            threading.Thread(target=self._run, daemon=True).start()
        try:
            answer, error = self._answers.get()
        except BaseException:  # as at Ctrl-C: the turn has to let go of the worker
            self._walk.stop_by(-math.inf)
            self._is_waiting = self._answers.get()[0] is WAITING
            raise
        finally:
            self._walk.wait = None
        if error is not None:
            raise error
        self._is_waiting = answer is WAITING
        return answer

    def end(self) -> None:
        if self._is_waiting:
            self._is_waiting = False
            self._orders.put(False)
            self._answers.get()

    def _run(self) -> None:
        try:
            self._answers.put((next(self._turns, False), None))
        except BaseException as error:
            self._answers.put((None, error))

    def _wait(self) -> None:
        self._answers.put((WAITING, None))
        if not self._orders.get():
            raise Over
