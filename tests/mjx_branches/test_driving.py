"""How an action reaches a scene: parts with no name, mocap bodies, and the no-op."""

import importlib.util
from pathlib import Path

import mujoco
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import NO_OP
from wamprobe_jax.mjx_branches.benchmarks import built_in, mjcf
from wamprobe_jax.storage.episodes import read_episodes

slow = pytest.mark.integration
needs_warp = pytest.mark.skipif(not importlib.util.find_spec("warp"), reason="needs warp-lang")

# Only the second body, a tendon and a site have names. Each body is a slider of its own.
NAMELESS = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0"/>
  <default><joint type="slide" axis="1 0 0"/><geom size="0.1" mass="2" contype="0"/></default>
  <worldbody>
    <camera pos="0 0 2"/>
    <body><joint name="rail"/><geom/></body>
    <body name="sled"><joint/><geom/><site name="nozzle"/></body>
  </worldbody>
  <tendon><fixed name="rope"><joint joint="rail" coef="1"/></fixed></tendon>
  <actuator>
    <motor joint="rail" gear="2"/><motor tendon="rope" gear="4"/><motor site="nozzle" gear="6"/>
    {more}
  </actuator>
  <keyframe><key qpos="0 5"/></keyframe>
</mujoco>
"""

GUIDED = """
<mujoco>
  <option timestep="0.005" gravity="0 0 0"/>
  <default><geom contype="0"/></default>
  <worldbody>
    <camera name="top" pos="0 0 2"/>
    <body name="mark" mocap="true" pos="0 3 0"/>
    <body name="guide" mocap="true" {guide}><geom size="0.1" rgba="1 0 0 1"/></body>
    <body name="hand">{joints}<geom size="0.02" mass="1"/></body>
  </worldbody>
  <equality><weld body1="guide" body2="hand"/></equality>
