"""Builders, references and kernels that these tests share."""

import numpy as np

import diffcheck


def matrix(n=3, d=8):
    return np.random.randn(n, d).astype(np.float32)


def row_sums(x):
    return x.sum(-1)


def first_tile(x):
    """It is wrong from 21 columns on."""
    return x[:, :20].sum(-1)


def check(reference, kernel, build, **options):
    """In this process and briefly. Shrinking ends by itself, long before its time is up."""
    usual = {"examples": 25, "state_dir": None, "in_process": True, "shrink_seconds": 600}
    return diffcheck.check(reference, kernel, build=build, **usual | {"seed": 0} | options)


def passed(reference, kernel, build, **options):
    report = check(reference, kernel, build, **options)
    assert report.passed, str(report)
    return report.results[0]


def failure(reference, kernel, build, **options):
    report = check(reference, kernel, build, **{"examples": 200, "stop_at_first": True} | options)
    assert report.failures, str(report)
    assert report.failures[0].minimal
    return report.failures[0]


def least(reference, kernel, build, **options):
    """The shrunk parameters."""
    found = failure(reference, kernel, build, **options).parameters
    return {name: eval(text) for name, text in found.items()}
