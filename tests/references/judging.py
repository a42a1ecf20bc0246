"""Judges a kernel on one call of its reference, gradients included, without a search."""

import numpy as np

from diffcheck.oracle.agreement import disagreeing
from diffcheck.oracle.contract import default_contract
from diffcheck.references.example import read_example
from diffcheck.references.host import Host
from diffcheck.references.results import ask_on_example, learn_results


def holds(reference, kernel, arguments, sharp=False, grad=None):
    """If `sharp`, each output must also fail when it is 1% off."""
    example = read_example(reference, arguments, grad=grad)
    contract = default_contract(example.dtype)
    host, other = (Host(f, example.framework, "cpu", {}, None) for f in (reference, kernel))
    learn_results(host, example, contract)
    got = ask_on_example(other, example, "plain").outputs
    ask_on_example(host, example, "vet", contract)
    expectation = host.expect(example.convention, example.arguments, contract)()
    expectation.settle(got, False)
    pairs = list(zip(expectation.outputs, got, strict=True))
    if sharp:
        expectation.settle(None, False)
        for want, output in zip(expectation.outputs, got, strict=True):
            caught = disagreeing(want, np.asarray(output * 1.01))[np.abs(output) > 1e-4]
            assert caught.mean() > 0.7, want.name
    return not any(disagreeing(want, output).any() for want, output in pairs)


def study_of(reference, arguments):
    example = read_example(reference, arguments, grad=False)
    host = Host(reference, example.framework, "cpu", {}, None)
    return learn_results(host, example, default_contract(example.dtype))[1]
