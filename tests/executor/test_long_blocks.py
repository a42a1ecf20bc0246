"""More warps save time, and decide no failure. The launches are those of a stand-in."""

import contextlib

import pytest

from diffcheck.executor.long_blocks import LongBlocks
from diffcheck.model.events import Note
from diffcheck.run.guarded_call import Call, Outcome
from diffcheck.run.tuned_call import Launcher
from tests.fakes import WRONG, case_at, fake_executor, of_type


def row(x, n, BLOCK):
    return tl.arange(0, BLOCK) < n  # noqa: F821


row.arg_names = ["x", "n", "BLOCK"]


class Calls:
    """Of a kernel whose block is as long as its row, and that fails with the `failing` warps."""

    def __init__(self, failing=()):
        self.events, self.warps, self._blocks = [], [], LongBlocks(True)
        self.executor = fake_executor(
            lambda: self.warps[-1] in failing and WRONG, self.events.append
        )

    def __call__(self, block, **options):
        case = case_at(1, 2)
        case.sizes["n"] = block

        def run():
            launcher = Launcher(contextlib.ExitStack(), {}, False)
            launcher.more_warps_past = limit = self._blocks.limit(self.executor, case)
            launcher.plain(row, self._launch, (None, 5, block), options)
            seen = {name: vars(launcher)[name] for name in ("longest_block", "has_more_warps")}
            call = Call({}, {}, {}, "nan", None, False, {}, (), more_warps_past=limit)
            self._blocks.note(case, call, Outcome([], **seen))
            return self.executor.run(case_at())

        return self._blocks.confirmed(self.executor, run)

    def _launch(self, *_, num_warps=4):
        self.warps.append(num_warps)


def test_only_a_long_block_on_few_warps_gets_more():
    calls = Calls()
    assert all(calls(block).passed for block in (512, 8192, 16384, 65536))
    calls(65536, num_warps=16)
    assert calls.warps == [4, 4, 16, 32, 16]
    assert "more than 8,192 elements" in of_type(calls.events, Note)[0].text


def test_the_users_own_sizes_and_their_blocks_are_launched_as_written():
    calls = Calls()
    calls(32768), calls(16384), calls(32768), calls(65536)
    calls.executor.required.append({"m": 1, "n": 65536})
    calls(65536)
    assert calls.warps == [4, 4, 4, 32, 4]


@pytest.mark.parametrize(("failing", "passes"), [([32], True), ([32, 4], False)])
def test_what_does_not_pass_is_run_again_as_written(failing, passes):
    calls = Calls(failing)
    calls(512)
    assert calls(65536).passed == passes and calls.warps == [4, 32, 4]
