"""The sizes at which a case is treated in another way.

A case's cost is its input elements, or the operator's measure of work if that is more. A domain's
budget is CASE_BUDGET, and more if its smallest case is expensive.
"""

CASE_BUDGET = 2**19  # the cost of an ordinary case at most
CHEAP_COST = 2**16  # up to which one case is tried in hundreds of variations
FAR = 16  # budgets, for a case that the kernel's own code asks for

# Budgets, past either of which a case is large: it is screened, and shrunk by its sizes alone.
LARGE_COST, LARGE_ELEMENTS = 32, 8

MOST_ELEMENTS = 2**27  # of a case that is drawn or saved. Only `at` and an example go further.
MOST_WORK = 64 * MOST_ELEMENTS

SLOW_REPLAY = 2**22  # elements of one array, from which a replay takes seconds
SLOW_LAWS = 2**17  # elements of an output, from which laws are skipped if the tolerance is sharp

CASES_AHEAD = 8  # on which a reference's worker may be ahead of the kernel

CONVINCING = 10  # times the tolerance: an error that nobody takes for rounding
