"""A graph must not replay the random draws that it was captured with."""

import dataclasses

from ..faults import Fault, Kind
from ..generate.case import Case
from ..model import Executor, Verdict
from ..model.property import held
from ..model.verdict import Demonstration
from ..oracle.contract import Contract
from ..oracle.frequencies import NotAllAlike
from ..run.graph_replay import InGraph
from ..run.guarded_call import Call
from ..run.series import Series

_REPLAYS = 32  # of which a correct kernel's are not all alike, if the reference's all differ
_HINT = (
    "the seed or the offset is a number that Python passed at capture. Read it from a tensor that "
    "the graph advances, as torch's own generator does"
)


def frozen_draws(
    executor: Executor, case: Case, contract: Contract, capture: Call
) -> Verdict | None:
    """`capture` has been made. A seed that is an argument stays, in a graph as in a plain call."""
    known = executor.operator.randomness
    if not known or known.seeds or executor.domain.cost(case.sizes) > executor.domain.budget:
        return None
    calls, outputs = [capture], []
    for _ in range(_REPLAYS):
        call, outcome = executor.call(case, driver=InGraph(captures=False), seed=None)
        calls.append(call)
        outputs.append(outcome.outputs)
        if not (outcome.has_only_outputs and NotAllAlike(len(outputs)).problem(outputs)):
            return None
    drawn = executor.problem.oracle.series(case, 0, Series(_REPLAYS, ()))()
    if len({b"".join(x[turn].tobytes() for x in drawn) for turn in range(_REPLAYS)}) < _REPLAYS:
        return None
    judge = NotAllAlike(_REPLAYS)
    fault = Fault(Kind.CUDA_GRAPH, str(judge.problem(outputs)), "draws")
    shown = Demonstration(calls, judge)
    return dataclasses.replace(
        held(case, contract), fault=fault, demonstration=shown, hints=(_HINT,)
    )
