"""The front end for numpy: the function itself runs again for each sample, on arrays that err."""

import contextvars
import functools
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ...backends.convention import Convention, call_forward, leaves, rebuilt
from ...dtypes import ALL_FLOATS, FLOATS, LOW_BIT_FLOATS, is_16_bit, limits
from ...generate.seeds import DRAWS
from .. import numpy_draws
from ..choices import Selecting
from ..points import Point, marking
from .arrays import Arrays
from .noise import Noise
from .picking import Picker
from .recording import (
    MULTIPLIES_PER_ELEMENT,
    Arguments,
    Described,
    FrontEnd,
    IsRandom,
    Recording,
    Unreplayable,
)
from .rules import (
    CAST,
    EXACT,
    EXP,
    FACTORISATION,
    MATRIX,
    MULTIPLY,
    RULES,
    SUM,
    TO_CODE,
    UNKNOWN,
    Rule,
    Step,
    Way,
    power_rule,
)
from .values import InDoubt, Value

_TABLE_UNITS = 8
# numpy writes these in C, or sheds a subclass in them, so their steps would not show.
_WHOLE = {"dot", "vdot", "inner", "einsum", "tensordot", "convolve", "correlate", "trace"}
_SOLVES = {"solve", "inv", "cholesky", "det"}
_SELECTIONS: dict[Callable[..., Any], tuple[str, ...]] = {  # with their parameters after the first
    np.argsort: ("axis", "kind"),
    np.argpartition: ("kth", "axis"),
    np.argmax: ("axis",),
    np.argmin: ("axis",),
}
_NEARLY_WHOLE = 2.0**-12


class _Run:
    """One call of the function, for one sample."""

    def __init__(
        self, rerun: "Rerun", noise: Noise, dtype: str | None, picker: Picker | None
    ) -> None:
        self.rerun, self.noise, self.dtype, self.picker = rerun, noise, dtype, picker
        self.sites: Counter[Any] = Counter()
        self.selections = itertools.count()


_running: contextvars.ContextVar[_Run] = contextvars.ContextVar("running")


class _Keys(np.ndarray):
    """An array whose selections show. Every sample takes the indices of the exact run."""

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func not in _SELECTIONS or args[0] is not self or not self.size:
            return super().__array_function__(func, types, args, kwargs)
        run, keys = _running.get(), np.asarray(self)
        given = dict(zip(_SELECTIONS[func], args[1:], strict=False)) | kwargs
        is_sort = func in (np.argsort, np.argpartition)
        stable = not is_sort or given.get("stable") or given.get("kind") in ("stable", "mergesort")
        axis = given.get("axis", -1 if is_sort else None)
        how = Selecting(axis, func is np.argmax, 0, func is not np.argpartition, bool(stable))
        run.noise.arithmetic.selects, turn, picks = True, next(run.selections), run.rerun.picks
        if not run.noise.noisy:
            if is_sort:
                own = np.argsort(keys, axis, kind="stable")
            else:
                own = np.asarray(func(keys, *args[1:], **kwargs))
            picks.append(run.picker.index(how, keys, own) if run.picker else own)
        elif turn >= len(picks):
            raise InDoubt
        elif run.picker and keys.dtype.kind == "f":
            run.picker.widen(turn, how, keys)
        return picks[turn].copy()[()]


for _function in _SELECTIONS:  # ndarray's own would bypass the above
    setattr(_Keys, _function.__name__, lambda *args, f=_function, **kw: f(*args, **kw))


