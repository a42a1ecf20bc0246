import types

import pytest

from diffcheck.run import cores, gpus

LISTING = """GPU 0: NVIDIA H100 (UUID: GPU-aa-1)
GPU 1: NVIDIA H100 (UUID: GPU-bb-2)
  MIG 3g.40gb     Device  0: (UUID: MIG-cc-3)
  MIG 3g.40gb     Device  1: (UUID: MIG-dd-4)
"""


@pytest.fixture
def three(monkeypatch):
    monkeypatch.delenv(gpus.VISIBLE, raising=False)
    monkeypatch.setattr(gpus, "has_gpu", lambda: True)
    monkeypatch.setattr(gpus, "_listed", gpus._listed.__wrapped__)
    listed = types.SimpleNamespace(stdout=LISTING)
    monkeypatch.setattr(gpus.subprocess, "run", lambda *_, **__: listed)


def test_processes_take_cards_and_their_parts_in_turn(three):
    taken = [gpus.variables_for(slot)[gpus.VISIBLE] for slot in range(4)]
    assert taken == ["GPU-aa-1", "MIG-cc-3", "MIG-dd-4", "GPU-aa-1"]
    assert gpus.variables_for(1, "cuda:0") == {}


def test_only_those_are_taken_that_the_user_has_left_visible(three, monkeypatch):
    monkeypatch.setenv(gpus.VISIBLE, "5, 2")
    assert [gpus.variables_for(slot)[gpus.VISIBLE] for slot in range(3)] == ["5", "2", "5"]
    monkeypatch.setenv(gpus.VISIBLE, "5")
    assert gpus.variables_for(1) == {}


def test_more_cards_take_more_audits_at_once(three, monkeypatch):
    monkeypatch.setattr(cores, "all_cores", lambda: 1000)
    several = cores.audits_at_once()
    monkeypatch.setenv(gpus.VISIBLE, "0")
    assert several == 3 * cores.audits_at_once()
