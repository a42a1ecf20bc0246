"""The cases that give each autotune config its turn, and the real tuner its own.

Which config wins depends on the card, the shape and the moment, so nothing is timed.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..backends.convention import SECOND_FORWARD
from ..engine.config_coverage import Witness
from ..engine.search import Search
from ..generate.affordable import affordable
from ..generate.arguments import Sizes
from ..generate.case import Case, Tuning
from ..generate.choices import pool
from ..generate.domain import Domain
from ..generate.variations import redrawn
from ..model import Step, Verdict
from .tiles import Tiles, edge_sizes

_HARSH_CASES = 2
_MOST_FLAGS = 3
_RETUNINGS = 2  # for each way of calling the kernel
_MOST_RETUNINGS = 32

Configs = dict[str, list[str]]  # by kernel
Batch = tuple[str, Case, list[Tuning]]  # a source, a case, and the tunings to try it in


def new_configs(search: Search) -> None:
    ConfigSweep(search, search.run).run_new()


def last_configs(search: Search) -> None:
    """A pass needs them, whatever time is left. A replay of a case with configs keeps to those."""
    if not any(saved.case.tuning for saved in search.given or ()):
        new_configs(search)


class ConfigSweep:
    """Kernels and their configs come to light as cases run, so it is asked again and again."""

    def __init__(self, search: Search, run: Callable[[Step], Verdict | None]) -> None:
        self._search, self._run, self._coverage = search, run, search.coverage.configs
        self._turns = self._coverage.turns

    def run_new(self, with_edges: bool = False) -> None:
        domain = self._search.domain
        self._where_allowed(domain)
        self._real_tuner(domain)
        if with_edges:
            self._at_edges(domain)

    def _where_allowed(self, domain: Domain) -> None:
        """Each new config on the first case that could have used it, mostly the example."""
        while groups := self._unshown():
            batches: list[Batch] = []
            for (source, case, is_judged), configs in groups.items():
                # Kernels that are tuned apart must work in any combination.
                is_large = self._search.executor.domain.is_large(case.sizes)
                tunings = side_by_side(configs) if is_large else _one_by_one(configs)
                source = source if source in ("example", "saved") else "configs"
                case = case if is_judged or is_large else redrawn(domain, case, 0, "normal")
                batches.append((source, case, tunings))
            self._run_batches(batches)
            self._turns.update(
                ("shown", *p) for configs in groups.values() for p in _pairs(configs)
            )

    def _real_tuner(self, domain: Domain) -> None:
        """At a new key the tuner launches every config on the caller's tensors, and then the best.

        What one leaves behind may matter to one winner only, so there are two turns.
        """
        for name, kernel in list(self._coverage.kernels.items()):
            configs, case = list(kernel.allowed), kernel.first.case
            if self._turns["tuned", name] or len(kernel.configs) < 2:
                continue
            sizes = affordable(domain, case.sizes)
            if sizes and (sizes != case.sizes or kernel.first.source != "example"):
                case = _drawn_at(domain, case, sizes, 0)
            if sizes and len(configs) > 1:
                self._run(_step("autotuner", case, {name: tuple(configs)}))
                self._run(_step("autotuner", case, {name: tuple(reversed(configs))}))
            self._turns["tuned", name] += 1

    def retune(self, verdict: Verdict | None) -> None:
        """The case again at a new key, as a flag or a layout may make a kernel write in place.

        The tuner is given only the config that has been compiled for that case.
        """
        if (
            not (verdict and verdict.passed and verdict.launches)
            or self._turns["retuned",] >= _MOST_RETUNINGS
        ):
            return
        case = verdict.case
        tuning = {
            x.kernel: (x.config, x.config) for x in verdict.launches if x.config and x.listed[1:]
        }
        flags = [value for value in case.scalars.values() if not isinstance(value, (int, float))]
        flags += [bool(value) for value in case.scalars.values() if isinstance(value, (int, float))]
        way = repr((sorted(tuning), flags, case.config, case.in_place, bool(case.layouts)))
        if tuning and self._turns["retuned", way] < _RETUNINGS and case.elements > len(case.arrays):
            self._turns.update([("retuned",), ("retuned", way)])
            self._run(_step("autotuner", case, tuning))

    def _at_edges(self, domain: Domain) -> None:
        """Also for configs that pruning has ruled out so far, as these sizes may let them in."""
        groups: dict[tuple[Witness, Tiles], Configs] = defaultdict(lambda: defaultdict(list))
        for name, kernel in self._coverage.kernels.items():
            for config in kernel.configs:
                is_due = not self._turns["edged", name, config]
                if is_due and kernel.allowed and len(kernel.configs) > 1:
                    groups[kernel.first, Tiles.of(config)][name].append(config)
        # Configs that have an edge in common share its cases, and so the reference's work.
        shared: dict[tuple[Any, ...], Configs] = defaultdict(lambda: defaultdict(list))
        for (witness, tiles), configs in groups.items():
            for number, sizes in enumerate(edge_sizes(domain, witness.case.sizes, tiles)):
                for name, config in _pairs(configs):
                    shared[witness, tuple(sizes.items()), number == 0][name].append(config)
        batches = [
            ("configs", case, side_by_side(configs))
            for (witness, edge, is_varied), configs in shared.items()
            for case in _edge_cases(domain, witness.case, dict(edge), is_varied)
        ]
        self._run_batches(batches)
        self._turns.update(("edged", *p) for configs in groups.values() for p in _pairs(configs))

    def _unshown(self) -> dict[Witness, Configs]:
        groups: dict[Witness, Configs] = defaultdict(lambda: defaultdict(list))
        for name, kernel in self._coverage.kernels.items():
            for config, witness in kernel.allowed.items():
                if not self._turns["shown", name, config] and len(kernel.configs) > 1:
                    groups[witness][name].append(config)
        return groups

    def _run_batches(self, batches: Sequence[Batch]) -> None:
        executor = self._search.executor
        batches = [batch for batch in batches if executor.operator.accepts(batch[1])]
        executor.compile_ahead([batch[1:] for batch in batches])
        for source, case, tunings in batches:
            for tuning in tunings:
                verdict = self._run(_step(source, case, tuning))
                if not (verdict and verdict.launches) or verdict.refusal is not None:
                    break


def other_tunings(verdict: Verdict | None) -> list[Tuning]:
    """For a case that has passed: enough tunings to use every other config that it allows."""
    configs: Configs = defaultdict(list)
    if verdict is None or not verdict.passed:
        return []
    for launch in verdict.launches:
        known = {launch.config, *launch.discarded, *configs[launch.kernel]}
        configs[launch.kernel] += [config for config in launch.allowed if config not in known]
    return side_by_side(configs)


def side_by_side(configs: Mapping[str, list[str]]) -> list[Tuning]:
    return [
        {name: (config,) for name, config in zip(configs, row, strict=True) if config}
        for row in itertools.zip_longest(*configs.values())
    ]


def _one_by_one(configs: Configs) -> list[Tuning]:
    return [{name: (config,)} for name, config in _pairs(configs)]


def _pairs(configs: Configs) -> Iterable[tuple[str, str]]:
    return ((name, config) for name in configs for config in configs[name])


def _step(source: str, case: Case, tuning: Tuning) -> Step:
    return Step(source, functools.partial(dataclasses.replace, case, tuning=tuning))


def _edge_cases(domain: Domain, like: Case, sizes: Sizes, is_varied: bool) -> Iterator[Case]:
    yield (plain := _drawn_at(domain, like, sizes, 0))
    if is_varied:
        yield from (_drawn_at(domain, like, sizes, 1 + n) for n in range(_HARSH_CASES))
        for case in itertools.islice(_with_other_flags(domain, plain), _MOST_FLAGS):
            yield _drawn_at(domain, case, sizes, 0)


def _with_other_flags(domain: Domain, case: Case) -> Iterator[Case]:
    """A flag such as `causal` changes what a tile does. Each may cost a compilation."""
    names = [n for n in domain.scalars if n not in (*domain.computed_scalars, SECOND_FORWARD)]
    for name in sorted(names, key=lambda name: not isinstance(case.arguments[name], bool)):
        value = case.arguments[name]
        others = [v for v in pool(domain.scalars[name]) if repr(v) != repr(value)]
        if others and not isinstance(value, float):
            yield dataclasses.replace(case, arguments={**case.arguments, name: others[0]})


def _drawn_at(domain: Domain, like: Case, sizes: Sizes, seed: int) -> Case:
    """Of normal values with seed 0, and of any others."""
    scalars = like.scalars | domain.computed(sizes)
    frame = dataclasses.replace(like, sizes=sizes, arguments=scalars)
    return redrawn(domain, frame, seed + sum(sizes.values()), None if seed else "normal")
