"""What version 1 wrote must always open, with the same meaning. Never edit the samples to pass.

Expected values come from the samples' own inputs, or from their files as NumPy and Arrow read them.
"""

import csv
import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.remote import protocol
from wamprobe_jax.control.config import load_planner
from wamprobe_jax.core.hashing import digest, file_digest
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.runtime.config import resolve
from wamprobe_jax.storage.episodes import read_episodes
from wamprobe_jax.storage.prediction_store import PredictionStore

V1 = Path(__file__).parent / "v1"
IDS = [f"blockpush-test-{n}" for n in range(4)]
MODELS = ["oracle", "copy-last", "tiny"]
# Float32, summed in another order or on another processor.
CLOSE = {"rtol": 1e-4, "atol": 1e-6}


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """The samples, in the working folder, free to write to."""
    monkeypatch.chdir(shutil.copytree(V1, tmp_path, dirs_exist_ok=True))


def document(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def only(pattern, root=V1):
    (path,) = root.glob(pattern)
    return path


def stored(pattern):
    with np.load(only(pattern)) as archive:
        return dict(archive)


def column(result, model, name):
    return [row[name] for row in result.per_context.to_pylist() if row["model"] == model]


def keys(value, path=()):
    """The path of every key. Later versions may add to them."""
    items = value.items() if isinstance(value, dict) else ()
    items = (((), item) for item in value) if isinstance(value, list) else items
    return {path}.union(*(keys(item, (*path, key)) for key, item in items))


def test_a_run_opens_with_its_values():
    result = wp.Result.load(V1 / "run")
    models = result.summary["results"]["sample"]
    assert list(models) == MODELS
    assert (result.metadata["seed"], result.summary["settings"]["confidence"]) == (3, 0.9)
    assert column(result, "oracle", "context_id") == IDS
    assert column(result, "oracle", "ade") == [0] * 4
    assert column(result, "copy-last", "cda") == [0] * 4
    assert len(result.per_branch) == 3 * 4 * 3
    for name, model in models.items():
        mean = np.mean(column(result, name, "ade"))
        np.testing.assert_allclose(model["metrics"]["ade"]["mean"], mean, **CLOSE)
    primary = {row["metric"] for row in result.comparisons["comparisons"] if not row["exploratory"]}
    assert primary == {"ade"}
    assert list(result.examples["examples"]) == ["sample"]


@pytest.mark.parametrize("folder", ["run", "mpc"])
def test_every_report_is_written_from_a_stored_run(folder, cli):
    assert cli("report", V1 / folder, "--output", "out")[0] == 0
    for name in ("report.html", "report.md", "metrics.csv", "tables.tex"):
        assert "copy-last" in Path("out", name).read_text(encoding="utf-8")


@pytest.mark.integration
def test_saved_predictions_give_the_stored_scores():
    again, first = wp.score(V1 / "run"), wp.Result.load(V1 / "run")
    assert again.summary["settings"]["seed"] == 3
    for model in MODELS:
        np.testing.assert_allclose(*(column(own, model, "fde") for own in (again, first)), **CLOSE)


@pytest.mark.integration
def test_a_users_arrays_are_scored():
    result = wp.score(V1 / "arrays.npz", metrics="ade", bootstrap=50)
    assert column(result, "arrays", "context_id") == ["a", "b"]
    assert column(result, "arrays", "ade") == [0.5, 0.5]


def test_a_dataset_opens_with_the_truth_that_the_run_saved():
    info = wp.open_dataset(V1 / "dataset", split="train,test").info
    assert (info.name, info.contexts, info.branches, info.horizon) == ("sample", 8, 3, 4)
    (suite,) = wp.open_dataset(V1 / "dataset").chunks(snapshots=True)
    truth = stored("run/predictions/*/truth-00000.npz")
    assert suite.contexts.ids.tolist() == IDS
    for name in ("actions", "futures", "initial", "history", "returns", "valid"):
        np.testing.assert_array_equal(getattr(suite, name), truth[name], name)
    snapshots = pq.read_table(V1 / "dataset/snapshots.parquet").to_pydict()
    by_id = dict(zip(snapshots["context_id"], snapshots["snapshot"], strict=True))
    assert [row.tobytes() for row in suite.snapshots] == [by_id[name] for name in IDS]
    # Or its runs would no longer pair with those of version 1.
    identity = document(V1 / "run/summary.json")["benchmarks"]["sample"]["identity"]
    assert wp.open_dataset(V1 / "dataset").info.identity == identity


def test_images_and_video_give_the_same_frames():
    suites = [next(wp.open_dataset(V1 / f"dataset-{x}").chunks()) for x in ("images", "video")]
    size = document(V1 / "dataset-images/wamprobe_manifest.json")["cameras"]["front"]
    images, video = (suite.future_frames("front", tuple(size), [1, 2]) for suite in suites)
    np.testing.assert_array_equal(images, video)
    assert images.shape == (1, 2, 2, *size, 3)
    # The first branch is the no-op, and the second moves.
    start = suites[1].history_frames("front", tuple(size))[0, -1]
    assert [np.array_equal(start, last) for last in images[0, :, -1]] == [True, False]


@pytest.mark.integration
@pytest.mark.parametrize("name", ["dataset", "dataset-images", "dataset-video"])
def test_datasets_validate(name, cli):
    code, printed, _ = cli("benchmark", "validate", V1 / name)
    assert code == 0, printed


@pytest.mark.integration
@pytest.mark.parametrize("flags", ["--no-cache", "--cache=cache"])
@pytest.mark.parametrize("config", ["inputs/run.yaml", "run/resolved_config.yaml"])
def test_a_config_its_dataset_and_its_checkpoint_repeat_the_run(config, flags, cli, copy):
    assert cli("run", "--config", config, flags, "--output", "again")[0] == 0
    again, first = wp.Result.load("again"), wp.Result.load("run")
    for model in MODELS:
        np.testing.assert_allclose(*(column(own, model, "ade") for own in (again, first)), **CLOSE)


def test_a_checkpoint_opens_and_its_training_is_known_as_finished(copy):
    model = wp.train(config="inputs/training.yaml", output="checkpoint")
    assert (model.description.name, model.description.steps) == ("tiny", 5)
    assert model.description.options == {"width": 8, "depth": 1, "members": 2, "unroll": 1}
    recorded = document("run/run_metadata.json")["models"]["sample"]["tiny"]["checkpoint_hash"]
    assert model.capabilities.provenance.checkpoint_hash == recorded


def test_the_cache_holds_the_runs_predictions():
    folder, saved = only("cache/*"), stored("run/predictions/*/tiny-*/part-*.npz")
    ((rows, found),) = PredictionStore(folder, folder.name, repair=False).read(np.array(IDS))
    assert rows.tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(found["future"], saved["future"])


def test_episodes_open_with_their_states():
    result, seen = wp.Result.load(V1 / "mpc"), []
    for _, model, episodes in read_episodes(V1 / "mpc/episodes"):
        table = pq.read_table(only(f"mpc/episodes/*/{model}-*/*.parquet"))
        block = episodes.states[..., episodes.task.layout.columns("block")]
        np.testing.assert_array_equal(block[..., 1], table["block[1]"].to_pylist())
        assert (episodes.ids.tolist(), episodes.actions.shape) == (IDS[:3], (3, 4, 2))
        np.testing.assert_allclose(episodes.returns, column(result, model, "return"), **CLOSE)
        seen.append(model)
    assert seen == ["copy-last", "oracle", "random"]


def test_criteria_judge_the_episodes_as_they_did():
    again = wp.rescore(V1 / "mpc", V1 / "inputs/criteria.yaml")
    first = pq.read_table(V1 / "rescoring/rescored_episodes.parquet")
    names = ["model", "episode", "criterion", "outcome"]
    assert again.episodes().select(names).to_pylist() == first.select(names).to_pylist()
    assert keys(document(V1 / "rescoring/rescore.json")) <= keys(again.document)
    for model, own in again.document["results"]["blockpush"]["models"].items():
        table = pq.read_table(only(f"mpc/episodes/*/{model}-*/*.parquet")).to_pydict()
        gaps = [np.subtract(table[f"block[{x}]"], table[f"goal[{x}]"])[:, -1] for x in (0, 1)]
        assert own["criteria"]["near"]["successes"] == np.sum(np.hypot(*gaps) < 0.4)


def test_a_table_is_judged_in_its_stated_units():
    rescored = wp.rescore(V1 / "inputs/episodes.csv", V1 / "inputs/table_criteria.yaml")
    models = rescored.document["results"]["episodes"]["models"]
    assert [own["criteria"]["placed"]["successes"] for own in models.values()] == [1, 2]


@pytest.mark.integration
def test_a_comparison_keeps_its_keys_columns_and_differences(tmp_path):
    sides = {"model_a": "copy-last", "model_b": "oracle", "bootstrap": 50}
    again = wp.compare(V1 / "run", V1 / "run", **sides, output=tmp_path).document
    first = document(V1 / "comparison/comparison.json")
    assert keys(first) <= keys(again)
    expected = -np.mean(column(wp.Result.load(V1 / "run"), "copy-last", "ade"))
    for own in (first, again):
        (row,) = (row for row in own["pairs"][0]["comparisons"] if row["metric"] == "ade")
        np.testing.assert_allclose(row["difference"], expected, **CLOSE)
    old, new = (
        set(next(csv.reader((folder / "comparison.csv").read_text("utf-8-sig").splitlines())))
        for folder in (V1 / "comparison", tmp_path)
    )
    assert old <= new


def test_configs_keep_their_meaning():
    inputs = V1 / "inputs"
    config = resolve(benchmark=inputs / "benchmark.yaml", model=inputs / "model.yaml")
    info, (model,) = load_benchmark(config.benchmark[0]).info, config.model
    assert (info.contexts, info.branches, info.horizon) == (8, 3, 4)
    assert (info.splits, config.benchmark[0].seed) == (("train", "test"), 7)
    assert (model.source, model.name, model.options) == ("noisy-linear", "shaky", {"noise": 0.25})
    planner = load_planner(inputs / "planner.yaml")
    assert (planner.kind, planner.candidates, planner.execute) == ("cem", 8, 2)
    scene = load_benchmark(resolve(benchmark=inputs / "scene.yaml", backend="c").benchmark[0])
    (task,) = scene.info.tasks
    assert (task.layout.size, task.layout.action.axes) == (6, ("turn", "bend"))
    assert (task.reward, task.success.when) == ("-distance(tip, target)", "any")


@pytest.mark.integration
def test_a_studys_config_runs():
    settings = wp.study("noise", config=V1 / "inputs/study.yaml").document["settings"]
    assert (settings["levels"], settings["contexts"]) == ([0, 0.5], 8)


def test_a_request_is_understood():
    request = protocol.loads((V1 / "request.msgpack").read_bytes(), "The request")
    truth = stored("run/predictions/*/truth-00000.npz")
    assert (request.task.name, request.context_ids.tolist()) == ("blockpush", IDS)
    # A model gets each context's branches in a shuffled order.
    np.testing.assert_array_equal(np.sort(request.actions, 1), np.sort(truth["actions"], 1))


def make_newer(path):
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        footer = {**table.schema.metadata, b"schema_version": b"2"}
        pq.write_table(table.replace_schema_metadata(footer), path)
    elif path.suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            label = json.loads(archive.read("label.json"))
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("label.json", json.dumps({**label, "schema_version": 2}))
    else:
        text = re.sub(r'(schema_version"?): 1', r"\1: 2", path.read_text(), count=1)
        path.write_text(text + "new_key: 1\n" * (path.suffix == ".yaml"))
    if path.name != "run_metadata.json" and (own := path.with_name("run_metadata.json")).exists():
        metadata = document(own)
        del metadata["checksum"]
        metadata["files"][path.name] = file_digest(path)
        own.write_text(json.dumps({**metadata, "checksum": digest(metadata)}))


NEWER = {
    **dict.fromkeys(
        ("run/run_metadata.json", "run/summary.json", "run/comparisons.json", "run/examples.json"),
        "report run",
    ),
    "run/per_context.parquet": "report run",
    "run/predictions/manifest.json": "score --predictions run",
    "run/predictions/*/truth-00000.npz": "score --predictions run",
    "mpc/episodes/*/oracle-*/*.parquet": "rescore mpc",
    "mpc/run_metadata.json": "rescore mpc",
    "dataset/wamprobe_manifest.json": "run --benchmark dataset",
    "checkpoint/model.json": "run --benchmark dataset --model checkpoint",
    "checkpoint/training.json": "train --config inputs/training.yaml --output checkpoint",
    "inputs/run.yaml": "run --config inputs/run.yaml",
    "inputs/benchmark.yaml": "run --benchmark inputs/benchmark.yaml",
    "inputs/scene.yaml": "run --benchmark inputs/scene.yaml",
    "inputs/model.yaml": "run --model inputs/model.yaml",
    "inputs/planner.yaml": "mpc --model oracle --benchmark blockpush --planner inputs/planner.yaml",
    "inputs/training.yaml": "train --config inputs/training.yaml --output new",
    "inputs/study.yaml": "study noise --config inputs/study.yaml --output new",
    "inputs/criteria.yaml": "rescore mpc --criteria inputs/criteria.yaml",
}


@pytest.mark.parametrize("pattern", NEWER)
def test_a_newer_version_is_refused_as_such(pattern, cli, copy):
    make_newer(path := only(pattern, Path()))
    code, _, said = cli(*NEWER[pattern].split())
    assert code == 2
    assert re.search(rf"{path.name} has schema_version 2.*newer release", said), said


def unpacked(path):
    """A file's bytes, and what it holds compressed."""
    yield path.read_bytes()
    if path.suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            # NumPy's text is UTF-32.
            yield from (archive.read(name).replace(b"\0", b"") for name in archive.namelist())
    elif path.suffix == ".parquet":
        rows = pq.read_table(path).to_pylist()
        yield json.dumps([rows, str(pq.read_schema(path).metadata)], default=lambda _: "").encode()


def test_the_samples_are_small_and_name_no_folder_of_the_machine_that_made_them():
    files = [path for path in V1.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert sum(path.stat().st_size for path in files) < 400_000
    absolute = re.compile(rb"(?<![\w./*-])/[a-z]{3,}/[\w.-]{2,}/")
    assert not [path for path in files if any(map(absolute.search, unpacked(path)))]