class Jittered(_Keys):
    """float64, standing for an array of the type `nominal`."""

    nominal: str | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.nominal = getattr(source, "nominal", None)

    def __getitem__(self, key: Any) -> Any:
        return _jittered(super().__getitem__(key), self.nominal)

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        name, run = np.dtype(dtype).name, _running.get()
        if name in LOW_BIT_FLOATS:
            step, nominal = Step(TO_CODE, name), run.dtype or "float32"
            return _step(step, lambda x: x.astype(name).astype(np.float64), [self], nominal)
        if name not in FLOATS:
            plain, whole = np.asarray(self), np.rint(np.asarray(self))
            if run.noise.rounded:  # it is whole in a kernel too
                plain = np.where(np.abs(plain - whole) < _NEARLY_WHOLE, whole, plain)
            return plain.astype(dtype)
        # x.astype(y.dtype) asks for float64 too, and means the type of the case.
        name = run.dtype or name if name == "float64" else name
        return _step(Step(CAST, name), lambda x: x.copy(), [self], name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        out, name = options.pop("out", None), ufunc.__name__
        nominal = _nominal(inputs)
        if options.get("dtype") is not None and np.dtype(options["dtype"]).name in FLOATS:
            nominal, options["dtype"] = np.dtype(options["dtype"]).name, np.float64
        is_power = name == "power" and np.isscalar(inputs[1])
        rule = power_rule(inputs[1]) if is_power else RULES.get(name)
        if method not in ("__call__", "outer") and name in ("add", "multiply"):
            rule = SUM if name == "add" else RULES["prod"]
        if rule is None:
            _running.get().rerun.unknown.add(name)
        if rule is MULTIPLY or rule is EXP:
            _note_site(getattr(inspect.currentframe(), "f_back", None))
        options = rebuilt(options, lambda _, leaf: _plain(leaf))

        def function(*operands: Any) -> Any:
            if method == "at":
                ufunc.at(target := operands[0].copy(), *operands[1:])
                return target
            if out is not None and "where" in options:
                return getattr(ufunc, method)(*operands, out=np.array(out[0]), **options)
            return getattr(ufunc, method)(*operands, **options)

        terms = 0
        if rule is not None and rule.way is Way.PRODUCT:
            terms = max(inputs[0].shape, default=1)
        elif name == "matmul":
            terms = np.shape(inputs[0])[-1]
        result = _step(Step(rule or UNKNOWN, nominal, terms), function, inputs, nominal)
        target = inputs[0] if method == "at" else out and out[0]
        if target is None:
            return result
        np.asarray(target)[...] = result
        # After `total += x`, a plain accumulator's name is bound to one that errs.
        return target if isinstance(target, Jittered) else result

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        nominal = _nominal([leaf for _, leaf in leaves((args, kwargs))])
        if func.__name__ in _WHOLE:
            rule = SUM if func.__name__ == "trace" else MATRIX
            return _step(Step(rule, nominal), functools.partial(func, **kwargs), args, nominal)
        if func.__module__ == "numpy.linalg" and func.__name__ in _SOLVES:
            step = Step(FACTORISATION, nominal, np.shape(args[0])[-1])
            return _step(step, functools.partial(func, **kwargs), args, nominal)
        result = super().__array_function__(func, types, args, kwargs)
        if isinstance(result, (tuple, list)):
            return rebuilt(result, lambda _, leaf: _jittered(leaf, nominal))
        return _jittered(result, nominal)


def _plain(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, Jittered) else x


def _jittered(x: Any, nominal: str | None) -> Any:
    if isinstance(x, Jittered) and x.dtype == np.float64:
        return x
    if not isinstance(x, (np.ndarray, np.generic)) or x.dtype.name not in ALL_FLOATS:
        return _plain(x)
    made = np.asarray(x, np.float64).view(Jittered)
    own = nominal if x.dtype == np.float64 else x.dtype.name
    made.nominal = "float32" if own in LOW_BIT_FLOATS else own
    return made


def _nominal(operands: Sequence[Any]) -> str:
    """The widest of their types, as numpy promotes."""
    names = [x.nominal or "float64" for x in operands if isinstance(x, Jittered)]
    return min(names, key=lambda name: limits(name).unit, default="float64")


def _note_site(frame: Any) -> None:
    run, site = _running.get(), frame and (frame.f_code, frame.f_lasti)
    run.sites[site] += 1
    run.rerun.looped |= run.sites[site] > 1


def _step(step: Step, function: Callable[..., Any], inputs: Sequence[Any], nominal: str) -> Any:
    run = _running.get()
    noise, places = run.noise, [n for n, x in enumerate(inputs) if isinstance(x, np.ndarray)]
    storage = run.dtype if run.dtype and is_16_bit(run.dtype) else None
    operands = [Value(noise.constant(_operand(inputs[n], noise)).samples, storage) for n in places]

    def on_sample(*arrays: Any) -> list[Any]:
        given = dict(enumerate(inputs)) | dict(zip(places, arrays, strict=True))
        result = function(*given.values())
        return [np.asarray(part) for part in (result if isinstance(result, tuple) else [result])]

    values = noise.apply(step, on_sample, operands)
    results = [_jittered(np.asarray(value.samples[-1]), nominal) for value in values]
    size = max(array.size for array in (*results, *(inputs[n] for n in places)))
    products = results[0].size * step.terms
    run.rerun.work.append((step.rule.way.name, size + products / MULTIPLIES_PER_ELEMENT))
    run.rerun.held.append((step.rule.way.name, results[0].size))
    return results[0] if len(results) == 1 else tuple(results)


def _marked(x: Any, point: Point) -> Any:
    if not isinstance(x, Jittered):
        return x
    return _step(Step(EXACT, x.nominal, point=point), np.copy, [x], x.nominal or "float64")


def _operand(x: np.ndarray, noise: Noise) -> np.ndarray:
    """A plain array was computed unseen. Within ±1 it may be the sines of rounded angles."""
    if isinstance(x, Jittered) or x.dtype.name not in FLOATS:
        return np.asarray(x)
    wide = x.astype(np.float64)
    if wide.size < 2 or np.abs(wide).max() > 1 or (wide == np.rint(wide)).all():
        return wide
    rule = Rule(Way.SCALE, 0, _TABLE_UNITS + max(wide.shape) * float(np.abs(wide).max()))
    return noise.apply(Step(rule, "float64"), lambda x: [x], [noise.constant(wide)])[0].samples[-1]


class Rerun(Recording):
    """`call` takes the arguments by name, and returns the outputs. Without a `dtype`, steps
    round as the contract says, and not as the arrays' own types would make them."""

    def __init__(
        self,
        call: Callable[[dict[str, Any]], Sequence[Any]],
        arguments: Arguments,
        dtypes: list[str],
        dtype: str | None,
    ) -> None:
        super().__init__()
        self._call, self.arguments, self._dtype = call, arguments, dtype
        self.dtypes, self.rounds_its_outputs = dtypes, True
        self.picks: list[np.ndarray] = []
        self._exact: list[np.ndarray] | None = None
        self._exact_for: object = None  # the arguments, unless other choices were made

    def replay(self, noise: Noise, masks: Collection[str]) -> list[Value]:
        if self._exact is None or noise.picker or self._exact_for is not self.arguments:
            self._exact, self.picks = None, []
            self._exact = self._once(noise.alone(0), noise.picker)
            self._exact_for = None if noise.picker else self.arguments
        noise.looped = self.looped
        samples = [self._exact, *(self._once(noise.alone(n), noise.picker) for n in noise.noisy)]
        return [Value(list(same)) for same in zip(*samples, strict=True)]

    def _once(self, noise: Noise, picker: Picker | None) -> list[np.ndarray]:
        def given(a: Any) -> Any:
            if not isinstance(a, np.ndarray):
                return a
            if a.dtype.kind in "iu":
                return a.copy().view(_Keys)
            return _jittered(noise.given(a).samples[-1], a.dtype.name if self._dtype else None)

        self.work, self.held = [], []
        token = _running.set(_Run(self, noise, self._dtype, picker))
        try:
            with marking(_marked):
                outputs = self._call({name: given(a) for name, a in self.arguments.items()})
        finally:
            _running.reset(token)
        samples = [noise.arrays.wide(np.asarray(output)) for output in outputs]
        if self._exact and [x.shape for x in samples] != [x.shape for x in self._exact]:
            raise InDoubt
        return samples


class NumpyFrontEnd(FrontEnd):
    def __init__(self, reference: Any, device: str) -> None:
        self._reference, self.arrays = reference, Arrays()

    def describe(self, convention: Convention, arguments: Arguments) -> dict[Any, Described]:
        results = convention.named(convention.call(self._reference, _copies(arguments)))
        arrays = {name: np.asarray(result) for name, result in results.items()}
        return {name: (array.shape, array.dtype.name) for name, array in arrays.items()}

    def differentiable(self, convention: Convention, arguments: Arguments) -> list[Any]:
        return []

    def own(self, convention: Convention, arguments: Arguments) -> list[np.ndarray]:
        function = self._function(convention, arguments)
        outputs = call_forward(function, convention, _copies(arguments), {})
        return [np.asarray(x) for x in outputs]

    evidence = own

    def vetted(self, convention: Convention, arguments: Arguments) -> list[list[np.ndarray]]:
        first, second = (self.own(convention, arguments) for _ in range(2))
        if any(a.tobytes() != b.tobytes() for a, b in zip(first, second, strict=True)):
            raise Unreplayable(
                "gives another result each time. It keeps state, or draws from a generator that "
                "is neither numpy's global one, nor an argument, nor a global of its module"
            )
        return [first]

    def record(self, convention: Convention, arguments: Arguments, nudge: float = 0.0) -> Recording:
        self._refuse_if_random(convention, arguments)
        function, copies = self._function(convention, arguments), _copies(arguments)
        own = call_forward(function, convention, copies, {})
        arrays = {name: a for name, a in arguments.items() if isinstance(a, np.ndarray)}
        dtype = next((a.dtype.name for a in arrays.values() if a.dtype.name in FLOATS), "float32")
        call = functools.partial(call_forward, function, convention, config={})
        rerun = Rerun(call, arguments, [np.asarray(x).dtype.name for x in own], dtype)
        rerun.written = [n for n, a in arrays.items() if a.tobytes() != copies[n].tobytes()]
        return rerun

    def _function(self, convention: Convention, arguments: Arguments) -> Any:
        if not convention.is_random:
            return self._reference
        return numpy_draws.pinned(self._reference, arguments.get(DRAWS))

    def _refuse_if_random(self, convention: Convention, arguments: Arguments) -> None:
        if convention.is_random or not numpy_draws.may_draw(self._reference, arguments):
            return

        def call(function: Any) -> None:
            call_forward(function, convention, _copies(arguments), {})

        if numpy_draws.is_random(self._reference, call, arguments):
            raise IsRandom("numpy.random")


def _copies(arguments: Arguments) -> dict[str, Any]:
    return {name: a.copy() if isinstance(a, np.ndarray) else a for name, a in arguments.items()}
