"""The short reproducer of an ordinary failure: build the inputs, call, compare.

Users' text enters only through repr(), or as a checked identifier.
"""

import math
from collections.abc import Iterator, Mapping

from ..declare.implementation import Implementation
from ..faults import Kind
from ..generate.layouts import GUARD
from ..results import LOADER, Failure
from ..run.triton_internals import forcing_source
from ..run.trying_scripts import Shown
from .calling import Calling, Style
from .importing import PlainImport
from .literals import FRAMEWORKS, Plugin, TooUnusual
from .samples import Sample, held_to_be_finite, sample_of
from .writer import Evidence

MOST_LINES = 40

_OF_NUMBERS = (Kind.VALUE, Kind.NON_FINITE, Kind.UNWRITTEN, Kind.LAW)
_ORDINARY = (*_OF_NUMBERS, Kind.SHAPE, Kind.DTYPE, Kind.EXCEPTION)
_MOST_OUTPUTS = 3
_ABOUT = "# Found by diffcheck. This script exits 1 until the kernel is fixed."

_COMPARISON = """\
for name, got, shape, expected in [  # expected is {{index: (right value, tolerance)}}
{rows}
]:
    if tuple(got.shape) != shape:
        return f"{{name}} has shape {{tuple(got.shape)}}, expected {{shape}}"
    for index, (value, tolerance) in expected.items():
        actual = float(got[index])
        if not math.isclose(actual, value, rel_tol=0, abs_tol=tolerance){nan}:
            return f"{{name}}{{list(index)}} is {{actual:.8g}}, expected {{value}} +- {{tolerance}}"
"""
_MAIN = """\
if __name__ == "__main__":
    kernel = None
    try:
{}
        problem = reproduce(kernel)
    except BaseException as error:  # 2: the kernel cannot be loaded. 3: it raised Unsupported.
        traceback.print_exc()
        sys.exit(2 if kernel is None else 3 if type(error).__name__ == "Unsupported" else 1)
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
    backward = fault.kind not in _OF_NUMBERS or str(fault.output).startswith("grad_")
    for jit in (True, False) if declared.backend == "jax" and call.convention else (False,):
        try:
            yield Script(declared, evidence, failure, Style(guard, backward, jit))
        except TooUnusual:
            return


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
        self._worst: tuple[str, float, float] | None = None  # its name, what it got, its tolerance
        self._comparison = self._compared(evidence, calling.outputs)
        self.stored = framework.stored

    def _compared(self, evidence: Evidence, sources: Mapping[str, str]) -> list[str]:
        rows: list[str] = []
        results = dict(enumerate(evidence.outputs))
        outputs = [x for x in enumerate(evidence.standalone.outputs) if x[1].name in sources]
        lines = []
        for position, expected in sorted(outputs, key=lambda x: x[1].name != self._fault.output):
            wrong = self._fault.wrong if self._fault.kind == Kind.LAW else None
            if wrong is not None and wrong.shape == expected.value.shape and not rows:
                expected = held_to_be_finite(expected, results[position], wrong)
            sample, is_wrong = sample_of(expected, results.get(position))
            if is_wrong and not rows:
                index, (_, tolerance) = next(iter(sample.items()))
                got = float(results[position][index])
                self._worst = f"{expected.name}{list(index)}", got, tolerance
            source = self._framework.on_host(sources[expected.name])
            if not expected.storage:
                rows.append(
                    f"({expected.name!r}, {source}, {expected.shape}, {self._dict(sample)}),"
                )
            if self._fault.kind == Kind.DTYPE and expected.dtype not in ("int64", "uint64"):
                problem = f"{expected.name} is no {expected.dtype}"
                test = f"str({source}.dtype).split('.')[-1] != {expected.dtype!r}"
                lines.append(f"if {test}: return {problem!r}")
        if self._fault.kind in _OF_NUMBERS and self._worst is None:
            raise TooUnusual  # no one element shows it, as with a bias
        table = "\n".join(_indented(rows[:_MOST_OUTPUTS]))
        nan = " and not (math.isnan(actual) and math.isnan(value))" if ".nan" in table else ""
        return [*lines, *(_COMPARISON.format(rows=table, nan=nan).splitlines() if rows else ())]

    def _dict(self, sample: Sample) -> str:
        number = self._framework.number
        entries = (f"{at}: ({number(value)}, {within!r})" for at, (value, within) in sample.items())
        return f"{{{', '.join(entries)}}}"

    def is_borne_out(self, shown: Shown) -> bool:
        """Whether its run has shown this very fault, and not what fresh memory happened to hold."""
        if self._fault.kind == Kind.EXCEPTION:
            return shown.raised == self._fault.cause != "Unsupported"
        if self._worst is None:
            return bool(shown.problem)
        place, got, tolerance = self._worst
        if not shown.problem.startswith(f"{place} is "):
            return False
        own = float(shown.problem.removeprefix(f"{place} is ").partition(",")[0])
        return str(own) == str(got) or math.isclose(own, got, rel_tol=0.01, abs_tol=tolerance)

    def source(
        self, found: PlainImport | None, folders: list[str], environment: Mapping[str, str]
    ) -> str | None:
        """Without `found` it needs the loader beside it. None if it would be too long."""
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
        return None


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
