"""Decides whether a run's references can judge it, and replays those that have to."""

from collections.abc import Collection

from ..faults import Fault
from ..vary.variation import Trial
from . import judge
from .comparisons import Comparison
from .facts import Basis
from .graph import Origin, ancestors
from .positions import make_a_mask
from .precision import Precision

_REPLAYED_STEPS, _REPLAYED_ELEMENTS = 300, 2**21  # that cost as much as a small case

Mismatches = list[tuple[Comparison, Fault]]


def require_shared_weights(comparisons: Collection[Comparison]) -> None:
    """One side may count on the constant that the other's weights start as."""
    judged = [each for each in comparisons if each.basis is not Basis.ASSERTION]
    kernels = ancestors(each.kernel.node for each in judged)
    references = ancestors(each.reference.node for each in judged)
    # A weight's gradient need not depend on the weight, so only forward results count alone.
    forward = (c for c in judged if not any(n.step and n.step.in_backward for n in c.references))
    unshared = (kernels ^ references).union(*(each.kernels for each in forward))
    if any(node.origin is Origin.REWEIGHTED for node in unshared):
        raise judge.Unjudged("only one side has those weights or positions")
    if make_a_mask(kernels | references):
        raise judge.Unjudged("the test makes a mask of those positions")


def against_references(
    precisions: dict[Comparison, Precision], is_plain: bool, trial: Trial
) -> Mismatches:
    own = [each for each in precisions if each.basis is Basis.REFERENCE]
    doubtful = [each for each in own if not judge.is_surely_right(each, precisions[each])]
    if not doubtful:
        return []
    # What flows from a NaN is not judged, and a mask in the reference's backward may stop it.
    if any(judge.operands_of(each)[1].isnan().any() for each in own):
        raise judge.Unjudged("the reference gives NaN")
    try:
        replay = judge.Replay(doubtful, [precisions[each] for each in doubtful], is_plain)
    except judge.Unjudged:
        # With no tolerance to be had, the reference counts for as much as a second kernel.
        gross = [(c, judge.gross_difference(c, precisions[c], 0.0)) for c in doubtful if is_plain]
        if not any(fault for _, fault in gross):
            raise
        for each, _ in gross:
            each.is_unreplayed = True
        return [(each, fault) for each, fault in gross if fault]
    trial.work += 1 + replay.steps / _REPLAYED_STEPS + replay.elements / _REPLAYED_ELEMENTS
    pairs = zip(doubtful, replay.faults(), strict=True)
    return [(each, fault) for each, fault in pairs if fault]
