"""What run/triton_internals.py assumes of Triton."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from diffcheck.backends import get_backend
from diffcheck.backends.adapter import Adapter
from diffcheck.run.guarded_call import Call
from diffcheck.run.tuned_call import perform_tuned
from tests.tuned_kernels import Eager, launch, never_timed, triton, tuned

Autotuner = triton.runtime.Autotuner


def label(block):
    return f"BLOCK={block}, num_warps=4, num_stages=3"


def fill(x, y, n, BLOCK):
    y.fill_(BLOCK)


def run(kernel, *blocks, n=4):
    call = Call({"x": np.ones(n, "f")}, {}, {}, "nan", None, False, {}, ())
    call = call._replace(tuning={"fill": tuple(map(label, blocks))} if blocks else {})
    outcome = perform_tuned(kernel, Adapter(get_backend("torch")), "cpu", call)
    assert outcome.fault is None, outcome.fault.detail
    return outcome


def block_used(tuner, *blocks, n=4):
    return run(lambda x: launch(tuner, x), *blocks, n=n).outputs[0][0]


def test_the_chosen_config_is_launched_with_its_hook_and_shows_as_the_best():
    seen = []
    configs = [
        triton.Config({"BLOCK": n}, pre_hook=lambda a: seen.append(a["BLOCK"])) for n in (1, 2)
    ]
    tuner = triton.autotune(configs, ["n"], do_bench=never_timed)(Eager(fill))
    outcome = run(lambda x: launch(tuner, x) * tuner.best_config.kwargs["BLOCK"], 2)
    assert (outcome.outputs[0][0], seen) == (4, [2])
    assert not hasattr(tuner, "best_config")
    assert "__getattribute__" not in vars(Autotuner)


def test_a_pruned_config_is_not_launched():
    model = {"perf_model": lambda BLOCK, **_: BLOCK, "top_k": 1}
    assert block_used(tuned(prune_configs_by=model)(fill), 64) == 16


def test_an_open_choice_follows_the_specialisation():
    tuner = tuned(range(16, 64))(fill)
    assert len({block_used(tuner, n=n) for n in (3, 5, 100)}) == 1
    assert len({block_used(tuner, n=n) for n in (1, 3, 16)}) > 1


def test_the_real_tuner_tries_each_config_and_touches_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    seen = []
    hook = lambda arguments, reset_only=False: seen.append(arguments["BLOCK"])  # noqa: E731
    tuner = tuned(pre_hook=hook, cache_results=True)(fill)
    assert block_used(tuner, 32, 16, 64) == 32
    assert set(seen) == {16, 32, 64}
    assert not tuner.cache
    assert not list(tmp_path.iterdir())


def test_another_thread_and_a_launcher_that_was_bound_earlier_are_covered():
    bound = tuned()(fill)[(1,)]

    def kernel(x):
        y = x.clone()
        thread = threading.Thread(target=bound, args=(x, y, 4))
        thread.start()
        thread.join()
        return y

    assert [run(kernel, block).outputs[0][0] for block in (16, 64)] == [16, 64]


def test_a_subclass_keeps_its_own_run():
    class Counting(Autotuner):
        def run(self, *args, **kwargs):
            runs.append(None)
            return super().run(*args, **kwargs)

    runs, plain = [], tuned()(fill)
    tuner = Counting(plain.fn, plain.arg_names, plain.configs, ["n"], None, None)
    assert [block_used(tuner, 64), block_used(tuner, 32, 16), len(runs)] == [64, 32, 2]


def test_a_wrapper_that_remembers_its_launch_reaches_the_tuner_each_time():
    class Remembering(triton.KernelInterface):
        def __init__(self, fn):
            self.fn, self.kernel_cache = fn, ({},)

        def run(self, *args, **kwargs):
            if remembered := self.kernel_cache[0]:
                return fill(*args, **remembered)
            self.fn.run(*args, **kwargs)
            return remembered.update(self.fn.best_config.kwargs)

    wrapper = Remembering(tuned()(fill))
    assert [block_used(wrapper, block) for block in (16, 64)] == [16, 64]


_INTERPRETED = """
import os, numpy as np
from diffcheck.backends import get_backend
from diffcheck.backends.adapter import Adapter
from diffcheck.run.guarded_call import Call
from diffcheck.run.tuned_call import perform_tuned

def kernel(x):
    global tl
    os.environ["TRITON_INTERPRET"] = "1"
    import triton, triton.language as tl

    @triton.autotune([triton.Config({"BLOCK": n}) for n in (1, 2)], key=[])
    @triton.jit
    def fill(y, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK > 1)
        tl.store(y, BLOCK)

    fill[(1,)](y := x.clone())
    return y

call = Call({"x": np.ones(1, "f")}, {}, {}, "nan", None, False, {}, ())
call = call._replace(tuning={"fill": ("BLOCK=1, num_warps=4, num_stages=3",)})
outcome = perform_tuned(kernel, Adapter(get_backend("torch")), "cpu", call)
assert outcome.outputs[0] == 2, outcome.fault
assert len(outcome.launches[0].discarded) == 1
"""


@pytest.mark.slow
def test_triton_may_be_imported_in_the_call_and_a_static_assertion_discards(tmp_path):
    (script := tmp_path / "late.py").write_text(_INTERPRETED)
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
