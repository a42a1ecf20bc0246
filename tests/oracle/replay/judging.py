"""Judges a kernel on one call of its reference, gradients included, without a search."""

import numpy as np

from diffcheck.infer.example import read_example
from diffcheck.infer.reference_worker import ReferenceWorker
from diffcheck.infer.results import ask_on_example, learn_results
from diffcheck.oracle.agreement import disagreeing
from diffcheck.oracle.contract import default_contract


def holds(reference, kernel, arguments, sharp=False, grad=None):
    """If `sharp`, each output must also fail when it is 1% off."""
    example = read_example(reference, arguments, grad=grad)
    contract = default_contract(example.dtype)
    worker, other = (
        ReferenceWorker(f, example.framework, "cpu", {}, None) for f in (reference, kernel)
    )
    learn_results(worker, example, contract)
    got = ask_on_example(other, example, "plain").outputs
    ask_on_example(worker, example, "vet", contract)
    expectation = worker.expect(example.convention, example.arguments, contract)()
    expectation.settle(got, False)
    pairs = list(zip(expectation.outputs, got, strict=True))
    if sharp:
        expectation.settle(None, False)
        for want, output in zip(expectation.outputs, got, strict=True):
            caught = disagreeing(want, np.asarray(output * 1.01))[np.abs(output) > 1e-4]
            assert caught.mean() > 0.7, want.name
    return not any(disagreeing(want, output).any() for want, output in pairs)


def tolerances(reference, arguments):
    """After all samples."""
    example = read_example(reference, arguments, grad=None)
    contract = default_contract(example.dtype)
    worker = ReferenceWorker(reference, example.framework, "cpu", {}, None)
    learn_results(worker, example, contract)
    expectation = worker.expect(example.convention, example.arguments, contract)()
    expectation.settle(None, False)
    return [output.tolerance for output in expectation.outputs]


def study_of(reference, arguments):
    example = read_example(reference, arguments, grad=False)
    worker = ReferenceWorker(reference, example.framework, "cpu", {}, None)
    return learn_results(worker, example, default_contract(example.dtype))[1]
