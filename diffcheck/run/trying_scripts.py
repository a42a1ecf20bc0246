"""Runs a short reproducer on the kernel in its worker, before it is offered to anyone."""

from typing import Any, NamedTuple

from .guarded_call import Invocation, Outcome

# As the framework has them before a worker takes over its caller's.
default_switches: dict[str, Any] = {}


class Shown(NamedTuple):
    problem: str = ""
    raised: str = ""  # the name of the exception
    has_default_switches: bool = False


class ScriptTrial(NamedTuple):
    """A driver, whose outcome has what was `Shown`."""

    source: str
    file: str
    needs_backend: bool

    def drive(self, invocation: Invocation) -> Outcome:
        adapter, script = invocation.adapter, {"__name__": "reproducer", "__file__": self.file}
        shown = Shown(has_default_switches=adapter.switches() == default_switches)
        given = [adapter.backend] if self.needs_backend else []
        exec(compile(self.source, self.file, "exec"), script)
        reproduce: Any = script["reproduce"]
        try:
            shown = shown._replace(problem=reproduce(invocation.kernel, *given) or "")
        except Exception as error:
            shown = shown._replace(raised=type(error).__name__)
        adapter.synchronize(invocation.device)
        return Outcome([], shown=shown)
