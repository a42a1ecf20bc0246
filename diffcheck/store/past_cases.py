"""The cases that a run tries first: those pinned in the project, and a kernel's past failures."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

from hypothesis import strategies as st

from ..declare.implementation import Implementation
from ..errors import UsageError
from ..generate.case import Case
from ..generate.choices import MOST_VALUES, all_values, pool
from ..generate.domain import Domain
from ..settings import Settings
from ..shrinking.slicing import regrouped
from . import case_file
from .atomic import file_name, write_atomically
from .capture import case_of, converted
from .case_file import Saved, Unsaved
from .past_failures import PastFailures


def past_cases(
    implementation: Implementation, dtype: str, settings: Settings, notes: list[str]
) -> list[Saved]:
    found: list[Saved] = []
    if settings.state_dir is not None:
        for content in PastFailures(implementation, dtype, settings.state_dir).contents():
            try:
                saved = case_file.decode(content, f"one in {settings.state_dir}")
                found.append(fitted(saved, implementation, dtype))
            except Outside:
                continue  # the declaration has changed since
            except UsageError as error:
                notes.append(f"a past failure was not replayed: {error}")
    folder = Path(settings.cases or str(Settings.cases))
    if folder.name != Settings.cases and not folder.is_dir():
        notes.append(f"no pinned case was replayed, as the folder {folder} does not exist")
    for path in _pinned(implementation.operator.name, settings):
        saved = dataclasses.replace(case_file.read(path), pin=path.name)
        try:
            found += in_every_config(saved, implementation, dtype)
        except Outside as reason:
            notes.append(f"the pinned case {path.name} was not replayed: {reason}")
        except UsageError as error:
            if implementation.operator.example is not None:  # another reference may have that name
                notes.append(f"the pinned case {path.name} was not replayed: {error}")
                continue
            raise UsageError(f"the pinned case {path} does not fit: {error}") from error
    return found


def _pinned(operator: str, settings: Settings) -> list[Path]:
    folders = [Path(f, file_name(operator)) for f in (settings.cases, settings.more_cases) if f]
    return [path for folder in folders for path in sorted(folder.glob("*.npz"))]


def saved_case_path(path: Path) -> Path:
    """A reproducer stands for the saved case beside it."""
    if path.suffix == ".py" and not path.with_suffix(".npz").is_file():
        raise UsageError(f"{path} has no saved case beside it ({path.with_suffix('.npz').name})")
    return path.with_suffix(".npz") if path.suffix == ".py" else path


def pin(path: Path, settings: Settings) -> Path:
    saved, content = case_file.read(path), path.read_bytes()
    if saved.origin.get("built"):
        raise UsageError(f"{path.name} is a builder's case. To keep it, put its sizes in at=")
    assert settings.cases is not None
    target = Path(settings.cases) / file_name(saved.case.operator) / f"{path.stem}.npz"
    if target.exists() and target.read_bytes() != content:
        digest = hashlib.sha1(content, usedforsecurity=False).hexdigest()[:6]
        target = target.with_stem(f"{path.stem}-{digest}")
    write_atomically(target, content)
    return target


class Outside(UsageError):
    """A case lies outside an implementation's declared domain."""


def fitted(saved: Saved, implementation: Implementation, dtype: str) -> Saved:
    """`saved` in this dtype, with only the layouts and config that this implementation takes."""
    # Whoever pinned it has said that it counts, whatever the example's habits.
    domain = implementation.domain.widest() if saved.pin else implementation.domain
    own = saved.origin.get("name") == implementation.name
    *primers, case = (
        _fit(call, domain, dtype if call.dtype == saved.case.dtype else call.dtype, saved, own)
        for call in (*saved.primers, saved.case)
    )
    return dataclasses.replace(saved, case=case, primers=primers)


def in_every_config(saved: Saved, implementation: Implementation, dtype: str) -> list[Saved]:
    """`fitted`, and again with each listed value of the config keys that `saved` leaves open."""
    first = fitted(saved, implementation, dtype)
    settled = saved.case.config if saved.origin.get("name") == implementation.name else {}
    configs = [
        {**first.case.config, key: value}
        for key, strategy in implementation.domain.config.items()
        for value in all_values(strategy, MOST_VALUES) or ()
        if key not in settled and repr(value) != repr(first.case.config[key])
    ]
    cases = (dataclasses.replace(first.case, config=config) for config in configs)
    return [first, *(dataclasses.replace(first, case=case, pin="") for case in cases)]


def _fit(case: Case, domain: Domain, dtype: str, saved: Saved, own: bool) -> Case:
    """`own` says whether it was saved for this very implementation."""
    operator = domain.operator
    # No sample of a large strategy shows what it can draw, but it may be the same one still.
    same = dict(domain.open_strategies().items() & saved.origin.get("strategies", {}).items())
    drawn = (name for name in case.scalars if name in domain.scalars)
    scalars = {name: _restored(case.arguments[name], domain.scalars[name]) for name in drawn}
    arguments = operator.upgraded({**case.arguments, **scalars})
    checked = converted(operator, case_of(operator, arguments), dtype)
    if domain.space_of(checked.sizes) is None:  # a model's tensor has more axes than the kernel
        others = (regrouped(domain, checked, space.axes) for space in domain.spaces)
        checked = next(filter(None, others), checked)
    asked = {name: case.layouts.get(name, "contiguous") for name in operator.arrays}
    layouts = {n: it if it in domain.layouts else domain.layouts[0] for n, it in asked.items()}
    config = {
        name: _restored(case.config.get(name) if own else None, values, not (own and name in same))
        for name, values in domain.config.items()
    }
    checked = dataclasses.replace(
        checked,
        layouts={name: layout for name, layout in layouts.items() if layout != "contiguous"},
        config=config,
        in_place=case.in_place and domain.in_place,
        poison="huge" if case.poison == "huge" else "nan",
        tuning=case.tuning,
        property_name=case.property_name,
    )
    if reason := domain.excludes(checked, same):
        raise Outside(reason)
    if not operator.accepts(checked):
        raise Outside(f"it does not meet what {operator.name} requires of its arguments")
    return checked


def _restored(value: Any, strategy: st.SearchStrategy[Any], must_be_listed: bool = False) -> Any:
    """The strategy's own object for a saved value, or its simplest if it no longer has that."""
    if not must_be_listed and not isinstance(value, Unsaved):
        return value
    text = value if isinstance(value, Unsaved) else repr(value)
    return next((option for option in pool(strategy) if repr(option) == text), pool(strategy)[0])
