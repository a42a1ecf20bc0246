"""Which recordings may be replayed on another device than their own."""

import numpy as np
import pytest

from diffcheck.infer.example import read_example

torch = pytest.importorskip("torch", reason="needs torch")

from diffcheck.oracle.replay.aten import TorchFrontEnd  # noqa: E402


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
