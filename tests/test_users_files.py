"""No command removes a file that the user added, or sends a file's control characters on."""

import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.control.records import Records
from wamprobe_jax.core.python_calls import keywords_for
from wamprobe_jax.models.learned import trees
from wamprobe_jax.storage import run_folder
from wamprobe_jax.storage.atomic import write_json, write_text
from wamprobe_jax.storage.episodes import part_path
from wamprobe_jax.storage.prediction_store import PredictionStore
from wamprobe_jax.studies.run import _remove_earlier_study

V1 = Path(__file__).parent / "formats" / "v1"
SMALL = ("--benchmark", "pointmass", "--contexts", 4)
RUN = ("run", *SMALL, "--model", "copy-last", "--metrics", "ade")
BUILD = ("benchmark", "build", *SMALL)
TRAIN = ("train", *SMALL, "--steps", 2, "--options", "width=4", "--options", "members=1")
ESCAPE = "\x1b]0;title\x07\x9b2J"


def files(folder):
    return {path for path in Path(folder).rglob("*") if path.is_file()}


def add_files(folder, names=("notes.txt", "mine.csv", "mine.svg", "part-mine.npz", "7/mine.json")):
    """The user's own files, in the folder and in every folder below it."""
    places = [folder, *(path for path in folder.rglob("*") if path.is_dir())]
    added = {place / name for place in places for name in names}
    for path in added:
        path.parent.mkdir(exist_ok=True)
        path.write_text("Mine.")
    return added


def are_intact(added):
    return all(path.read_text() == "Mine." for path in added)


@pytest.mark.parametrize(
    "command",
    [
        BUILD,
        *(pytest.param(own, marks=pytest.mark.integration) for own in (RUN, TRAIN)),
    ],
    ids=lambda command: command[0],
)
def test_overwrite_replaces_what_we_wrote_and_nothing_else(cli, command):
    assert cli(*command, "--output", "out")[0] == 0
    count, added = len(files("out")), add_files(Path("out"))
    code, _, error = cli(*command, "--output", "out", "--seed", 1, "--overwrite")
    assert code == 0, error
    assert are_intact(added)
    # Orbax groups its arrays into a varying number of files.
    assert len(files("out") - added) == pytest.approx(count, abs=3 * (command is TRAIN))
    if command is TRAIN:
        assert wp.training.load("out").capabilities.name == "mlp"


def test_a_replaced_run_loses_its_own_reports_and_predictions_only(cli):
    out = shutil.copytree(V1 / "run", Path("out"))
    assert cli("report", out)[0] == 0
    (out / "model_card.md").write_text("Mine.")
    added = {out / "model_card.md", *add_files(out)}
    run_folder.remove_results(out)
    run_folder.prune(out / "predictions", set())
    assert are_intact(added)
    left = {path.name for path in files(out) - added}
    assert left <= {
        "resolved_config.yaml",
        "run_metadata.json",
        "capabilities.json",
        "manifest.json",
    }


def test_replaced_episodes_and_studies_leave_the_users_files(tmp_path):
    out = shutil.copytree(V1 / "mpc", tmp_path / "mpc")
    added = add_files(out, ["part-mine.npz", "part-00000.old.parquet"])
    Records(out, "").clear()
    assert files(out / "episodes") | files(out / "scores") <= added
    assert are_intact(added)

    out = tmp_path / "study"
    for name in ("tables/by_level.csv", "figures/error.svg"):
        write_text(out / name, "Ours.")
    listed = {"schema_version": 1, "tables": {"by level": []}, "figures": [{"name": "error"}]}
    write_json(out / "study.json", listed)
    added = add_files(out)
    _remove_earlier_study(out)
    assert files(out) == added


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_rebuilt_dataset_drops_its_old_videos_and_keeps_the_users(cli, is_damaged):
    out = shutil.copytree(V1 / "dataset-video", Path("out"))
    added = add_files(out, ["mine.mp4"])
    if is_damaged:
        (out / "wamprobe_manifest.json").write_text("{")
    assert cli(*BUILD, "--output", out, "--overwrite")[0] == 0
    assert set(out.rglob("*.mp4")) == added
    assert wp.open_dataset(out).info.contexts == 4


