"""A first look at a solution, in a worker: whether it loads, and what a call shows."""

import contextlib
import copy
import dataclasses
import functools
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ..backends import get_backend
from ..backends.adapter import Adapter
from ..backends.convention import Misfit, leaves, rebuilt
from ..errors import DiffcheckError, describe, users_line
from ..faults import Kind
from ..infer.reference_worker import preloaded
from ..run import transport
from ..run.files import files_read
from ..run.guarded_call import Outcome, failed
from ..run.limits import COLD_SECONDS
from ..run.pool import Role, current_pool
from ..run.runner import WorkerRunner
from ..run.tuned_call import choosing_configs
from ..run.worker import Request
from .copies import CopyTest
from .dependencies import users_module_files
from .gpu_code import is_for_want_of_a_gpu, lacks_cuda_toolkit
from .problem import Setup
from .solutions.function import FunctionSolution
from .solutions.launches import profiled
from .solutions.module import MODEL_NAMES, ModuleSolution
from .solutions.solution import Solution, same_bits
from .weights import Weights, has_cached_globals, shared_weights

_NEAR = 0.05  # of the largest result; it only tells whether two models have the same weights
_NO_KERNELS = ("torch", "math", "builtins", *sys.stdlib_module_names)
# Python's profiler is not told of calls through these, so on a CPU nothing is known of a kernel.
_FOREIGN_CALLS = re.compile(
    rb"ctypes|cffi|numba|tvm.ffi|nanobind|[Cc]ython|pyximport|torch\.ops\.(?!aten)|torch\.compile"
)
_ERROR_LINE = re.compile(r"\berror\b(?! building)", re.IGNORECASE)


class NotLoaded(DiffcheckError):
    """A solution's file, its build or its constructor has failed."""

    wants_a_gpu = False


@dataclasses.dataclass
class Seen:
    weights: Weights = dataclasses.field(default_factory=lambda: Weights({}, []))
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)  # to the solution's fields
    raised: str | None = None
    wants_a_gpu: bool = False  # that is why it raised
    agrees: bool = False  # its result is anywhere near the reference's
    has_own_kernel: bool | None = None
    has_new_model: bool = True
    sources: list[Path] = dataclasses.field(default_factory=list)  # its own Python files
    is_stale: bool = False  # other values gave it the same result, and the reference another
    # So that its worker can load it anew. Its one file is run again, which a helper would not be.
    leaves_nothing: bool = False

    def is_better_than(self, other: "Seen") -> bool:
        return (self.agrees, not self.raised) > (other.agrees, not other.raised)


def inspected(solution: Solution, setup: Setup, seconds: float, variables: dict[str, str]) -> Seen:
    """Raises NotLoaded, or Unavailable if the device is missing."""
    # The search will meet a crash too, but without its weights any solution would be wrong.
    for calls in (True, False):
        if isinstance(seen := _in_a_worker(solution, setup, seconds, calls, variables), Seen):
            return seen
    raise NotLoaded(f"its weights cannot be paired with the reference's: it {seen.fault.message}")


def _in_a_worker(
    solution: Solution, setup: Setup, seconds: float, calls: bool, variables: dict[str, str]
) -> Any:
    """What was seen, or else an Outcome."""
    adapter = Adapter(get_backend("torch"))
    packed = transport.Packed(pickled=transport.by_value([]))  # for what it will load
    variables = adapter.environment(solution.device, "float32") | variables
    worker = WorkerRunner(packed, adapter, solution.device, preloaded("torch"), variables)
    if pool := current_pool.get():
        worker = pool.like(worker, Role.KERNEL, identity=object())
    seen = None
    try:
        loading = Request(_load, (type(solution), solution.fields()))
        if failure := worker.submit(loading, seconds, 0)():
            raise _not_loaded(solution, failure, worker)
        limit = max(seconds, COLD_SECONDS * setup.bytes / 2**26)
        seen = worker.submit(Request(_observe, (setup, calls)), limit, setup.bytes)()
        return seen
    finally:
        (worker.release if isinstance(seen, Seen) and seen.leaves_nothing else worker.stop)()


