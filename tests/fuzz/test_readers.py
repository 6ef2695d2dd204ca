"""Every reader, on damaged copies of the stored samples.

A reader may raise only a WamprobeError. A format with checksums must otherwise give the sample's
own values. `WAMPROBE_FUZZ_SEED` picks other damage, and `WAMPROBE_FUZZ_ROUNDS` more of it.
"""

import contextlib
import functools
import hashlib
import json
import os
import random
import shutil
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from wamprobe_jax.bridges.remote import protocol
from wamprobe_jax.checks import validation
from wamprobe_jax.control.config import load_planner
from wamprobe_jax.core.errors import WamprobeError
from wamprobe_jax.core.hashing import digest, file_digest, plain
from wamprobe_jax.datasets import open_dataset
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.loading import load_model
from wamprobe_jax.evaluation.saved.from_arrays import array_job
from wamprobe_jax.features.readouts import Readouts
from wamprobe_jax.rescoring.criteria_files import read_criteria, rules_for
from wamprobe_jax.rescoring.rollouts import read_run
from wamprobe_jax.rescoring.table_rollouts import TableOptions, read_episode_table
from wamprobe_jax.runtime.config import resolve
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage import saved_predictions as saved
from wamprobe_jax.storage.documents import checked, read_yaml
from wamprobe_jax.storage.episodes import read_episodes, stored_parts
from wamprobe_jax.storage.prediction_files import open_arrays
from wamprobe_jax.storage.prediction_store import PredictionStore
from wamprobe_jax.storage.user_tables import read_table
from wamprobe_jax.storage.user_tables.labels import read_labels
from wamprobe_jax.storage.user_tables.values import read_values

SAMPLES = Path(__file__).parent.parent / "formats" / "v1"
MANIFEST = "wamprobe_manifest.json"


class Reader(NamedTuple):
    read: Callable[[Path], object]
    files: tuple[str, ...]
    rounds: int
    """For the long run, by what one reading costs. The quick run takes a twentieth."""
    checksummed: bool = False
    reseal: Callable[[Path], None] | None = None
    """Makes the checksums fit again, as a faulty writer's would."""


READERS: dict[str, Reader] = {}


def reader(*files, **settings):
    def register(read):
        READERS[read.__name__] = Reader(read, files, **settings)
        return read

    return register


class Later(Exception):
    """A refusal of a value that is being used. It names the value, and need not name the file."""


@contextlib.contextmanager
def used():
    try:
        yield
    except WamprobeError as error:
        raise Later from error


def storable(settings):
    json.dumps(plain(settings), allow_nan=False, ensure_ascii=False).encode()


@reader("inputs/run.yaml", rounds=360)
def run_config(path):
    config = resolve(path)
    storable(config.model_dump())
    with used():
        for entry in config.model[:2]:
            load_model(entry)


@reader("inputs/benchmark.yaml", rounds=360)
def benchmark_config(path):
    (config,) = resolve(benchmark=path).benchmark
    storable(config.model_dump())
    with used():
        storable(load_benchmark(config).info)


@reader("inputs/model.yaml", rounds=240)
def model_config(path):
    (config,) = resolve(model=path).model
    storable(config.model_dump())
    with used():
        storable(load_model(config).capabilities)


@reader("inputs/planner.yaml", rounds=240)
def planner(path):
    storable(load_planner(path).model_dump())


@reader("inputs/training.yaml", rounds=240)
def training_config(path):
    pytest.importorskip("flax")
    from wamprobe_jax.models.learned.architectures import build
    from wamprobe_jax.training.config import TrainConfig, resolve_training

    checked(TrainConfig, read_yaml(path), path)
    with used():
        config, _ = resolve_training(path)
        storable(build(config.architecture, config.options).model_dump())


@reader("inputs/study.yaml", rounds=240)
def study_config(path):
    from wamprobe_jax.studies.noise import Settings

    settings = checked(Settings, read_yaml(path), path)
    with used():
        settings.check()


@reader("inputs/scene.yaml", "inputs/scene.xml", rounds=240)
def scene(path):
    pytest.importorskip("mujoco")
    (config,) = resolve(benchmark=path.with_suffix(".yaml"), backend="c").benchmark
    with used():
        storable(load_benchmark(config).info)


@functools.cache
def _task():
    return stored_parts(SAMPLES / "mpc" / "episodes")[0].header.task


@reader("inputs/criteria.yaml", rounds=720)
def criteria(path):
    task = _task()
    written = read_criteria([path])
    assert isinstance(written.words, dict)
    rules_for(written, {task.name: task}, ())


