"""An expectation is plain data: judging neither changes it nor depends on what came before."""

import pickle

import numpy as np
import pytest

from diffcheck.generate.case import Case
from diffcheck.model.problem import oracle_for
from diffcheck.oracle.contract import Contract
from tests.fakes import operator_of


def running_sum(x):
    return np.cumsum(x, axis=-1)


def order(x):
    return np.argsort(x, axis=-1, kind="stable")


class Subject:
    """`results` are a right one, one that calls for a second look, and a wrong one."""

    def __init__(self, spec, x, results, **contract):
        self.operator = operator_of(spec)
        self.case = Case(spec.__name__, "float32", dict(zip("mn", x.shape, strict=True)), {"x": x})
        self.contract = Contract("float32", "float32", **contract)
        self.results = dict(zip(("right", "near", "wrong"), results, strict=True))

    def fresh(self):
        oracle = oracle_for(self.operator)
        return oracle, oracle.expect(self.case, self.contract)


def summed(**contract):
    x = np.random.default_rng(0).standard_normal((3, 24)).astype(np.float32)
    right = running_sum(x.astype(np.float64)).astype(np.float32)
    return Subject(running_sum, x, [right, right + np.float32(2e-6), right + 1], **contract)


def tied():
    x = np.array([[1, 1, 0, 2]], np.float32)
    results = [np.array([row]) for row in ([2, 0, 1, 3], [2, 1, 0, 3], [3, 1, 0, 2])]
    return Subject(order, x, results)


SUBJECTS = {
    "bound": summed,
    "replay": lambda: summed(allow=frozenset({"reformulated"})),
    "by output": lambda: summed(scoped=(("out", frozenset({"reformulated"})),)),
    "ties": tied,
}


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return SUBJECTS[request.param]()


def contents(expectation):
    """A copy of all that it holds, to compare."""

    def plain(value):
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, (tuple, list)):
            return [plain(each) for each in value]
        return sorted(value) if isinstance(value, set) else repr(value)

    arithmetic = {name: plain(value) for name, value in vars(expectation.arithmetic).items()}
    arguments = list(expectation.case.arguments.values())
    return plain([expectation.outputs, arguments, expectation.is_refined]), arithmetic


def told(judgement):
    fault = judgement.fault
    return fault and (fault.kind, fault.message, fault.ratio), contents(judgement.expectation)


def test_judging_leaves_an_expectation_as_it_was(subject):
    oracle, expectation = subject.fresh()
    before = contents(expectation)
    for name in ("wrong", "near", "right"):
        fault = oracle.judge(expectation, [subject.results[name]]).fault
        assert name == "near" or (fault is None) == (name == "right")
        oracle.standalone(expectation, [subject.results[name]])
        assert contents(expectation) == before


def test_further_samples_go_into_a_new_expectation_that_stays_as_it_is_too():
    subject = SUBJECTS["replay"]()
    (oracle, first), wrong = subject.fresh(), [subject.results["wrong"]]
    before = contents(first)
    second = oracle.judge(first, wrong, provisional=True).expectation
    between = contents(second)
    third = oracle.judge(second, wrong).expectation
    assert (first.is_refined, second.is_refined, third.is_refined) == (False, True, True)
    assert not np.array_equal(first.outputs[0].tolerance, third.outputs[0].tolerance)
    assert (contents(first), contents(second)) == (before, between)


def test_a_tie_that_one_result_breaks_its_own_way_is_noted_only_in_its_judgement():
    subject = tied()
    oracle, expectation = subject.fresh()
    fault, judged_by, _ = oracle.judge(expectation, [subject.results["near"]])
    assert fault is None
    assert judged_by.arithmetic.broke_a_tie and not expectation.arithmetic.broke_a_tie


def test_a_pickled_expectation_gives_the_same_judgement_in_another_oracle(subject):
    for result in subject.results.values():
        oracle, expectation = subject.fresh()
        sent = pickle.loads(pickle.dumps(expectation))
        there = oracle_for(subject.operator).judge(sent, [result])
        assert told(there) == told(oracle.judge(expectation, [result]))


def test_a_judgement_does_not_depend_on_what_was_judged_before_it(subject):
    alone = {}
    for name, result in subject.results.items():
        oracle, expectation = subject.fresh()
        alone[name] = told(oracle.judge(expectation, [result]))
    oracle, expectation = subject.fresh()
    for name in ("wrong", "near", "right", "near", "wrong", "wrong"):
        assert told(oracle.judge(expectation, [subject.results[name]])) == alone[name]


def test_a_refined_expectation_gives_the_same_judgement_each_time(subject):
    for first in ("near", "wrong"):
        for result in subject.results.values():
            oracle, expectation = subject.fresh()
            refined = oracle.judge(expectation, [subject.results[first]], True).expectation
            assert told(oracle.judge(refined, [result])) == told(oracle.judge(refined, [result]))
