"""What has to hold across several calls. A search tests each of PROPERTIES that applies."""

from ..model.property import Property
from .accuracy import AsAccurate
from .batches import BatchInvariant
from .distribution import SameDistribution
from .graphs import ReplaysInAGraph
from .operators import RegisteredRightly

PROPERTIES: tuple[type[Property], ...] = (
    SameDistribution,
    RegisteredRightly,
    BatchInvariant,
    ReplaysInAGraph,
    AsAccurate,
)
