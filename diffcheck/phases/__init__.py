"""Where cases come from. A search runs PHASES in order, and shows each verdict to FOLLOW_UPS."""

from ..engine.search import FollowUp, Phase, When
from . import (
    allowances,
    autotune,
    beyond_example,
    code_edges,
    drawn,
    given,
    holds,
    padding,
    properties,
    required_sizes,
)

PHASES = (
    Phase(required_sizes.require_memory),
    Phase(given.example),
    Phase(autotune.new_configs),
    Phase(given.saved, When.ALWAYS),
    Phase(drawn.drawn),  # it runs `drawn.SOURCES`
    Phase(autotune.last_configs, When.ALWAYS),
    Phase(required_sizes.at_sizes),
    Phase(properties.closing_cases, When.AFTER_A_PASS),
    Phase(padding.dirty_padding, When.AFTER_A_PASS),
    Phase(beyond_example.beyond_habits, When.AFTER_A_PASS),
    Phase(holds.find_what_holds, When.ALWAYS),
)

FOLLOW_UPS: tuple[type[FollowUp], ...] = (
    allowances.SwallowedNan,
    allowances.InsideAnAllowance,
    allowances.Overflow,
    allowances.InsideAnImprecision,
    required_sizes.SharpEnough,
    allowances.LongSums,
    code_edges.CodeEdges,
    properties.PropertiesOfAPass,
)
