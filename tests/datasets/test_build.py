import dataclasses
import errno
import json
import signal
import subprocess
import sys

import filelock
import pytest

from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.datasets import build, open_dataset, write_dataset
from wamprobe_jax.datasets.manifest import MANIFEST
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.runtime.config import BenchmarkConfig
from wamprobe_jax.simulation.generated import GeneratedBenchmark


class Stopped(BaseException):
    pass


def stop_at(contexts):
    def progress(done, total):
        if done >= contexts:
            raise Stopped

    return progress


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_progress_counts_every_context(ragged, tmp_path):
    calls = []
    write_dataset(ragged(), tmp_path, progress=lambda *counts: calls.append(counts))
    assert calls == [(done, 18) for done in range(0, 19, 3)]


def test_a_stopped_build_is_unreadable_and_resumes_to_the_same_bytes(ragged, written, tmp_path):
    with pytest.raises(Stopped):
        write_dataset(ragged(), tmp_path, frames="video", progress=stop_at(12))
    with pytest.raises(InputError, match="unfinished build"):
        open_dataset(tmp_path)
    source = ragged()
    write_dataset(source, tmp_path, frames="video")
    assert source.asked == [0, 2, 3, 4, 5]  # The first and the last finished chunk are checked.
    assert contents(tmp_path) == contents(written["video"])


@pytest.mark.parametrize("pattern", ["1.json", "1-frames.arrow", "file-001.mp4"])
def test_a_damaged_part_is_made_again(ragged, written, tmp_path, pattern):
    with pytest.raises(Stopped):
        write_dataset(ragged(), tmp_path, frames="video", progress=stop_at(12))
    damaged = next(tmp_path.rglob(pattern))
    damaged.write_bytes(damaged.read_bytes()[:-20])
    source = ragged()
    write_dataset(source, tmp_path, frames="video")
    assert source.asked[-5:] == [1, 2, 3, 4, 5]
    assert contents(tmp_path) == contents(written["video"])


def test_a_stop_at_any_move_into_place_is_unreadable_and_resumes(
    ragged, written, copy, monkeypatch
):
    move, moved = type(copy).replace, []

    def move_once(path, target):
        if target.parent == copy:
            if moved:
                raise Stopped
            moved.append(target.name)
        return move(path, target)

    monkeypatch.setattr(type(copy), "replace", move_once)
    for _ in ("data", "contexts", "snapshots", "interventions", "meta"):
        with pytest.raises(Stopped):
            write_dataset(ragged(), copy, overwrite=True)
        with pytest.raises(InputError, match="unfinished build"):
            open_dataset(copy)
        moved.clear()
    write_dataset(ragged(), copy, overwrite=True)
    assert contents(copy) == contents(written["none"])


def test_generated_chunks_are_skipped_to_where_a_build_stopped(tmp_path, monkeypatch):
    source = load_benchmark(BenchmarkConfig(source="pointmass", contexts=6, split="train,test"))
    with pytest.raises(Stopped):
        write_dataset(source, tmp_path, progress=stop_at(6))
    generate, splits = GeneratedBenchmark._generate, []

    def noting(self, batch, **options):
        splits.append(batch.split)
        return generate(self, batch, **options)

    monkeypatch.setattr(GeneratedBenchmark, "_generate", noting)
    assert write_dataset(source, tmp_path).contexts == 6
    assert splits == ["train", "test"]  # Its only finished chunk is the one that is checked.


KILLED_BUILD = """
import os, signal, sys
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.runtime.config import BenchmarkConfig
from wamprobe_jax.datasets import write_dataset

def progress(done, total):
    if done == total:
        os.kill(os.getpid(), signal.SIGKILL)

config = BenchmarkConfig(source="pointmass", contexts=6, split="train,test")
write_dataset(load_benchmark(config), sys.argv[1], progress=progress)
"""


@pytest.mark.integration
def test_a_killed_process_leaves_a_build_that_resumes(tmp_path):
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    process = subprocess.run([sys.executable, "-c", KILLED_BUILD, killed], check=False)
    assert process.returncode == -signal.SIGKILL
    with pytest.raises(InputError, match="unfinished build"):
        open_dataset(killed)
    source = load_benchmark(BenchmarkConfig(source="pointmass", contexts=6, split="train,test"))
    done = []
    write_dataset(source, killed, progress=lambda count, total: done.append(count))
    write_dataset(source, whole)
    assert done == [3, 6]
    assert contents(killed) == contents(whole)


