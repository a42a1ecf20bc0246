"""Fixtures of each scope. Each process logs what it sets up, calls and tears down."""

import os
from pathlib import Path

import pytest
import torch
from library import row_sum


def log(*words):
    with Path(__file__).with_name(f"{os.getpid()}.log").open("a") as file:
        print(*words, file=file)


def logged(scope):
    @pytest.fixture(scope=scope, name=f"of_{scope}")
    def fixture():
        log("up", scope)
        yield
        log("down", scope)

    return fixture


a, b, c, d = map(logged, ["session", "module", "class", "function"])
pytestmark = pytest.mark.usefixtures("of_session", "of_module", "of_class", "of_function")


def check(name, n):
    log("call", name)
    x = torch.randn(3, n)
    torch.testing.assert_close(row_sum(x, False), x.sum(-1))


class TestFirst:
    @pytest.mark.parametrize("n", [32, 64])
    def test_searched(self, n):
        check("first", n)

    @pytest.mark.parametrize("n", [1, 2])
    def test_not_searched(self, n):
        log("call", "first")


class TestSecond:
    def test_not_searched(self):
        log("call", "second")

    @pytest.mark.parametrize("n", [32, 64])
    def test_searched(self, n):
        check("second", n)
