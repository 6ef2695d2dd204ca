"""Blocks of code as policies, on C MuJoCo and on LIBERO, and those who write them."""

import dataclasses
import json
import os
import sys

import mujoco
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.routing import (
    Ending,
    Phase,
    Runner,
    block_family,
    command_writer,
    manipulation_task,
    model_family,
    play,
    search,
    write_blocks,
)
from wamprobe_jax.routing.blocks import STRIKES, BlockProcess
from wamprobe_jax.routing.comparison import Trial
from wamprobe_jax.routing.episodes import preferring
from wamprobe_jax.routing.families import PHASES
from wamprobe_jax.routing.writers import MAX_BLOCK_BYTES, read_blocks
from wamprobe_jax.studies.routing_trials import TrialStore

COUNT = 8
FIRST = np.zeros(COUNT, int)


@pytest.fixture(scope="module")
def task():
    return manipulation_task("mjx-grasp")


@pytest.fixture(scope="module")
def process():
    process = BlockProcess(60)
    yield process
    process.close()


@pytest.fixture(scope="module")
def run(task, process):
    """Runs one modular block from the start of each scene."""

    def run(code, process=process, count=COUNT):
        family = block_family(task, "modular", dict.fromkeys(PHASES, code), process=process)
        runner = Runner(task.problem, [family])
        return runner, runner.call(runner.scenes("train", count), np.zeros(count, int))

    return run


def field(task, states, name):
    return states[:, task.problem.columns[name]]


class Still(wp.Model):
    """Holds still with the gripper open, and keeps its requests."""

    def __init__(self, inputs=("state", "language")):
        self.requests = []
        self.capabilities = wp.Capabilities(
            "still", "none", inputs, history=1, takes_actions=False, proposes_actions=True
        )

    def predict_action(self, request):
        self.requests.append(request)
        spec = request.task.layout.action
        actions = np.zeros((*request.seeds.shape, request.horizon, spec.size))
        actions[..., -1] = spec.low[-1]
        return wp.Proposal(request.context_ids, actions)


def test_a_block_gets_each_result_and_leaves_its_poses_to_later_blocks(task, run):
    code = """
pose = perceive("block")
goal = propose(pose, purpose="pregrasp")
assert np.allclose(goal[:3] - pose[:3], [0, 0, 0.06]) and not estimate.any()
assert plan(goal)
"""
    runner, after = run(code)
    assert not runner.errors
    assert {*after.phase} == {Phase.PROPOSE}
    estimate, proposal = np.split(after.notes, 2, 1)
    np.testing.assert_allclose(proposal[:, :3] - estimate[:, :3], [[0, 0, 0.06]] * COUNT, atol=1e-6)
    hand = field(task, after.truth, "effector")
    assert (np.linalg.norm(hand - proposal[:, :3], axis=1) < task.arm.tolerance).all()
    w, _, _, z = field(task, after.truth, "block_quat").T
    np.testing.assert_allclose(estimate[:, 3], 2 * np.arctan2(z, w), atol=1e-3)


def test_the_cameras_error_is_as_stated_and_its_bias_lasts_an_episode(task, run):
    runner, after = run('perceive("block")', count=128)
    errors = []
    for now in (runner.scenes("train", 128), after):
        block, hand = (field(task, now.truth, name) for name in ("block", "effector"))
        distance = np.linalg.norm(block - hand, axis=1, keepdims=True)
        errors.append((field(task, now.observation, "block") - block) / distance)
        np.testing.assert_array_equal(field(task, now.observation, "effector"), hand)
    camera = task.problem.camera
    # A standard deviation from 384 draws has a standard error of 3.6%.
    assert errors[0].std() == pytest.approx(np.hypot(camera.bias, camera.jitter), rel=0.12)
    assert (errors[1] - errors[0]).std() == pytest.approx(2**0.5 * camera.jitter, rel=0.12)


@pytest.mark.parametrize(
    ("code", "message", "steps"),
    [
        ("perceive(", "SyntaxError: '(' was never closed (line 1)", 0),
        ("a\0", "null bytes", 0),
        ('perceive("block")\n1 / 0', "ZeroDivisionError: division by zero (line 2)", 1),
        ('perceive("block")\nif 0:\n    policy()', "policy is the other family's call", 0),
        ('perceive.func("policy")', "modular has no call 'policy'", 0),
        ("import traceback\ntraceback.extract_tb = 0\n1 / 0", "ended with status 1", 0),
        ("raise SystemExit", "SystemExit", 0),
        ("def f(): f()\nf()", "RecursionError", 0),
        ("input()", "EOFError", 0),
        ('perceive("blok")', "Did you mean 'block'", 0),
        ("perceive()", "perceive() missing 1 required", 0),
        ("plan([0, 0, math.nan])", "A pose is", 0),
        ("plan(object())", "Cannot send", 0),
        ("gripper([1])", "Unknown gripper command", 0),
        ('while True: propose(estimate, "lift")', "over 64 calls", 0),
        ('import time\npropose([0, 0, time.time_ns() % 1e9 / 1e9], "lift")', "other calls", 0),
    ],
)
def test_a_faulty_block_is_a_failed_edge(run, code, message, steps):
    runner, after = run(code)
    assert ({*after.ending}, {*after.steps}) == ({Ending.RAISED}, {steps})
    assert message in runner.phase_errors["modular"]["perceive"]


