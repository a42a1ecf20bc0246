"""Turns a case into the call that a worker makes."""

import zlib

from ..generate.case import Case
from ..generate.packing import packed
from ..model import Executor
from ..oracle.agreement import stored_form
from ..oracle.expectation import Expectation
from ..run.guarded_call import Call


def needs_expectation(executor: Executor) -> bool:
    """Only a kernel that takes `out`, or writes into inputs, needs it to be called."""
    kernel = executor.kernel
    return bool(kernel.takes_out or kernel.inplace or executor.operator.mutates)


def describe_call(executor: Executor, case: Case, expectation: Expectation | None) -> Call:
    declared, operator = executor.kernel, executor.operator
    convention, mutated = operator.convention, operator.mutates
    shaped = expectation.outputs if expectation else ()
    if convention:
        shaped = shaped[: len(convention.results or ())] if declared.takes_out else ()
    outs = [stored_form(expected) for expected in shaped if expected.name not in mutated]
    arguments = dict(case.arguments)
    for name, form in operator.arrays.items():
        arguments[name] = packed(arguments[name], form.storage)
    shared = declared.inplace if case.in_place and not convention else {}
    aliases = {
        position: name
        for position, name in shared.items()
        if position < len(outs) and outs[position] == (arguments[name].shape, arguments[name].dtype)
    }
    takes_out = declared.takes_out and bool(outs or not mutated)
    may_store = declared.inplace and declared.adapter.has_views and not takes_out
    stores = [declared.inplace.get(position) for position in range(len(outs)) if may_store]
    in_place = aliases if declared.takes_out and not convention else declared.inplace
    writable = (*in_place.values(), *(convention.written if convention else mutated))
    # `out` is always contiguous, and what may be written must not overlap itself.
    layouts = {
        name: layout
        for name, layout in case.layouts.items()
        if name not in aliases.values() and not (name in writable and layout == "broadcast")
    }
    return Call(
        arguments,
        layouts,
        dict(case.config),
        case.poison,
        outs if takes_out else None,
        len(outs) > 1 if convention else bool(expectation and expectation.several),
        aliases,
        writable,
        convention=convention,
        mutated=mutated,
        results=len(outs),
        stores=tuple(stores),
        must_store=declared.must_store,
        tuning={**executor.tuning, **case.tuning},
        # So that a fault repeats, and each shape still gets draws of its own.
        seed=zlib.crc32(repr(case.shapes).encode()) if operator.randomness else None,
    )
