"""Loads the kernel and judges the calls. This runs only as the copy that a reproducer carries."""

import contextlib
import functools
import importlib
import importlib.util
import io
import os
import pickle
import subprocess
import sys
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from ..execution.guarded_call import Call
from ..execution.tuned_call import perform_tuned
from ..inputs.layouts import bits
from ..oracle.agreement import Expected, as_held, bias_of, disagreeing, for_laws, same_type

_KEPT = "--in-this-process"
_REFUSED = "the kernel refused this input"


def stored(key: str, dtype: str) -> np.ndarray:
    """An array too large for a literal, from the raw bits in the .npz beside this file."""
    with np.load(Path(__file__).with_suffix(".npz"), allow_pickle=False) as arrays:
        return np.asarray(arrays[key].view(dtype))


def located(*files: str) -> Path:
    paths = [(Path(__file__).parent / file).resolve() for file in files]
    return next((path for path in paths if path.is_file()), paths[-1])


class _Loaded(BaseException):
    """The kernel's file has got as far as checking it, which is far enough."""


def _stand_in(name: str) -> Any:
    """A module whose decorators leave functions as they are, and whose other names are inert."""

    def unchanged(*args: Any, **kwargs: Any) -> Any:
        return lambda function: function

    def operator(**declaration: Any) -> Any:
        hooks = ("law", "related", "requires", "lookalike")
        return lambda spec: mock.Mock(wraps=spec, **dict.fromkeys(hooks, unchanged()))

    class Marks:
        def __getattr__(self, name: str) -> Any:
            return lambda *args, **kwargs: args[0] if args and callable(args[0]) else unchanged()

    module = mock.MagicMock(name=name, __path__=[], __spec__=None)
    module.implementation = module.backend = unchanged
    module.operator, module.Unsupported = (
        operator,
        type("Unsupported", (Exception,), {"__module__": "diffcheck.errors"}),
    )
    module.mark = Marks()
    module.importorskip = lambda name, *args, **kwargs: importlib.import_module(name)
    module.shift = module.rounded = module.unjudged = lambda x, *args, **kwargs: x
    return module


def load(module: str, attribute: str, *files: str) -> Any:
    """An attribute of the first of `files` that exists, which needs no diffcheck to load."""
    for name in ("diffcheck", "hypothesis", "pytest"):
        try:
            importlib.import_module(name)
        except ImportError:
            sys.modules[name] = _stand_in(name)
            sys.modules[f"{name}.strategies"] = sys.modules[name].strategies
    file, parts = located(*files), module.split(".")
    within = file.parent if file.name == "__init__.py" else file.with_suffix("")
    sys.path.append(str(Path.cwd()))
    if len(parts) > 1 and within.parts[-len(parts) :] == tuple(parts):
        sys.path.insert(0, str(within.parents[len(parts) - 1]))
    if len(parts) > 1 and (file.parent / "__init__.py").exists():
        with contextlib.suppress(ModuleNotFoundError):
            return getattr(importlib.import_module(module), attribute)
    sys.path.insert(0, str(file.parent))
    earlier = sys.modules.get(file.stem)
    if getattr(earlier, "__file__", None) == str(file) and hasattr(earlier, attribute):
        return getattr(earlier, attribute)
    loaded = sys.modules[file.stem] = types.ModuleType(file.stem)
    loaded.__file__ = str(file)

    def check(*args: Any, **kwargs: Any) -> Any:
        if hasattr(loaded, attribute):
            raise _Loaded
        return mock.MagicMock()

    with mock.patch("diffcheck.check", check), contextlib.suppress(_Loaded):
        exec(compile(file.read_bytes(), str(file), "exec"), vars(loaded))
    return getattr(loaded, attribute)