@reader("inputs/table_criteria.yaml", "inputs/episodes.*", rounds=720)
def episode_table(path):
    table = path.with_name("episodes.csv") if path.suffix == ".yaml" else path
    written = read_criteria([path.with_name("table_criteria.yaml")])
    with used() if path.suffix == ".yaml" else contextlib.nullcontext():
        rollouts = read_episode_table(table, "table", written, TableOptions()).rollouts
    with used():
        rules_for(written, {own.task.name: own.task for own in rollouts}, ())


@reader("inputs/episodes.*", rounds=1200)
def results_table(path):
    table = read_table(path, ["model", "cup_x", "success"])
    assert not np.isinf(read_values(table, "cup_x")).any()
    return read_values(table, "success"), read_labels(table, "model")


@reader("arrays.npz", rounds=720, checksummed=True)
def arrays(path):
    with open_arrays(path) as found:
        return {name: rows.whole() for name, rows in found.items()}


@reader("arrays.npz", rounds=360)
def odd_arrays(path):
    with open_arrays(path) as found, used():
        job = array_job(found, None, "mine", None, resolve(metrics="ade"), Readouts())
        source = job.evaluated_models[0].saved()
        for suite in job.benchmark.chunks():
            source.answers(suite, len(suite))


@reader("run/*.json", "run/*.parquet", rounds=360, checksummed=True)
def run_folder(path):
    result = Result.load(path.parent)
    tables = (result.per_context.to_pylist(), result.per_branch.to_pylist())
    return result.summary, result.comparisons, result.examples, result.metadata, tables


def _ancestor(path, name):
    return next(parent for parent in path.parents if parent.name.startswith(name))


@reader("run/predictions/**/*.*", rounds=240, checksummed=True)
def predictions(path):
    root = _ancestor(path, "predictions")
    (run,) = saved.read_manifest(root).benchmarks
    (suite,) = saved.SavedBenchmark(root, run).chunks()
    found = [run, suite.arrays(), suite.contexts]
    for model in run.models:
        folder = saved.model_folder(root, run.info, model.capabilities.name, model.key)
        found += PredictionStore(folder, model.key, repair=False).read(suite.contexts.ids)
    return found


@reader("mpc/episodes/*/oracle*/*.parquet", rounds=360, checksummed=True)
def episodes(path):
    return list(read_episodes(_ancestor(path, "episodes")))


@reader("mpc/episodes/*/oracle*/*.parquet", "mpc/run_metadata.json", "mpc/summary.json", rounds=240)
def rollouts(path):
    for own in read_run(_ancestor(path, "mpc")).rollouts:
        list(own.batches(["block", "goal"]))


@reader("checkpoint/model.json", "checkpoint/weights/**/*", rounds=48, checksummed=True)
def checkpoint(path):
    pytest.importorskip("orbax.checkpoint")
    from wamprobe_jax.models.learned.checkpoint import load

    model = load(_ancestor(path, "checkpoint"))
    return model.description, model.weights


def _contents(folder):
    benchmark = open_dataset(folder)
    found = [benchmark.info]
    for suite in benchmark.chunks(snapshots=True):
        found += [suite.contexts, suite.arrays()]
        found += [suite.future_frames(camera, (4, 4), [1]) for camera in benchmark.info.cameras]
    return found


@reader("dataset/**/*.*", rounds=120, checksummed=True)
def dataset(path):
    return _contents(_ancestor(path, "dataset"))


def reseal_dataset(path):
    folder = _ancestor(path, "dataset")
    with contextlib.suppress(ValueError, TypeError, AttributeError, KeyError, RecursionError):
        data = json.loads((folder / MANIFEST).read_bytes())
        if path.name != MANIFEST:
            entry = {"bytes": path.stat().st_size, "sha256": file_digest(path)}
            data["files"][path.relative_to(folder).as_posix()] = entry
        del data["checksum"]
        (folder / MANIFEST).write_text(json.dumps({**data, "checksum": digest(data)}))


@reader(
    *("dataset/**/*.*", "dataset*/wamprobe_manifest.json", "dataset-*/[cdv]*/**/*.*"),
    *("dataset-video/meta/episodes/*/*", "dataset-video/meta/info.json"),
    rounds=360,
    reseal=reseal_dataset,
)
def resealed_dataset(path):
    _contents(_ancestor(path, "dataset"))


@reader("dataset/**/*.parquet", "dataset/**/*.json", "dataset/wamprobe_*", rounds=120)
def validated_dataset(path):
    """Validation reads on past a wrong hash, to list every fault."""
    assert validation.validate_benchmark(_ancestor(path, "dataset")).faults is not None