def _load(
    held: list[Solution], kind: type[Solution], fields: dict[str, Any]
) -> tuple[str, bool] | None:
    """Returns why it failed, if so, and whether that was for want of a GPU."""
    try:
        held.append(kind(**fields).loaded())
    except BaseException as error:
        return _briefly(error), is_for_want_of_a_gpu(error)
    return None


def _not_loaded(solution: Solution, failure: Any, worker: WorkerRunner) -> NotLoaded:
    if isinstance(failure, Outcome) and (fault := failure.fault):
        own = [line for line in fault.detail.splitlines() if str(solution.file) in line]
        lines, wants_a_gpu = [f"it {fault.message}", *own[:1]], False
    else:
        # A build that is verbose prints its errors, and leaves them out of its exception.
        printed = worker.printed(2**16)
        lines = [failure[0], *_causes(printed.splitlines())]
        wants_a_gpu = failure[1] or lacks_cuda_toolkit(printed)
    how = "\n  ".join(line.strip() for line in lines)
    error = NotLoaded(f"the solution does not load: {how}")
    error.wants_a_gpu = wants_a_gpu
    return error


def _briefly(error: BaseException) -> str:
    """A failed build tells its commands at length, and somewhere among them its cause."""
    first, *rest = describe(error).strip().splitlines()
    return "\n  ".join([first.partition(": [1/")[0][:300], *_causes(rest)]) + users_line(error)


def _causes(lines: list[str]) -> list[str]:
    return [line.strip()[-300:] for line in lines if _ERROR_LINE.search(line)][:4]


def _observe(held: list[Solution], setup: Setup, calls: bool) -> Seen | Outcome:
    with choosing_configs():  # an autotuner would compile and time them all
        return _observed(held, setup, calls)


def _observed(held: list[Solution], setup: Setup, calls: bool) -> Seen | Outcome:
    solution, before = held[0], _users_files()
    solution.repeated_itself = False
    reference = _reference(setup, solution)
    problems = _users_files() - before
    if isinstance(solution, ModuleSolution):
        untouched = copy.deepcopy(reference)
        seen = _best_call(solution, setup, reference) if calls else Seen()
        seen.has_new_model = MODEL_NAMES[0] in solution.namespace
        try:
            _note_weights(solution, setup, untouched, reference, seen)
        except RuntimeError as error:  # as when it has broken the device
            return failed(Kind.CRASH, f"raised {_briefly(error)}")
    else:
        assert isinstance(solution, FunctionSolution)
        seen = _first_call(solution, setup, reference) if calls else Seen()
        seen.changes |= {"gives_outputs": solution.gives_outputs, "returned": solution.returned}
    seen.sources = sorted((before | _users_files()) - problems - {solution.problem})
    # Not those that the process had from its start, or that torch has generated.
    helpers = {file for file in seen.sources if str(file) in files_read().stamps} - {solution.file}
    seen.leaves_nothing = seen.agrees and not helpers and not solution.has_changed_its_process()
    return seen


def _users_files() -> set[Path]:
    return {Path(file) for file in users_module_files() if file.endswith(".py")}


def _reference(setup: Setup, solution: Solution) -> Any:
    reference = setup.reference(solution)
    return reference.to(solution.device) if isinstance(solution, ModuleSolution) else reference


def _best_call(solution: ModuleSolution, setup: Setup, reference: Any) -> Seen:
    """With its inputs in the first of the types that suits it."""
    best = _first_call(solution, setup, reference)
    if best.agrees:
        return best
    for casts in setup.casts()[1:]:
        usual, solution.casts = solution.casts, casts
        seen = _first_call(solution, setup, _reference(setup, solution))
        if seen.is_better_than(best):
            best, seen.changes["casts"] = seen, casts
        else:
            solution.casts = usual
    return best