def unpickled(key: str, files: dict[str, list[str]]) -> Any:
    """An object from the .npz. The user's own classes and functions are loaded from `files`."""

    class Loading(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module not in files:
                return super().find_class(module, name)
            first, *rest = name.split(".")
            return functools.reduce(getattr, rest, load(module, first, *files[module]))

    return Loading(io.BytesIO(stored(key, "uint8").tobytes())).load()


def compare(
    expected: list[Expected], outputs: list[np.ndarray], any_choice: list[list[Expected]]
) -> str | None:
    try:
        outputs = as_held(expected, outputs)
    except ValueError as error:
        return str(error)
    problem = _first_difference(expected, outputs)
    if not (problem and any_choice):
        return problem
    triples = zip(expected, any_choice[0], outputs, strict=False)
    shown = [np.array_equal(want.value, got) for want, other, got in triples if other.ranking]
    if shown and all(shown) and len(any_choice) == 1:
        return problem  # the kernel has made the same choice
    problems = [_first_difference(way, outputs) for way in any_choice]
    return problems[0] if all(problems) else None


def _first_difference(expected: list[Expected], outputs: list[np.ndarray]) -> str | None:
    if len(outputs) != len(expected):
        return f"got {len(outputs)} outputs, expected {len(expected)}"
    for want, got in zip(expected, outputs, strict=True):
        if got.shape != want.shape or not same_type(want.dtype, got):
            return f"{want.name} is {got.dtype}{got.shape}, expected {want.dtype}{want.shape}"
        got = got.reshape(-1)[want.excerpt.positions] if want.excerpt else got
        if (wrong := disagreeing(want._replace(bias=None), got)).any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            place = index
            if want.excerpt:
                place = tuple(map(int, np.unravel_index(want.excerpt.positions[index], want.shape)))
            within = f" +- {want.tolerance[index]:.2g}" * (
                0 < float(want.tolerance[index]) < np.inf
            )
            return (
                f"{want.name}{list(place)} is {float(got[index]):.8g}, expected "
                f"{want.value[index]:.8g}{within} ({wrong.sum()} wrong)"
            )
        if bias := bias_of(want, got):
            return bias
    return None


def break_of(
    law: Callable[..., Any], names: list[str], terms: Any, call: Call, got: Any
) -> str | None:
    """Applies one of the operator's laws, whose source is above, as diffcheck does."""
    seen = [for_laws(array, *own) for array, own in zip(got, terms, strict=True)]
    results, slack = zip(*seen, strict=True)
    offered = {
        name: a.astype(float) if "float" in str(getattr(a, "dtype", "")) else a
        for name, a in call.arguments.items()
    }
    offered = dict(zip(names, results, strict=False)) | offered
    offered["result"], offered["slack"] = (
        x if call.several or len(x) > 1 else x[0] for x in (results, slack)
    )
    wanted = law.__code__.co_varnames[: law.__code__.co_argcount]
    with contextlib.suppress(AssertionError), np.errstate(all="ignore"):
        holds = law(**{name: offered[name] for name in wanted if name in offered})
        if holds is None or np.all(holds):
            return None
    return f"the result breaks the law {law.__name__}: {results[0]}"


def recurs(wrong: np.ndarray, got: np.ndarray) -> str | None:
    """Stands in for a law whose source could not be carried here."""
    same = np.array_equal(wrong.astype(float), got.astype(float), equal_nan=True)
    return "the result is still the one that broke a law" if same else None


def run_calls(
    kernel: Callable[..., Any],
    adapter: Any,
    device: str,
    calls: list[Call],
    verdict: Callable[[list[np.ndarray]], str | None],
    repeats: int,
    bitwise: bool,
) -> str | None:
    """What is wrong with the last of `calls`, or None."""
    for call in calls[:-1]:
        perform_tuned(kernel, adapter, device, call)
    seen = set()
    for _ in range(repeats):
        outcome = perform_tuned(kernel, adapter, device, calls[-1])
        if outcome.refusal is not None:
            return f"{_REFUSED} ({outcome.refusal}), so nothing was judged"
        if outcome.fault is not None:
            return f"the kernel {outcome.fault.message}\n{outcome.fault.detail}".strip()
        if problem := verdict(outcome.outputs):
            return problem
        if outcome.returned and (problem := verdict(list(outcome.returned))):
            return f"in what the kernel returns, {problem}"
        seen.add(b"".join(bits(array).tobytes() for array in outcome.outputs))
    return "calls on the same input gave different bits" if bitwise and len(seen) > 1 else None


def main(
    find_kernel: Callable[[], Any],
    reproduce: Callable[[Any], str | None],
    environment: dict[str, str],
    seconds: float,
) -> int:
    """1 while the fault is there, 0 once fixed, 2 if the kernel does not load, 3 if it refuses."""
    if _KEPT not in sys.argv:
        # In a child, so that a crash is a verdict too. Its own verdicts are 100 and up.
        command = [sys.executable, __file__, _KEPT]
        status = subprocess.run(command, env=os.environ | environment, check=False).returncode
        if status not in range(100, 104):
            print(f"FAULT: the kernel's process ended with status {status}")
        return status - 100 if status in range(100, 104) else 1
    try:
        kernel = find_kernel()
    except (Exception, SystemExit) as error:
        print(f"cannot load the kernel: {error!r}", file=sys.stderr)
        return 102

    def give_up() -> None:
        print(f"FAULT: the kernel did not return within {seconds:g} s", flush=True)
        os._exit(101)

    watchdog = threading.Timer(seconds, give_up)
    watchdog.daemon = True
    watchdog.start()
    problem = reproduce(kernel)
    watchdog.cancel()
    if problem and problem.startswith(_REFUSED):
        print(f"NO VERDICT: {problem}")
        return 103
    print(f"FAULT: {problem}" if problem else "The kernel is right on this input.")
    return 101 if problem else 100
