"""MJX and Warp give C MuJoCo's physics, or do not run."""

import importlib.util

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.mjx_branches import simulator as simulator_module
from wamprobe_jax.mjx_branches.agreement import UnfaithfulError, compare, ignored_by_mjx
from wamprobe_jax.mjx_branches.benchmarks import built_in, mjcf
from wamprobe_jax.mjx_branches.c_engine import CEngine

slow = pytest.mark.integration
needs_warp = pytest.mark.skipif(not importlib.util.find_spec("warp"), reason="needs warp-lang")

SLIDER = """
<mujoco>
  <option timestep="0.005" {option}/>
  <worldbody>
    <body name="tool">
      <joint name="rail" type="slide" axis="1 0 0" {joint}/><geom size="0.05" mass="1" {geom}/>
    </body>
    {bodies}
  </worldbody>
  <actuator><{actuator} joint="rail"/></actuator>
</mujoco>
"""
# C MuJoCo leaves a saturated servo's damping out of its implicit step, and MJX does not.
SATURATED = {
    "option": 'integrator="implicitfast"',
    "actuator": 'position kp="200" kv="40" forcerange="-5 5"',
}
BOX = '<geom type="plane" size="9 9 1" pos="0 0 -1"/><body name="box" pos="0 1 -0.9">{}</body>'

# C MuJoCo allows for the centripetal acceleration of a welded or connected point. MJX does not.
CRANK = """
<mujoco>
  <option timestep="0.005" gravity="0 0 0"/>
  <default><joint axis="0 0 1"/><geom contype="0" size="0.02"/></default>
  <worldbody>
    <body name="guide" mocap="true" pos="0.3 0.3 0"/>
    <body><joint/><geom pos="0.3 0 0"/>
      <body pos="0.3 0 0"><joint/><geom pos="0 0.3 0"/><body name="tool" pos="0 0.3 0"/></body>
    </body>
  </worldbody>
  <equality><connect body1="guide" body2="tool" anchor="0 0 0"/></equality>
</mujoco>
"""


@pytest.fixture
def options(tmp_path):
    def made(text=SLIDER, drives=None, **parts):
        blank = dict.fromkeys(("option", "joint", "geom", "bodies"), "") | {"actuator": "motor"}
        (path := tmp_path / "rig.xml").write_text(text.format(**blank | parts))
        drives = drives or {"actuators": {"rail": "0.3 * push"}}
        return {
            "scene_path": str(path),
            "fields": {"tool": {"body": "tool", "role": "effector"}},
            "action": {"axes": {"push": {"no_op": 0}}, **drives},
        }

    return made


@pytest.mark.parametrize(
    ("parts", "feature"),
    [
        ({"option": 'noslip_iterations="2"'}, "noslip"),
        ({"option": 'density="1000"', "geom": 'fluidshape="ellipsoid"'}, "fluidshape"),
        ({"geom": 'surfacevel="1 0 0 0 0 0"'}, "surfacevel"),
        ({"geom": 'adhesion="1"'}, "adhesion"),
        ({"joint": 'stiffness="0 0 5"'}, "polynomial stiffness"),
        ({"joint": 'damping="0 5"'}, "polynomial damping"),
        ({"actuator": 'motor damping="1"'}, "actuator's damping"),
        ({"actuator": 'motor armature="1"'}, "actuator's armature"),
        ({"actuator": 'motor delay="0.02" nsample="8"'}, "actuator's delay"),
        ({"actuator": 'general dyntype="filter" actearly="true"'}, "actearly"),
        ({"actuator": 'motor group="2"', "option": 'actuatorgroupdisable="2"'}, "disabled"),
    ],
)
def test_a_feature_that_mjx_ignores_is_named(options, parts, feature):
    (found,) = ignored_by_mjx(mjcf("c", **options(**parts)).scene)
    assert feature in found


def test_a_feature_with_no_effect_is_let_through(options):
    idle = {"option": 'actuatorgroupdisable="2"', "geom": 'fluidshape="ellipsoid"'}
    assert not ignored_by_mjx(
        mjcf("c", **options(**idle, actuator='general actearly="true"')).scene
    )


