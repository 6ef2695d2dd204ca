"""Tries that fail, tasks that were edited, and bad input. No worker here gets as far as JAX."""

import csv
import dataclasses
import json
import os
import signal
import subprocess
import sys
import time

import pytest

import wamprobe_jax as wp
from wamprobe_jax.research import integrity
from wamprobe_jax.research.records import Final, Try, read_record, write_record

psutil = pytest.importorskip("psutil")


def training(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return f"import os, sys, time\n\ndef train(data, output, seconds):\n{body}\nload = print\n"


def with_limits(folder, **limits):
    record = read_record(folder)
    settings = dataclasses.replace(record.settings, **limits)
    write_record(folder, dataclasses.replace(record, settings=settings))


def wait_for(condition):
    """The limit is only there to end a test that has failed."""
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_benchmark_with_no_val_split_gives_whole_training_episodes_to_it(made):
    train, val = (wp.suite(made / "data", split=name) for name in ("train", "val"))
    assert (len(train), len(val)) == (16, 4)
    assert not set(train.contexts.episodes) & set(val.contexts.episodes)
    assert set(wp.suite(made / "held_out").contexts.splits) == {"test"}


def test_the_starters_file_shows_its_settings(made):
    names = {}
    exec((made / "train.py").read_text(), names)
    assert (names["ARCHITECTURE"], names["OPTIONS"]["unroll"]) == ("mlp", 4)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (training("open(data / 'nothing')"), "No such file or directory: './data/nothing'"),
        pytest.param(training("sys.exit(0)"), "sys.exit(0)", marks=pytest.mark.integration),
        (training("os._exit(0)"), "exited with status 0 before it had finished"),
        pytest.param("def train(:", "SyntaxError", marks=pytest.mark.integration),
        pytest.param("train = print", "'load'", marks=pytest.mark.integration),
    ],
    ids=["raises", "exits", "dies", "syntax", "no load"],
)
def test_a_crash_is_recorded_with_its_cause_and_no_path(task, tmp_path, code, cause):
    status, found, _ = task.attempt(code, "--note", "=1+1\tx\ny")
    assert (status, found["last"]["status"], found["best"]) == (4, "crashed", None)
    assert cause in found["last"]["message"]
    assert found["seconds_left"] == pytest.approx(21600 - found["last"]["seconds"])
    assert not task.files_that_name(tmp_path, wp.__path__[0])
    with (task.folder / "summary.tsv").open(newline="") as stream:
        (row,) = csv.DictReader(stream, delimiter="\t")
    assert row["note"] == "'=1+1\\tx\\ny"


def test_the_last_training_gets_what_is_left_and_then_the_budget_is_spent(task):
    with_limits(task.folder, budget_seconds=0.5)
    code, found, _ = task.attempt(training("time.sleep(600)"))
    assert (code, found["last"]["status"], found["seconds_left"]) == (4, "overran", 0)
    assert "limit of 0.5 s" in found["last"]["message"]
    code, _, err = task.run("try")
    assert (code, "budget is spent" in err) == (2, True)


def test_an_overrun_kills_children_that_left_the_process_group(tmp_path):
    from wamprobe_jax.runtime.processes import run_limited

    script = (
        "import subprocess, time\n"
        "for own in (False, True):\n"
        "    print(subprocess.Popen(['sleep', '600'], start_new_session=own).pid, flush=True)\n"
        "time.sleep(600)"
    )
    log, pids, seconds = tmp_path / "log", [], 0.5
    while len(pids) < 2:  # A busy machine may need longer to start them.
        command = [sys.executable, "-S", "-c", script]
        assert run_limited(command, cwd=tmp_path, env=os.environ, log=log, seconds=seconds) is None
        pids, seconds = list(map(int, log.read_text().split())), 2 * seconds
    wait_for(lambda: all(map(is_gone, pids)))


