"""The controller and both engines, on a small arm that needs no LIBERO."""

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.mjx_branches.libero import controller, engines, exported

JOINTS = np.array([0.1, 0.5, -0.2, 1.4, 0.3, 0.9, 0.2])
LINKS = "".join(
    f'<body pos="0 0.02 0.15"><joint name="j{i}" axis="0 {i % 2} {1 - i % 2}" armature="0.1"/>'
    '<geom size="0.05" contype="0" conaffinity="0"/>'
    for i in range(7)
)
FINGERS = "".join(
    f'<body><joint name="f{i}" type="slide" axis="1 0 0" range="-1 1" damping="100" armature="1"/>'
    '<geom size="0.01" contype="0" conaffinity="0"/></body>'
    for i in range(2)
)
MOTORS = "".join(f'<motor joint="j{i}" ctrlrange="-80 80"/>' for i in range(7))
XML = f"""<mujoco><worldbody>
{LINKS}<site name="gripper0_grip_site" pos="0 0 0.1"/>{FINGERS}{"</body>" * 7}
<geom type="cylinder" size="0.1 0.1" pos="3 0 0"/>
</worldbody><actuator>{MOTORS}
<position joint="f0" kp="1000" ctrlrange="0 0.04"/>
<position joint="f1" kp="1000" ctrlrange="-0.04 0"/>
</actuator></mujoco>"""


def random_arm(seed):
    random = np.random.default_rng(seed)
    root = random.normal(size=(7, 7))
    return controller.Arm(
        position=random.normal(size=3),
        rotation=Rotation.random(rng=random).as_matrix(),
        jacobian=random.normal(size=(6, 7)),
        mass=root @ root.T + np.eye(7),
        bias=random.normal(size=7),
        joints=random.normal(size=7),
        velocities=np.zeros(7),
    )


def joint_accelerations(arm, goal, rest):
    with jax.enable_x64():
        return np.linalg.solve(arm.mass, controller.torques(arm, goal, rest) - arm.bias)


@pytest.mark.parametrize("seed", range(3))
def test_an_offset_accelerates_the_effector_by_the_stiffness(seed):
    arm, offset = random_arm(seed), np.array([0.01, -0.02, 0.03])
    goal = controller.Goal(arm.position + offset, arm.rotation)
    effector = arm.jacobian @ joint_accelerations(arm, goal, arm.joints)
    np.testing.assert_allclose(effector[:3], 150 * offset, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_posture_moves_the_joints_and_not_the_effector(seed):
    arm = random_arm(seed)
    joints = joint_accelerations(arm, controller.Goal(arm.position, arm.rotation), arm.joints + 1)
    assert joints.sum() != pytest.approx(0, abs=1e-3)
    np.testing.assert_allclose(arm.jacobian @ joints, 0, atol=1e-9)


def test_goals_are_scaled_and_clipped_and_no_turn_keeps_the_last_rotation():
    arm = random_arm(0)
    goal = controller.next_goal(arm, np.array([3.0, -0.5, 0, 0, 0, 1, 0]), np.eye(3))
    np.testing.assert_allclose(goal.position, arm.position + np.array([0.05, -0.025, 0]), atol=1e-6)
    turned = Rotation.from_euler("z", 0.5).as_matrix() @ arm.rotation
    np.testing.assert_allclose(goal.rotation, turned, atol=1e-6)
    np.testing.assert_array_equal(controller.next_goal(arm, np.zeros(7), np.eye(3))[1], np.eye(3))


def save(path, **changes):
    model = mujoco.MjModel.from_xml_string(XML)
    data = mujoco.MjData(model)
    data.qpos[:] = [*JOINTS, 0.04, -0.04]
    mujoco.mj_kinematics(model, data)
    rotation = data.site_xmat[0].reshape(3, 3)
    state = exported.State(data.qpos, data.qvel, data.qvel, rotation, JOINTS, np.array([1.0, -1.0]))
    np.savez(path, **{"version": 1, "xml": XML, **state._asdict(), **changes})
    return path


@pytest.fixture
def scene(tmp_path):
    return exported.load(save(tmp_path / "arm.npz"))


def test_zero_holds_the_arm_and_one_closes_the_fingers(scene):
    actions = np.zeros((2, 14, 7))
    actions[1, :, 6] = 1
    held, closed = engines.CEngine(scene).rollout(scene.state, actions).qpos[:, -1]
    # The fingers sag a little under their own weight.
    np.testing.assert_allclose(held, scene.state.qpos, atol=1e-3)
    np.testing.assert_allclose(closed[7:], 0, atol=2e-3)


@pytest.mark.integration
def test_mjx_follows_c_and_compiles_once(scene):
    actions = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 3, 7))
    engine, reference = engines.MjxEngine(scene), engines.CEngine(scene)
    assert engine.model.ngeom == scene.model.ngeom - 1  # the cylinder
    for state in (scene.state, scene.state._replace(qvel=np.full(9, 0.1))):
        found, expected = (own.rollout(state, actions) for own in (engine, reference))
        assert np.ptp(expected.effector, axis=1).max() > 1e-3
        np.testing.assert_allclose(found.effector, expected.effector, atol=1e-5)  # float32
    blown_up = scene.state._replace(qvel=np.full(9, 1e9))
    assert np.isnan(engine.rollout(blown_up, actions).effector).all()
    assert engine._branches._cache_size() == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "version 2, not 1"),
        ({"qpos": np.zeros(3)}, "does not fit"),
        ({"xml": "<mujoco/>"}, "gripper0_grip_site"),
        ({"qvel": np.array([print])}, "allow_pickle"),
    ],
)
def test_other_files_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=f"not an exported LIBERO scene.*{message}"):
        exported.load(save(tmp_path / "other.npz", **changes))


def test_actions_need_a_branch_axis(scene):
    with pytest.raises(InputError, match=r"\[K, H, 7\]"):
        engines.CEngine(scene).rollout(scene.state, np.zeros((4, 7)))
