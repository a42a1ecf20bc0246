"""Saves tensors as a user's hook would. diffcheck refuses .pt files before torch 2.10."""

import pytest


def torch_save(contents, path):
    pytest.importorskip("torch", minversion="2.10").save(contents, path)
