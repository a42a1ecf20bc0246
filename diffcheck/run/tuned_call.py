"""A guarded call in which we choose Triton's autotune configs. Reproducers carry a copy."""

import contextlib
import functools
import operator
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .guarded_call import Call, LastResult, Outcome, Repeats, perform
from .triton_internals import (
    allowed_configs,
    binary_of,
    config_label,
    intercepting,
    is_discarded,
    keep_state,
    kernel_name,
    listed_configs,
    longest_block,
    named_arguments,
    run_config,
    run_tuning,
    specialisation,
    tuning_key,
    winner,
    zeroed_arguments,
)

_MOST_WATCHED_ELEMENTS = 2**25  # in one call
_USUAL_WARPS, _MOST_WARPS, _ELEMENTS_A_WARP = 4, 32, 1024


class Launch(NamedTuple):
    """One launch of a Triton kernel. It has no config without an autotuner, or if compiled."""

    kernel: str
    config: str = ""
    listed: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()  # by pruning
    discarded: tuple[str, ...] = ()  # as they do not compile, or do not fit the device
    zeroed: tuple[str, ...] = ()  # the tuner's reset_to_zero
    arrays: Mapping[str, tuple[np.ndarray, np.ndarray]] = {}  # before and after, if watched
    key: str = ""  # the tuner chooses one config for each


def perform_tuned(
    kernel: Callable[..., Any],
    adapter: Any,
    device: str,
    call: Call,
    last: LastResult | None = None,
    repeats: Repeats | None = None,
) -> Outcome:
    with choosing_configs(call, adapter) as launcher:
        outcome = perform(kernel, adapter, device, call, last, repeats)
    return outcome._replace(
        launches=tuple(launcher.launches),
        launched=frozenset(launcher.names),
        binaries=frozenset(launcher.binaries - {""}),
        longest_block=launcher.longest_block,
        has_more_warps=launcher.has_more_warps,
    )


@contextlib.contextmanager
def choosing_configs(call: Call | None = None, adapter: Any = None) -> Iterator["Launcher"]:
    """Within it nothing is timed, and after it each tuner is as it was."""
    with contextlib.ExitStack() as undo:
        watched = adapter if call and call.watches_launches else None
        skips = bool(call and call.skips_launches)
        launcher = Launcher(undo, call.tuning if call else {}, skips, watched)
        launcher.more_warps_past = call.more_warps_past if call else None
        launcher.unwatched = adapter.unwatched if adapter else launcher.unwatched
        undo.enter_context(intercepting(launcher))
        yield launcher


