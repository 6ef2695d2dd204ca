import jax
import numpy as np
import pytest

from wamprobe_jax.routing import play, search
from wamprobe_jax.routing.coordinator import Batch, bellman_loss, train, untrained
from wamprobe_jax.routing.episodes import Choice


@pytest.fixture(scope="module")
def edges(lock):
    return search(lock.runner, lock.scenes).edges


@pytest.fixture(scope="module")
def trained(edges):
    """From the same calls twice, with other rewards between them."""
    return train([edges, edges._replace(reward=-edges.reward), edges], steps=600)


def test_it_finds_the_best_routing_and_its_values_on_new_scenes(lock, trained):
    scenes = lock.runner.scenes("test", 32)
    played = play(lock.runner, scenes, trained[0])
    assert played.successes.all()
    is_best = np.arange(2)[None] == scenes.truth[:, :1]
    # A discount of 0.98 a call would already be further off than this.
    values = trained[0].values(lock.runner.features(scenes))
    np.testing.assert_allclose(values, np.where(is_best, 0.9, 0.3), atol=0.02)


def test_networks_that_train_together_learn_apart(lock, trained):
    features = lock.runner.features(lock.scenes)
    np.testing.assert_allclose(trained[0].values(features), trained[2].values(features), atol=1e-4)
    assert play(lock.runner, lock.scenes, trained[1]).returns.max() == 0


def test_at_test_time_nothing_is_restored_and_no_step_is_spare(lock, trained, monkeypatch):
    def forbidden(*_):
        raise AssertionError("a state was saved or restored")

    for name in ("snapshot", "restore", "rollout"):
        monkeypatch.setattr(lock.PROBLEM.simulator, name, forbidden)
    with pytest.raises(AssertionError, match="saved or restored"):
        search(lock.runner, lock.scenes)
    before = lock.runner.endings.sum()
    assert play(lock.runner, lock.scenes, trained[0]).successes.all()
    assert lock.runner.endings.sum() - before == 16 * 3


def test_hidden_state_never_reaches_it(lock, trained):
    def seen(scenes):
        choices = []
        play(lock.runner, scenes, lambda choice: choices.append(choice) or trained[0](choice))
        return choices

    def shifted(column):
        change = 7 * np.eye(6, dtype=np.float32)[[column]]
        state = lock.scenes.state._replace(world=lock.scenes.state.world + change)
        return lock.scenes._replace(
            state=state, truth=lock.scenes.truth + change, earned=~lock.scenes.earned
        )

    usual = seen(lock.scenes)
    jax.tree.map(np.testing.assert_array_equal, usual, seen(shifted(lock.NAMES.index("secret"))))
    assert (usual[1].features != seen(shifted(lock.NAMES.index("hint")))[1].features).any()


def test_it_never_chooses_a_barred_family(lock, trained):
    allowed = np.arange(2)[None] != lock.hints[:, None]
    choice = Choice(lock.runner.features(lock.scenes), lock.scenes.phase, allowed, np.arange(16))
    np.testing.assert_array_equal(trained[0](choice), 1 - lock.hints)


def test_the_loss_is_smooth_l1_to_the_target_networks_best_allowed_value(edges):
    def constant(*values):
        params = jax.tree.map(np.zeros_like, untrained(edges).params)
        params["params"]["Dense_2"]["bias"] = np.float32(values)
        return params

    inputs = edges.features[:3]
    allowed = np.array([[True, True], [True, False], [False, False]])
    batch = Batch(inputs, np.array([0, 1, 1]), np.float32([0.5, 0.25, 1]), inputs, allowed)
    # The targets are 3.5, 1.25 and 1, so the errors are 3.5, 0.75 and 0.5.
    expected = (3.5 - 0.5 + 0.75**2 / 2 + 0.5**2 / 2) / 3
    assert bellman_loss(constant(0, 0.5), constant(1, 3), batch) == pytest.approx(expected)
