"""The short reproducer of an ordinary failure: build the inputs, call, compare.

Users' text enters only through repr(), or as a checked identifier.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping

from ..declare.implementation import Implementation
from ..faults import Kind
from ..generate.layouts import GUARD
from ..results import LOADER, Failure
from ..run.triton_internals import forcing_source
from ..run.trying_scripts import Shown
from .calling import Calling, Style
from .comparing import OF_NUMBERS, Comparison
from .importing import PlainImport
from .literals import FRAMEWORKS, Plugin, TooUnusual
from .writer import Evidence

MOST_LINES = 40

_ORDINARY = (*OF_NUMBERS, Kind.SHAPE, Kind.DTYPE, Kind.EXCEPTION)
_NO_VERDICT = ("Unsupported", "ImportError", "ModuleNotFoundError", "FileNotFoundError")
_ABOUT = "# Found by diffcheck. This script exits 1 until the kernel is fixed."

_MAIN = """\
if __name__ == "__main__":
    kernel = None
    try:
{}
        problem = reproduce(kernel)
    except BaseException as error:  # 2: something cannot be loaded. 3: it raised Unsupported.
        traceback.print_exc()
        is_missing = kernel is None or isinstance(error, (ImportError, FileNotFoundError))
        sys.exit(2 if is_missing else 3 if type(error).__name__ == "Unsupported" else 1)
    print(f"FAULT: {{problem}}" if problem else "The kernel is right on this input.")
    sys.exit(1 if problem else 0)
"""
_STAND_IN = (
    'sys.modules["diffcheck"] = mock.MagicMock(implementation=lambda *_, **__: lambda f: f, '
    'Unsupported=type("Unsupported", (Exception,), {}))  # as the kernel\'s file imports it'
)


def scripts_for(
    declared: Implementation, evidence: Evidence, failure: Failure
) -> Iterator["Script"]:
    """Those that may show the fault, the most faithful first. None, unless it is ordinary."""
    call, fault = evidence.calls[-1], evidence.fault
    is_one_plain_call = len(evidence.calls) == 1 and not (call.driver or evidence.saved)
    is_repeatable = call.seed is None and not failure.flaky
    is_repeatable &= all(len(configs) == 1 for configs in call.tuning.values())
    is_ordinary = fault.kind in _ORDINARY and failure.kind != Kind.NONDETERMINISTIC
    is_packed = any(form.storage for form in declared.operator.arrays.values())
    # Unless the script makes the output, an element that is never written may be right by luck.
    is_lucky = fault.kind == Kind.UNWRITTEN and call.outs is None
    if not (is_one_plain_call and is_repeatable and is_ordinary):
        return
    if is_packed or is_lucky or evidence.standalone.any_choice:
        return
    guard = GUARD if failure.kind == Kind.OUT_OF_BOUNDS else 0
    is_of_a_gradient = str(fault.output).startswith("grad_")
    backwards = [is_of_a_gradient] if fault.kind in OF_NUMBERS else [False, True]
    jits = [True, False] if declared.backend == "jax" and call.convention else [False]
    for backward, jit in itertools.product(backwards if call.convention else [False], jits):
        with contextlib.suppress(TooUnusual):
            yield Script(declared, evidence, failure, Style(guard, backward, jit))


class Script:
    def __init__(
        self, declared: Implementation, evidence: Evidence, failure: Failure, style: Style
    ) -> None:
        call, self._fault = evidence.calls[-1], evidence.fault
        self._heading = f"{declared.name} in {evidence.expectation.case.dtype}: {failure.message}."
        self._framework = framework = FRAMEWORKS.get(declared.backend, Plugin)(declared.device)
        self.needs_backend = isinstance(framework, Plugin)
        if self.needs_backend and hasattr(declared.adapter.backend, "call"):
            raise TooUnusual
        names = [expected.name for expected in evidence.standalone.outputs]
        calling = Calling(declared.kernel, call, names, framework, style)
        self._inputs, self._steps = calling.inputs, calling.steps
        if call.tuning:
            framework.imports |= {"triton": None}
            configs = {name: own[0] for name, own in call.tuning.items()}
            self._steps = [*forcing_source(configs), *_indented(self._steps)]
        # Only lines that its trial runs can be trusted, and none after an exception does.
        raises = self._fault.kind == Kind.EXCEPTION
        self._comparison = None if raises else Comparison(evidence, calling.outputs, framework)
        self._steps += self._comparison.lines if self._comparison else []
        self.stored = framework.stored

    def is_borne_out(self, shown: Shown) -> bool:
        """Whether its trial has shown this very fault."""
        if self._comparison is not None:
            return self._comparison.is_borne_out(shown.problem)
        return shown.raised == self._fault.cause and shown.raised not in _NO_VERDICT

    def source(
        self, found: PlainImport | None, folders: list[str], environment: Mapping[str, str]
    ) -> str:
        """Without `found` it needs the loader beside it. Raises TooUnusual if too long."""
        loaded = f"runpy.run_path(__file__[:-3] + {LOADER!r})"
        finding = [f'kernel = {loaded}["prepared_kernel"]()  # as no plain import gives it']
        if found is not None:
            paths = ", ".join(folders)
            finding = [f"os.environ.update({dict(environment)!r})"] if environment else []
            finding += [f"sys.path[:0] = [{paths}]"] if paths else []
            finding += [_STAND_IN] if found.imports_diffcheck else []
            finding += found.lines
        main = _MAIN.format("\n".join(_indented(finding, 2))).splitlines()
        modules = ", ".join(self._framework.imports)
        opening, parameters = [f"import {modules}"] if modules else [], "kernel"
        if self.needs_backend:
            opening.append(f'backend = backend or {loaded}["find_backend"]()')
            parameters += ", backend=None"
        roomiest_first = [(self._inputs, 2), (self._inputs, 1), (["; ".join(self._inputs)], 1)]
        for inputs, blank_lines in roomiest_first:
            body, gap = _indented([*opening, *inputs, *self._steps]), [""] * blank_lines
            lines = [f"def reproduce({parameters}):", *body, *gap, *main]
            lines = [_docstring(self._heading), _ABOUT, *_imports("\n".join(lines)), *gap, *lines]
            if len(lines) <= MOST_LINES:
                return "\n".join([*lines, ""])
        raise TooUnusual


def _docstring(text: str) -> str:
    is_plain = text.isprintable() and not set(text) & set('"\\')
    return f'"""{text}"""' if is_plain else repr(text)


def _imports(source: str) -> list[str]:
    """A framework is imported later, once its variables have been set."""
    modules = [name for name in ("math", "os", "runpy", "sys", "traceback") if f"{name}." in source]
    mocks = ["from unittest import mock"] if "mock." in source else []
    return [f"import {', '.join(modules)}", *mocks]


def _indented(lines: list[str], depth: int = 1) -> list[str]:
    return [f"{'    ' * depth}{line}" for line in lines]