</mujoco>
"""
SLIDER = '<joint type="slide" axis="1 0 0"/>'


@pytest.fixture
def nameless(tmp_path):
    def made(actuators, more="", **changes):
        (path := tmp_path / "nameless.xml").write_text(NAMELESS.format(more=more))
        fields = {"speeds": {"velocities": [0, "sled"]}, "place": {"body": 2, "axes": "x"}}
        action = {"axes": {"push": {}}, "actuators": actuators}
        return mjcf("c", scene_path=path, fields=fields, action=action, history=1, **changes)

    return made


@pytest.fixture
def guided(tmp_path):
    def options(target="hand.x + 0.05 * push", guide="", joints=SLIDER, action=(), **changes):
        (path := tmp_path / "guided.xml").write_text(GUIDED.format(guide=guide, joints=joints))
        return {
            "scene_path": str(path),
            "fields": {"hand": {"body": "hand", "role": "effector"}},
            "action": {"axes": {"push": {}}, "mocap": {"guide": target}, **dict(action)},
            "history": 1,
            **changes,
        }

    return options


def pushed(simulator, steps=1):
    """[D] after a full push from the middle of the starts."""
    state = simulator.scene.reset(np.full((1, simulator.scene.draw_count), 0.5), "test", np)
    return simulator.rollout(state, np.ones((1, 1, steps, 1), np.float32)).states[0, 0, -1]


@pytest.mark.parametrize(
    ("key", "forces"),
    [(0, [2, 0]), ("rail", [2, 0]), ("1", [4, 0]), ("rope", [4, 0]), ("nozzle", [0, 6])],
)
def test_an_unnamed_actuator_goes_by_its_index_or_by_what_it_drives(nameless, key, forces):
    # A tenth of a second on 2 kg.
    np.testing.assert_allclose(pushed(nameless({key: "push"}))[:2], np.divide(forces, 20))


def test_a_name_wins_over_an_index_and_over_what_is_driven(nameless):
    more = '<motor name="0" joint="rail" gear="8"/><motor name="rope" joint="rail" gear="10"/>'
    speeds = [pushed(nameless({key: "push"}, more))[0] for key in (0, "rope")]
    np.testing.assert_allclose(speeds, [0.4, 0.5])


def test_unnamed_joints_geoms_and_keyframes_go_by_index(nameless):
    start, variants = {"keyframe": 0, "velocities": {1: 1}}, {"geoms": {1: {"mass": 6}}}
    _, speed, place = pushed(nameless({2: "push"}, start=start, variants=variants))
    # 6 N on 6 kg, from 5 m and 1 m/s, in ten semi-implicit Euler steps.
    np.testing.assert_allclose([speed, place], [1.1, 5 + 0.1 + 1e-4 * 55], rtol=1e-6)


@pytest.mark.parametrize(
    ("actuators", "more", "message"),
    [
        ({"rail": 1}, '<velocity joint="rail"/>', "'rail' has 2 actuators. Choose among 0, 3"),
        ({3: 1}, "", "Known: nozzle, rail, rope. Give an unnamed actuator by .* from 0 to 2"),
        ({-1: 1}, "", "Unknown MJCF actuator '-1'"),
        ({"": 1}, "", "Unknown MJCF actuator ''"),
        ({0: 1, "rail": 2}, "", "actuators.0 and action.actuators.rail are the same"),
        ({}, "", "give `actuators`, or `mocap`"),
    ],
)
def test_an_actuator_that_cannot_be_told_is_named(nameless, actuators, more, message):
    with pytest.raises(InputError, match=message):
        nameless(actuators, more)


@slow
def test_gymnasiums_hopper_runs_as_it_is_written(generate):
    path = Path(pytest.importorskip("gymnasium").__file__).parent / "envs/mujoco/assets/hopper.xml"
    joints = ["thigh_joint", "leg_joint", "foot_joint"]
    action = {"axes": {key: {} for key in joints}, "actuators": {name: name for name in joints}}
    fields = {"angles": {"joints": joints, "scale": 1}}
    suite = generate(mjcf("c", scene_path=path, fields=fields, action=action, history=1), 1)
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    for control, angles in zip(suite.actions[0, -1], suite.futures[0, -1], strict=True):
        data.ctrl = control
        mujoco.mj_step(model, data, 50)
        np.testing.assert_allclose(angles, data.qpos[3:], atol=1e-6)


def followed(path, actions):
    """[H] places of the hand when plain MuJoCo is driven as `guided` is."""
    model, places = mujoco.MjModel.from_xml_path(path), []
    data = mujoco.MjData(model)
    for (push,) in actions:
        data.mocap_pos[1, 0] = data.qpos[0] + 0.05 * float(push)
        mujoco.mj_step(model, data, 20)
        places.append(data.qpos[0])
    return places


@pytest.mark.parametrize(
    "backend",
    ["c", pytest.param("mjx", marks=slow), pytest.param("warp", marks=[slow, needs_warp])],
)
def test_a_hand_follows_its_mocap_body_through_a_snapshot(guided, backend):
    options, rng = guided(), np.random.default_rng(0)
    simulator = mjcf(backend, **options)
    actions = rng.uniform(-1, 1, (16, 4, 1)).astype(np.float32)
    state = simulator.starts(np.zeros((16, 2), np.uint32), "test", np.arange(16), 1).state
    midway = simulator.snapshot(simulator.advance(state, actions[:, :2]).state)
    later = simulator.advance(simulator.restore(midway), actions[:, 2:]).states
    expected = np.array([followed(options["scene_path"], own) for own in actions])
    assert abs(expected).max() > 0.05
    np.testing.assert_allclose(later[..., 0], expected[:, 2:], atol=1e-5)


def test_a_mocap_body_turns_the_hand_by_its_quaternion(guided):
    fields = {"hand": {"orientation": "hand", "scale": 1}}
    options = guided([0, 0, 0, 1, 0, 0, "push"], joints="<freejoint/>", fields=fields)
    quarter_turn = np.sqrt([0.5, 0, 0, 0.5])
    np.testing.assert_allclose(pushed(mjcf("c", **options), 5), quarter_turn, atol=1e-4)


def test_a_welds_offset_is_noted_and_can_be_taken_out(guided):
    def moved(**action):
        simulator = mjcf("c", **guided("hand.x", guide='pos="-0.2 0 0"', action=action))
        return pushed(simulator)[0] > 0.1, any("align_welds" in n for n in simulator.notes)

    assert moved() == (True, True)
    assert moved(align_welds=False) == (True, False)
    assert moved(align_welds=True) == (False, False)
    assert not any("align_welds" in note for note in mjcf("c", **guided()).notes)


@slow
def test_a_planner_steers_by_the_mocap_body(guided, tmp_path):
    options = guided(reward="-abs(hand.x - 0.2)")
    planner = {"kind": "shooting", "candidates": 8, "horizon": 4, "execute": 2}
    env, sizes = {"source": "mjcf", "options": options}, {"episodes": 4, "steps": 8}
    wp.mpc("oracle", env, planner=planner, **sizes, backend="c", output=tmp_path / "run")
    played = {model: own for _, model, own in read_episodes(tmp_path / "run/episodes")}["oracle"]
    expected = [followed(options["scene_path"], own) for own in played.actions]
    np.testing.assert_allclose(played.states[:, 1:, 0], expected, atol=1e-6)
    np.testing.assert_allclose(played.states[:, -1, 0], 0.2, atol=0.06)


@slow
def test_frames_show_the_mocap_body_where_the_action_put_it(guided):
    simulator = mjcf("c", **guided("0.5 * push", cameras={0: [64, 64]}))
    state = simulator.scene.reset(np.zeros((1, simulator.scene.draw_count)), "test", np)
    poses = simulator.rollout(state, np.float32([-1, 1]).reshape(1, 1, 2, 1)).poses[0, 0]
    frames = simulator.render(poses, "0", (64, 64)).astype(int)
    columns = [np.nonzero(own[..., 0] > 2 * own[..., 1] + 20)[1].mean() + 0.5 for own in frames]
    # The camera is 2 m up, and sees 45 degrees.
    aside = 32 * 0.5 / (2 * np.tan(np.pi / 8))
    np.testing.assert_allclose(columns, [32 - aside, 32 + aside], atol=1)


def test_only_a_mocap_body_can_be_driven_and_it_is_no_setting(guided):
    with pytest.raises(InputError, match=r"action\.mocap: give the body 'hand' mocap=\"true\""):
        mjcf("c", **guided(action={"mocap": {"hand": "push"}}))
    with pytest.raises(InputError, match="the action moves 'guide', so it is no setting"):
        mjcf("c", **guided("push", fields={"aim": {"body": "guide", "role": "setting"}}))


def absolute(**axis):
    return {"control": "absolute", "axes": {"push": {"range": [0.1, 0.5], **axis}}}


def test_absolute_control_needs_a_no_op_or_to_say_that_it_has_none(guided, generate):
    with pytest.raises(InputError, match=r"0 would not hold push still.*no_op: hand\.x.*null"):
        mjcf("c", **guided("push", action=absolute()))
    start = {"joints": {"hand": 0.3}}
    held = generate(mjcf("c", **guided("push", action=absolute(no_op="hand.x"), start=start)))
    np.testing.assert_allclose(held.futures[:, NO_OP, :, 0], 0.3, atol=1e-6)
    without = generate(mjcf("c", **guided("push", action=absolute(no_op=None), history=2)))
    assert not (without.families == NO_OP).any()
    assert 0.1 <= without.past_actions.min() <= without.past_actions.max() <= 0.5


@pytest.mark.parametrize(
    ("actuator", "command", "axis", "is_noted"),
    [
        ("position", "push", {}, True),
        ("position", "doubled", {}, True),
        ("position", "push", {"no_op": 0}, False),
        ("position", "push", {"no_op": "place"}, False),
        ("position", "onward", {}, False),
        ('intvelocity actrange="-1 1"', "push", {}, False),
        ("velocity", "push", {}, False),
    ],
)
def test_a_position_servo_with_no_no_op_is_noted(
    tmp_path, caplog, actuator, command, axis, is_noted
):
    (path := tmp_path / "servo.xml").write_text(NAMELESS.format(more=f'<{actuator} joint="rail"/>'))
    simulator = mjcf(
        "c",
        scene_path=path,
        fields={"place": {"joints": "rail"}},
        terms={"doubled": "2 * push", "onward": "place + doubled"},
        action={"axes": {"push": axis}, "actuators": {3: command}},
    )
    for said in (" ".join(simulator.notes), caplog.text):
        assert ("commanded by push" in said and "no_op: hand.x" in said) == is_noted


@pytest.mark.parametrize("name", ["push", "grasp", "reach"])
def test_our_scenes_draw_no_warning(name, caplog):
    assert len(built_in(name, "c").notes) == 1
    assert not caplog.text