def test_a_block_may_print_draw_catch_and_name_its_own_policy(run):
    code = """
print("x" * 100_000)
policy = np.random.uniform(0, 0.01, 4)
try:
    pose = perceive("block")
except Exception:
    pose = None
pose += policy
propose(pose, "grasp")
"""
    runner, after = run(code)
    assert not runner.errors
    drawn = np.random.RandomState(0).uniform(0, 0.01, 3)
    np.testing.assert_allclose(after.notes[:, 4:7] - after.notes[:, :3], [drawn] * COUNT, atol=1e-6)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("while True: pass", "past its limit of 1 s"), ("import os; os._exit(3)", "with status 3")],
)
def test_a_block_that_hangs_or_dies_in_one_scene_fails_only_there(run, fault, message):
    seen = run('perceive("block")')[1].notes[:, 0]
    code = f'if perceive("block")[0] > {np.sort(seen)[-2:].mean()}:\n    {fault}'
    runner, after = run(code, BlockProcess(1))
    np.testing.assert_array_equal(after.ending, (seen == seen.max()) * Ending.RAISED)
    assert message in runner.errors["modular"]


def test_a_blocks_changes_to_numpy_reach_no_other_block(run):
    assert not run('np.random.seed = 42\nmath.pi = 3\nnp.seterr(all="raise")')[0].errors
    assert not run("assert math.pi > 3.1 and np.ones(1) / 0 == np.inf")[0].errors


def test_a_phases_end_is_judged_on_notes_written_after_another_block_ended(task, process, run):
    middle = np.median(run('perceive("block")')[1].notes[:, 0])
    problem = dataclasses.replace(task.problem, phase_ends={"perceive": "norm(proposal) > 0"})
    code = f'if perceive("block")[0] > {middle}:\n    gripper("open"); propose([0, 0, 1], "lift")'
    family = block_family(task, "modular", dict.fromkeys(PHASES, code), process=process)
    runner = Runner(problem, [family])
    after = runner.call(runner.scenes("train", COUNT), FIRST)
    np.testing.assert_array_equal(after.phase == Phase.PROPOSE, after.notes[:, 0] > middle)


def test_a_block_that_always_dies_is_not_run_for_ever(run, tmp_path):
    tally = tmp_path / "tally"
    code = f"import os\nopen({str(tally)!r}, 'ab', 0).write(b'x')\nos._exit(1)"
    assert {*run(code)[1].ending} == {Ending.RAISED}
    assert len(tally.read_bytes()) == 1 + STRIKES  # The whole batch once, and then singly.


def test_the_end_to_end_call_passes_its_instruction_and_has_no_other(task, process):
    model = Still()
    blocks = dict.fromkeys(PHASES, "policy()\ngripper('open')")
    blocks["perceive"] = 'assert not policy("wait")'
    runner = Runner(
        task.problem, [block_family(task, "end-to-end", blocks, model=model, process=process)]
    )
    scenes = runner.scenes("train", COUNT)
    far = np.linalg.norm(scenes.observation[:, :3] - scenes.observation[:, 6:9], axis=1) > 0.11
    after = runner.call(scenes, FIRST)
    assert far.any()
    assert ({*after.steps[far]}, {*after.phase[far]}) == ({task.policy_steps}, {Phase.PERCEIVE})
    assert {*model.requests[0].observation.instructions} == {"wait"}
    after = runner.call(scenes._replace(phase=FIRST + Phase.PERFORM), FIRST)
    assert {*after.ending} == {Ending.RAISED}
    assert "gripper is the other family's" in runner.phase_errors["end-to-end"]["perform"]


def test_the_templates_put_the_block_down_in_plain_mujoco_too(task, process):
    family = block_family(task, "modular", write_blocks(task)["modular"], process=process)
    runner = Runner(task.problem, [family])
    now = runner.scenes("train", COUNT)
    for _ in PHASES:
        now = runner.call(runner.restored(runner.stored(now)), FIRST)
    succeeded = now.ending == Ending.SUCCEEDED
    assert succeeded.sum() >= COUNT / 2
    model = task.problem.simulator.scene.model
    data = mujoco.MjData(model)
    for physics in now.state.physics[succeeded]:
        mujoco.mj_setState(model, data, physics, mujoco.mjtState.mjSTATE_INTEGRATION)
        mujoco.mj_kinematics(model, data)
        assert np.linalg.norm(data.body("block").xpos[:2] - data.mocap_pos[0, :2]) < 0.03


