import dataclasses

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from wamprobe_jax.core.criteria import clauses
from wamprobe_jax.core.criteria.compiler import compile_criterion
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Contact, Criterion, Task

FIELDS = (
    Field("cup", 3, "object"),
    Field("goal", 3, "setting"),
    Field("turn", 4, "object", "quaternion", "1", 0.0),
    Field("knob", 1, "object", "angle", "deg", 0.0),
    Field("depth", 1, "object", "scalar", "mm", 0.0),
    Field("hand", 1, "gripper", "scalar", "closure", 0.0),
)
LAYOUT = Layout(FIELDS, ActionSpec("none", (), (), ()))
TOUCH = Contact("cup", "goal", "cup.z - 0.1", 0.01, "hand > 0.5 and cup.x < 1")
OWN = Criterion("own", "distance(cup,goal)<0.07 and hand > 0.5", "held", 3)
TASK = Task("t", LAYOUT, success=OWN, contacts=(TOUCH,))


def rule(text, task=TASK):
    return compile_criterion({"name": "c", **yaml.safe_load(f"{{{text}}}")}, task)


def is_met(condition, **values):
    state = np.zeros(LAYOUT.size)
    for name, value in {"turn": (1, 0, 0, 0), **values}.items():
        state[LAYOUT.columns(name)] = value
    return bool(LAYOUT.evaluate(condition, state, np))


def quaternion(axes, *degrees):
    return Rotation.from_euler(axes, degrees, degrees=True).as_quat(scalar_first=True)


@pytest.mark.parametrize(
    ("text", "field", "meets", "misses"),
    [
        ("distance: [cup, goal], within: 5.1 cm", "cup", (0.03, 0.04, 0), (0.03, 0.04, 0.02)),
        ("distance: [cup.xy, [1 m, 20mm]], within: 1 in", "cup", (1, 0, 9), (1, 0.05, 0)),
        ("distance: [cup, goal], beyond: 1 cm", "cup", 0.01, 0.005),
        ("distance: [cup, goal], within: goal.x + 0.1", "cup", 0.05, 0.06),
        ("box: [cup, goal], within: 2 cm", "cup", 0.019, (0, 0, -0.021)),
        ("box: [cup, goal], within: {x: 1 cm, z: [0, 5 cm]}", "cup", (0, 9, 0.04), (0, 0, -0.001)),
        ("box: cup, within: {y: [-3 m, -1 m]}", "cup", -2.9, -0.9),
        (
            "orientation: [turn, [1, 0, 0, 0]], within: 10 deg",
            "turn",
            -quaternion("XY", 9, 0),
            quaternion("XY", 0, 11),
        ),
        (
            "yaw: [turn, 175 deg], within: 10°",
            "turn",
            2 * quaternion("ZYX", -176, 40, 30),
            quaternion("ZYX", 164, 0, 0),
        ),
        ("tilt: turn, within: 0.2 rad", "turn", quaternion("ZX", 90, 11), quaternion("ZX", 0, 12)),
        ("orientation: [knob, 90 deg], within: 5 degrees", "knob", 454, 96),
        ("value: depth, above: 1 cm, below: 2 cm", "depth", 11, 9),
        ("value: depth, within: 1 cm", "depth", -9, -11),
        ("contact: cup", "cup", 0.105, 0.115),
        ("contact: cup, within: 2 cm", "cup", 0.115, 0.125),
        ("grasp: cup", "hand", 0.6, 0.4),
        ("gripper: open", "hand", 0.4, 0.6),
        ("any: [gripper: closed, {value: hand, below: 0.1}]", "hand", 0.05, 0.3),
        ("not: {all: [gripper: closed, condition: hand < 0.8]}", "hand", 0.9, 0.7),
    ],
)
def test_each_kind_of_clause(text, field, meets, misses):
    condition = rule(text).criterion.condition
    assert is_met(condition, **{field: meets})
    assert not is_met(condition, **{field: misses})


def test_the_hash_is_of_the_meaning():
    written = "all: [{distance: [cup, goal], within: %s}, gripper: closed], when: held, steps: 3"
    same = [rule(written % "7 cm"), rule(written % "70mm"), rule("own: true")]
    same.append(rule(written % "1 cm" + ", scale: 7"))
    assert {own.criterion.hash for own in same} == {OWN.hash}
    others = rule(written % "8 cm"), rule("own: true, when: any"), rule("own: true, steps: 4")
    assert len({OWN.hash, *(own.criterion.hash for own in others)}) == 4


