"""Formulas over a state's fields, such as `-distance(block, goal)`.

A formula is data. It is parsed into a tree of the operations listed here and never run as
Python. A vector is a tuple with one array per component, which XLA vectorises over the batch.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.limits import MAX_FORMULA_LENGTH, MAX_NESTING

Tree = float | str | tuple[Any, ...]
Vector = tuple[Any, ...]

# A criterion may join several of a task's formulas, such as its tests of contact and of a grip.
MAX_LENGTH = 10 * MAX_FORMULA_LENGTH
# Each `and` or `or` is one more level of the tree.
MAX_JOINS = 200

_SYMBOLS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.USub: "negative",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Not: "logical_not",
}
# Name in a formula: the array function applied to each component, and its argument count.
_ELEMENTWISE = {
    "abs": ("abs", 1),
    "exp": ("exp", 1),
    "tanh": ("tanh", 1),
    "min": ("minimum", 2),
    "max": ("maximum", 2),
    "where": ("where", 3),
}
_GEOMETRIC = {"norm": 1, "distance": 2, "angle": 2, "yaw": 1, "tilt": 1}


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 200 else f"{text[:200]}...")


@functools.cache
def parse(text: str) -> Tree:
    """The tree of a formula.

    >>> parse("-distance(block, goal) < 2")
    ('less', ('negative', ('distance', 'block', 'goal')), 2.0)
    """
    if len(text) > MAX_LENGTH:
        raise InputError(f"A formula may have {MAX_LENGTH:,} characters, not {len(text):,}.")
    if len(re.findall(r"(?<![A-Za-z_])(?:and|or)\b", text)) > MAX_JOINS:
        raise InputError(f"A formula may have {MAX_JOINS} of `and` and `or`.")
    try:
        return _tree(ast.parse(" ".join(text.split()), mode="eval").body, depth=0)
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise InputError(f"Cannot read the formula {_quoted(text)}: {reason}") from None


def _tree(node: ast.expr, depth: int) -> Tree:
    """Python's syntax tree as a formula's. Anything but the listed operations is refused."""
    if depth > MAX_NESTING:
        raise ValueError(f"it nests deeper than {MAX_NESTING} levels.")
    below = functools.partial(_tree, depth=depth + 1)
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=vector, attr="x" | "y" | "z" as axis):
            return ("slice", below(vector), "xyz".index(axis), "xyz".index(axis) + 1)
        case ast.Attribute(value=vector, attr="xy"):
            return ("slice", below(vector), 0, 2)
        case ast.Subscript(value=vector, slice=ast.Constant(value=int() as index)):
            return ("slice", below(vector), index, index + 1)
        case ast.List(elts=[_, *_] as components):
            return ("vector", *map(below, components))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _SYMBOLS:
            return (_SYMBOLS[type(op)], below(operand))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _SYMBOLS:
            return (_SYMBOLS[type(op)], below(left), below(right))
        case ast.BoolOp(op=op, values=values):
            return functools.reduce(lambda a, b: (_SYMBOLS[type(op)], a, b), map(below, values))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            if name not in _ELEMENTWISE and name not in _GEOMETRIC:
                raise unknown_name("function", name, [*_ELEMENTWISE, *_GEOMETRIC])
            operation, count = _ELEMENTWISE.get(name) or (name, _GEOMETRIC[name])
            if len(arguments) != count:
                raise ValueError(f"{name} takes {count} argument(s), not {len(arguments)}.")
            return (operation, *map(below, arguments))
    raise ValueError(f"{ast.unparse(node)!r} is not allowed in a formula.")


def leaves(tree: Tree) -> Iterator[float | str]:
    """A formula's constants and fields.

    >>> list(leaves(parse("block.x < 2")))
    ['block', 2.0]
    """
    if isinstance(tree, tuple):
        for operand in tree[1:2] if tree[0] == "slice" else tree[1:]:
            yield from leaves(operand)
    else:
        yield tree


def field_names(text: str) -> list[str]:
    """The fields that a formula reads, each once."""
    return [leaf for leaf in dict.fromkeys(leaves(parse(text))) if isinstance(leaf, str)]


def evaluate(
    text: str, fields: Mapping[str, Vector], xp: Any, known: dict[Tree, Vector] | None = None
) -> Any:
    """A formula's one value for each state. `xp` is `numpy` or `jax.numpy`.

    `known` keeps the value of every part, for other formulas over the same fields.
    """
    try:
        value = vector_value(parse(text), fields, xp, known)
    except (InputError, TypeError) as error:
        raise InputError(f"In the formula {_quoted(text)}: {error}") from None
    if len(value) != 1:
        raise InputError(
            f"The formula {_quoted(text)} gives {len(value)} numbers where one is needed."
        )
    return value[0]


def vector_value(
    tree: Tree, fields: Mapping[str, Vector], xp: Any, known: dict[Tree, Vector] | None = None
) -> Vector:
    """The value of a parsed formula, which may have several components."""
    if known is not None and (value := known.get(tree)) is not None:
        return value
    if isinstance(tree, float):
        return (tree,)
    if isinstance(tree, str):
        if tree not in fields:
            raise unknown_name("field", tree, fields)
        return fields[tree]
    operation, *operands = tree
    if operation == "slice":
        vector, (start, stop) = vector_value(operands[0], fields, xp, known), operands[1:]
        if stop > len(vector):
            raise InputError(f"component {stop - 1} is asked of a vector of {len(vector)}.")
        return vector[start:stop]
    value = _apply(
        operation, [vector_value(operand, fields, xp, known) for operand in operands], xp
    )
    if known is not None:
        known[tree] = value
    return value


def _apply(operation: str, values: list[Vector], xp: Any) -> Vector:
    if operation == "vector":
        return tuple(component for value in values for component in value)
    if operation == "norm":
        return (_norm(values[0], xp),)
    if operation == "distance":
        return (_norm(_each(xp.subtract, *values), xp),)
    if operation == "angle":
        return (_rotation_angle(values[0], values[1], xp),)
    if operation in ("yaw", "tilt"):
        if len(values[0]) != 4:
            raise InputError(f"{operation} takes a quaternion.")
        w, x, y, z = values[0]
        if operation == "yaw":
            return (xp.arctan2(2 * (w * z + x * y), w**2 + x**2 - y**2 - z**2),)
        return (2 * xp.arctan2(_norm((x, y), xp), _norm((w, z), xp)),)
    return _each(getattr(xp, operation), *values)


def _each(function: Callable[..., Any], *vectors: Vector) -> Vector:
    size = max(map(len, vectors))
    if any(len(vector) not in (1, size) for vector in vectors):
        raise InputError(f"vectors of sizes {[len(v) for v in vectors]} cannot be combined.")
    return tuple(map(function, *(v * size if len(v) == 1 else v for v in vectors)))


def _norm(vector: Vector, xp: Any) -> Any:
    return xp.sqrt(functools.reduce(operator.add, (component**2 for component in vector)))


def _rotation_angle(a: Vector, b: Vector, xp: Any) -> Any:
    """Geodesic angle between two planar angles or two quaternions, with q and -q equal."""
    if len(a) == len(b) == 1:
        return xp.abs(xp.arctan2(xp.sin(a[0] - b[0]), xp.cos(a[0] - b[0])))
    if not len(a) == len(b) == 4:
        raise InputError("angle takes two planar angles or two quaternions.")
    a, b = (_each(xp.divide, q, (xp.maximum(_norm(q, xp), 1e-12),)) for q in (a, b))
    apart, together = _norm(_each(xp.subtract, a, b), xp), _norm(_each(xp.add, a, b), xp)
    return 4 * xp.arctan2(xp.minimum(apart, together), xp.maximum(apart, together))
