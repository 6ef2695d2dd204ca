"""Turns a criterion as a user writes it, with clauses and units, into a `Criterion`'s formula.

docs/reference/criteria.md has each key.
"""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np

from wamprobe_jax.core.criteria.clauses import Clause, Rule, conjuncts, joined
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.formulas import formula, units
from wamprobe_jax.core.limits import MAX_NESTING, check_range
from wamprobe_jax.core.task import Contact, Criterion, Task

MAX_SCALE = 1000.0
GRIPPER_FLAG = "gripper_closed"
# Each kind of clause, and the keys that go with it.
_KINDS = {
    "all": (),
    "any": (),
    "not": (),
    "distance": ("within", "beyond"),
    "box": ("within",),
    "orientation": ("within", "beyond"),
    "yaw": ("within", "beyond"),
    "tilt": ("within", "beyond"),
    "contact": ("within",),
    "grasp": ("within",),
    "gripper": (),
    "value": ("within", "beyond", "above", "below"),
    "condition": (),
    "own": (),
}
_SIGNS = {"within": "<", "beyond": ">", "below": "<", "above": ">"}
_WHOLE = ("when", "steps", "scale")
_WHEN = ("end", "any", "held")
Spec = Mapping[str, Any]
Use = Literal["flag", "condition", "other"]
"""A field is read as true or false, or in a `condition`, whose numbers have no units."""


class _Operand(NamedTuple):
    text: str
    size: int
    unit: str

    @property
    def atom(self) -> str:
        return self.text if re.fullmatch(r"[\w.]+|\[[^][]*\]", self.text) else f"({self.text})"


def _number(value: Decimal) -> str:
    return repr(float(value))


def _as_written(value: Any) -> str:
    return f"[{', '.join(map(_as_written, value))}]" if isinstance(value, list) else str(value)


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Begin any InputError from the block with the place in which it arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def check_scale(scale: Any) -> float:
    """A scale of tolerances as a float, or an error if it is out of range."""
    is_number = isinstance(scale, int | float) and not isinstance(scale, bool)
    if not is_number or not 1 / MAX_SCALE <= scale <= MAX_SCALE:
        raise InputError(
            f"A scale is a number from {1 / MAX_SCALE:g} to {MAX_SCALE:g}, not {scale!r}."
        )
    return float(scale)


