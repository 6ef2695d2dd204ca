import numpy as np
import pytest

from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.core.suite import EXPERT, FAMILIES

PARENTS = {
    "first-contact": "blockpush",
    "near-miss": "blockpush",
    "catch": "gripper-catch",
    "release": "gripper-catch",
    "reappear": "occluded-object",
}


def events(suite, futures):
    met = suite.task.layout.evaluate(suite.task.success.condition, futures, np)
    return met[..., -1] if suite.task.success.when == "end" else met.any(-1)


def frozen(suite, objects):
    return np.broadcast_to(suite.initial[:, None, None, 2:4], objects.shape)


def dragged_by_a_passing_pusher(suite, objects):
    near = suite.task.layout.evaluate("distance(effector, block) - block_radius", suite.futures, np)
    return objects + 0.03 * np.cumsum(near < 0.1, axis=2)[..., None]


def falls_through(suite, objects):
    return np.broadcast_to(objects[:, :1], objects.shape)


def stuck_to_the_gripper(suite, objects):
    return suite.futures[..., :2] + (suite.initial[:, 3:5] - suite.initial[:, :2])[:, None, None]


def test_scenarios_names_every_rule(toy):
    worlds = import_object(BENCHMARKS["scenarios"].factory)()
    assert worlds == tuple(toy(f"scenario-{rule}")[0] for rule in PARENTS)
    for world in worlds:
        assert world.task.layout == toy(PARENTS[world.task.name])[0].task.layout


@pytest.mark.parametrize("rule", PARENTS)
def test_the_event_happens_in_some_branches_only(toy, rule):
    assert 0.2 < toy(f"scenario-{rule}")[1].successes.mean() < 0.8


@pytest.mark.parametrize(
    ("rule", "break_rule"),
    [
        ("first-contact", frozen),
        ("near-miss", dragged_by_a_passing_pusher),
        ("catch", falls_through),
        ("release", stuck_to_the_gripper),
        ("reappear", frozen),
    ],
)
def test_breaking_the_rule_loses_the_event(toy, rule, break_rule):
    suite = toy(f"scenario-{rule}")[1]
    columns = suite.task.layout.columns("block" if PARENTS[rule] == "blockpush" else "ball")
    broken = suite.futures.copy()
    broken[..., columns] = break_rule(suite, suite.futures[..., columns])
    np.testing.assert_array_equal(events(suite, suite.futures), suite.successes)
    # Some perturbed branches of near-miss pass too far away to be dragged.
    assert events(suite, broken)[suite.successes].mean() < 0.25


@pytest.mark.parametrize("rule", ["catch", "release"])
def test_the_gripper_command_alone_decides(toy, rule):
    suite = toy(f"scenario-{rule}")[1]
    assert suite.successes[:, EXPERT].all()
    assert not suite.successes[suite.families == FAMILIES.index("gripper_toggle")].any()


def test_the_ball_is_hidden_at_every_start_of_reappear(toy):
    assert set(toy("scenario-reappear")[1].contexts.phases) == {"hidden"}
