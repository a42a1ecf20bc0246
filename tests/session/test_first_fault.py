"""A fault is shown before it is explained, and explaining it has a bound."""

from diffcheck.results import NO_CAUSE
from diffcheck.session.gate import Gate, gates
from diffcheck.triage import passes
from tests.kernels import check, wrong_when

KERNEL = wrong_when(lambda x: x.shape[-1] > 5)


def test_it_is_shown_once_and_before_any_explanation(monkeypatch, capsys):
    shown = []
    first = passes.Pass(passes.Stage.EXPLAIN, lambda _: shown.append(capsys.readouterr().err))
    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES[:5], first, *passes.PASSES[5:]))
    monkeypatch.setattr(type(gates[-1]), "show", Gate.show)  # as outside pytest
    report = check("softmax", KERNEL)
    assert not report.passed and "found a fault" in shown[0] and "[1, 6]" in shown[0]
    assert "found a fault" not in "".join([*shown[1:], capsys.readouterr().err])


def test_without_time_to_explain_it_is_a_shrunk_failure_all_the_same():
    (result,) = check("softmax", KERNEL, explain_seconds=1e-9, stop_at_first=True).results
    assert result.status == "failed" and result.failures[0].case.arguments["x"].shape == (1, 6)
    assert result.failures[0].hints == [NO_CAUSE]
    assert any("explain_seconds" in note for note in result.notes)
