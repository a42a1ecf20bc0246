"""A definition: its axes, constraints, inputs, outputs and reference."""

import ast
import graphlib
import keyword
from dataclasses import dataclass
from pathlib import Path

from ..solutions.interface import Interface, Shaped
from .fields import Fields

_FLOATS = ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
_DTYPES = (*_FLOATS, "int64", "int32", "int16", "int8", "uint8", "bool")
_PACKED = ("float4_e2m1", "float4_e2m1fn_x2")
_METADATA = ("name", "op_type", "description", "tags", "hf_id")
_CONTENTS = ("axes", "constraints", "inputs", "outputs", "reference", "custom_inputs_entrypoint")
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Constant, ast.Name, ast.operator, ast.unaryop, ast.Load)


@dataclass(frozen=True)
class Definition:
    file: Path
    name: str
    op_type: str | None
    interface: Interface
    free: list[str]  # the axes that no constant or formula settles
    constraints: list[str]
    reference: str
    custom_inputs: str | None
    descriptions: dict[str, str]  # by input
    notes: list[str]

    @property
    def is_sampler(self) -> bool:
        axes, _ = self.interface.inputs.get("probs", (None, ""))
        return self.op_type == "sampling" and len(axes or ()) == 2


def read_definition(file: Path) -> Definition:
    fields = Fields.read(file)
    if "sources" in fields.data and "reference" not in fields.data:
        raise fields.error(
            "", "is a solution, which comes first: diffcheck run SOLUTION --against PROBLEM"
        )
    constants, formulas, axes = {}, {}, []
    for axis, own in fields.parts("axes"):
        axes.append(_identifier(fields, "axes", axis))
        kind = own.choice("type", ("const", "var", "expr"))
        if kind == "const":
            constants[axis] = own.get("value", int)
        elif kind == "expr":
            formula = formulas[axis] = own.get("expression", str)
            if not _is_arithmetic(_parsed(own, "expression", formula), fields.data["axes"]):
                raise own.error("expression", f"is {formula!r}, which is no arithmetic on axes")
    inputs, outputs = (_tensors(fields, key, axes) for key in ("inputs", "outputs"))
    shapes = (shape for shape, _ in (*inputs.values(), *outputs.values()))
    constants |= {axis: int(axis) for shape in shapes for axis in shape or () if axis.isdecimal()}
    constraints = fields.strings("constraints", [])
    for constraint in constraints:
        test = _parsed(fields, "constraints", constraint)
        formulas |= _as_formula(test, axes, [*constants, *formulas], formulas)
    reference = fields.get("reference", str)
    _parsed(fields, "reference", reference, "exec")
    try:
        needs = {axis: axes_in(formula) for axis, formula in formulas.items()}
        order = [a for a in graphlib.TopologicalSorter(needs).static_order() if a in formulas]
    except graphlib.CycleError as error:
        raise fields.error("axes", f"define each other: {', '.join(error.args[1])}") from None
    return Definition(
        file,
        fields.get("name", str),
        fields.get("op_type", str, default=None),
        Interface(constants, {axis: formulas[axis] for axis in order}, inputs, outputs),
        [axis for axis in axes if axis not in (*constants, *formulas)],
        constraints,
        reference,
        fields.get("custom_inputs_entrypoint", str, default=None),
        {name: own.get("description", str, default="") for name, own in fields.parts("inputs")},
        fields.ignored(_METADATA + _CONTENTS),
    )


def axes_in(formula: str) -> list[str]:
    names = (node for node in ast.walk(ast.parse(formula.strip())) if isinstance(node, ast.Name))
    return sorted({node.id for node in names})


def _tensors(fields: Fields, key: str, axes: list[str]) -> dict[str, Shaped]:
    tensors: dict[str, Shaped] = {}
    for name, own in fields.parts(key):
        shape = own.strings("shape", None)
        if undefined := [axis for axis in shape or () if axis not in axes and not axis.isdecimal()]:
            raise own.error("shape", f"names the axis {undefined[0]!r}, which axes does not define")
        if own.data.get("dtype") in _PACKED:
            raise own.error("dtype", "is packed float4, on which a reference cannot be replayed")
        tensors[_identifier(fields, key, name)] = (shape, own.choice("dtype", _DTYPES))
    if not tensors:
        raise fields.error(key, "is empty")
    return tensors


def _identifier(fields: Fields, key: str, name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise fields.error(key, f"has the name {name!r}, which Python code could not use")
    return name


def _parsed(fields: Fields, key: str, text: str, mode: str = "eval") -> ast.AST:
    try:
        tree = ast.parse(text.strip() if mode == "eval" else text, mode=mode)
    except SyntaxError as error:
        line = (error.text or text).strip()[:80]
        problem = f"is no Python: {error.msg}, at line {error.lineno}: {line}"
        raise fields.error(key, problem) from None
    return tree.body if isinstance(tree, ast.Expression) else tree


def _is_arithmetic(node: ast.AST, axes: list[str]) -> bool:
    parts = list(ast.walk(node))
    names = (part.id for part in parts if isinstance(part, ast.Name))
    return all(isinstance(part, _ARITHMETIC) for part in parts) and all(n in axes for n in names)


def _as_formula(
    test: ast.AST, axes: list[str], settled: list[str], formulas: dict[str, str]
) -> dict[str, str]:
    """A constraint such as `total == batch * length` settles an axis, which helps to draw sizes."""
    match test:
        case ast.Compare(left, [ast.Eq()], [right]):
            used = {axis for formula in formulas.values() for axis in axes_in(formula)}
            for one, other in ((left, right), (right, left)):
                name, formula = getattr(one, "id", None), ast.unparse(other)
                is_free = name in axes and name not in (*settled, *used, *axes_in(formula))
                if is_free and _is_arithmetic(other, axes):
                    return {str(name): formula}
    return {}
