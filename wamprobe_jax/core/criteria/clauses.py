"""A criterion taken apart: its clauses, and its tolerances, which can be scaled.

A tolerance is a bound on a size: a `distance`, `norm`, `abs`, `angle` or `tilt`. Other thresholds,
such as `gripper > 0.5`, have no natural zero to scale from, and stay as they are.
"""

import ast
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from wamprobe_jax.core.formulas import formula
from wamprobe_jax.core.task import Criterion

MAX_CLAUSES = 32
_SIZES = ("distance", "norm", "abs", "angle", "tilt")
# Each comparison's sign, and its sign when the sides are swapped.
_SIGNS = {ast.Lt: ("<", ">"), ast.LtE: ("<=", ">="), ast.Gt: (">", "<"), ast.GtE: (">=", "<=")}
Word = Literal["and", "or"]


@dataclass(frozen=True)
class Tolerance:
    """A comparison of a size with a bound, as in `distance(a, b) < 0.03`."""

    size: str
    sign: str
    bound: str
    negated: bool

    @property
    def is_upper(self) -> bool:
        """Whether a larger bound is the looser one."""
        return self.sign.startswith("<") != self.negated


@dataclass(frozen=True)
class Group:
    """Conditions that are joined by `and`, or by `or`."""

    word: Word
    parts: tuple["Shape", ...]


# Text is a condition with no tolerance in it.
Shape = Tolerance | Group | str


def _node(text: str) -> ast.expr:
    formula.parse(text)
    return ast.parse(" ".join(text.split()), mode="eval").body


def _operands(node: ast.expr, word: Word) -> Iterator[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And) == (word == "and"):
        for value in node.values:
            yield from _operands(value, word)
    else:
        yield node


def conjuncts(condition: str) -> list[str]:
    """The parts of a condition that are joined by `and`.

    >>> conjuncts("a < 1 and (b and (c or d))")
    ['a < 1', 'b', 'c or d']
    """
    return [ast.unparse(node) for node in _operands(_node(condition), "and")]


def joined(conditions: Iterable[str], word: Word) -> str:
    """One condition from several. A single one keeps its spelling.

    >>> joined(["a or b", "c and d"], "and")
    '(a or b) and c and d'
    """
    first, *others = conditions
    if not others:
        return first
    nodes = [node for text in (first, *others) for node in _operands(_node(text), word)]
    return ast.unparse(ast.BoolOp(ast.And() if word == "and" else ast.Or(), nodes))


def _is_size(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in _SIZES


def _shape(node: ast.expr, negated: bool) -> Shape:
    parsed: Shape = ""
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            parsed = _shape(operand, not negated)
        case ast.BoolOp(op, values):
            parts = tuple(_shape(value, negated) for value in values)
            if not all(isinstance(part, str) for part in parts):
                parsed = Group("and" if isinstance(op, ast.And) != negated else "or", parts)
        case ast.Compare(left, [sign], [right]) if _is_size(left) or _is_size(right):
            size, bound = (left, right) if _is_size(left) else (right, left)
            as_is, swapped = _SIGNS[type(sign)]
            written = swapped if size is right else as_is
            parsed = Tolerance(ast.unparse(size), written, ast.unparse(bound), negated)
    if isinstance(parsed, str):
        return ast.unparse(ast.UnaryOp(ast.Not(), node) if negated else node)
    return parsed


@functools.cache
def shape(condition: str) -> Shape:
    """A condition as `and` and `or` over tolerances and fixed parts."""
    return _shape(_node(condition), False)


def tolerances(parsed: Shape) -> Iterator[Tolerance]:
    """Every tolerance in a condition."""
    if isinstance(parsed, Tolerance):
        yield parsed
    elif isinstance(parsed, Group):
        for part in parsed.parts:
            yield from tolerances(part)


def _scaled(parsed: Shape, scale: float) -> str:
    if isinstance(parsed, str):
        return parsed
    if isinstance(parsed, Group):
        return joined((_scaled(part, scale) for part in parsed.parts), parsed.word)
    if isinstance(number := formula.parse(parsed.bound), float):
        exact, factor = Decimal(repr(number)), Decimal(repr(scale))
        bound = repr(float(exact * factor if parsed.is_upper else exact / factor))
    else:
        bound = f"({parsed.bound}) {'*' if parsed.is_upper else '/'} {scale!r}"
    comparison = f"{parsed.size} {parsed.sign} {bound}"
    return ast.unparse(_node(f"not {comparison}" if parsed.negated else comparison))


def loosened(condition: str, scale: float) -> str:
    """The condition with every tolerance `scale` times as loose.

    >>> loosened("distance(a, b) < 0.07 and grip > 0.5 and not norm(c) < r", 3)
    'distance(a, b) < 0.21 and grip > 0.5 and (not norm(c) < r / 3)'
    """
    parsed = shape(condition)
    return condition if isinstance(parsed, str) or scale == 1 else _scaled(parsed, scale)


@dataclass(frozen=True)
class Clause:
    """A condition that success needs, and what to call it."""

    name: str
    condition: str


@dataclass(frozen=True)
class Rule:
    """A criterion, with the clauses whose conjunction it is."""

    criterion: Criterion
    clauses: tuple[Clause, ...]

    @classmethod
    def of(cls, criterion: Criterion, clauses: Sequence[Clause] | None = None) -> "Rule":
        """The rule of a criterion.

        By default the clauses are its conjuncts. Those past `MAX_CLAUSES` count as one.
        """
        kept = list(clauses or (Clause(text, text) for text in conjuncts(criterion.condition)))
        if len(kept) > MAX_CLAUSES:
            rest = joined((clause.condition for clause in kept[MAX_CLAUSES - 1 :]), "and")
            kept[MAX_CLAUSES - 1 :] = [Clause("the remaining clauses", rest)]
        return cls(criterion, tuple(kept))

    @functools.cached_property
    def tolerances(self) -> list[Tolerance]:
        return list(tolerances(shape(self.criterion.condition)))

    def loosened(self, scale: float, name: str) -> "Rule":
        """The rule under another name, with every tolerance `scale` times as loose."""

        def scaled(clause: Clause) -> Clause:
            text = loosened(clause.condition, scale)
            if text == clause.condition:
                return clause
            is_named = clause.name != clause.condition
            return Clause(f"{clause.name} (x{scale:g})" if is_named else text, text)

        condition = loosened(self.criterion.condition, scale)
        criterion = dataclasses.replace(self.criterion, name=name, condition=condition)
        return Rule(criterion, tuple(map(scaled, self.clauses)))