@reader("lerobot*/**/*.*", rounds=360)
def lerobot(path):
    benchmark = open_dataset(_ancestor(path, "lerobot"), resolve(horizon=1).benchmark[0])
    storable(benchmark.info)
    for suite in benchmark.chunks():
        for camera in benchmark.info.cameras:
            suite.future_frames(camera, (4, 4), [1])


def _sealed_line(record):
    text = json.dumps(record, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    checksum = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return json.dumps({**record, "record_sha256": checksum}) + "\n"


def reseal_export(path):
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        records = [json.loads(line) for line in path.read_bytes().splitlines()]
        for record in records:
            del record["record_sha256"]
        path.write_text("".join(map(_sealed_line, records)))


@reader("export.jsonl", rounds=480, reseal=reseal_export)
def wamprobe_export(path):
    _contents(path)


@reader("request.msgpack", rounds=1200)
def message(path):
    protocol.loads(path.read_bytes(), str(path))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A copy of the samples, with the formats of other projects made from them."""
    root = shutil.copytree(SAMPLES, tmp_path_factory.mktemp("fuzz") / "samples")
    table = pyarrow.csv.read_csv(root / "inputs/episodes.csv")
    pq.write_table(table, root / "inputs/episodes.parquet")
    (root / "inputs/episodes.json").write_text(json.dumps(table.to_pylist()))
    (root / "inputs/episodes.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    ours = shutil.ignore_patterns(MANIFEST, "contexts.*", "interventions.*", "snapshots.*")
    for frames in ("images", "video"):
        shutil.copytree(root / f"dataset-{frames}", root / f"lerobot-{frames}", ignore=ours)
    records = (
        {
            "schema_version": "0.1",
            "benchmark_id": "pointmass-2d-v0.1",
            "state_kind": "pointmass-2d",
            "context": {"context_id": name, "position": [0.0, 0.5], "goal": [1.0, 0.5]},
            "actions": [{"name": str(x), "delta": [x, 0.0]} for x in (0.0, 0.25)],
        }
        for name in "ab"
    )
    (root / "export.jsonl").write_text("".join(map(_sealed_line, records)))
    return root


def _fault(own, path, name, expected):
    """What is wrong with how a damaged file was read, if anything."""
    try:
        found = own.read(path)
    except Later:
        return None
    except WamprobeError as error:
        if len(str(error)) > 20_000:
            return f"a message of {len(str(error)):,} characters"
        return None if name in str(error) else f"names no file: {str(error)[:200]!r}"
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = next((f for f in reversed(frames) if "wamprobe_jax" in f.filename), frames[-1])
        return f"{Path(last.filename).name}:{last.lineno} {type(error).__name__}: {error!s:.100}"
    return "read other values" if own.checksummed and digest(found) != expected else None


def _no_check(*_):
    return ()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "share", [20, pytest.param(1, marks=pytest.mark.integration)], ids=["quick", "long"]
)
@pytest.mark.parametrize("name", READERS)
def test_damage_is_read_rightly_or_refused(name, share, samples, mutate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # It runs two models on data that has passed every other check.
    monkeypatch.setattr(validation, "_separation_faults", _no_check)
    own, seed = READERS[name], os.environ.get("WAMPROBE_FUZZ_SEED", "0")
    paths = [path for files in own.files for path in sorted(samples.glob(files))]
    paths = [path for path in paths if path.is_file() and path.stat().st_size]
    intact = own.read(paths[0])
    expected = digest(intact) if own.checksummed else None
    # Rewriting these would renew their checksums.
    whole = (".npz", ".parquet") if own.checksummed else ()
    faults = {}
    for number in range(int(os.environ.get("WAMPROBE_FUZZ_ROUNDS", own.rounds // share))):
        rng = random.Random(f"{name} {seed} {number}")
        path = rng.choice(paths)
        sample = samples / path.relative_to(samples).parts[0]
        kept = {file: file.read_bytes() for file in (path, sample / MANIFEST) if file.exists()}
        path.write_bytes(mutate(kept[path], path.suffix, rng, keep_structure=whole))
        try:
            if own.reseal:
                own.reseal(path)
            if fault := _fault(own, path, str(sample), expected):
                faults.setdefault(fault[:45], f"round {number}, {path.name}: {fault}")
        finally:
            for file, content in kept.items():
                file.write_bytes(content)
    assert not faults, "\n" + "\n".join(faults.values())