class Launcher:
    """With an `adapter`, it copies each launch's arrays before and after."""

    def __init__(
        self,
        undo: contextlib.ExitStack,
        tuning: Mapping[str, tuple[str, ...]],
        skips: bool,
        adapter: Any = None,
    ) -> None:
        self._adapter, self._undo, self._tuning = adapter, undo, dict(tuning)
        self._watches, self._skips = adapter is not None, skips
        self._kept: set[int] = set()
        self._room = _MOST_WATCHED_ELEMENTS if self._watches else 0
        self.launches: list[Launch] = []
        self.names: set[str] = set()
        self.binaries: set[str] = set()
        self.more_warps_past: int | None = None
        self.unwatched: Callable[[Callable[[], Any]], Any] = operator.call
        self.longest_block, self.has_more_warps = 0, False

    def compiled(self, tuner: Any) -> None:
        listed = tuple(map(config_label, listed_configs(tuner)))
        if (launch := Launch(kernel_name(tuner), listed=listed)) not in self.launches:
            self.launches.append(launch)

    def plain(self, kernel: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self.names.add(kernel_name(kernel))
        if self._skips:
            return None
        kwargs = self._with_warps_for(longest_block(kernel, args, kwargs), kwargs)
        if not self._watches:
            return self._noted(self.unwatched(lambda: run(*args, **kwargs)))
        with self._watching(named_arguments(kernel, args, kwargs)) as arrays:
            self.launches.append(Launch(kernel_name(kernel), arrays=arrays))
            return run(*args, **kwargs)

    def tuned(self, tuner: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if id(tuner) not in self._kept:
            self._kept.add(id(tuner))
            keep_state(tuner, self._undo)
        name, arguments = kernel_name(tuner), named_arguments(tuner, args, kwargs)
        self.names.add(name)
        allowed = {config_label(c): c for c in allowed_configs(tuner, args, kwargs)}
        listed = tuple(map(config_label, listed_configs(tuner)))
        wanted = self._tuning.get(name, ())
        order = _in_order(list(allowed), wanted, specialisation(tuner, arguments))
        launch = Launch(name, "", listed, tuple(allowed), (), zeroed_arguments(tuner))
        launch = launch._replace(key=tuning_key(tuner, arguments))
        with self._watching(arguments) as arrays:
            try:
                for position, label in enumerate(order):
                    launch = launch._replace(config=label, discarded=tuple(order[:position]))
                    if self._skips:
                        return None
                    try:
                        if len(wanted) < 2:
                            launching = functools.partial(run, *args, **kwargs)
                            return self._noted(run_config(tuner, launching, allowed[label]))
                        configs = [allowed[c] for c in (label, *_rivals(label, wanted, order))]
                        result = run_tuning(tuner, run, args, kwargs, configs)
                        launch = launch._replace(config=config_label(winner(tuner)))
                        return result
                    except Exception as error:
                        if not is_discarded(error) or label == order[-1]:
                            raise
                return run(*args, **kwargs)  # pruning has left none, and the tuner will say so
            finally:
                self._tuning.setdefault(name, (launch.config,))  # for its later launches
                launch = launch._replace(arrays=arrays)
                if self._watches or launch not in self.launches:
                    self.launches.append(launch)

    def _with_warps_for(self, block: int, kwargs: Any) -> Any:
        """The time to compile grows with the square of the elements that one thread holds."""
        self.longest_block = max(self.longest_block, block)
        if self.more_warps_past is None or block <= self.more_warps_past:
            return kwargs
        warps = min(block // _ELEMENTS_A_WARP, _MOST_WARPS)
        if 2 * (kwargs.get("num_warps") or _USUAL_WARPS) >= warps:
            return kwargs
        self.has_more_warps = True
        return {**kwargs, "num_warps": warps}

    def _noted(self, launched: Any) -> Any:
        self.binaries.add(binary_of(launched))
        return launched

    @contextlib.contextmanager
    def _watching(self, arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        before = {name: self._copy(value) for name, value in arguments.items() if self._room > 0}
        arrays: dict[str, Any] = {}
        yield arrays
        for name, old in before.items():
            if old is not None and (new := self._copy(arguments[name])) is not None:
                arrays[name] = old, new

    def _copy(self, value: Any) -> np.ndarray | None:
        tensor = getattr(value, "base", value)  # of a tensor descriptor
        if not hasattr(tensor, "numel") or tensor.numel() > self._room:
            return None
        self._room -= tensor.numel()
        try:
            return np.array(self._adapter.from_device(tensor))
        except TypeError:  # it is not of the backend's framework
            return None


def _rivals(label: str, wanted: tuple[str, ...], allowed: list[str]) -> list[str]:
    """What the tuner tries beside `label`, which may stand in for a config that was pruned."""
    if len(allowed) == 1:
        return []  # some releases then time nothing
    return [label if c == wanted[0] else c for c in wanted[1:] if c in (*allowed, wanted[0])]


def _in_order(allowed: list[str], wanted: tuple[str, ...], compiled_for: str) -> list[str]:
    """The config to launch, and then those to fall back on.

    Unless one is wanted, each specialisation has its own. So random cases meet many configs, and
    compile no more than they would for a kernel that has one.
    """
    first = zlib.crc32(compiled_for.encode()) % max(len(allowed), 1)
    usual = allowed[first:] + allowed[:first]
    return sorted(usual, key=lambda label: (label,) != wanted[:1])
