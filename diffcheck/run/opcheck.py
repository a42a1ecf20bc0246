"""Gives each custom operator that a kernel calls to torch's opcheck. Reproducers carry a copy."""

import re
import traceback
from typing import Any, NamedTuple

from ..backends.torch_guard import custom_operator_name
from ..faults import Kind
from .guarded_call import Invocation, Outcome, failed

_OPCHECKS = {"test_schema": "its schema", "test_faketensor": "its fake kernel"}
# An operator need not have a fake kernel, unless it is to be compiled.
_NO_FAKE = re.compile(r"no fake impl|UnsupportedOperatorException|with Meta tensors|'Meta' backend")


class Opchecked(NamedTuple):
    """Its outcome has no outputs. Its note names any operator that has no fake kernel."""

    most: int = 8  # operators' calls

    def drive(self, invocation: Invocation) -> Outcome:
        import torch

        most = self.most
        problems: list[Outcome] = []
        seen: list[str] = []
        fakeless: set[str] = set()

        class Checking(torch.overrides.TorchFunctionMode):
            def __torch_function__(
                self, func: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                kwargs, name = kwargs or {}, custom_operator_name(func)
                if name and len(seen) < most and not torch.compiler.is_compiling():
                    seen.append(name)
                    for test, error in _opcheck(func, args, kwargs).items():
                        if _NO_FAKE.search(f"{type(error).__name__} {error}"):
                            fakeless.add(name)
                        else:
                            problems.append(_problem(name, test, error))
                return func(*args, **kwargs)

        with Checking():
            invocation()
        note = fakeless and f"{', '.join(sorted(fakeless))} has no fake kernel to be held to"
        outcome = problems[0] if problems else Outcome([], note=note or "")
        return outcome._replace(operators=frozenset(seen))


def _opcheck(operator: Any, args: Any, kwargs: Any) -> dict[str, Exception]:
    import torch

    # Under autograd it would also compare requires_grad, of which a fake kernel says nothing.
    with torch.no_grad():
        results: dict[str, Any] = torch.library.opcheck(
            operator, args, kwargs, test_utils=tuple(_OPCHECKS), raise_exception=False
        )
    return {test: result for test, result in results.items() if isinstance(result, Exception)}


def _problem(name: str, test: str, error: Exception) -> Outcome:
    said = " ".join(str(error).split())
    said = re.sub(
        r"^When comparing the output .*? found (mismatched tensor metadata)?:? ?", "", said
    )
    message = f"{name} departs from {_OPCHECKS[test]} (opcheck's {test}): {said[:300]}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames[1:] if "/torch/" not in frame.filename]
    return failed(Kind.OPCHECK, message, test, "".join(traceback.format_list(own[-2:])))