def _first_call(solution: Solution, setup: Setup, reference: Any) -> Seen:
    seen = Seen()
    for make in (setup.example, *setup.own_inputs()[:1]):
        try:
            _call(solution, reference, make(), seen)
        except (Exception, SystemExit) as error:
            seen.raised, seen.wants_a_gpu = _briefly(error), is_for_want_of_a_gpu(error)
        else:
            seen.raised, seen.wants_a_gpu = None, False
            break
    return seen


def _note_weights(
    solution: ModuleSolution, setup: Setup, untouched: Any, called: Any, seen: Seen
) -> None:
    """`untouched` and `called` are the reference, before its call and after."""
    model, before = solution.target, dict(untouched.named_buffers())
    updated = {n for n, x in called.named_buffers() if not same_bits([x], [before[n]])}
    seen.changes["restored"] = sorted(updated & dict(model.named_buffers()).keys())
    solution.load_state_dict({name: before[name] for name in seen.changes["restored"]})
    # A second model would share such a cache with the first.
    can_tell = seen.agrees and not has_cached_globals(solution.first_globals, solution.namespace)
    test = CopyTest(solution, lambda: _placed(setup.example(), solution.device))
    seen.weights = shared_weights(
        untouched, model, solution.namespace, seen.agrees, test if can_tell else lambda _: None
    )


def _placed(given: Sequence[Any], device: str, scale: float = 1) -> Any:
    def leaf(_: Any, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        x = x.to(device, copy=True)
        is_float = scale != 1 and x.is_floating_point() and x.element_size() > 1
        return x.flip(list(range(x.ndim))) * scale if is_float else x

    return rebuilt(tuple(given), leaf)


def _call(solution: Solution, reference: Any, given: Sequence[Any], seen: Seen) -> None:
    placed = functools.partial(_placed, given, solution.device)
    with torch.no_grad():
        expected, arguments = reference(*placed()), placed()
        with contextlib.suppress(Misfit):  # the search will tell of it
            seen.agrees = _is_near(solution(*arguments), expected)
        seen.is_stale = bool(solution.repeated_itself) and not _is_near(
            reference(*placed(0.5)), expected
        )
        with contextlib.suppress(Misfit):
            _note_launches(solution, lambda: solution.invoke(arguments), seen)


def _note_launches(solution: Solution, call: Callable[[], Any], seen: Seen) -> None:
    if solution.device.startswith("cuda"):
        _, launches = profiled(call, solution.device)
        seen.has_own_kernel, seen.changes["profiles"] = launches.own, bool(launches.unjoined)
    elif isinstance(solution, FunctionSolution) and solution.binding:
        seen.has_own_kernel = True
    elif not _FOREIGN_CALLS.search(solution.file.read_bytes()):
        seen.has_own_kernel = _leaves_torch(call)


def _is_near(got: Any, expected: Any) -> bool:
    for (_, a), (_, b) in zip(leaves(got), leaves(expected), strict=False):
        if isinstance(b, torch.Tensor) and b.numel():
            if type(a) is not torch.Tensor or a.shape != b.shape:
                return False
            a, b = (x.to(b.device).float().nan_to_num(0, 0, 0) for x in (a, b))
            if (a - b).abs().max() > _NEAR * b.abs().max():
                return False
    return True


def _leaves_torch(call: Callable[[], Any]) -> bool:
    """Whether it calls Triton, or compiled code that is neither torch's nor Python's."""
    packages = set()

    def note(frame: Any, event: str, called: Any) -> None:
        if event == "c_call":
            packages.add(str(called.__module__ or "builtins").partition(".")[0])
        elif event == "call" and "/triton/runtime/" in frame.f_code.co_filename:
            packages.add("triton")

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return bool(packages.difference(_NO_KERNELS))