@pytest.mark.parametrize("name", ["data/chunk-000/file-001.parquet", "snapshots.parquet"])
def test_a_users_file_in_the_way_of_a_dataset_stops_the_build(tmp_path, name):
    source = {"source": "pointmass", "contexts": 4}
    wp.write_dataset(source, tmp_path, snapshots=False)
    (tmp_path / name).write_text("Mine.")
    before = {path: path.read_bytes() for path in files(tmp_path)}
    with pytest.raises(wp.InputError, match=f"{name}, which no build wrote"):
        wp.write_dataset(source, tmp_path, overwrite=True)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_weights_are_replaced_among_the_users_files(tmp_path):
    weights = shutil.copytree(V1 / "checkpoint" / "weights", tmp_path / "weights")
    added = add_files(weights)
    trees.write_tree(weights, {"w": np.arange(3)})
    assert trees.read_tree(weights, "")["w"].tolist() == [0, 1, 2]
    trees.remove_tree(weights)
    assert files(tmp_path) == added


def test_weights_that_do_not_fit_give_one_line_and_leave_nothing(tmp_path, capfd):
    resource = pytest.importorskip("resource")
    pytest.importorskip("orbax.checkpoint")
    weights = list(np.random.default_rng(0).random((20, 10_000)))
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Python ignores the signal of this limit, so a write past it fails as on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, before[1]))
    try:
        with pytest.raises(wp.WamprobeError, match=r"^Cannot write .*weights: File too large\.$"):
            trees.write_tree(tmp_path / "weights", {"leaves": weights})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (capfd.readouterr().err, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.integration
def test_a_disk_with_no_room_gives_one_line(tmp_path):
    resource = pytest.importorskip("resource")
    limited = (
        f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (2000, 2000)); "
        "from wamprobe_jax.cli.main import main; main()"
    )
    words = [sys.executable, "-Bc", limited, *map(str, RUN), "--output", tmp_path / "out"]
    settings = {key: value for key, value in os.environ.items() if not key.startswith("JAX_COMP")}
    ended = subprocess.run(words, capture_output=True, text=True, check=False, env=settings)
    (line,) = (line for line in ended.stderr.splitlines() if "% done" not in line)
    assert ended.returncode == 2
    assert line.startswith("Error: Cannot write")
    assert "File too large." in line


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("run.yaml", json.dumps({ESCAPE: 1}), ("run", "--config")),
        ("model.yaml", json.dumps({"source": f"{ESCAPE}.py:model"}), ("doctor", "--model")),
        ("table.csv", f"{ESCAPE},x\n1,2\n", ("stats", "--value", "y")),
        ("table.csv", f"model,x\n{ESCAPE},2\nb,3\n", ("stats", "--value", "x", "--by", "model")),
    ],
)
def test_control_characters_in_a_file_are_spelt_out(cli, name, text, command):
    Path(name).write_text(text, encoding="utf-8")
    printed = "".join(cli(*command, name)[1:])
    assert "title" in printed
    assert not set(printed) & set("\x1b\x07\x9b")


def test_they_are_spelt_out_in_errors_and_logs_from_python(capsys, monkeypatch):
    assert str(wp.InputError(f"a{ESCAPE}\nb")) == "a\\x1b]0;title\\x07\\x9b2J\nb"
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(own := logging.getLogger("wamprobe_jax"), "handlers", own.handlers[:1])
    logging.getLogger("wamprobe_jax.any").warning("%s", ESCAPE, exc_info=ValueError(ESCAPE))
    spelt = "\\x1b]0;title\\x07\\x9b2J"
    assert capsys.readouterr().err == f"{spelt}\nValueError: {spelt}\n"


def test_an_error_gives_the_keyword_in_python_and_only_the_flag_in_a_command(cli):
    out = shutil.copytree(V1 / "dataset", Path("out"))
    with pytest.raises(wp.InputError, match="`overwrite=True`"):
        wp.write_dataset("pointmass", out)
    error = cli(*BUILD, "--output", out)[2]
    assert ("--overwrite" in error, "Python" in error) == (True, False)
    assert keywords_for("See `score --benchmark`, models--a--b, or another --port.") == ""


def test_dropping_stale_parts_leaves_the_users_copies_of_them(tmp_path):
    episodes = part_path(tmp_path / "episodes", "toy", "mine", 0)
    episodes.parent.mkdir(parents=True)
    ours = [episodes, tmp_path / f"part-{'a' * 24}-{'b' * 8}.npz"]
    copies = {path.with_stem(f"{path.stem} copy") for path in ours}
    for path in (*ours, *copies):
        path.write_text("Mine.")
    Records(tmp_path, "identity").drop("toy", "mine")
    PredictionStore(tmp_path, "key", repair=True).drop(lambda writer: True)
    assert files(tmp_path) == copies


def test_a_line_break_in_a_header_starts_no_line_of_a_message(cli):
    Path("table.csv").write_text('score,"a\nError: b"\n1,2\n')
    code, _, error = cli("stats", "table.csv", "--value", "score", "--by", "model")
    assert (code, error.count("\n")) == (2, 1)
    assert r"a\nError: b" in error
