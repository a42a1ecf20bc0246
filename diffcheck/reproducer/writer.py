"""Builds the long harness: one Python file that shows any fault without diffcheck.

The case comes first, to be read. Below it is a copy of the code that ran and judged it here, so
that the two cannot disagree. Users' text enters only through repr().
"""

import inspect
import os
import re
import sys
import textwrap
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from .. import faults
from ..backends import adapter as defaults
from ..backends import convention
from ..declare.implementation import Implementation
from ..dtypes import widen
from ..faults import Fault, Kind
from ..generate import layouts, packing
from ..generate.case import Case
from ..introspect.constants import Constants
from ..introspect.static import file_of, module_of
from ..oracle import agreement
from ..oracle.expectation import Expectation, Standalone
from ..oracle.judge import laws_apply, slack_terms
from ..results import Failure
from ..run import guarded_call, limits, torch_ops, triton_internals, tuned_call
from ..run.guarded_call import Call
from ..run.modules import is_users_module
from ..run.reach import Reach
from ..run.transport import Home
from ..store.case_file import literal
from . import cells, harness, loading, surroundings
from .importing import reads_what_main_sets
from .inlining import alias, self_contained, standalone
from .pickling import pickled

_LITERAL_ELEMENTS = 300
_LARGE = 2**22  # elements, which are not worth a look for a shorter form
_FLAKY_REPEATS = 200
_NO_FILE = "sys.exit('this has no file of its own: import this one and call reproduce(kernel)')"

_TEMPLATE = '''\
"""A failure that diffcheck found. Run this file; it needs the kernel and its framework only.

It exits 1 while the fault is there, 0 once it is fixed, 2 if the kernel cannot be loaded, and 3 if
it refuses the input. To try another kernel, or one that has no file, call reproduce(kernel).
"""

{imports}

try:
    {packages}
    import numpy as np
    from numpy import inf, nan
except ImportError as error:
    print(f"cannot run: pip install {{error.name}}", file=sys.stderr)
    sys.exit(2)

FOUND = {found}
ENVIRONMENT = {environment!r}
SWITCHES = {switches!r}


def find_kernel():
    {find_kernel}


def find_backend():
    return {adapter}


def prepared_kernel():
    """With the variables and the framework's switches that it was checked under."""
    os.environ.update(ENVIRONMENT)
    kernel = find_kernel()
    Adapter(find_backend()).set_switches(SWITCHES)
    return kernel


def calls():
    """The calls to make, in order. The last is judged."""
    return [
{calls}
    ]


def expected():
    return [
{expected}
    ]


def any_choice():
    """If there are ties and the kernel breaks them otherwise, one of these holds instead."""
    return [{any_choice}]


def reproduce(kernel):
    """Returns what is wrong, or None if the kernel is right on this input."""

    def verdict(outputs):
        return {verdict}

    adapter = Adapter(find_backend())
    adapter.set_switches(SWITCHES)
    return {run}


# ---- What follows lays the arrays out, calls the kernel and compares. ----

{carried}


if __name__ == "__main__":
    sys.exit(main(find_kernel, reproduce, ENVIRONMENT, {seconds!r}))
'''


@dataclass(frozen=True)
class Evidence:
    """What the search saw."""

    calls: list[Call]  # the last one failed
    expectation: Expectation
    standalone: Standalone
    outputs: list[np.ndarray]
    fault: Fault
    variables: Mapping[str, str]  # that the worker was given
    switches: Mapping[str, Any]
    hang_seconds: float
    has_changed_globals: bool  # the caller has, of modules that the kernel uses
    judge: Any = None  # of all the calls together
    saved: Sequence[Case] | None = None  # the cases of the saved file, if they are not the calls'


