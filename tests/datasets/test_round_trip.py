import dataclasses
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from wamprobe_jax.bridges.lerobot import pictures, tables, writer
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import FAMILIES, concatenate
from wamprobe_jax.datasets import open_dataset, parts, write_dataset
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.runtime.config import BenchmarkConfig, Selection

EVERYTHING = Selection(split="train,all")


def ids(benchmark):
    return [name for suite in benchmark.chunks() for name in suite.contexts.ids.tolist()]


@pytest.mark.parametrize("frames", ["none", "images", "video"])
def test_every_array_and_text_comes_back_exactly(written, ragged, assert_same, frames):
    stored = open_dataset(written[frames], EVERYTHING)
    assert_same(stored.chunks(snapshots=True), ragged().suites)
    for name in ("name", "tasks", "contexts", "branches", "horizon", "history", "holds"):
        assert getattr(stored.info, name) == getattr(ragged().info, name)
    assert bool(stored.info.cameras) == (frames != "none")


@pytest.mark.parametrize("frames", ["images", "video"])
def test_frames_come_back_without_loss_in_any_order(written, ragged, frames):
    rows, steps = np.array([2, 0, 1, 0]), [5, 1, 2]
    stored = open_dataset(written[frames], EVERYTHING)
    for found, expected in zip(stored.chunks(), ragged().suites, strict=True):
        found, expected = found.take(rows), expected.take(rows)
        valid = expected.valid[:, :, np.array(steps) - 1]
        for camera, size in stored.info.cameras.items():
            history = found.history_frames(camera, size)
            np.testing.assert_array_equal(history, expected.history_frames(camera, size))
            future = found.future_frames(camera, size, steps)[valid]
            np.testing.assert_array_equal(
                future, expected.future_frames(camera, size, steps)[valid]
            )


def test_only_the_images_asked_for_are_decoded(written, monkeypatch):
    decoded, decode = [], pictures.decode_image
    monkeypatch.setattr(pictures, "decode_image", lambda *a: decoded.append(1) or decode(*a))
    suite = next(open_dataset(written["images"]).chunks())
    assert not decoded
    assert suite.take(slice(2, 3)).future_frames("front", (5, 6), [3]).shape == (1, 4, 1, 5, 6, 3)
    assert len(decoded) == 4


@pytest.mark.parametrize("frames", ["images", "video"])
def test_small_pieces_and_many_files_change_nothing(
    ragged, assert_same, tmp_path, monkeypatch, frames
):
    monkeypatch.setattr(parts, "_PIECE_BYTES", 1)
    monkeypatch.setattr(tables, "ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(writer, "DATA_FILE_BYTES", 10_000)
    write_dataset(ragged(), tmp_path, frames=frames, cameras={"front": (10, 14)})
    assert len(list(tmp_path.glob("data/*/*.parquet"))) > 1
    found, expected = (
        list(open_dataset(tmp_path, EVERYTHING).chunks(snapshots=True)),
        ragged().suites,
    )
    assert_same(found, expected)
    last = [suites[-1].future_frames("front", (10, 14), [4])[2] for suites in (found, expected)]
    np.testing.assert_array_equal(*last)


def test_tasks_may_differ_in_precision_and_in_what_they_hold(ragged, assert_same, tmp_path):
    def edit(suite):
        if suite.task.name == "slide":
            return dataclasses.replace(suite, returns=None, past_actions=None, snapshots=None)
        return dataclasses.replace(suite, futures=suite.futures.astype(np.float64) / 3)

    write_dataset(ragged(edit), tmp_path)
    assert_same(open_dataset(tmp_path, EVERYTHING).chunks(snapshots=True), ragged(edit).suites)


def test_a_chunk_with_no_usable_branch_is_kept(ragged, assert_same, tmp_path):
    def edit(suite):
        if suite.contexts.splits[0] != "train":
            return suite
        nothing = {name: np.zeros_like(getattr(suite, name)) for name in ("valid", "returns")}
        return dataclasses.replace(suite, **nothing, successes=None)

    source = ragged(lambda suite: dataclasses.replace(edit(suite), successes=None))
    write_dataset(source, tmp_path, frames="video")
    assert_same(open_dataset(tmp_path, EVERYTHING).chunks(snapshots=True), source.suites)


def test_interventions_say_how_each_branch_ends(written):
    rows = pq.read_table(written["none"] / "interventions.parquet").to_pylist()
    assert list(rows[0]) == [
        *("context_id", "branch_id", "episode_index", "start_frame", "horizon", "action_family"),
        *("action_spec_id", "return", "success", "termination_reason", "state_snapshot_hash"),
    ]
    assert [(r["episode_index"], r["horizon"], r["termination_reason"]) for r in rows[2:9]] == [
        *[(2, 2, "early"), (3, 5, "horizon"), (4, 5, "horizon"), (5, 5, "horizon")],
        *[(None, 0, "unstable"), (None, 0, "missing"), (6, 5, "horizon")],
    ]


def test_statistics_are_those_of_all_frames(written):
    data = pq.read_table(written["none"] / "data/chunk-000/file-000.parquet")
    states = np.array(data["observation.state"].to_pylist())
    found = json.loads((written["none"] / "meta/stats.json").read_text())["observation.state"]
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(found[name], getattr(states, name)(0), rtol=1e-9)


def test_a_generated_suite_and_its_smaller_selections_come_back(assert_same, tmp_path):
    config = BenchmarkConfig(source="pointmass", contexts=6, horizon=4, split="test,long_horizon")
    generated = load_benchmark(config)
    write_dataset(generated, tmp_path)
    stored = load_benchmark(BenchmarkConfig(source=str(tmp_path)))
    assert_same(stored.chunks(snapshots=True), generated.chunks(snapshots=True))
    assert (stored.info.name, stored.info.tracker) == ("pointmass", generated.info.tracker)
    assert stored.info.tasks[0].hash == generated.info.tasks[0].hash
    fewer = load_benchmark(config.model_copy(update={"contexts": 3}))
    assert_same(open_dataset(tmp_path, Selection(contexts=3)).chunks(), fewer.chunks())
    assert open_dataset(tmp_path, Selection(split="test")).info.horizon == 4
    halved = open_dataset(tmp_path, Selection(horizon=2))
    assert [suite.valid.sum(-1).max() for suite in halved.chunks()] == [2, 4]


@pytest.mark.parametrize("split", [None, "all"])
def test_training_data_is_left_out_unless_named(written, split):
    stored = open_dataset(written["none"], Selection(split=split))
    assert (stored.info.splits, len(ids(stored))) == (("test", "ood_object"), 12)
    assert stored.info.has_training_split
    assert ids(stored.training(3)) == ["slide-train-0", "slide-train-1", "carry <b>-train-0"]


def test_a_cap_keeps_every_task(written):
    assert ids(open_dataset(written["none"], Selection(max_contexts=2))) == [
        "slide-test-0",
        "carry <b>-test-0",
    ]
    assert open_dataset(written["none"], Selection(max_contexts=99)).info.contexts == 12


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"contexts": 13}, "12 contexts in the chosen splits, not 13"),
        ({"max_contexts": 1}, "2 tasks"),
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"branches": 5}, "4 branches, not 5"),
        ({"branches": 4, "families": "reverse"}, "3 branches of these families"),
        ({"families": "scaled"}, "Unknown branch family"),
        ({"horizon": 6}, "horizon of 5, not 6"),
    ],
)
def test_asking_for_more_than_is_stored_is_an_error(written, selection, message):
    with pytest.raises(InputError, match=message):
        open_dataset(written["none"], Selection(**selection))