@dataclass
class _Compiler:
    """Compiles the clauses of one criterion against a task's fields and units."""

    task: Task
    expand: Callable[[str], str]
    uses_own: bool = False

    def __post_init__(self) -> None:
        fields = self.task.layout.fields
        self._ones = {field.name: (np.float32(1),) * field.size for field in fields}
        self._units = {field.name: field.unit for field in fields}

    def clauses(self, spec: Any, depth: int = 0) -> list[Clause]:
        """The conjuncts of one clause as it is written."""
        if not isinstance(spec, Mapping):
            raise InputError(f"A clause has keys, such as `distance:` and `within:`, not {spec!r}.")
        if depth > MAX_NESTING:
            raise InputError(f"Clauses nest deeper than {MAX_NESTING} levels.")
        known = [*_KINDS, *_SIGNS, "name"]
        for key in spec:
            if key not in known:
                if key in _WHOLE:
                    raise InputError(f"`{key}` is for the whole criterion, not for one clause.")
                raise unknown_name("key", key, [*known, *_WHOLE])
        kinds = [key for key in spec if key in _KINDS]
        if len(kinds) != 1:
            problem = f"has {' and '.join(kinds)}: list them under `all`" if kinds else "has none"
            raise InputError(f"A clause needs one of {', '.join(_KINDS)}. This one {problem}.")
        kind = kinds[0]
        if stray := [key for key in spec if key in _SIGNS and key not in _KINDS[kind]]:
            takes = " or ".join(_KINDS[kind]) or "no bound"
            raise InputError(f"`{kind}` takes {takes}, not `{stray[0]}`.")
        clauses = self._of_kind(kind, spec[kind], spec, depth + 1)
        return [Clause(str(spec["name"]), _all(clauses))] if "name" in spec else clauses

    def _of_kind(self, kind: str, given: Any, spec: Spec, depth: int) -> list[Clause]:
        if kind in ("all", "any"):
            if not isinstance(given, list) or not given:
                raise InputError(f"`{kind}` takes a list of clauses, each starting with `- `.")
            parts = []
            for number, part in enumerate(given, 1):
                with located(f"clause {number} of `{kind}`"):
                    parts.append(self.clauses(part, depth))
            if kind == "all":
                return [clause for part in parts for clause in part]
            return [Clause(" or ".join(map(_name, parts)), joined(map(_all, parts), "or"))]
        if kind == "not":
            part = self.clauses(given, depth)
            return [Clause(f"not {_name(part)}", f"not ({_all(part)})")]
        if kind == "own":
            if given is not True or self.task.success is None:
                raise InputError("`own: true` needs rollouts that carry a criterion of their own.")
            self.uses_own = True
            return list(Rule.of(self.task.success).clauses)
        if kind == "condition":
            text = self._scalar(given).text
            texts = conjuncts(text)
            return [
                Clause(conjunct, conjunct) for conjunct in (texts if len(texts) > 1 else [text])
            ]
        if kind == "box":
            return self._box(given, spec.get("within"))
        if kind in ("contact", "grasp"):
            return [Clause(f"{kind} with {given}", self._touch(kind, str(given), spec))]
        if kind == "gripper":
            if given not in ("open", "closed"):
                raise InputError(f"`gripper` is open or closed, not {given!r}. Or use `value`.")
            closed = self._closed()
            return [Clause(f"gripper {given}", closed if given == "closed" else f"not ({closed})")]
        return self._bounded(kind, given, spec)

    def _operand(self, given: Any) -> _Operand:
        if not isinstance(given, str) or units.is_quantity(given):
            raise InputError(f"A field or a formula is needed here, not {given!r}.")
        text = self.expand(given)
        tree = formula.parse(text)
        try:
            with np.errstate(all="ignore"):
                size = len(formula.vector_value(tree, self._ones, np))
        except TypeError as error:
            raise InputError(f"In the formula {given!r}: {error}") from None
        return _Operand(text, size, "")

    def _measured(self, given: Any) -> _Operand:
        operand = self._operand(given)
        return operand._replace(unit=units.unit_of(formula.parse(operand.text), self._units))

    def _scalar(self, given: Any) -> _Operand:
        if (operand := self._operand(given)).size != 1:
            raise InputError(f"{given!r} is {operand.size} numbers, where one is needed.")
        return operand

    def _beside(self, given: Any, unit: str) -> _Operand:
        """A field, a formula or constants, to be compared with a value in `unit`."""
        if isinstance(given, list) and given:
            texts = (_number(units.convert(item, unit)) for item in given)
            return _Operand(f"[{', '.join(texts)}]", len(given), unit)
        if units.is_quantity(given):
            return _Operand(_number(units.convert(given, unit)), 1, unit)
        operand = self._measured(given)
        if unit and operand.unit and unit != operand.unit:
            raise InputError(f"{given!r} is in {operand.unit!r}, beside a value in {unit!r}.")
        return operand._replace(unit=unit or operand.unit)

    def _bound(self, given: Any, unit: str, *, of_size: bool) -> str:
        bound = self._beside(given, unit)
        if bound.size != 1 or isinstance(given, list):
            raise InputError(f"A bound is one number, not {_as_written(given)}.")
        if of_size and units.is_quantity(given) and float(bound.text) <= 0:
            raise InputError(f"A tolerance must be above zero, not {given}.")
        return bound.atom if not units.is_quantity(given) else bound.text

    def _pair(self, kind: str, given: Any) -> tuple[_Operand, _Operand]:
        """Two points, or for `orientation` and `yaw` two rotations."""
        if not isinstance(given, list) or len(given) != 2:
            raise InputError(
                f"`{kind}` takes two things, as in [block, goal], not {_as_written(given)}."
            )
        if kind in ("orientation", "yaw"):
            a, b = (self._rotation(item, as_yaw=kind == "yaw") for item in given)
        else:
            a = self._measured(given[0])
            b = self._beside(given[1], a.unit)
        if a.size != b.size:
            raise InputError(
                f"{_as_written(given[0])} has {a.size} components and "
                f"{_as_written(given[1])} has {b.size}. Choose the same of both, as in block.xy."
            )
        return a, b

    def _rotation(self, given: Any, *, as_yaw: bool) -> _Operand:
        if isinstance(given, list):
            operand = self._beside(given, "1")
            if not any(units.convert(item, "1") for item in given):
                raise InputError("A quaternion of zeros is no rotation. Upright is [1, 0, 0, 0].")
        else:
            operand = (
                self._beside(given, "rad") if units.is_quantity(given) else self._measured(given)
            )
        if operand.size == 4:
            return _Operand(f"yaw({operand.text})", 1, "rad") if as_yaw else operand
        base, factor = units.base_unit(operand.unit or "rad") or ("", 1)
        if operand.size != 1 or base != "rad":
            raise InputError(
                f"{_as_written(given)} is neither an angle nor a quaternion (w, x, y, z)."
            )
        return operand if factor == 1 else _Operand(f"{operand.atom} * {float(factor)}", 1, "rad")

    def _bounded(self, kind: str, given: Any, spec: Spec) -> list[Clause]:
        if kind == "value":
            self._scalar(given)
            value, subject = self._measured(given), given
            text, unit = value.text, value.unit
        elif kind == "tilt":
            text, unit, subject = self._scalar(f"tilt({given})").text, "rad", f"tilt of {given}"
        else:
            a, b = self._pair(kind, given)
            function, unit = ("distance", b.unit) if kind == "distance" else ("angle", "rad")
            text = f"{function}({a.text}, {b.text})"
            subject = f"{kind} from {_as_written(given[0])} to {_as_written(given[1])}"
        clauses = []
        for key in (key for key in _KINDS[kind] if key in spec):
            of_size = key in ("within", "beyond")
            measure = text
            if kind == "value":
                measure = f"abs({text})" if of_size else _Operand(text, 1, unit).atom
            bound = self._bound(spec[key], unit, of_size=of_size)
            clauses.append(
                Clause(f"{subject} {key} {spec[key]}", f"{measure} {_SIGNS[key]} {bound}")
            )
        if not clauses:
            raise InputError(f"`{kind}` needs a bound: {' or '.join(_KINDS[kind])}.")
        return clauses

    def _box(self, given: Any, within: Any) -> list[Clause]:
        if isinstance(given, list):
            point, origin = self._pair("box", given)
        else:
            point = origin = self._measured(given)
        axes = "xyz"[: point.size]
        if point.size > 3 or not within:
            raise InputError("`box` takes points, and `within`: a length, or one for each axis.")
        clauses = []
        limits = within if isinstance(within, dict) else dict.fromkeys(axes, within)
        for axis, limit in limits.items():
            if axis not in tuple(axes):
                raise unknown_name("axis", axis, axes)
            offset = f"{point.atom}.{axis}"
            if origin is not point:
                offset += f" - {origin.atom}.{axis}"
            if isinstance(limit, list):
                ends = [units.convert(end, origin.unit) for end in limit]
                if len(ends) != 2 or not ends[0] < ends[1]:
                    raise InputError(f"A range is [low, high], not {_as_written(limit)}.")
                middle, half = _number((ends[0] + ends[1]) / 2), _number((ends[1] - ends[0]) / 2)
                condition = f"abs({offset} - {middle}) < {half}"
            else:
                condition = f"abs({offset}) < {self._bound(limit, origin.unit, of_size=True)}"
            clauses.append(Clause(f"{offset} within {_as_written(limit)}", condition))
        return clauses

    def _touch(self, kind: str, item: str, spec: Spec) -> str:
        contacts = [contact for contact in self.task.contacts if contact.object == item]
        if not contacts and (flag := f"{item}_{kind}") in self._ones and "within" not in spec:
            return self._scalar(flag).text
        contacts = [contact for contact in contacts if kind == "contact" or contact.grip]
        if not contacts:
            known = ", ".join(c.object for c in self.task.contacts if kind == "contact" or c.grip)
            raise InputError(
                f"The rollouts cannot show {kind} with {item!r}"
                + (f", only with {known}." if known else f": they have no field '{item}_{kind}'.")
            )

        def touches(contact: Contact) -> str:
            margin = repr(contact.margin)
            if "within" in spec:
                margin = self._bound(spec["within"], self.task.layout.unit, of_size=False)
            grip = [contact.grip] if kind == "grasp" and contact.grip else []
            return joined([*grip, f"({contact.gap}) <= {margin}"], "and")

        return joined(map(touches, contacts), "or")

    def _closed(self) -> str:
        """The part of the task's test for a grasp that reads only the gripper."""
        if GRIPPER_FLAG in self._ones:
            return self._scalar(GRIPPER_FLAG).text
        gripper = {field.name for field in self.task.layout.fields if field.role == "gripper"}
        tests = set()
        for grip in (contact.grip for contact in self.task.contacts if contact.grip):
            if of_gripper := [
                text for text in conjuncts(grip) if {*formula.field_names(text)} <= gripper
            ]:
                tests.add(joined(of_gripper, "and"))
        if len(tests) != 1:
            raise InputError(
                f"The rollouts do not say when the gripper is closed: they have no field "
                f"{GRIPPER_FLAG!r}. Give the threshold, as in {{value: gripper, below: 0.3}}."
            )
        return tests.pop()