class Single(CEngine):
    """Stands in for a back end: C MuJoCo on another MJCF, with float32 states."""

    def advance(self, state, actions):
        after, seen = super().advance(state, actions)
        return after._replace(physics=after.physics.astype(np.float32)), seen


def compared(options, ours, theirs):
    scenes = [mjcf("c", **options(**parts)).scene for parts in (ours, theirs)]
    return compare(scenes[0], Single(scenes[1]), 50)


def test_a_small_difference_in_free_motion_is_found(options):
    assert compared(options, {}, {}) == ()
    with pytest.raises(UnfaithfulError, match=r"joint rail differs .* of 192 steps"):
        compared(options, {"joint": 'armature="0.01"'}, {})


def test_a_resting_body_is_tossed_to_be_compared_and_its_contacts_do_not_count(options):
    def box(geom="", joint=""):
        return {"bodies": BOX.format(f'<joint type="free" {joint}/><geom size="0.1" {geom}/>')}

    assert compared(options, box(), box(geom='solref="0.1 1"')) == ()
    with pytest.raises(UnfaithfulError, match="joint 1 differs"):
        compared(options, box(), box(joint='damping="0.5"'))


def test_a_joint_that_is_never_free_is_noted(options):
    joint = '<joint name="press" type="slide" axis="0 0 1" range="-1 1"/>'
    pressed = {"bodies": BOX.format(f'{joint}<geom size="0.1"/>')}
    (note,) = compared(options, pressed, pressed)
    assert "press" in note
    assert "rail" not in note


@pytest.mark.parametrize("name", ["push", "grasp"])
def test_the_check_reaches_every_joint_of_our_scenes_and_leaves_them_as_they_were(name):
    scene = built_in(name, "c").scene
    flags = [model.opt.disableflags for model in scene.compiled.models]
    assert compare(scene, Single(scene), 192) == ()
    assert [model.opt.disableflags for model in scene.compiled.models] == flags


@slow
def test_a_saturated_servo_is_refused_on_mjx_and_falls_back_from_it(options, monkeypatch, caplog):
    rig = options(**SATURATED)
    with pytest.raises(InputError, match=r"rig\.xml cannot run on MJX: .* rail .* --backend c"):
        mjcf("mjx", **rig)

    monkeypatch.setattr(simulator_module, "default_backend", lambda: "mjx")
    results = [
        wp.evaluate("oracle", {"source": "mjcf", "options": rig}, contexts=4, metrics="ade", **own)
        for own in ({}, {"backend": "c"})
    ]
    fallen, asked = (own.summary["benchmarks"]["rig"] for own in results)
    assert fallen["identity"] == asked["identity"]
    (note,) = set(fallen["notes"]) - set(asked["notes"])
    assert "It runs on C MuJoCo instead" in note
    assert note in caplog.text
    assert mjcf(**options(option='solver="PGS"')).recipe["backend"] == "c"


@slow
def test_a_joint_that_never_leaves_contact_is_compared_with_contacts_off(options):
    floor = '<geom type="plane" size="9 9 1" pos="0 0 -0.049" friction="0.01"/>'
    rig = options(**SATURATED, bodies=floor, geom='friction="0.01"')
    scene = mjcf("c", **rig).scene
    assert "rail could not be compared" in compare(scene, Single(scene), 192)[0]
    with pytest.raises(InputError, match="in free motion the joint rail differs"):
        mjcf("mjx", **rig)


@slow
@needs_warp
def test_an_arm_on_a_mocap_body_is_refused_on_mjx_and_runs_on_warp(options):
    rig = options(CRANK, {"mocap": {"guide": "0.3 + 0.1 * push"}})
    with pytest.raises(InputError, match="cannot run on MJX: in free motion"):
        mjcf("mjx", **rig)
    assert mjcf("warp", **rig).recipe["backend"] == "warp"


@slow
def test_a_body_that_mjx_leaves_behind_its_mocap_body_is_refused(options):
    carried = '<body name="guide" mocap="true"><body name="lamp"/></body>'
    rig = options(drives={"mocap": {"guide": "push"}}, bodies=carried)
    with pytest.raises(InputError, match=r"cannot run on MJX: .* a body inside a mocap body"):
        mjcf("mjx", **rig)
