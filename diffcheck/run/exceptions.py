"""Tells an exception that is a mistake from one that may be meant as a refusal."""

import dis
import re
from types import TracebackType

from ..errors import is_users

_PYTHONS_OWN = (
    NameError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    StopIteration,
    ImportError,
    SyntaxError,
    ReferenceError,
    SystemError,
)
# Libraries check their arguments with ValueError too, so only the text tells Python's apart.
_PYTHONS_VALUE_ERROR = re.compile(
    r"values to unpack|math domain error|expected a (positive|nonnegative) input|range\(\) arg 3"
    r"|(is an empty sequence|iterable argument is empty|not in (list|tuple))$|negative shift count"
    r"|cannot convert float NaN|^zip\(\) argument|slice step cannot be zero|invalid literal for"
)
_AUTOGRADS = re.compile(
    r"modified by an inplace operation|backward through the graph a second time"
    r"|returned an (invalid gradient|incorrect number of gradients)|returned a gradient different"
    r"|does not require grad and does not have|leaf Variable that requires grad"
    r"|is a view and .*modified inplace|save_for_backward can only|requires grad\. Use"
    r"|must implement either the backward|derivative for .* is not implemented"
)
_BINDING_CHECK = "incompatible function arguments"  # how pybind11 and nanobind refuse a layout
_LOOKUPS = ("__getattr__", "__getitem__", "__missing__")


def is_mistake(error: BaseException) -> bool:
    """True for Python's own errors and autograd's. False for a `raise` or a library's check."""
    error = unwrapped(error)
    last = _innermost(error.__traceback__)
    if last is not None and _is_raise(last):
        code = last.tb_frame.f_code
        # A library imitates Python where a name, an attribute or a key is missing.
        imitates = code.co_name in _LOOKUPS or isinstance(error, NameError)
        if imitates and not is_users(code.co_filename):
            return isinstance(error, _PYTHONS_OWN)
        return isinstance(error.__cause__ or error.__context__, NameError)
    if type(error) is ValueError:
        return bool(_PYTHONS_VALUE_ERROR.search(str(error)))
    if isinstance(error, RuntimeError) and _AUTOGRADS.search(str(error)):
        return True
    is_builtin = type(error).__module__ == "builtins"
    return is_builtin and isinstance(error, _PYTHONS_OWN) and _BINDING_CHECK not in str(error)


def unwrapped(error: BaseException) -> BaseException:
    """Triton's compiler and interpreter wrap whatever a kernel's body raises."""
    while type(error).__name__ in ("CompilationError", "InterpreterError") and (
        inner := error.__cause__ or error.__context__
    ):
        error = inner
    return error


def _innermost(entry: TracebackType | None) -> TracebackType | None:
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    return entry


def _is_raise(entry: TracebackType) -> bool:
    code = entry.tb_frame.f_code
    if code.co_filename.endswith(".pyx"):  # Cython leaves no bytecode, and checks its arguments
        return True
    return code.co_code[entry.tb_lasti :][:1] == bytes([dis.opmap["RAISE_VARARGS"]])