def test_families_keep_the_no_op_and_the_expert(written, ragged):
    stored = open_dataset(written["images"], Selection(families="perturbed", split="train"))
    found, whole = next(stored.chunks()), ragged().suites[0]
    assert stored.info.families == ("no_op", "expert", "perturbed")
    assert tuple(FAMILIES[index] for index in found.families[0]) == stored.info.families
    for name in ("futures", "actions", "valid", "returns"):
        np.testing.assert_array_equal(getattr(found, name), getattr(whole, name)[:, [0, 1, 3]])
    frames = [suite.future_frames("wrist", (7, 9), [1])[0, -1] for suite in (found, whole)]
    np.testing.assert_array_equal(*frames)


def test_a_shorter_horizon_judges_the_branches_again(written, ragged):
    found = next(open_dataset(written["none"], Selection(horizon=1, split="train")).chunks())
    whole = ragged().suites[0]
    x, present = whole.futures[:, :, 0, 0], whole.valid[:, :, 0]
    assert found.futures.shape == (3, 4, 1, 1)
    np.testing.assert_array_equal(found.returns, x * present)
    np.testing.assert_array_equal(found.successes, (x > 0) & present)


def test_a_shorter_horizon_drops_returns_that_have_no_formula(ragged, tmp_path):
    def edit(suite):
        return dataclasses.replace(suite, task=dataclasses.replace(suite.task, reward=None))

    write_dataset(ragged(edit), tmp_path)
    assert "returns" in open_dataset(tmp_path, Selection(horizon=5)).info.holds
    shorter = open_dataset(tmp_path, Selection(horizon=4))
    assert "returns" not in shorter.info.holds
    assert next(shorter.chunks()).returns is None
    assert next(shorter.chunks()).successes is not None


def test_joined_chunks_keep_their_frames(written, ragged):
    joined = concatenate(list(open_dataset(written["video"]).chunks())[:2])
    expected = ragged().suites[2].history_frames("front", (10, 14))
    np.testing.assert_array_equal(joined.history_frames("front", (10, 14))[3:], expected)


def test_identity_follows_the_bytes_and_the_selection_but_not_the_place(written, copy):
    selections = [{}, {"contexts": 4}, {"branches": 2}, {"horizon": 2}, {"split": "test"}]
    found = [open_dataset(copy, Selection(**keys)).info.identity for keys in selections]
    assert len({*found, open_dataset(written["none"]).info.identity}) == 6
    assert open_dataset(written["video"], Selection(max_contexts=99)).info.identity == found[0]