def _all(clauses: Sequence[Clause]) -> str:
    return joined((clause.condition for clause in clauses), "and")


def _name(clauses: Sequence[Clause]) -> str:
    names = " and ".join(clause.name for clause in clauses)
    return f"({names})" if len(clauses) > 1 or " or " in names else names


def compile_criterion(spec: Spec, task: Task, expand: Callable[[str], str] = str) -> Rule:
    """What `spec` means for this task's fields and contacts. `expand` writes out named terms.

    >>> from wamprobe_jax.core.layout import ActionSpec, Field, Layout
    >>> task = Task("t", Layout((Field("cup", 2), Field("goal", 2)), ActionSpec("a", (), (), ())))
    >>> spec = {"name": "near", "distance": ["cup", "goal"], "within": "3 cm"}
    >>> compile_criterion(spec, task).criterion.condition
    'distance(cup, goal) < 0.03'
    """
    name = str(spec.get("name") or "").strip()
    if not name:
        raise InputError("Every criterion needs a `name`.")
    compiler = _Compiler(task, expand)
    body = {key: value for key, value in spec.items() if key not in ("name", *_WHOLE)}
    clauses = compiler.clauses(body)
    # A formula keeps its spelling, which is part of a task's hash.
    condition = expand(body["condition"]) if "condition" in body else _all(clauses)
    if not all(
        math.isfinite(leaf)
        for leaf in formula.leaves(formula.parse(condition))
        if isinstance(leaf, float)
    ):
        raise InputError("A number in it is infinite.")

    default = task.success if compiler.uses_own and task.success else Criterion(name, condition)
    when: Any = spec.get("when", default.when)
    if when not in _WHEN:
        raise unknown_name("`when`", when, _WHEN)
    if when == "held" and default.when != "held" and "steps" not in spec:
        raise InputError("`when: held` needs `steps`, the number of steps in a row.")
    steps = spec.get("steps", default.steps if when == "held" else 1)
    check_range("steps", steps, 1, 1_000_000)
    rule = Rule.of(Criterion(name, condition, when, steps), clauses)
    if "scale" not in spec:
        return rule
    if not rule.tolerances:
        raise InputError("It has a `scale`, but no tolerance on a distance or an angle.")
    return rule.loosened(check_scale(spec["scale"]), name)


def mentioned_words(spec: Any, key: object = None) -> Iterator[tuple[str, Use]]:
    """Every word of a criterion that might be a field, so that no other needs to be read.

    >>> list(mentioned_words({"any": [{"contact": "cup"}, {"condition": "gap < 1"}]}))
    [('cup_contact', 'flag'), ('gap', 'condition')]
    """
    if isinstance(spec, Mapping):
        for inner_key, value in spec.items():
            yield from mentioned_words(value, inner_key)
    elif isinstance(spec, list):
        for item in spec:
            yield from mentioned_words(item)
    elif key == "gripper":
        yield GRIPPER_FLAG, "flag"
    elif key in ("contact", "grasp"):
        yield f"{spec}_{key}", "flag"
    elif key not in ("name", "when"):
        for word in re.findall(r"(?<![\w.])[^\W\d]\w*", str(spec)):
            yield word, "condition" if key == "condition" else "other"
