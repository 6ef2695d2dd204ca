"""Datasets of an environment, with its own rewards, ends and successes."""

import dataclasses
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import wamprobe_jax as wp
from wamprobe_jax.checks.validation import validate_benchmark
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.runtime.config import resolve

SIZES = {"contexts": 32, "branches": 4, "horizon": 6}


def generated(world, **sizes):
    return load_benchmark(resolve(benchmark=[world], **SIZES | sizes).benchmark[0])


@pytest.fixture(scope="module")
def walk(episodic, tmp_path_factory):
    world, folder = episodic.Walk(discrete=True), tmp_path_factory.mktemp("walk")
    world.notes = ("It walks.",)
    wp.write_dataset(source := generated(world), folder)
    return source, folder


def test_the_stored_suite_is_the_live_one(walk, assert_same):
    source, folder = walk
    stored = wp.open_dataset(folder)
    assert_same(stored.chunks(snapshots=True), source.chunks(snapshots=True))
    for name in ("tasks", "holds", "horizon", "notes"):
        assert getattr(stored.info, name) == getattr(source.info, name)
    assert next(stored.chunks()).actions.dtype == np.int32


def test_lerobots_columns_hold_what_follows_each_action(walk):
    frames = pq.read_table(walk[1] / "data/chunk-000/file-000.parquet").to_pydict()
    x, move = np.array(frames["observation.state"])[:, 0], np.array(frames["action"]) - 1
    acts = np.append(np.diff(frames["episode_index"]) == 0, False)
    np.testing.assert_allclose(frames["next.reward"], acts * (x + move - move**2), atol=1e-6)
    np.testing.assert_array_equal(frames["next.done"], acts & (abs(x + move) >= 3))
    np.testing.assert_array_equal(frames["next.success"], acts & (x + move >= 3))
    reasons = pq.read_table(walk[1] / "interventions.parquet")["termination_reason"].to_pylist()
    assert set(reasons) == {"horizon", "terminated", "early"}
    assert reasons.count("terminated") == sum(frames["next.done"])


def test_a_shorter_horizon_has_the_outcomes_of_its_own_steps(walk):
    whole, cut = (next(wp.open_dataset(walk[1], horizon=h).chunks()) for h in (6, 3))
    x, move = cut.futures[..., 0], cut.actions[..., 0] - 1
    np.testing.assert_allclose(cut.returns, (cut.valid * (x - move**2)).sum(2), atol=1e-5)
    np.testing.assert_array_equal(cut.successes, (cut.valid & (x >= 3)).any(2))
    np.testing.assert_array_equal(cut.terminated, cut.valid & (abs(x) >= 3))
    assert 0 < cut.successes.sum() < whole.successes.sum()


def test_a_split_keeps_its_horizon_when_every_branch_ends_early(episodic, tmp_path):
    sizes = {"horizon": episodic.TIME_LIMIT, "split": "train,test", "contexts": 4}
    wp.write_dataset(generated(episodic.Walk(), **sizes), tmp_path)
    (suite,) = wp.open_dataset(tmp_path).chunks()
    assert suite.valid.shape[2] == episodic.TIME_LIMIT
    assert not suite.valid[..., -1].any()


@pytest.mark.parametrize(
    ("name", "message"), [("rewards", "0 where a step is masked"), ("terminated", "after it term")]
)
def test_steps_that_contradict_their_mask_are_refused(walk, tmp_path, name, message):
    suite = next(walk[0].chunks())
    wrong = dataclasses.replace(suite, **{name: suite.valid | (name == "rewards")})
    with pytest.raises(wp.InputError, match=message):
        wp.write_dataset(wrong, tmp_path)


def test_an_environment_of_frames_alone_needs_them_stored(episodic, tmp_path, assert_same):
    source = generated(episodic.FilmedWalk(discrete=True))
    with pytest.raises(wp.InputError, match="--frames images"):
        wp.write_dataset(source, tmp_path)
    wp.write_dataset(source, tmp_path, frames="images")
    (stored,), (live,) = wp.open_dataset(tmp_path).chunks(), source.chunks()
    assert_same([stored], [live])
    frames = [
        own.future_frames("side", (16, 16), range(1, 7))[live.valid] for own in (stored, live)
    ]
    np.testing.assert_array_equal(*frames)
    assert stored.futures is None


def test_a_released_worlds_manifest_has_no_new_key(written):
    manifest = json.loads((written["none"] / "wamprobe_manifest.json").read_text())
    layout = manifest["tasks"][0]["layout"]
    assert not {"spread", "choices", "notes"} & {*manifest, *layout["fields"][0], *layout["action"]}


@pytest.mark.integration
def test_it_scores_as_the_live_suite_does(walk, episodic):
    models = [wp.from_jax(episodic.true_step), "noisy-linear"]
    live, stored = (wp.evaluate(models, own, bootstrap=50) for own in walk)
    assert "walk/true_step/reward_error" in live.scalars()
    assert stored.scalars() == live.scalars()
    assert validate_benchmark(walk[1]).faults == []


def test_a_kept_suite_is_written_as_it_is(walk, tmp_path, assert_same):
    suite = wp.suite(walk[0]).take(slice(5))
    wp.write_dataset(suite, tmp_path)
    assert_same(wp.open_dataset(tmp_path).chunks(), [suite])
