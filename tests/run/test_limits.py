"""Compiling, tuning and waiting for a core are no hang, and a container's memory is the limit."""

import ctypes
import fcntl
import operator
import os
import subprocess
import threading
import time

import pytest

from diffcheck.backends import get_backend
from diffcheck.backends.adapter import Adapter
from diffcheck.run import limits, transport
from diffcheck.run.hangs import Signs, Stopwatch, signs_of
from diffcheck.run.memory import Memory, host_memory
from diffcheck.run.runner import WorkerRunner
from diffcheck.run.worker import Request
from tests.kernels import check, softmax

SITE = "/env/lib/python3.12/site-packages"
TUNER = f"{SITE}/triton/runtime/autotuner.py:_bench"


def stack(*frames, line=1):
    places = (frame.split(":") for frame in frames)
    return "\n".join(f'  File "{file}", line {line} in {name}' for file, name in places)


def seconds_until_stopped(stacks_at, signs_at=lambda second: Signs(), limit=5):
    stopwatch = Stopwatch()
    for second in range(1, 10_000):
        stopwatch.advance(1, signs_at(second))
        stopwatch.look(stacks_at(second), signs_at(second))
        if stopwatch.counted >= limit:
            return second
    return None


@pytest.mark.parametrize(
    ("frame", "seconds"),
    [
        (f"{SITE}/triton/runtime/jit.py:_do_compile", 604),
        ("/src/triton/python/triton/compiler/code_generator.py:visit_For", 604),
        (f"{SITE}/torch/_inductor/scheduler.py:fuse_nodes", 604),
        (f"{SITE}/jax/_src/compiler.py:backend_compile_and_load", 604),
        (f"{SITE}/filelock/_api.py:acquire", 604),
        ("/home/me/kernel.py:build_for", 124),
        (f"{SITE}/triton/runtime/autotuner.py:run", 5),
        (f"{SITE}/torch/_dynamo/eval_frame.py:compile_wrapper", 5),
        (f"{SITE}/torch/_inductor/output_code.py:__call__", 5),
        (f"{SITE}/torch/_inductor/compile_worker/subproc_pool.py:_read_thread", 5),
        ("/home/me/compiler/kernel.py:forward", 5),
    ],
)
def test_what_any_thread_is_doing_decides_how_long_a_call_may_take(frame, seconds):
    threads = [stack("/home/me/kernel.py:backward"), stack(frame)]
    assert seconds_until_stopped(lambda _: threads) == seconds


def test_a_call_has_its_whole_limit_after_compiling():
    compiling = [stack(f"{SITE}/triton/compiler/compiler.py:compile")]
    assert seconds_until_stopped(lambda second: compiling if second <= 4 else []) == 9


def test_a_tuner_runs_on_while_it_moves():
    assert seconds_until_stopped(lambda second: [stack(TUNER, line=second % 2)]) == 604
    assert seconds_until_stopped(lambda _: [stack(TUNER)]) == 65


def test_waiting_for_a_core_does_not_count():
    def with_a_share(share):
        signs = lambda second: Signs(processor_seconds=second * share, is_ready=True)  # noqa: E731
        return seconds_until_stopped(lambda _: [], signs)

    assert [with_a_share(share) for share in (4, 1, 1 / 16)] == [6, 6, 81]
    assert 250 <= with_a_share(0) <= 251


def test_a_busy_compiler_process_is_no_hang():
    assert seconds_until_stopped(lambda _: [], lambda _: Signs(busy_children=("ptxas",))) == 604


@pytest.mark.skipif(not os.access("/proc/locks", os.R_OK), reason="needs Linux's /proc")
def test_busy_children_and_waits_for_a_lock_are_seen(tmp_path):
    with (tmp_path / "lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        waiting = subprocess.Popen(["flock", held.name, "true"])
        with subprocess.Popen(["yes"], stdout=subprocess.DEVNULL) as spinning:
            looks = ((signs_of(waiting.pid), signs_of(os.getpid())) for _ in range(5000))
            seen = any(one.awaits_a_lock and "yes" in own.busy_children for one, own in looks)
            spinning.kill()
    assert waiting.wait() == 0 and seen


def where_it_hangs(function):
    adapter = Adapter(get_backend("numpy"))
    runner = WorkerRunner(transport.pack(function, None), adapter, "cpu", [], {})
    try:
        runner.submit(Request(operator.call, (False,)), 120, 0)()
        fault = runner.submit(Request(operator.call, (True,)), 0.2, 0)().fault
    finally:
        runner.stop()
    assert fault.kind == "timeout"
    return fault.detail.splitlines()[0]


def holds_the_gil(hangs):
    while hangs:
        ctypes.PyDLL(None).sleep(1000)


def waits_for_a_thread(hangs):
    if hangs:
        thread = threading.Thread(target=time.sleep, args=[1000])
        thread.start()
        while thread.is_alive():
            time.sleep(1000)


def has_compiled_with_triton(hangs):
    if hangs:
        time.sleep(1000)
    import triton
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def nothing(X):
        pass

    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        triton.compile(
            triton.compiler.ASTSource(nothing, {"X": "*fp32"}), GPUTarget("cuda", 90, 32)
        )


@pytest.mark.parametrize("function", [holds_the_gil, waits_for_a_thread, has_compiled_with_triton])
def test_a_hang_is_found_with_its_line(function, monkeypatch):
    if function is has_compiled_with_triton:  # LLVM then takes over several signals
        pytest.importorskip("triton")
        monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    assert where_it_hangs(function).endswith(function.__name__)


MIB = 2**20
V2 = {
    "proc/self/cgroup": "0::/pod/job\n",
    "sys/fs/cgroup/pod/job/memory.max": "max\n",
    "sys/fs/cgroup/pod/memory.max": f"{100 * MIB}\n",
    "sys/fs/cgroup/pod/memory.current": f"{90 * MIB}\n",
    "sys/fs/cgroup/pod/memory.stat": f"anon 1\ninactive_file {20 * MIB}\n",
}
V1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{100 * MIB}\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{90 * MIB}\n",
    "sys/fs/cgroup/memory/memory.stat": f"total_inactive_file {20 * MIB}\n",
}


@pytest.mark.parametrize("files", [V1, V2], ids=["v1", "v2"])
def test_a_containers_limit_and_usage_count(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host_memory(tmp_path) == (100 * MIB, 30 * MIB)


def test_a_worker_is_stopped_before_the_container_runs_out(monkeypatch):
    monkeypatch.setattr(limits, "host_memory", lambda: Memory(1000 * MIB, 300 * MIB))
    assert limits.takes_too_much(900 * MIB, 0) and not limits.takes_too_much(500 * MIB, 0)
    monkeypatch.setattr(limits, "host_memory", lambda: Memory(1000 * MIB, 10 * MIB))
    assert limits.takes_too_much(500 * MIB, 0) and not limits.takes_too_much(100 * MIB, 0)


def test_shrinking_hurries_only_a_kernel_that_has_hung():
    pace = limits.AdaptiveTimeout(None)
    pace.record(100, 0.001, cold=False)
    assert pace.limit(100, cold=False, provisional=True) == limits.WARM_SECONDS
    pace.has_hung = True
    assert pace.limit(100, cold=False, provisional=True) == limits.SHRINKING_SECONDS


def test_a_check_leaves_its_callers_malloc_settings_alone(monkeypatch):
    calls = []
    monkeypatch.setattr(ctypes.CDLL, "mallopt", lambda *args: calls.append(args), raising=False)
    assert check("softmax", softmax, examples=5).passed
    assert calls == []
