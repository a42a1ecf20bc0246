import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "pasa_float16.py"


def test_plain_float16_attention_overflows_and_pasa_does_not(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert ["100% NaN" in line for line in lines if line.startswith("plain")] == [True, True]
    offset, centred = (float(line.split()[-1]) for line in lines if line.startswith("pasa"))
    # The error that the paper's code has on such q and k.
    assert offset < 3.6e-3
    # The step restores block means with a gain of 63.5, and their rounding errors with them.
    assert centred < 0.1