@pytest.mark.integration
@pytest.mark.parametrize("stop", ["SIGTERM", "SIGKILL"])
def test_a_stopped_command_leaves_a_failed_try_and_no_process(task, stop):
    lines = [
        "import subprocess",
        "child = subprocess.Popen(['sleep', '600'], start_new_session=True)",
        "(output / 'new').write_text(f'{os.getpid()} {child.pid}')",
        "os.rename(output / 'new', output / 'pids')",
        "time.sleep(600)",
    ]
    (task.folder / "train.py").write_text(training(*lines))
    pids = task.folder / "experiments/001/model/pids"
    command = [sys.executable, "-m", "wamprobe_jax", "research", "try", task.folder]
    with subprocess.Popen(command) as process:
        wait_for(lambda: pids.exists() or process.poll() is not None)
        second = task.run("try")
        process.send_signal(getattr(signal, stop))
    assert (second[0], "Another research command" in second[2]) == (2, True)
    assert process.returncode == (130 if stop == "SIGTERM" else -9)
    wait_for(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()))
    assert "No try has a score" in task.run("final")[2]
    (only,) = read_record(task.folder).tries
    assert (only.status, only.seconds == 600) == ("interrupted", stop == "SIGKILL")


def test_a_training_that_edits_the_data_is_not_scored(task):
    code, found, _ = task.attempt(training("(data / 'extra').touch()"))
    assert (code, found["last"]["status"]) == (1, "edited")
    assert "data/extra was added" in found["last"]["message"]
    (task.folder / "data/extra").unlink()
    assert task.run("status")[0] == 0
    (task.folder / "experiments/001/train.py").write_text("")
    assert "experiments/001/train.py was edited" in task.run("try")[2]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("data/meta/info.json", "data/meta/info.json was edited"),
        ("held_out/meta/info.json", "held_out/meta/info.json was edited"),
        ("instructions.md", "instructions.md was edited"),
        ("experiments/001/train.log", "experiments/001 is a try that task.json does not list"),
    ],
)
def test_an_edited_file_is_named_and_costs_no_try(task, name, cause):
    (task.folder / name).parent.mkdir(parents=True, exist_ok=True)
    (task.folder / name).write_text("{}")
    for command in ("try", "status"):
        code, _, err = task.run(command)
        assert (code, cause in err) == (1, True)
    assert not read_record(task.folder).tries


def test_edited_settings_and_another_scorer_are_detected(task, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(integrity, "package_digest", lambda: "other")
        code, _, err = task.run("try")
    assert (code, "the scorer" in err) == (1, True)
    record = json.loads((task.folder / "task.json").read_text())
    record["settings"]["budget_seconds"] *= 2
    (task.folder / "task.json").write_text(json.dumps(record))
    code, _, err = task.run("try")
    assert (code, "wrong checksum" in err) == (1, True)


def test_a_final_scoring_that_was_stopped_keeps_its_choice(task):
    record = read_record(task.folder).with_try(Try(1, "", "", "", "scored", 1.0, score=0.5))
    write_record(task.folder, dataclasses.replace(record, final=Final(1)))
    assert "no try may follow" in task.run("try")[2]
    assert "has begun with try 1" in task.run("final", "--try", 2)[2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--starter", "rsm"], "Did you mean 'rssm'?"),
        (["--benchmark", "arcade-pnog"], "Did you mean 'arcade-pong'?"),
        (["--metric", "psnr"], "psnr cannot be scored for copy-last"),
        (["--training-seconds", "nan"], "--training-seconds must be a finite number"),
        (["--episodes", "8"], "--episodes is for one game"),
        (["--train-contexts", "1"], "fewer than the 2 episodes"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_new_names_bad_input_and_leaves_nothing(made, cli, tmp_path, flags, cause):
    code, _, err = cli("research", "new", "--benchmark", "pointmass", "--output", "t", *flags)
    assert (code, cause in err) == (2, True)
    assert not list(tmp_path.glob("t/*/"))


def test_new_never_replaces_a_task_and_try_needs_one(task, tmp_path):
    code, _, err = task.cli("research", "new", "--benchmark", "pointmass", "--output", task.folder)
    assert (code, "already holds a research task" in err) == (2, True)
    code, _, err = task.cli("research", "try", "nowhere")
    assert (code, "is not a research task" in err) == (2, True)
    assert not (tmp_path / "nowhere").exists()
