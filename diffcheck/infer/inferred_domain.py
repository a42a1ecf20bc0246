"""Puts an example's domain together: forms, rules, relations, and the guesses beyond them."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import unknown
from ..generate.arguments import UNBOUNDED, Offsets
from ..generate.assumptions import Guess, Relation
from ..generate.by_name import parameter_names
from .declaration import option_text
from .defaults import other_tile_sizes, variants
from .derivations import Derivation, derivations
from .forms import array_form, scalar_values
from .habits import with_habits
from .integers import dimensions_behind
from .metadata import hold_unexplained, size_derived_arrays
from .relations import relations
from .size_habits import SizeHabit, size_habits
from .survey import Survey

_IN_RANGE = "the reference indexes within range"
_ANY = "range(1, 2**31)"


@dataclass(frozen=True)
class Terms:
    """What a benchmark's problem settles beyond its example. Its audit reports these itself."""

    pairs: Mapping[str, str]  # the kernel's names for the reference's parameters and buffers
    redrawn: Collection[str]  # those of them that may take other values
    any_sign: bool  # the range of an example's floats is only how they happened to be drawn
    # For a sampler: changes to a case's arguments, each for another reading that is admitted
    readings: Callable[[Mapping[str, Any]], list[dict[str, Any]]] | None = None


@dataclass(frozen=True)
class Wishes:
    """The options that bear on what is inferred."""

    inputs: Mapping[str, Any]
    dims: Mapping[str, Any]
    params: Mapping[str, Any]
    config: Mapping[str, Any]
    assume: Mapping[str, Any]
    strict: bool  # NaN is to be demanded, so it is drawn too
    grad: Any
    terms: Terms | None = None
    tile_sizes: Mapping[str, int] = field(default_factory=dict)  # the kernel's own defaults


def _assumed_or_not(words: str) -> tuple[str, str]:
    return option_text("assume", {words: "True"}), option_text("assume", {words: "False"})


