"""What a kernel is checked against. It is the same from a spec, a reference or an audit."""

import functools
from dataclasses import dataclass, replace

from ..declare.implementation import Implementation
from ..generate.arguments import Sizes
from ..generate.at_sizes import completed_sizes
from ..generate.case import Case
from ..generate.domain import Domain
from ..generate.listed import Listed, listed_in
from ..generate.operator import Operator
from ..infer.reference_oracle import ReferenceOracle
from ..oracle.oracle import Oracle
from ..oracle.random_oracle import RandomOracle, is_random
from ..oracle.spec_oracle import SpecOracle
from ..store.capture import case_of

# An operator gets the first that suits it.
ORACLES: tuple[type[Oracle], ...] = (
    ReferenceOracle,
    SpecOracle,
)


def oracle_for(operator: Operator) -> Oracle:
    own = next(oracle(operator) for oracle in ORACLES if oracle.suits(operator))
    return RandomOracle(own) if is_random(operator) else own


@dataclass(frozen=True, eq=False)
class Problem:
    domain: Domain
    oracle: Oracle
    example: Case | None = None  # it runs first
    listed: tuple[Listed, ...] = ()  # values at which a pass needs a judged case
    at: tuple[Sizes, ...] = ()  # sizes at which it needs one, however large; some may be left open

    @classmethod
    def of(cls, declared: Implementation) -> "Problem":
        domain, example = declared.domain, declared.example
        if example is not None and not isinstance(example, Case):
            example = case_of(declared.operator, example)
        listed = tuple(listed_in(domain, declared.declares_layouts))
        return cls(domain, oracle_for(declared.operator), example, listed, tuple(declared.at))

    @functools.cached_property
    def sizes_at(self) -> list[Sizes]:
        """`at`, with every size filled in."""
        usual = self.example.sizes if self.example else {}
        every = (completed_sizes(self.domain, entry, usual) for entry in self.at)
        return list({tuple(sizes.items()): sizes for sizes in every}.values())

    def on(self, domain: Domain) -> "Problem":
        return replace(self, domain=domain, oracle=oracle_for(domain.operator))