class Reproducer:
    def __init__(
        self, declared: Implementation, evidence: Evidence, failure: Failure, folder: Path
    ) -> None:
        self._declared, self._evidence, self._failure = declared, evidence, failure
        self._imports: set[str] = set()
        self._packages = ""
        self.extra_arrays: dict[str, np.ndarray] = {}
        self._folder = folder
        home, kernel = declared.home, declared.kernel
        # An object's name may be bound only where the file runs as a script.
        has_no_name = evidence.calls[-1].convention and not (home and inspect.isfunction(kernel))
        # An audited solution is rebuilt by a copy of the code that loaded it here.
        self._loaders: list[Any] = [sys.modules[name] for name in getattr(kernel, "CARRIED", ())]
        self._preparations: list[str] = []
        self.needs_its_script = _is_in_a_script() and (
            evidence.has_changed_globals or reads_what_main_sets(kernel)
        )
        files = [*Constants(kernel).globals, *([home.file] if home else [])]
        modules = surroundings.imported_by(files)
        files += modules.values()
        self.environment = surroundings.variables_for(files, evidence.variables)
        if self._loaders:
            found: str | None = self._rebuilt(kernel)
        else:
            self._prepare(modules)
            found = self._carried(kernel) if has_no_name else None
            if found is None and self.needs_its_script:
                found = self._from_its_script(kernel)
            found = found or (self._loader(home) if home else self._without_a_home(kernel))
        self._kernel, self.needs_kernel = found or _NO_FILE, found is None
        self._calls = [self._call(number, call) for number, call in enumerate(evidence.calls)]
        self._expected = [self._expectation(e, "expected") for e in evidence.standalone.outputs]
        self._judge = self._data("judge", evidence.judge)
        self._any_choice = "".join(
            "\n[" + "".join(f"\n{self._expectation(e, f'any{number}')}" for e in way) + "],"
            for number, way in enumerate(evidence.standalone.any_choice)
        )

    def source(self) -> str:
        declared, evidence, failure = self._declared, self._evidence, self._failure
        case, adapter = evidence.expectation.case, type(declared.adapter.backend)
        modules = [layouts, packing, faults, convention, defaults, agreement, guarded_call]
        modules += [triton_internals, tuned_call, loading, harness]
        if adapter.__module__.startswith("diffcheck.backends."):
            names = (*getattr(adapter, "CARRIED", ()), adapter.__module__)
            modules += [sys.modules[name] for name in names]
            make_adapter = f"{adapter.__name__}()"
        else:
            make_adapter = f"{self._loader(Home.of(adapter))}()"
        drivers = (call.driver for call in evidence.calls)
        parts = filter(None, (evidence.judge, *drivers))
        modules += dict.fromkeys(sys.modules[type(part).__module__] for part in parts)
        carried = []
        for module in (*modules, *self._loaders):
            imports, body = standalone(module)
            self._imports.update(imports)
            carried.append(body)
        verdict = " or ".join(["compare(expected(), outputs, any_choice())", *self._laws(carried)])
        heading = f"{declared.name} as {case.operator} in {case.dtype}: {failure.kind}"
        found = "".join(f"    {line!r},\n" for line in [heading, failure.message, *failure.hints])
        hangs = failure.kind == Kind.TIMEOUT
        standard = self._imports - {"import numpy as np"}
        return _TEMPLATE.format(
            imports="\n".join(sorted(standard, key=lambda line: (line[0] == "f", line))),
            packages=self._packages,
            found=f"[\n{found}]",
            find_kernel="\n    ".join([*self._preparations, f"return {self._kernel}"]),
            calls=textwrap.indent("\n".join(self._calls), " " * 8),
            expected=textwrap.indent("\n".join(self._expected), " " * 8),
            any_choice=textwrap.indent(self._any_choice, " " * 8),
            verdict=verdict,
            adapter=make_adapter,
            switches=dict(evidence.switches),
            run=self._run(),
            carried="\n\n\n".join(carried),
            environment=self.environment,
            seconds=evidence.hang_seconds if hangs else limits.COMPILE_SECONDS,
        )

    def _run(self) -> str:
        declared, failure = self._declared, self._failure
        given = f"kernel, adapter, {declared.device!r}, calls()"
        if self._evidence.saved and not self._evidence.expectation.outputs:
            return f"run_together({given}, {self._judge})"
        is_flaky = failure.flaky or failure.kind == Kind.NONDETERMINISTIC
        repeats = _FLAKY_REPEATS if is_flaky or declared.operator.randomness else 1
        return f"run_calls({given}, verdict, {repeats}, {declared.deterministic})"

    def _prepare(self, modules: Mapping[str, str]) -> None:
        """What the checking process had done, and loading the kernel's file may not do."""
        for folder in surroundings.import_folders(modules):
            self._preparations.append(f"sys.path.append(str({self._located(folder)}))")
        for name, registrations in Reach(self._declared.kernel).operators.items():
            operator = torch_ops.described(name, [each.function for each in registrations])
            files = {
                module: self._places(file_of(module)) if is_users_module(module) else []
                for module in operator.modules
            }
            self._preparations.append(f"register({name!r}, {files!r}, {operator.libraries!r})")

    def _from_its_script(self, kernel: Any) -> str:
        return f"checked_by({loading.marks_of(kernel)!r}, *{self._places(file_of('__main__'))!r})"

    def _without_a_home(self, kernel: Any) -> str | None:
        if _is_in_a_script():
            return self._from_its_script(kernel)
        words = torch_ops.words_of(kernel)
        if words and not any(map(_is_typed_in, Reach(kernel).operators.values())):
            return f"functools.reduce(getattr, {words!r}, importlib.import_module('torch'))"
        if (copy := cells.copied(kernel)) is None:
            return None
        values = {name: literal(each) or self._pickled(each) for name, each in copy.values.items()}
        if None in values.values():
            return None
        lines = "".join(f"        {line!r},\n" for line in copy.lines)
        named = ", ".join(f"{name!r}: {source}" for name, source in values.items())
        return f"typed_in([\n{lines}    ], {copy.name!r}, {{{named}}})"

    def _rebuilt(self, kernel: Any) -> str:
        values = {field.name: getattr(kernel, field.name) for field in fields(kernel)}
        sources = {
            name: self._located(str(value)) if isinstance(value, Path) else self._scalar(value)
            for name, value in values.items()
        }
        lines = "".join(f"        {name}={source},\n" for name, source in sources.items())
        return f"{type(kernel).__name__}(\n{lines}    ).loaded()"

    def _call(self, number: int, call: Call) -> str:
        expectation = self._evidence.expectation
        types = [getattr(argument, "dtype", "") for argument in call.arguments.values()]
        types += [(expected.dtype, expected.storage) for expected in expectation.outputs]
        if re.search(r"bfloat16|float[48]_|int4", str([expectation.case.dtype, call.outs, *types])):
            self._packages = "import ml_dtypes  # gives numpy its narrow types"
        sources = {
            name: self._argument(number, name, a) if isinstance(a, np.ndarray) else self._scalar(a)
            for name, a in call.arguments.items()
        }
        arguments = "".join(f"        {name!r}: {source},\n" for name, source in sources.items())
        config = ", ".join(f"{key!r}: {self._scalar(value)}" for key, value in call.config.items())
        keys = ["poison", "outs", "several", "aliases", "writable"]
        if call.mutated or call.stores:
            keys += ["mutated", "results", "stores", "must_store"]
        keys += [
            key for key in ("tuning", "seed", "driver") if getattr(call, key) not in (None, {})
        ]
        rest = (f"{key}={getattr(call, key)!r}" for key in keys)
        return (
            f"Call(\n    arguments={{\n{arguments}    }},\n    layouts={call.layouts!r},\n"
            f"    config={{{config}}},\n    {', '.join(rest)},\n"
            f"{self._convention(call)}),"
        )

    def _argument(self, number: int, name: str, array: np.ndarray) -> str:
        """The saved case has the values, where the call has four bits of each."""
        form = self._declared.operator.arrays.get(name)
        storage = form and form.storage
        values = packing.unpacked(array, storage, str(form.dtype)) if form and storage else array
        if not (saved := self._evidence.saved):
            source = self._array(f"{number}.{name}", values)
        elif values is saved[-1].arguments[name]:
            source = self._array(f"{len(saved) - 1}.{name}", values)
        else:
            source = self._data(f"call{number}.{name}", values)
        return f"packed({source}, {storage!r})" if storage else source

    def _convention(self, call: Call) -> str:
        if call.convention is None:
            return ""
        parts = call.convention._asdict().items()
        lines = "".join(f"        {key}={self._scalar(value)},\n" for key, value in parts)
        return f"    convention=Convention(\n{lines}    ),\n"

    def _scalar(self, value: Any) -> str:
        if isinstance(value, float):
            return repr(float(value))
        return literal(value) or self._carried(value) or f"...  # fill in {repr(value)!r}\n"

    def _carried(self, thing: Any) -> str | None:
        return self._pickled(thing) if self._evidence.calls[-1].convention else None

    def _pickled(self, thing: Any) -> str | None:
        packed = pickled(thing)
        if packed is None:
            return None
        key = f"pickled.{len(self.extra_arrays)}"
        self.extra_arrays[key] = packed.content
        files = {name: self._places(file) for name, file in packed.files.items()}
        return f"unpickled({key!r}, {files!r})"

    def _expectation(self, expected: agreement.Expected, prefix: str) -> str:
        parts = [
            f"    {field}={self._data(f'{prefix}.{expected.name}.{field}', part)},\n"
            for field, part in expected._asdict().items()
            if part is not None and part is not False
        ]
        return f"Expected(\n{''.join(parts)}),"

    def _data(self, key: str, part: Any) -> str:
        """Arrays, literals, and tuples of those. A named tuple's class has to be carried."""
        if isinstance(part, np.ndarray):
            self.extra_arrays[key] = np.asarray(part, order="C")
            return self._array(key, self.extra_arrays[key])
        if not isinstance(part, tuple):
            return repr(part)
        inner = ", ".join(self._data(f"{key}.{n}", each) for n, each in enumerate(part))
        comma = "," if len(part) == 1 else ""
        return f"{'' if type(part) is tuple else type(part).__name__}({inner}{comma})"

    def _array(self, key: str, array: np.ndarray) -> str:
        flat, dtype = widen(array.reshape(-1)[:_LARGE]), array.dtype.name
        if array.size > _LARGE:
            return f"stored({key!r}, {dtype!r})"
        if not flat.size or (layouts.bits(flat) == layouts.bits(flat)[0]).all():
            return f"np.full({array.shape}, {flat[0].item() if flat.size else 0!r}, {dtype!r})"
        if flat.size > _LITERAL_ELEMENTS:
            return f"stored({key!r}, {dtype!r})"
        return f"np.array({widen(array).tolist()!r}, {dtype!r})"

    def _laws(self, carried: list[str]) -> list[str]:
        operator, fault = self._declared.operator, self._evidence.fault
        expectation = self._evidence.expectation
        stored: list[Any] = [*operator.arrays.values(), *expectation.outputs]
        is_packed = any(each.storage for each in stored)
        is_partial = any(expected.excerpt for expected in expectation.outputs)
        if not laws_apply(operator, expectation) or is_packed or is_partial:
            return self._recurrence() if fault.kind == Kind.LAW else []
        if not expectation.outputs or not expectation.outputs[0].value.size:
            return []
        # As if the kernel gave an infinity: a fixed one may, where the faulty one did not.
        terms = [slack_terms(expectation, e, np.array(np.inf)) for e in expectation.outputs]
        checks = []
        for law in operator.laws:
            try:
                source = self_contained(law, set())
            except (OSError, TypeError, SyntaxError, ValueError):
                if fault.cause == law.__name__:
                    checks += self._recurrence()
                continue
            carried.append(source)
            arguments = f"{alias(law)}, {list(operator.outputs)!r}, {terms!r}, calls()[-1], outputs"
            checks.append(f"break_of({arguments})")
        return checks

    def _recurrence(self) -> list[str]:
        wrong = self.extra_arrays["wrong"] = self._evidence.outputs[0]
        got = "as_held(expected(), outputs)[0]"
        if self._evidence.expectation.outputs[0].excerpt:
            got += ".reshape(-1)[expected()[0].excerpt.positions]"
        return [f"recurs({self._array('wrong', wrong)}, {got})"]

    def path_entries(self, folders: Sequence[str]) -> list[str]:
        """The source of each, as a script in this one's place would put it on its path."""
        pairs = [self._places(folder) for folder in folders]
        near = (f"os.path.join(os.path.dirname(__file__), {relative!r})" for relative, _ in pairs)
        return [*near, *(repr(absolute) for _, absolute in pairs)]

    def _places(self, file: str) -> list[str]:
        """The relative path comes first, so that the project may move with its reproducers."""
        return [os.path.relpath(file, self._folder.resolve()), str(Path(file).absolute())]

    def _located(self, file: str) -> str:
        return f"located{(*self._places(file),)}"

    def _loader(self, home: Home | None) -> str:
        if home is None:
            return _NO_FILE
        return f"load{(home.module, home.attribute, *self._places(home.file))}"


def _is_in_a_script() -> bool:
    has_a_file = is_users_module("__main__") and Path(file_of("__main__")).is_file()
    return has_a_file and "pytest" not in _callers()


def _callers() -> set[str]:
    """The packages whose code is calling us."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return {frame.f_globals.get("__name__", "").partition(".")[0].lstrip("_") for frame in frames}


def _is_typed_in(registrations: list[torch_ops.Registration]) -> bool:
    return any(module_of(each.function) == "__main__" for each in registrations)
