"""How flat, named arguments make a call to a reference or its kernel. Reproducers carry a copy."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..faults import Kind

Place = tuple[Any, ...]  # the keys and positions that lead to a leaf

SECOND_FORWARD = "second_forward"  # an argument: whether another call comes before the backward


class Misfit(Exception):
    """A call breaks the convention: mostly, a result is not built as the reference's is."""

    def __init__(self, message: str, kind: Kind = Kind.SHAPE) -> None:
        super().__init__(message)
        self.kind = kind


class Convention(NamedTuple):
    args: tuple[Any, ...]  # nested as the example is, with a name at each leaf
    kwargs: Mapping[str, Any]
    state: Mapping[str, str]  # by name, what a module calls that parameter or buffer
    wanted: tuple[str, ...] = ()  # the arguments that require a gradient
    results: Mapping[str, Place] | None = None  # None until the reference has been called
    written: tuple[str, ...] = ()  # the arguments that the reference writes into
    upstream: tuple[tuple[str, str], ...] = ()  # results, each with its gradient's argument
    lists: tuple[tuple[str, str], ...] = ()  # integer arrays that are passed as a "list" or "tuple"

    @property
    def outputs(self) -> list[str]:
        """All that is judged, in the order in which a call gives it."""
        gradients = [f"grad_{name}" for name in self.wanted if self.upstream]
        return [*(self.results or ()), *self.written, *gradients]

    def call(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        for name, kind in self.lists:
            values = {**values, name: (list if kind == "list" else tuple)(values[name].tolist())}
        return function(*filled(self.args, values), **filled(self.kwargs, values))

    def named(self, result: Any) -> dict[Any, Any]:
        """The parts of a result by name, or by place while they have no names."""
        found = {place: leaf for place, leaf in leaves(result) if leaf is not None}
        if self.results is None:
            return found
        if self.results and found.keys() != set(self.results.values()):
            shown = [
                ", ".join("result" + "".join(f"[{key!r}]" for key in place) for place in places)
                for places in (found, self.results.values())
            ]
            raise Misfit(f"returned {shown[0] or 'nothing'}, where the reference has {shown[1]}")
        return {name: found[place] for name, place in self.results.items()}


def leaves(tree: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(tree, (Mapping, tuple, list)):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(part, (*place, key))
    else:
        yield place, tree


def rebuilt(tree: Any, change: Callable[[Place, Any], Any], place: Place = ()) -> Any:
    if isinstance(tree, Mapping):
        return {key: rebuilt(part, change, (*place, key)) for key, part in tree.items()}
    if isinstance(tree, (tuple, list)):
        parts = [rebuilt(part, change, (*place, key)) for key, part in enumerate(tree)]
        return getattr(tree, "_make", list if isinstance(tree, list) else tuple)(parts)
    return change(place, tree)


def filled(tree: Any, values: Mapping[str, Any]) -> Any:
    return rebuilt(tree, lambda _, name: values[name])


def call_forward(
    function: Callable[..., Any],
    convention: Convention,
    values: Mapping[str, Any],
    config: Mapping[str, Any],
) -> list[Any]:
    """For a framework that has no gradients."""
    result = convention.call(lambda *args, **kwargs: function(*args, **kwargs, **config), values)
    return [*convention.named(result).values(), *(values[name] for name in convention.written)]
