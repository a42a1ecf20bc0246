"""What the parts of a search say to each other: problems, steps, verdicts and events."""

from .executor import Executor, Prefetch, TimeIsUp, Watch
from .problem import Problem
from .step import AtSizes, Step
from .verdict import Verdict

__all__ = ["AtSizes", "Executor", "Prefetch", "Problem", "Step", "TimeIsUp", "Verdict", "Watch"]
