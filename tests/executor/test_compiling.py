"""How many processes compile ahead for a kernel."""

import pytest

from diffcheck.executor import compiling
from diffcheck.run import cores
from diffcheck.run.guarded_call import Outcome
from diffcheck.run.tuned_call import Launch


@pytest.mark.parametrize(
    ("count", "checks", "plain", "autotuned"),
    [(16, 1, 14, 14), (16, 4, 3, 3), (16, 16, 0, 4), (16, 17, 0, 0), (2, 1, 0, 0)],
)
def test_only_an_autotuned_kernel_borrows_cores(count, checks, plain, autotuned, monkeypatch):
    monkeypatch.setenv(cores.SHARING, str(checks))
    for module in (cores, compiling):
        monkeypatch.setattr(module, "all_cores", lambda: count)
    tuned = Outcome([], launches=(Launch("kernel", "a", ("a", "b")),))
    assert [compiling._compilers(each) for each in (Outcome([]), tuned)] == [plain, autotuned]
