"""Keeps one worker busy: requests are sent ahead, and each answer is awaited when it is needed."""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..faults import Kind
from .guarded_call import Outcome
from .runner import Runner
from .worker import Request


@dataclass(eq=False)
class _Asked:
    request: Request
    seconds: float
    case_bytes: int
    is_answered: bool = False
    answer: Any = None


class Pipeline:
    """`is_fatal` tells an answer after which the worker is of no more use."""

    def __init__(self, runner: Runner, is_fatal: Callable[[Any], bool]) -> None:
        self.runner, self._is_fatal = runner, is_fatal
        self._queue: deque[tuple[weakref.ref[_Asked], Callable[[], Any]]] = deque()

    def submit(self, request: Request, seconds: float, case_bytes: int) -> Callable[[], Any]:
        """As `Runner.submit`, but answers may be asked for in any order, or never."""
        asked = _Asked(request._replace(overlaps=True), seconds, case_bytes)
        if self.runner.isolated:
            self._send(asked)

        def answer() -> Any:
            while not asked.is_answered:
                if not any(waiting() is asked for waiting, _ in self._queue):
                    self._send(asked)  # its worker has been stopped
                self._receive()
            return asked.answer

        return answer

    def forget(self) -> None:
        """Stops the worker if it has work in hand. What is still wanted will be sent again."""
        if self._queue:
            self._queue.clear()
            self.runner.stop()

    def _send(self, asked: _Asked) -> None:
        try:
            wait = self.runner.submit(asked.request, asked.seconds, asked.case_bytes)
        except BaseException:
            self.forget()
            raise
        self._queue.append((weakref.ref(asked), wait))

    def _receive(self) -> None:
        try:
            answer = self._queue[0][1]()
        except BaseException:
            self.forget()
            raise
        asked, fault = self._queue.popleft()[0](), isinstance(answer, Outcome) and answer.fault
        # A later request may have killed the worker before this answer was sent.
        is_in_doubt = fault and fault.kind == Kind.CRASH and bool(self._queue)
        if fault or self._is_fatal(answer):
            self._queue.clear()
            self.runner.stop()
        if asked is not None and not is_in_doubt:
            asked.answer, asked.is_answered = answer, True