def test_the_same_dataset_is_left_as_it_is(ragged, copy):
    source = ragged()
    assert write_dataset(source, copy, frames="video").contexts == 18
    assert source.asked == [0, 5]


def moved_at_the_end(suite):
    futures = suite.futures.copy()
    futures[:, :, -1, 0] += 0.01
    return dataclasses.replace(suite, futures=futures)


def test_a_source_that_changed_under_one_identity_is_never_mixed_or_passed_off(
    ragged, written, tmp_path, caplog
):
    with pytest.raises(Stopped):
        write_dataset(ragged(moved_at_the_end), tmp_path, progress=stop_at(12))
    write_dataset(ragged(), tmp_path)
    assert "stopped build is stale" in caplog.text
    with pytest.raises(InputError, match=r"gives other branches now.*--overwrite"):
        write_dataset(ragged(moved_at_the_end), tmp_path)
    assert contents(tmp_path) == contents(written["none"])


def test_another_dataset_stays_whole_until_it_is_replaced(ragged, copy):
    other, before = ragged(identity="other"), open_dataset(copy).info.identity
    with pytest.raises(InputError, match="different dataset"):
        write_dataset(other, copy, frames="video")
    (copy / "README.md").write_text("Mine.")
    with pytest.raises(Stopped):
        write_dataset(other, copy, overwrite=True, progress=stop_at(9))
    assert open_dataset(copy).info.identity == before
    write_dataset(other, copy, overwrite=True)
    assert open_dataset(copy).info.recipe["source_identity"] == "other"
    assert (copy / "README.md").read_text() == "Mine."
    assert not (copy / "videos").exists()


def test_a_dataset_can_be_rewritten_from_itself(copy):
    write_dataset(open_dataset(copy), copy, frames="images", overwrite=True)
    assert json.loads((copy / MANIFEST).read_text())["contexts"] == 12
    assert next(open_dataset(copy).chunks()).history_frames("front", (10, 14)).any()


def test_an_unfinished_build_with_other_settings_is_kept(ragged, tmp_path):
    with pytest.raises(Stopped):
        write_dataset(ragged(), tmp_path, progress=stop_at(9))
    with pytest.raises(InputError, match="unfinished build with other settings"):
        write_dataset(ragged(identity="other"), tmp_path)
    assert write_dataset(ragged(identity="other"), tmp_path, overwrite=True).contexts == 18


def test_a_folder_of_other_files_is_never_touched(ragged, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/results.csv").write_text("1")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"leaves it alone\. Choose an empty folder"):
        write_dataset(ragged(), tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_two_builds_cannot_share_a_folder(ragged, tmp_path):
    (tmp_path / ".unfinished").mkdir()
    with (
        filelock.FileLock(tmp_path / ".unfinished/lock"),
        pytest.raises(InputError, match="Another build"),
    ):
        write_dataset(ragged(), tmp_path)


def test_a_full_disk_keeps_the_finished_parts(ragged, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(build.writer, "write_tasks", full)
        with pytest.raises(WamprobeError, match="No space left on device"):
            write_dataset(ragged(), tmp_path)
    source = ragged()
    assert write_dataset(source, tmp_path).contexts == 18
    assert source.asked == [0, 5]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"frames": "vidoe"}, "Did you mean 'video'"),
        ({}, {"frames": "images", "cameras": {"top": (4, 4)}}, "Unknown camera"),
        ({"cameras": {}}, {"frames": "images"}, "no cameras"),
        ({"contexts": 19}, {}, "declares 19 contexts, but gave 18"),
        ({"horizon": 6}, {}, "not padded"),
    ],
)
def test_what_cannot_be_written_is_named(ragged, tmp_path, changes, options, message):
    with pytest.raises(InputError, match=message):
        write_dataset(ragged(**changes), tmp_path, **options)
    assert not (tmp_path / MANIFEST).exists()
