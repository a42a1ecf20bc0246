"""The short reproducer of an ordinary failure: build the inputs, call, compare.

Users' text enters only through repr(), or as a checked identifier.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..declare.implementation import Implementation
from ..faults import Kind
from ..generate.layouts import GUARD
from ..oracle.agreement import Expected, same_type
from ..results import LOADER, Failure
from ..run.triton_internals import forcing_source
from ..run.trying_scripts import Shown
from .calling import Calling, Style
from .importing import PlainImport
from .literals import FRAMEWORKS, Plugin, TooUnusual
from .samples import held_to_be_finite, sample_of
from .writer import Evidence

MOST_LINES = 40

_OF_NUMBERS = (Kind.VALUE, Kind.NON_FINITE, Kind.UNWRITTEN, Kind.LAW)
_ORDINARY = (*_OF_NUMBERS, Kind.SHAPE, Kind.DTYPE, Kind.EXCEPTION)
_OF_ANY_WIDTH = ("int64", "uint64")
_NO_VERDICT = ("Unsupported", "ImportError", "ModuleNotFoundError", "FileNotFoundError")
_IS_WRONG: dict[Kind, Callable[[Expected, np.ndarray], bool]] = {
    Kind.SHAPE: lambda expected, got: got.shape != expected.shape,
    Kind.DTYPE: lambda expected, got: not same_type(expected.dtype, got),
}
_ABOUT = "# Found by diffcheck. This script exits 1 until the kernel is fixed."

_OF_ELEMENTS = """\
expected = {sample}  # by index: the right value, and the tolerance
for index, (value, tolerance) in expected.items():
    actual = float(got[index])
    if not math.isclose(actual, value, rel_tol=0, abs_tol=tolerance){nan}:
        return {name!r} + f"{{list(index)}} is {{actual:.8g}}, expected {{value}} +- {{tolerance}}"
"""
_OF_THE_SHAPE = """\
if tuple(got.shape) != {shape}:
    return {name!r} + f" has shape {{tuple(got.shape)}}, expected {shape}"
"""
_OF_THE_DTYPE = """\
if (dtype := str(got.dtype).removeprefix("torch.")) != {dtype!r}:
    return {name!r} + f" has dtype {{dtype}}, expected {dtype}"
"""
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
    backwards = (
        [str(fault.output).startswith("grad_")] if fault.kind in _OF_NUMBERS else [False, True]
    )
    jits = [True, False] if declared.backend == "jax" and call.convention else [False]
    for backward, jit in itertools.product(backwards if call.convention else [False], jits):
        with contextlib.suppress(TooUnusual):
            yield Script(declared, evidence, failure, Style(guard, backward, jit))


class Script:
    def __init__(
        self, declared: Implementation, evidence: Evidence, failure: Failure, style: Style
    ) -> None:
        call, self._fault = evidence.calls[-1], evidence.fault
        heading = f"{declared.name} in {evidence.expectation.case.dtype}: {failure.message}."
        self._heading = heading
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
        self._problem = ""  # how what it returns has to begin
        self._wrong: tuple[float, float] | None = None  # the first element, and its tolerance
        self._comparison: list[str] = []
        if self._fault.kind != Kind.EXCEPTION:  # only lines that its trial runs can be trusted
            self._compare(evidence, calling.outputs)
        self.stored = framework.stored

    def _compare(self, evidence: Evidence, sources: Mapping[str, str]) -> None:
        """The one output that is wrong."""
        kind, pairs = (
            self._fault.kind,
            zip(evidence.standalone.outputs, evidence.outputs, strict=False),
        )
        is_wrong = _IS_WRONG.get(kind, lambda expected, _: expected.name == self._fault.output)
        expected, got = next((pair for pair in pairs if is_wrong(*pair)), (None, None))
        if expected is None or got is None or expected.storage or expected.name not in sources:
            raise TooUnusual
        name, text = expected.name, _OF_THE_SHAPE + _OF_ELEMENTS
        if kind == Kind.LAW and self._fault.wrong.shape == expected.value.shape:
            expected = held_to_be_finite(expected, got, self._fault.wrong)
        sample, shows_it = sample_of(expected, got if kind in _OF_NUMBERS else None)
        if kind == Kind.SHAPE:
            self._problem = f"{name} has shape {got.shape},"
        elif kind == Kind.DTYPE and expected.dtype not in _OF_ANY_WIDTH:
            self._problem, text = f"{name} has dtype {got.dtype.name},", _OF_THE_DTYPE + text
        elif shows_it:
            index, (_, tolerance) = next(iter(sample.items()))
            self._problem, self._wrong = f"{name}{list(index)} is ", (float(got[index]), tolerance)
        else:
            raise TooUnusual  # no one element shows it, as with a bias
        number = self._framework.number
        entries = ", ".join(
            f"{at}: ({number(v)}, {within!r})" for at, (v, within) in sample.items()
        )
        nan = " and not (math.isnan(actual) and math.isnan(value))" if ".nan" in entries else ""
        fields = {"name": name, "shape": expected.shape, "dtype": expected.dtype, "nan": nan}
        self._comparison = [f"got = {self._framework.on_host(sources[name])}"]
        self._comparison += text.format(sample=f"{{{entries}}}", **fields).splitlines()

    def is_borne_out(self, shown: Shown) -> bool:
        """Whether its run has shown this very fault, and not what fresh memory happened to hold."""
        if self._fault.kind == Kind.EXCEPTION:
            return shown.raised == self._fault.cause and shown.raised not in _NO_VERDICT
        if not shown.problem.startswith(self._problem) or self._wrong is None:
            return shown.problem.startswith(self._problem)
        own, (got, tolerance) = (
            float(shown.problem[len(self._problem) :].split(",")[0]),
            self._wrong,
        )
        return str(own) == str(got) or math.isclose(own, got, rel_tol=0.01, abs_tol=tolerance)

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
        opening = (
            [f"import {', '.join(self._framework.imports)}"] if self._framework.imports else []
        )
        if self.needs_backend:
            opening.append(f'backend = backend or {loaded}["find_backend"]()')
        for inputs, gap in (
            (self._inputs, ["", ""]),
            (self._inputs, [""]),
            (["; ".join(self._inputs)], [""]),
        ):
            body = [*opening, *inputs, *self._steps, *self._comparison]
            parameters = "kernel, backend=None" if self.needs_backend else "kernel"
            lines = [f"def reproduce({parameters}):", *_indented(body), *gap, *main]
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