def python(code):
    return command_writer([sys.executable, "-S", "-c", code])


def test_a_command_reads_its_request_and_may_answer_in_markdown(task):
    code = (
        "import json, sys; r = json.load(sys.stdin); print('thinking', file=sys.stderr); "
        "print(f\"Here:\\n```python\\n# {r['task']} {r['family']} {r['phase']} \""
        "f\"{[c['signature'] for c in r['calls']]}\\n```\\nDone.\")"
    )
    blocks = write_blocks(task, python(code), families=["end-to-end"])["end-to-end"]
    assert blocks["perform"] == "# mjx-grasp end-to-end perform ['policy(instruction=None)']\n"


def test_a_fenced_block_in_another_language_is_passed_over():
    answer = "```json\n{}\n```\nSo:\n```Python\npolicy()\n```"
    request = {"family": "end-to-end", "phase": "perform"}
    assert python(f"print({answer!r})")(request) == "policy()\n"


def test_a_finished_seed_is_not_reused_once_the_blocks_are_edited(lock, tmp_path):
    path, trials = tmp_path / "blocks.json", []
    played = play(lock.runner, lock.scenes, preferring(0))

    def conduct():
        trials.append(Trial({"only": played}, {}, {}))
        return trials[-1]

    for text, conducted in [("first", 1), ("first", 1), ("edited", 2)]:
        path.write_text(text)
        TrialStore(tmp_path, lock.runner, [played], path).trial("1", conduct)
        assert len(trials) == conducted


@pytest.mark.parametrize(
    ("writer", "message"),
    [
        (lambda: python("import sys; sys.exit('no key')"), "exited with 1: no key"),
        (lambda: python("pass"), "printed nothing"),
        (lambda: python(f"print('#' * {MAX_BLOCK_BYTES})"), "printed over"),
        (lambda: command_writer([sys.executable, "-c", "while 1: 0"], seconds=0.2), "over 0.2 s"),
        (lambda: command_writer("no-such-writer --flag"), "Cannot start the writer"),
        (lambda: command_writer("it's"), "cannot be split"),
    ],
)
def test_a_writer_that_fails_is_named(task, writer, message):
    with pytest.raises(InputError, match=message):
        write_blocks(task, writer())


def test_blocks_written_before_a_failure_are_kept_and_not_asked_for_again(task, tmp_path):
    path, phases = tmp_path / "blocks.json", []

    def writer(request):
        phases.append(request["phase"])
        if len(phases) == 3:
            raise KeyboardInterrupt
        return f"# {len(phases)}"

    with pytest.raises(KeyboardInterrupt):
        write_blocks(task, writer, families=["modular"], path=path)
    blocks = write_blocks(task, writer, families=["modular"], path=path)
    assert list(blocks["modular"].values()) == ["# 1", "# 2", "# 4", "# 5", "# 6"]
    assert read_blocks(path, task) == blocks


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "soup-in-basket"}, "for soup-in-basket, not mjx-grasp"),
        ({"blocks": {"modular": {"preform": "pass"}}}, "Did you mean 'perform'"),
        ({"blocks": {"end_to_end": {}}}, "Did you mean 'end-to-end'"),
        ({"blocks": {"modular": {"perform": 1}}}, "valid string"),
        ({"schema_version": 2}, "version"),
    ],
)
def test_wrong_stored_blocks_are_refused(task, tmp_path, changes, message):
    path = tmp_path / "blocks.json"
    path.write_text(json.dumps({"schema_version": 1, "task": task.name, "blocks": {}} | changes))
    with pytest.raises(InputError, match=message):
        read_blocks(path, task)


@pytest.mark.integration
@pytest.mark.skipif("WAMPROBE_LIBERO_PYTHON" not in os.environ, reason="needs LIBERO")
def test_a_search_on_real_libero_finds_the_route_that_works():
    task = manipulation_task("libero-soup-in-basket", processes=1, image_size=32)
    model = Still(inputs=("pixels", "proprioception"))
    modular = block_family(task, "modular", write_blocks(task)["modular"])
    still = model_family(model, phases=["post-manipulate"], max_steps=2)
    runner = Runner(task.problem, [modular, still])
    root = runner.scenes("test", 1)
    tree = search(runner, root, continuations=2)
    assert not runner.errors
    assert tree.best_route(0)[-1] == 0
    # LIBERO's own check agrees, and a restored search equals an uninterrupted episode.
    now = root
    for choice in tree.best_route(0):
        now = runner.call(now, np.array([choice]))
    assert now.ending == Ending.SUCCEEDED
    assert field(task, now.truth, "libero_success") == 1
    assert runner.features(now).tolist()[0] in tree.edges.next_features.tolist()
    frames = model.requests[0].observation.frames["agentview"]
    assert (frames.shape, frames.std() > 10) == ((1, 1, 32, 32, 3), True)
