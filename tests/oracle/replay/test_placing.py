"""Which recordings may be replayed on another device, and that a busy one changes nothing."""

import numpy as np
import pytest

from diffcheck.infer.example import read_example

torch = pytest.importorskip("torch", reason="needs torch")

from diffcheck.oracle.replay.aten import TorchFrontEnd  # noqa: E402
from diffcheck.oracle.replay.aten_arrays import TorchArrays  # noqa: E402
from tests.oracle.replay.judging import tolerances  # noqa: E402


@pytest.mark.parametrize(
    ("reference", "anywhere"),
    [
        (lambda x: (x @ x.T).masked_fill(torch.arange(3) > 1, 0).softmax(-1), True),
        (lambda x: x.max(-1).values, True),
        (lambda x: x.topk(2).values, False),
        (lambda x: x.to(torch.int8), False),
        (lambda x: torch.fft.rfft(x).real, False),
    ],
)
def test_only_steps_that_mean_the_same_everywhere(reference, anywhere):
    example = read_example(reference, (torch.ones(3, 4),), False)
    arguments = {"x": np.ones((3, 4), np.float32)}
    tape = TorchFrontEnd(reference, "cpu").record(example.convention, arguments)
    assert tape.runs_anywhere == anywhere


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("scale", [1, 200])
def test_a_replay_without_shortcuts_gives_the_same_tolerances(monkeypatch, dtype, scale):
    def reference(x, w):
        return (x @ w.T).T.softmax(0).tanh().cumsum(-1), x.exp().mean(-1)

    values = np.random.default_rng(0).normal(size=(2, 5, 40)) * scale
    example = tuple(torch.tensor(x.astype(dtype), requires_grad=True) for x in values)
    usual = tolerances(reference, example)
    monkeypatch.setattr(TorchArrays, "is_known_below", lambda *_: False)
    np.testing.assert_equal(tolerances(reference, example), usual)