def test_a_formula_keeps_its_spelling_and_splits_into_clauses():
    made = rule(f"condition: '{OWN.condition}', when: held, steps: 3")
    assert made.criterion == dataclasses.replace(OWN, name="c")
    assert [own.name for own in made.clauses] == ["distance(cup, goal) < 0.07", "hand > 0.5"]
    named = rule("all: [{name: placed, box: [cup, goal], within: 1 cm}, grasp: cup]")
    assert [own.name for own in named.clauses] == ["placed", "grasp with cup"]


def test_clauses_past_the_limit_count_as_one():
    many = clauses.Rule.of(Criterion("c", " and ".join(f"hand > {n}" for n in range(40))))
    assert len(many.clauses) == clauses.MAX_CLAUSES
    assert many.clauses[-1].condition.count(">") == 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("distance: [cupp, goal], within: 1 cm", "Unknown field 'cupp'. Did you mean 'cup'"),
        ("distance: [cup, goal], within: 1 cms", "Unknown unit 'cms'. Did you mean 'cm'"),
        ("distance: [cup, goal], within: 3", "3 needs a unit"),
        ("distance: [cup, goal], within: '1,5 cm'", "Cannot read '1,5 cm'"),
        ("distance: [cup, goal], within: .inf", "Cannot read inf"),
        ("distance: [cup, goal], within: 3 deg", "cannot be compared with a value in 'm'"),
        ("distance: [cup, goal], within: -3 cm", "above zero"),
        ("distance: [cup, goal], withn: 3 cm", "Did you mean 'within'"),
        ("distance: [cup, goal]", "needs a bound"),
        ("distance: [cup, goal], below: 1 cm", "takes within or beyond"),
        ("distance: [cup, goal.x], within: 1 cm", "3 components"),
        ("distance: [cup.x, depth], within: 1 cm", "is in 'mm', beside a value in 'm'"),
        ("value: cup.x - depth, below: 1 cm", "mixes values in 'm' and in 'mm'"),
        ("value: hand, below: 1 cm", "'closure'"),
        ("value: cup, below: 1 cm", "3 numbers"),
        ("yaw: [cup.x, 0], within: 1 deg", "neither an angle nor a quaternion"),
        ("yaw: [turn, 90], within: 1 deg", "needs a unit"),
        ("tilt: knob, within: 1 deg", "takes a quaternion"),
        ("box: cup.xy, within: {z: 1 cm}", "Unknown axis 'z'"),
        ("box: cup, within: {x: [2 cm, 1 cm]}", r"\[low, high\]"),
        ("contact: plate", "contact with 'plate', only with cup"),
        ("gripper: shut", "open or closed"),
        ("contact: cup, gripper: open", "list them under `all`"),
        ("all: []", "list of clauses"),
        ("all: [gripper: open, cup]", "clause 2 of `all`: A clause has keys"),
        ("all: [{gripper: open, when: any}]", "whole criterion"),
        ("gripper: open, when: always", "Unknown `when`"),
        ("gripper: open, when: held", "needs `steps`"),
        ("gripper: open, steps: 3", "steps is for 'held'"),
        ("gripper: open, scale: 2", "no tolerance"),
        ("own: true, scale: 0", "A scale is a number"),
        ("condition: __import__('os')", "Unknown function"),
    ],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(InputError, match=message):
        rule(text)


comparisons = st.builds(
    "{} {} {}".format,
    st.sampled_from(["abs(cup.x)", "norm(cup)", "hand", "0.5"]),
    st.sampled_from(["<", "<=", ">", ">="]),
    st.sampled_from(["0.5", "hand", "distance(cup, goal)", "hand - 0.3"]),
)
conditions = st.recursive(
    comparisons,
    lambda own: st.one_of(
        st.builds("not ({})".format, own),
        st.builds("({}) {} ({})".format, own, st.sampled_from(["and", "or"]), own),
    ),
    max_leaves=5,
)


@given(conditions, st.lists(st.floats(0.01, 100), max_size=4))
def test_a_looser_tolerance_loses_no_state(condition, scales):
    states = np.random.default_rng(0).integers(-4, 5, (500, LAYOUT.size)) / 4
    texts = [clauses.loosened(condition, scale) for scale in sorted([1.0, *scales])]
    met = np.array([LAYOUT.evaluate(text, states, np) for text in texts], int)
    assert (np.diff(met, axis=0) >= 0).all()