class InferredDomain:
    def __init__(
        self, survey: Survey, reference: Any, wishes: Wishes, frozen: Collection[str]
    ) -> None:
        self._survey, self._wishes = survey, wishes
        self._guesses = wishes.terms is None  # an audit has its own grades
        self.guesses: list[Guess] = []
        self.relations: list[Relation] = []
        self.guessed: set[str] = set()  # arguments and dimensions that were only guessed at
        self.held: list[str] = []  # scalars that keep the example's value
        self.notes: list[str] = []
        self._dropped: set[str] = set()  # the targets of relations that the user has turned off
        example, derived = survey.example, derivations(survey)
        self.derived = derived.keys()
        finite, any_sign = not wishes.strict, bool(wishes.terms and wishes.terms.any_sign)
        self.arrays = {
            name: array_form(
                survey, reference, name, frozen=name in frozen, finite=finite, any_sign=any_sign
            )
            for name in survey.given
            if name in example.arrays
        }
        for name, dtype in example.nibbles.items():
            self.arrays[name].store_as(dtype)
        size_derived_arrays(survey, self.arrays, derived)
        self._is_frozen = hold_unexplained(survey, self.arrays, derived)
        if self._guesses:
            self._go_beyond_habits(derived)
        if not self._is_frozen:
            self._relate(derived)
        self.sets_aside = self._may_set_aside()
        self._bring_in_dimensions()
        self._hold_lists()
        self.computed = self._computed()
        self.scalars = {n: self._values(n) for n in survey.given if n not in self.arrays}
        if self._guesses:
            for habit in size_habits(survey):
                self._guess_at_size(habit)
            for name, value in wishes.tile_sizes.items():
                self._guess_at("config", name, value)

    @property
    def dimensions(self) -> set[str]:
        return {name.lstrip("*") for form in self.arrays.values() for name in form.names}

    def _go_beyond_habits(self, derived: Mapping[str, Derivation]) -> None:
        related = {*derived, *(each.source for each in derived.values())}
        for name in self.arrays:
            if name in self._survey.settled:
                continue
            self.arrays[name], guesses = with_habits(self._survey, name, self.arrays[name])
            if name in derived:
                continue
            for guess in guesses:
                wide = guess.forms[name]
                # What follows from it would have to be padded too, in some way of its own.
                is_padded = getattr(wide, "padded", False) or getattr(wide, "pad", None)
                if not (is_padded and name in related):
                    self.guesses.append(guess)
                self.guessed.add(name)

    def _relate(self, derived: Mapping[str, Derivation]) -> None:
        survey, assume = self._survey, self._wishes.assume
        found = relations(survey, self.arrays, derived)
        for words in assume.keys() - {_IN_RANGE, *(relation.words for relation in found)}:
            if not survey.given.keys() & set(re.findall(r"\w+", str(words))):
                raise unknown("relation", words, [each.words for each in found], "in assume")
            self.notes.append(f'the example does not show that "{words}", so assume ignores it')
        self.relations = [relation for relation in found if assume.get(relation.words, True)]
        self._dropped = {relation.target for relation in found if relation not in self.relations}
        if not self._guesses:
            return
        for relation in self.relations:
            own = derived.get(relation.target)
            if not own or not own.is_habit or relation.words != f"{relation.target} is {own.words}":
                continue
            if survey.study.written and own.counts == "elements":
                continue  # places that partly overlap would be a race
            # Where the reference ignores one of the two, only the relation gives it a meaning.
            is_redundant = any(map(survey.probe.is_unused, (relation.target, own.source)))
            if relation.words not in assume and not is_redundant:
                kept, dropped = _assumed_or_not(relation.words)
                beyond = f"{relation.target} other than {own.words}"
                self.guesses.append(Guess(beyond, kept, dropped, dropped=relation))
                self.guessed.add(relation.words)

    def _may_set_aside(self) -> bool:
        """Metadata may have a relation that no rule knows, and that the search then breaks."""
        survey, holds = self._survey, self._wishes.assume.get(_IN_RANGE)
        metadata = [name for name in survey.probe.integers if survey.given[name].itemsize > 1]
        if holds is not None or self._wishes.terms or not metadata:
            return bool(holds)
        kept, dropped = _assumed_or_not(_IN_RANGE)
        self.guesses.insert(0, Guess("indices out of range", kept, dropped, of_set_aside=True))
        return True

    def _bring_in_dimensions(self) -> None:
        """Those that are only a scalar, and that a limit or a rule refers to."""
        rules = self._survey.found.rules
        for form in self.arrays.values():
            behind = dimensions_behind(form)
            functions = (eval(rules[n]) for n in behind if rules.get(n, "").startswith("lambda"))
            behind += [name for function in functions for name in parameter_names(function)]
            known = self._survey.found.sizes
            form.also = tuple(n for n in behind if n in known and n not in self.dimensions)

    def _hold_lists(self) -> None:
        """JAX needs Python's lists as they are, so they stay, with the axes that they cut."""
        survey = self._survey
        for names in survey.example.held_lists:
            self.held += names
            items = [survey.given[name] for name in names]
            for dimension, size in survey.found.sizes.items():
                if size in (sum(items), items[-1], len(items), len(items) - 1):
                    survey.fix(dimension, size)

    def _computed(self) -> dict[str, str]:
        """As source text, the scalars that are a size."""
        return {
            axis.argument: f"lambda {name}: {name}"
            for axis, name in self._survey.found.names.items()
            if axis.argument not in (*self.arrays, *self.held) and name in self.dimensions
        }

    @property
    def summaries(self) -> list[str]:
        kept = {relation.target for relation in self.relations}
        return [name for name in self._survey.probe.blanks.summaries if name in kept]

    def _values(self, name: str) -> list[Any]:
        survey, value = self._survey, self._survey.given[name]
        if name in (*self.computed, *self._wishes.params, *self.summaries, *self.held):
            return [value]
        if type(value) is int and self._is_frozen:
            self.held.append(name)
            return [value]
        if type(value) is int and self._guesses and self._only_the_kernel_reads(name):
            if value > 1:
                self._guess_at("params", name, value)
            else:
                self.held.append(name)
            return [value]
        return scalar_values(survey, name)

    def _only_the_kernel_reads(self, name: str) -> bool:
        probe = self._survey.probe
        if name in self._dropped or not probe.is_unused(name):
            return False
        # A mode that is only compared takes any object too.
        others = variants(name, self._survey.given[name])
        return all(probe.totals_with({name: other}) == probe.totals_with({}) for other in others)

    def _guess_at(self, option: str, name: str, value: int) -> None:
        others = other_tile_sizes(value)
        kept, varied = (option_text(option, {name: repr(v)}) for v in ([value], [value, *others]))
        tables: dict[str, Any] = {option: {name: others}}
        self.guesses.append(Guess(f"{name} other than {value}", kept, varied, **tables))

    def _guess_at_size(self, habit: SizeHabit) -> None:
        name, rules = habit.dimension, self._survey.found.rules
        wide = habit.wide or rules.get(name, _ANY)
        is_open = name in self.dimensions and name not in (*self._wishes.dims, *self.guessed)
        if not is_open or not name.isidentifier() or wide == habit.rule or wide.isdigit():
            return
        rules[name] = habit.rule
        kept, freed = (option_text("dims", {name: source}) for source in (habit.rule, wide))
        dims, is_shown = {name: eval(wide)}, habit.shown_by_shape
        self.guesses.append(Guess(habit.beyond, kept, freed, dims=dims, shown_by_shape=is_shown))
        self.guessed.add(name)

    def size_rules(self) -> tuple[dict[str, Any], dict[str, str]]:
        """All rules, and as source text those to print."""
        survey, wishes, used = self._survey, self._wishes, self.dimensions
        sources = {
            n: r for n, r in survey.found.rules.items() if n in used and n not in wishes.dims
        }
        cut = (n for f in self.arrays.values() if isinstance(f, Offsets) for n in f.names)
        never_empty = {*survey.starred, *cut} - wishes.dims.keys()
        # The text that is printed is the rule itself. Its names are identifiers of our making.
        rules: dict[str, Any] = dict.fromkeys(sorted(never_empty), range(1, UNBOUNDED))
        rules |= {name: eval(source) for name, source in sources.items()}
        return rules, sources
