"""Requests that are sent ahead get their own answers, whatever becomes of the worker."""

import os

import pytest

from diffcheck.backends import get_backend
from diffcheck.backends.adapter import Adapter
from diffcheck.faults import Kind
from diffcheck.run.pipeline import Pipeline
from diffcheck.run.starting import started
from diffcheck.run.worker import Request


def applied(function, argument):
    return os.abort() if argument is None else function(argument)


@pytest.fixture
def ask():
    runner = started(bytes, None, Adapter(get_backend("numpy")), "cpu", [], {})
    pipeline = Pipeline(runner, lambda answer: False)
    yield lambda argument: pipeline.submit(Request(applied, (argument,)), 60, 0)
    runner.stop()


def test_large_answers_may_be_taken_in_any_order_or_never(ask):
    answers = [ask(bytes(2**21 + n)) for n in range(6)]
    assert [len(answers[n]()) - 2**21 for n in (4, 0, 5, 2)] == [4, 0, 5, 2]


def test_a_crash_is_the_answer_to_its_own_request_alone(ask):
    before, fatal, after = ask(1), ask(None), ask(3)
    assert (after(), before()) == (bytes(3), bytes(1))
    assert fatal().fault.kind == Kind.CRASH
