"""A routing study's blocks, as version 1 wrote them: the templates on `mjx-grasp`."""

from pathlib import Path

from wamprobe_jax.routing import Runner, block_family, by_phase, manipulation_task, play
from wamprobe_jax.routing.writers import read_blocks


def test_stored_blocks_open_and_their_calls_still_do_the_task():
    task = manipulation_task("mjx-grasp")
    blocks = read_blocks(Path(__file__).parent / "v1-blocks" / "blocks.json", task)
    assert blocks["end-to-end"]["perform"] == "policy()\n"
    runner = Runner(task.problem, [block_family(task, "modular", blocks["modular"])])
    played = play(runner, runner.scenes("train", 8), by_phase(runner, {}))
    assert not runner.errors
    assert played.successes.sum() >= 4
