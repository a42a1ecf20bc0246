"""Steers launches through Triton's private API. Reproducers carry a copy of this file.

Triton has no public way to choose an autotuner's config, to list those that pruning allows, to see
a launch's arguments, or to compile in another process. tests/run/test_autotuner_control.py,
tests/run/test_compilers.py and tests/adopt/test_triton.py hold what is assumed here.
"""

import collections
import contextlib
import functools
import importlib.machinery
import inspect
import math
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

_AUTOTUNER, _COMPILER = "triton.runtime.autotuner", "triton.compiler.compiler"
_DISCARDED = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")
_TORCHS_COMPILER = ("torch._dynamo.", "torch._inductor.")

_compilers: list[Callable[..., Any]] = []


class Interceptor(Protocol):
    """`run` is what would have launched the kernel, given `args` and `kwargs`."""

    def tuned(self, tuner: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any: ...

    def plain(self, kernel: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any: ...

    def compiled(self, tuner: Any) -> None:
        """torch.compile has read the tuner's configs, to choose among them itself."""


@contextlib.contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Diverts the launches of every thread, with an autotuner and without."""
    with contextlib.ExitStack() as undo:
        if _AUTOTUNER in sys.modules:
            _intercept(undo, interceptor)
        else:  # to import it now would settle TRITON_INTERPRET before the kernel's code could
            finder: Any = _AfterImport(lambda: _intercept(undo, interceptor))
            sys.meta_path.insert(0, finder)
            undo.callback(sys.meta_path.remove, finder)
        yield


class _AfterImport:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = name == _AUTOTUNER and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            del spec.loader.exec_module
            execute(module)
            self._action()

        spec.loader.exec_module = exec_module
        return spec


def _intercept(undo: contextlib.ExitStack, interceptor: Interceptor) -> None:
    module = sys.modules[_AUTOTUNER]
    subscript = module.KernelInterface.__getitem__

    # Subclasses override `run` and libraries patch it, so it is the lookup that is caught.
    def look_up(tuner: Any, name: str) -> Any:
        found = object.__getattribute__(tuner, name)
        if name == "configs":
            reader = sys._getframe(1).f_globals.get("__name__", "")
            if reader.startswith(_TORCHS_COMPILER):
                interceptor.compiled(tuner)
        return (lambda *a, **k: interceptor.tuned(tuner, found, a, k)) if name == "run" else found

    def with_grid(kernel: Any, grid: Any) -> Any:
        def launch(*args: Any, **kwargs: Any) -> Any:
            run = subscript(kernel, grid)
            if module.KernelInterface.__getitem__ is not with_grid:  # it was kept for later
                return run(*args, **kwargs)
            if not any(isinstance(layer, module.Autotuner) for layer in _layers(kernel)):
                return interceptor.plain(kernel, run, args, kwargs)
            # FlagGems' libentry bypasses the autotuner with whatever it launched last time.
            caches = vars(kernel).get("kernel_cache")
            empty: dict[str, Any] = {}
            if type(caches) is tuple:
                empty["kernel_cache"] = tuple({} for _ in caches)
            with _replacing(kernel, **empty):
                return run(*args, **kwargs)

        return launch

    module.Autotuner.__getattribute__ = look_up
    undo.callback(delattr, module.Autotuner, "__getattribute__")
    module.KernelInterface.__getitem__ = with_grid
    undo.callback(setattr, module.KernelInterface, "__getitem__", subscript)


@contextlib.contextmanager
def _replacing(holder: Any, **values: Any) -> Iterator[None]:
    own = vars(holder)
    before = {name: own[name] for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            del own[name]
        own.update(before)


def _layers(kernel: Any) -> list[Any]:
    """The decorators from the outside in, and last the Python function."""
    return [kernel, *_layers(kernel.fn)] if hasattr(kernel, "fn") else [kernel]


def kernel_name(kernel: Any) -> str:
    return str(getattr(_layers(kernel)[-1], "__name__", type(kernel).__name__))


def named_arguments(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    names = next((x.arg_names for x in _layers(kernel) if hasattr(x, "arg_names")), ())
    return dict(zip(names, args, strict=False)) | {n: kwargs[n] for n in names if n in kwargs}


def specialisation(tuner: Any, arguments: Mapping[str, Any]) -> str:
    """Much of what Triton compiles a kernel anew for, in the same text in every process."""
    *_, jitted, function = _layers(tuner)
    generic = getattr(jitted, "do_not_specialize", ())
    annotations, parts = inspect.get_annotations(function), []
    for position, name in enumerate(getattr(tuner, "arg_names", ())):
        value = arguments.get(name)
        if "constexpr" in str(annotations.get(name)) and isinstance(value, (int, float, str)):
            parts.append(repr(value))
        elif type(value) is int and name not in generic and position not in generic:
            parts.append("1" if value == 1 else "16" if value % 16 == 0 else "")
        else:
            parts.append(str(getattr(value, "dtype", type(value).__name__)))
    return ",".join(parts)


def tuning_key(tuner: Any, arguments: Mapping[str, Any]) -> str:
    """The values of the arguments that its `key` names."""
    values = (arguments.get(name) for name in getattr(tuner, "keys", ()))
    return repr([value for value in values if not hasattr(value, "dtype")])


def longest_block(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    """The largest of the arguments at which its source ends a `tl.arange`."""
    names = _ends_of_ranges(source_of(kernel))
    arguments = named_arguments(kernel, args, kwargs) if names else {}
    return max((arguments[n] for n in names if type(arguments.get(n)) is int), default=0)


@functools.lru_cache(maxsize=256)
def _ends_of_ranges(source: str) -> frozenset[str]:
    return frozenset(re.findall(r"arange\(\s*0\s*,\s*(\w+)\s*\)", source))


def source_of(kernel: Any) -> str:
    with contextlib.suppress(OSError, TypeError):
        return _source(_layers(kernel)[-1])
    return ""


_source = functools.lru_cache(maxsize=256)(inspect.getsource)


def ir_of(launched: Any) -> str:
    """Of what a launch returns, which is the compiled kernel. The interpreter has none."""
    return str(getattr(launched, "asm", {}).get("ttir", ""))


@contextlib.contextmanager
def counting_loads(count: Callable[[float], None]) -> Iterator[None]:
    """Calls `count` before each load of the interpreter, and each program that it starts.

    Its argument is how many more such calls the launch will make, judging by its programs so far.
    """
    if (module := sys.modules.get("triton.runtime.interpreter")) is None:
        yield
        return
    builder = module.interpreter_builder
    start, load = builder.set_grid_idx, builder.create_masked_load
    programs = calls = 0

    def started(*position: int) -> None:
        nonlocal programs, calls
        programs, calls = (programs, calls) if any(position) else (0, 0)
        each = calls / max(programs, 4)  # the first program may do more than the others
        count((math.prod(builder.grid_dim) - programs) * max(each, 1))
        programs, calls = programs + 1, calls + 1
        start(*position)

    def loaded(*args: Any, **kwargs: Any) -> Any:
        nonlocal calls
        calls += 1
        count(0)
        return load(*args, **kwargs)

    with _replacing(builder, set_grid_idx=started, create_masked_load=loaded):
        yield


def config_label(config: Any) -> str:
    values = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    if config.num_ctas not in (1, None):
        values["num_ctas"] = config.num_ctas
    if config.maxnreg is not None:
        values["maxnreg"] = config.maxnreg
    # A function's repr has its address.
    return ", ".join(f"{name}={getattr(v, '__name__', v)}" for name, v in values.items())


def forcing_source(labels: Mapping[str, str]) -> list[str]:
    """For a short reproducer: lines under the last of which each kernel runs in that config."""
    return [
        "def launch(tuner, *args, run=triton.runtime.Autotuner.run, **kwargs):"
        "  # in the config that failed",
        f"    wanted = set({dict(labels)!r}.get(tuner.base_fn.__name__, '').split(', '))",
        "    tuner.nargs = dict(zip(tuner.arg_names, args))",
        "    best = min(tuner.prune_configs(kwargs), key=lambda config: len("
        "wanted ^ {f'{k}={v}' for k, v in config.all_kwargs().items()}))",
        "    with mock.patch.object(tuner, 'configs', [best]):",
        "        return run(tuner, *args, **kwargs)",
        "with mock.patch.object(triton.runtime.Autotuner, 'run', launch):",
    ]


def is_discarded(error: BaseException) -> bool:
    """Whether the real autotuner would go on to the next config."""
    if type(error).__name__ == "InterpreterError" and error.__cause__:
        frames = traceback.extract_tb(error.__cause__.__traceback__)
        return bool(frames) and frames[-1].name.endswith("static_assert")
    return type(error).__name__ in _DISCARDED and type(error).__module__.startswith("triton.")


def keep_state(tuner: Any, undo: contextlib.ExitStack) -> None:
    """Has `undo` put the tuner back. Until then, the code that launched it can read it."""
    own = vars(tuner)
    undo.callback(own.update, dict(own))
    undo.callback(own.clear)


def listed_configs(tuner: Any) -> list[Any]:
    return list(tuner.configs)


def allowed_configs(tuner: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    if len(tuner.configs) == 1:
        return list(tuner.configs)
    with _replacing(tuner, nargs=dict(zip(tuner.arg_names, args, strict=False))):
        return list(tuner.prune_configs(kwargs))


def run_config(tuner: Any, launch: Callable[[], Any], config: Any) -> Any:
    """Launches as a tuner does that has chosen `config` at this key before."""
    if isinstance(tuner.cache, dict):
        tuner.cache = collections.defaultdict(lambda: config, {(): config})
    with _replacing(tuner, configs=[config]):
        return launch()


def run_tuning(
    tuner: Any, run: Callable[..., Any], args: Any, kwargs: Any, configs: Sequence[Any]
) -> Any:
    """Launches as at a new key: the tuner tries `configs`, and the first that compiles wins."""
    tried = 0

    def do_bench(call: Callable[[], Any], *_: Any, **__: Any) -> list[float]:
        nonlocal tried
        try:
            call()
            if not tried and len(configs) % 2 == 0:
                call()  # an odd number of launches in all would hide a kernel such as x = -x
        except Exception as error:
            if not is_discarded(error):
                raise
            return [float("inf")] * 3
        tried += 1
        return [float(tried)] * 3

    if not isinstance(tuner.cache, dict):  # FlagGems would store these timings for good
        run = sys.modules[_AUTOTUNER].Autotuner.run.__get__(tuner)
    tuner.cache = {}
    with _replacing(
        tuner, do_bench=do_bench, cache_results=False, prune_configs=lambda _: list(configs)
    ):
        return run(*args, **kwargs)


def winner(tuner: Any) -> Any:
    return tuner.best_config


def zeroed_arguments(tuner: Any) -> tuple[str, ...]:
    return tuple(tuner.reset_to_zero)


def binary_of(launched: Any) -> str:
    """Names the compiled kernel that a launch returns. The interpreter has none."""
    return str(getattr(launched, "hash", ""))


@contextlib.contextmanager
def replacing_the_compiler(compile_: Callable[[Any, Any, Any], Any]) -> Iterator[None]:
    """It gets the source, the target and the options. If it returns None, nothing is launched.

    A kernel keeps the compiler that it had at its first launch, so the stand-in stays for good.
    """
    compiler = importlib.import_module("triton.compiler")
    if compiler.compile is importlib.import_module(_COMPILER).compile:
        vars(compiler)["compile"] = _stand_in_compile
    _compilers.append(compile_)
    try:
        yield
    finally:
        _compilers.pop()


def _stand_in_compile(source: Any, target: Any = None, options: Any = None, **others: Any) -> Any:
    if others or not _compilers:
        return real_compile(source, target, options, **others)
    return _compilers[-1](source, target, options)


def real_compile(source: Any, target: Any, options: Any, **others: Any) -> Any:
    return sys.modules[_COMPILER].compile(source, target=target, options=options, **others)


def name_of_job(source: Any, target: Any, options: Any) -> str:
    """The same in every process."""
    return f"{source.hash()} {sorted((options or {}).items())}"


def build(source: Any, target: Any, options: Any) -> None:
    """Compiles, and builds the launcher as a first launch would. It needs no GPU context."""
    kernel = real_compile(source, target, options)
    sys.modules["triton"].runtime.driver.active.launcher_cls(source, kernel.metadata)


def prepare_triton() -> None:
    """Each process would spend a second on this, before its first launch."""
    importlib.import_module("triton.runtime.cache").triton_key()
    importlib.import_module("triton.experimental.gluon.nvidia.hopper")
