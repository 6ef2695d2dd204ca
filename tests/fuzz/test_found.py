"""A case of each fault that fuzzing, or reading the readers, turned up."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wamprobe_jax as wp
from wamprobe_jax.checks.validation import validate_benchmark
from wamprobe_jax.models.learned.trees import read_tree, write_tree
from wamprobe_jax.runtime.config import resolve
from wamprobe_jax.storage.archives import read_archive
from wamprobe_jax.storage.documents import read_yaml
from wamprobe_jax.storage.prediction_files import open_arrays
from wamprobe_jax.storage.user_tables import read_table
from wamprobe_jax.storage.user_tables.labels import read_labels
from wamprobe_jax.storage.user_tables.values import read_values

SAMPLES = Path(__file__).parent.parent / "formats" / "v1"
DATA, EPISODES = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copied(name):
    return Path(shutil.copytree(SAMPLES / name, name))


def value_of(text):
    Path("a.yaml").write_text(f"key: {text}")
    return read_yaml(Path("a.yaml"))["key"]


@pytest.mark.parametrize(
    "text",
    [
        *("!!bool x", "!!int ''", "!!float ''", "!!timestamp x", "!!binary AA==", "!!set {a}"),
        *('"\\UFFFFFFFF"', '"\\ud800"', '"\\0"', "0x" + "f" * 5000, "&a [*a]"),
        "[&a0 []" + "".join(f", &a{n + 1} {'[' * 20}*a{n}{']' * 20}" for n in range(60)) + "]",
    ],
    ids=lambda text: text[:14],
)
def test_yaml_that_is_not_plain_data_is_refused(text):
    with pytest.raises(wp.InputError, match=r"Cannot read a\.yaml"):
        value_of(text)


def test_yaml_scalars_mean_what_they_show():
    found = value_of('[010, -007, 0, 0x10, 1:30, 2024-01-31, =, "\\ud83d\\ude00"]')
    assert found == [10, -7, 0, 16, "1:30", "2024-01-31", "=", "\U0001f600"]
    assert value_of("[&a {x: 1}, {<<: *a, y: 2}]")[1] == {"x": 1, "y": 2}


def test_impossible_paths_in_a_config():
    for kind in ("model", "benchmark"):
        with pytest.raises(wp.InputError, match=f"Unknown {kind}") as refusal:
            wp.evaluate(**{"model": "oracle", "benchmark": "pointmass", kind: "x" * 5000})
        assert len(str(refusal.value)) < 1000
    (model,) = resolve(model={"source": "oracle", "options": {"a_path": "~no-such-user"}}).model
    assert Path(model.options["a_path"]).name == "~no-such-user"


def whole(path):
    with open_arrays(Path(path)) as arrays:
        return {name: rows.whole() for name, rows in arrays.items()}


@pytest.mark.parametrize("fault", ["name", "comment"])
def test_a_damaged_zip_directory_cannot_hide_an_array(fault):
    np.savez("a.npz", truth=np.ones(2), valid=np.ones(2, bool))
    data = bytearray(Path("a.npz").read_bytes())
    if fault == "name":
        data[data.rindex(b"valid.npy") : data.rindex(b".npy")] = b"zzzzz"
    else:
        data[data.index(b"PK\1\2") + 32] = 255
    Path("a.npz").write_bytes(data)
    with pytest.raises(wp.InputError, match=r"a\.npz is cut, damaged"):
        whole("a.npz")


@pytest.mark.parametrize("shape", [b"(2, 2 ", b"(-2,-2)", b"(1000000000000,)"])
def test_a_wrong_array_header_is_refused_before_it_is_believed(shape):
    stream = io.BytesIO()
    np.save(stream, np.ones((2, 2)))
    content = stream.getvalue().replace(b"(2, 2), }" + b" " * 20, (shape + b", }").ljust(29))
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("truth.npy", content)
        archive.writestr("label.json", '{"schema_version": 1, "key": "k", "arrays": ["truth"]}')
    for read in (whole, lambda path: read_archive(path, key="k")):
        with pytest.raises(wp.InputError, match=r"a\.npz is .*damaged"):
            read(Path("a.npz"))


def test_ids_as_bytes_are_utf8_and_faults_name_the_file():
    np.savez("a.npz", context_ids=np.array(["süß".encode(), b"b"]))
    assert whole("a.npz")["context_ids"].tolist() == ["süß", "b"]
    beyond_unicode = np.array([2**31], np.uint32).view("U1")
    for ids in (np.array([b"\xff"]), beyond_unicode, np.zeros(0), np.array([1j])):
        np.savez("a.npz", context_ids=ids)
        with pytest.raises(wp.InputError, match=r"a\.npz: context_ids"):
            whole("a.npz")


def test_a_tables_cells_that_python_cannot_hold():
    pq.write_table(pa.table({"x": pa.array([2**52], pa.timestamp("ms"))}), "t.parquet")
    for read in (read_values, read_labels):
        with pytest.raises(wp.InputError, match=r"t\.parquet is cut or damaged"):
            read(read_table(Path("t.parquet"), ["x"]), "x")


def test_a_runs_provenance_cannot_change_unnoticed():
    path = copied("run") / "run_metadata.json"
    path.write_text(path.read_text().replace('"seed": 3', '"seed": 2'))
    with pytest.raises(wp.InputError, match=r"run_metadata\.json has a wrong checksum"):
        wp.Result.load("run")


def rewrite(path, name, cell):
    """Give a column this one value. `None` drops it, and `...` repeats it."""
    table = pq.read_table(path)
    if cell is ...:
        table = table.append_column(name, table[name])
    else:
        table = table.drop_columns(name)
        table = table if cell is None else table.append_column(name, pa.array([cell] * len(table)))
    pq.write_table(table, path)


@pytest.mark.parametrize(
    ("name", "cell"), [("id", None), ("goal[1]", None), ("block[0]", 1.0), ("successes", "x")]
)
def test_episodes_whose_columns_do_not_fit_their_task(name, cell):
    rewrite(min(copied("mpc").glob("episodes/*/*/*")), name, cell)
    with pytest.raises(wp.InputError, match=r"part-00000\.parquet is cut or damaged"):
        wp.rescore("mpc")


@pytest.mark.parametrize(
    ("file", "name", "cell"),
    [
        ("contexts.parquet", "initial", ...),
        ("contexts.parquet", "split", 1),
        ("interventions.parquet", "horizon", "x"),
        ("interventions.parquet", "success", {"x": 1}),
        ("snapshots.parquet", "snapshot", True),
    ],
)
def test_validation_lists_a_table_of_wrong_types_as_a_fault(file, name, cell):
    rewrite(copied("dataset") / file, name, cell)
    assert any(file in own and name in own for own in validate_benchmark("dataset").faults)


def plain_lerobot():
    folder = copied("dataset-video")
    for name in ("wamprobe_manifest.json", "interventions.parquet"):
        (folder / name).unlink()
    return folder


def read_through(folder):
    for suite in wp.open_dataset(folder).chunks():
        suite.future_frames("front", (4, 4), [1])


@pytest.mark.parametrize(
    ("file", "name", "cell", "said"),
    [
        (DATA, "frame_index", ..., "a second column"),
        (EPISODES, "length", "x", "must hold whole numbers"),
        (EPISODES, "videos/observation.images.front/from_timestamp", 2.0**62, "no possible time"),
        ("meta/tasks.parquet", "task_index", {"x": 1}, "must hold numbers"),
    ],
)
def test_a_lerobot_table_of_wrong_types(file, name, cell, said):
    rewrite((folder := plain_lerobot()) / file, name, cell)
    with pytest.raises(wp.InputError, match=said):
        read_through(folder)


@pytest.mark.parametrize(
    ("feature", "shape", "said"),
    [("action", [10**7], "does not hold"), ("observation.images.front", [10**6, 9, 3], "16,384")],
)
def test_a_lerobot_feature_of_a_huge_stated_size(feature, shape, said):
    path = (folder := plain_lerobot()) / "meta/info.json"
    info = json.loads(path.read_text())
    info["features"][feature]["shape"] = shape
    path.write_text(json.dumps(info))
    with pytest.raises(wp.InputError, match=said):
        read_through(folder)


def test_weights_hold_no_path_of_the_machine(tmp_path):
    write_tree(Path("weights"), {"a": np.arange(3)})
    files = [path for path in Path("weights").rglob("*") if path.is_file()]
    assert not [path for path in files if tmp_path.name.encode() in path.read_bytes()]
    assert read_tree(Path("weights"), "")["a"].tolist() == [0, 1, 2]


def test_a_folder_does_not_hide_a_built_in_name():
    for name in ("dinov2", "oracle", "pointmass"):
        Path(name).mkdir()
    config = resolve(model="oracle", benchmark="pointmass", features="dinov2")
    names = config.features, config.model[0].source, config.benchmark[0].source
    assert names == ("dinov2", "oracle", "pointmass")
