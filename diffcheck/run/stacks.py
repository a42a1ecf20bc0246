"""Asks a worker where its threads are."""

import faulthandler
import operator
import os
import re
import signal
import threading

# Not SIGUSR1: LLVM takes that one over when Triton first compiles. These two do nothing by default.
ASK = signal.SIGURG  # a thread answers, once it gets the GIL
INSIST = signal.SIGWINCH  # the handler answers, which can crash unless native code holds the GIL

_LAST_LINE = re.compile(r'File "<string>", line \d+ in <module>\n|^  \.\.\.\n\Z', re.MULTILINE)
_OURS = re.compile(r'/diffcheck/run/(guarded_call|worker)\.py", line \d+ in (perform|_serve)')


def answer_signals(log: int) -> None:
    """In a worker."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.signal(ASK, operator.is_)  # a built-in, which no tracer or compiler follows
    signal.siginterrupt(ASK, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    faulthandler.register(INSIST, log, all_threads=True)

    def answer() -> None:
        while numbers := os.read(reading, 64):
            if ASK in numbers:
                faulthandler.dump_traceback(log, all_threads=True)

    threading.Thread(target=answer, daemon=True).start()


def is_whole(dump: str) -> bool:
    return _LAST_LINE.search(dump) is not None


def without_dumps(printed: str) -> str:
    """A late answer stays in the log. A crash's own stack has another heading."""
    return re.sub(r"(Current t|T)hread 0x.*most recent call first\):\n(  .*\n)*", "", printed)


def threads_in(dump: str) -> list[str]:
    """Each thread's frames, innermost first and without ours. The main thread comes first."""
    stacks = []
    for thread in reversed(dump.split("most recent call first")[1:]):
        frames = [line for line in thread.splitlines() if line.startswith("  File ")]
        ours = next((n for n, frame in enumerate(frames) if _OURS.search(frame)), len(frames))
        if not any(__file__ in frame for frame in frames):
            stacks.append("\n".join(frames[:ours]))
    return stacks
