import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.cli import process
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError
from wamprobe_jax.models.learned import checkpoint
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.toysim.gripper_catch import GripperCatch
from wamprobe_jax.toysim.pointmass import PointMass
from wamprobe_jax.training import reference, train, train_series
from wamprobe_jax.training.config import resolve_training

SMALL = {"steps": 150, "contexts": 64, "options": {"width": 16, "members": 2}}
FLAGS = ["--steps", 150, "--contexts", 64, "--options", "width=16", "--options", "members=2"]
call = jax.jit(lambda function, *arrays: function(*arrays))


def hash_of(model):
    return model.capabilities.provenance.checkpoint_hash


def arguments(suite, seeds=(1, 2, 3, 4)):
    seeds = np.tile(np.array(seeds, np.uint32), (len(suite), 1))
    return [suite.history, suite.visible, suite.past_actions, suite.actions, seeds]


def distance(futures, suite):
    return np.abs(np.asarray(futures) - suite.futures[:, None]).mean()


@pytest.fixture(scope="module")
def suite():
    return wp.suite("pointmass", contexts=64)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    return folder, train("pointmass", output=folder, **SMALL)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "saved model")


def test_a_reloaded_model_predicts_held_out_futures(original, suite):
    model = checkpoint.load(original[0])
    assert model.capabilities == original[1].capabilities
    futures = np.asarray(call(model.traced(suite.task), *arguments(suite)))
    assert distance(futures, suite) < distance(suite.initial[:, None, None, None], suite) / 4
    assert (futures[..., 2:] == suite.initial[:, None, None, None, 2:]).all()


def test_the_command_resumes_to_the_same_weights(cli, original, suite, monkeypatch):
    monkeypatch.setattr(process, "_SECONDS_BETWEEN_LINES", -1)

    def interrupt(stage, done, total):
        if stage.startswith("Training"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("pointmass", output="out", progress=interrupt, **SMALL)
    assert "has not finished" in cli("run", "--benchmark", "pointmass", "--model", "out")[2]
    code, out, err = cli("train", "--benchmark", "pointmass", "--output", "out", *FLAGS)
    assert (code, "67% done (Training" in err, "33% done (Training" in err) == (0, True, False)
    assert ("Warning" in err, "Resumed the training" in err) == (False, True)
    assert "run --benchmark pointmass --model out" in out
    resumed = checkpoint.load(Path("out"))
    assert hash_of(resumed) == hash_of(original[1])
    # So a planner compiles once for both.
    functions = (jax.tree.structure(own.traced(suite.task)) for own in (resumed, original[1]))
    assert len(set(functions)) == 1


def test_other_data_under_one_identity_restarts_a_training_and_spares_a_finished_one(
    folder, original, tmp_path, monkeypatch, caplog
):
    chunks = GeneratedBenchmark.chunks

    def of_another_policy(*arguments, **options):
        return (dataclasses.replace(s, actions=-s.actions) for s in chunks(*arguments, **options))

    def interrupt(stage, done, total):
        if stage.startswith("Training"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(GeneratedBenchmark, "chunks", of_another_policy)
        with pytest.raises(InputError, match=r"gives other data now.*--overwrite"):
            train("pointmass", output=folder, **SMALL)
        with pytest.raises(KeyboardInterrupt):
            train("pointmass", output=tmp_path / "stopped", progress=interrupt, **SMALL)
    restarted = train("pointmass", output=tmp_path / "stopped", **SMALL)
    assert hash_of(restarted) == hash_of(checkpoint.load(folder)) == hash_of(original[1])
    assert "is stale, and starts again" in caplog.text


def test_a_folder_keeps_its_training(folder, original):
    stages = []
    again = train("pointmass", output=folder, progress=lambda *own: stages.append(own), **SMALL)
    assert (hash_of(again), stages) == (hash_of(original[1]), [])
    with pytest.raises(InputError, match=r"its seed is 0, not 1\. .* --overwrite"):
        train("pointmass", output=folder, seed=1, **SMALL)
    with pytest.raises(InputError, match="already holds a model"):
        checkpoint.save(again, folder)
    with filelock.FileLock(folder / ".lock"), pytest.raises(InputError, match="Another training"):
        train("pointmass", output=folder, overwrite=True, **SMALL)
    with pytest.raises(InputError, match="other files"):
        train("pointmass", output=folder.parent, overwrite=True, **SMALL)
    assert hash_of(checkpoint.load(folder)) == hash_of(again)


@pytest.mark.parametrize("text", ['{"lr": 0.1}', '{"schema_version": 1}', "{"])
def test_another_projects_weights_are_never_overwritten(tmp_path, text):
    (tmp_path / "training.json").write_text(text)
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/best.pt").write_text("precious")
    with pytest.raises(InputError, match="Choose an empty folder"):
        train("pointmass", output=tmp_path, overwrite=True, **SMALL)
    assert (tmp_path / "weights/best.pt").read_text() == "precious"
    assert (tmp_path / "training.json").read_text() == text


@pytest.mark.parametrize(
    ("losses", "warns"),
    [
        ([0.5, 0.1, 0.9], True),
        ([0.5, 0.1, 9, 0.2], False),
        ([0.5], False),
    ],
)
def test_only_a_loss_that_ends_high_is_warned_of(caplog, losses, warns):
    reference._warn_of_blow_up("mlp", losses)
    assert ("diverged" in caplog.text) == warns


@pytest.mark.integration
def test_a_diverged_training_is_saved_with_a_warning(cli):
    code, _, err = cli(
        "train", "--benchmark=pointmass", "--output=out", "--learning-rate=30", *FLAGS
    )
    assert (code, "Warning: The training of mlp seems to have diverged" in err) == (0, True)
    assert Path("out/model.json").exists()


def edit(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def truncate(folder):
    for path in (folder / "weights").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:20])


def swap_weights(folder):
    tree = checkpoint.read_tree(folder / "weights", "")
    checkpoint.write_tree(folder / "weights", jax.tree.map(lambda leaf: leaf + 1, tree))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit(folder, schema_version=2), "newer release"),
        (lambda folder: edit(folder, checkpoint_hash="0"), "wrong checksum"),
        (lambda folder: shutil.rmtree(folder / "weights"), "missing or damaged"),
        (lambda folder: [path.unlink() for path in folder.glob("*.json")], "not a checkpoint"),
        (truncate, "missing or damaged"),
        (swap_weights, "not what model.json describes"),
    ],
)
def test_damage_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        checkpoint.load(folder)


def test_doctor_judges_a_checkpoint_without_its_weights(cli, folder):
    shutil.rmtree(folder / checkpoint.WEIGHTS)
    assert cli("doctor", "--model", folder, "--benchmark=pointmass")[0] == 0
    assert cli("doctor", "--model", folder, "--benchmark=blockpush")[0] == 3


def test_another_layout_is_refused_before_the_run(cli, original, suite):
    code, _, err = cli("run", "--benchmark", "blockpush", "--model", original[0])
    assert code == 3
    assert "trained on pointmass, and cannot run blockpush: it has the fields effector, bl" in err
    with pytest.raises(UnsupportedCapabilityError, match="control rate 20, not 10"):
        original[1].traced(dataclasses.replace(suite.task, control_rate=20))
    with pytest.raises(InputError, match="mlp takes no sampling options"):
        original[1].traced(suite.task, {"steps": 2})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Name one benchmark"),
        ("--benchmark libero-cf-mini", "--config configs/benchmarks/libero_cf_mini_train.yaml"),
        ("--benchmark pointmass --architecture rsm", "Did you mean 'rssm'"),
        ("--benchmark pointmass --options widht=3", "Did you mean 'width'"),
        ("--benchmark pointmass --options width", "KEY=VALUE"),
        ("--benchmark pointmass --options width=0", "width: Input should be greater"),
        ("--benchmark pointmass --contexts 9 --max-contexts 9", "not both"),
        ("--benchmark pointmass --steps 0", "steps: Input should be greater"),
        ("--benchmark pointmass --contexts 90000000", "or fewer"),
        ("--benchmark pointmass --architecture video --options camera=top", "Unknown camera"),
        ("--benchmark pointmass --architecture video --options actions_per_frame=13", "horizon"),
    ],
)
def test_bad_settings_write_nothing(cli, flags, message):
    code, _, err = cli("train", "--output", "out", *flags.split())
    assert (code, message in err, Path("out").exists()) == (2, True, False), err


def test_the_output_may_come_from_the_config(cli, original):
    code, _, err = cli("train", "--benchmark", "pointmass")
    assert (code, "--output" in err) == (2, True)
    settings = {"benchmark": "pointmass", "output": str(original[0]), **SMALL}
    Path("train.yaml").write_text(json.dumps(settings))
    code, out, _ = cli("train", "--config", "train.yaml")
    assert (code, f"--benchmark pointmass --model {original[0]}" in out) == (0, True)


def test_data_without_a_training_split_is_refused():
    from wamprobe_jax.bridges.libero import shipped_data

    with pytest.raises(InputError, match="has no training split"):
        train(shipped_data())


def test_a_config_finds_its_benchmark_and_flags_win():
    file = Path(__file__).parents[2] / "configs/training/libero_video.yaml"
    config, benchmark = resolve_training(file, steps=7, options={"camera": "wrist"})
    assert (config.steps, config.options) == (7, {"camera": "wrist", "actions_per_frame": 4})
    assert (benchmark.source, benchmark.horizon) == ("libero", 8)


@pytest.mark.integration
def test_blockpush_is_learned_and_the_blind_twin_is_caught(cli):
    command = ("train", "--benchmark", "blockpush", "--steps", 500, "--contexts", 1000)
    assert cli(*command, "--output", "seeing")[0] == 0
    assert cli(*command, "--output", "blind", "--hide-action")[0] == 0
    result = wp.evaluate(["seeing", "blind"], "blockpush", contexts=64, metrics="cda,cda_objects")
    results = result.summary["results"]["blockpush"]
    assert results["mlp"]["metrics"]["cda_objects"]["ci"][0] > 0.7
    assert results["mlp-blind"]["verdict"]["sentence"] == "ignores the action"


@pytest.mark.integration
@pytest.mark.parametrize("architecture", ["mlp", "rssm", "transformer", "d3pm", "maskgit"])
def test_each_family_learns_and_keeps_the_contract(architecture, suite, tmp_path):
    series = train_series("pointmass", [0, 150], architecture=architecture, contexts=64)
    assert [model.capabilities.name for model in series.values()] == [
        f"{architecture}-0",
        architecture,
    ]
    checkpoint.save(series[150], str(tmp_path))
    model, given = checkpoint.load(tmp_path), arguments(suite)
    function = model.traced(suite.task)
    futures = np.asarray(call(function, *given))
    assert distance(futures, suite) < distance(suite.initial[:, None, None, None], suite) / 2
    assert distance(futures, suite) < distance(call(series[0].traced(suite.task), *given), suite)
    assert (np.ptp(futures, axis=1).max() > 1e-4) == model.capabilities.stochastic

    # Rounding may tip a rare draw into the next token, so nearly all must agree, and not all.
    def agree(a, b):
        return np.isclose(a, b, atol=1e-5).mean() > 0.999

    # Contexts and branches in another order, with a longer horizon, give the same futures.
    others = [array[::-1] for array in given]
    others[3] = np.tile(others[3][:, ::-1], (1, 1, 2, 1))
    assert agree(np.asarray(call(function, *others))[::-1, :, ::-1, :12], futures)

    # With the actions' gain at zero, as --hide-action sets it, branches share all their noise.
    (weights,) = function.args
    scales = weights["scales"] | {"action_gain": np.zeros(2, np.float32)}
    blind = np.asarray(
        call(jax.tree_util.Partial(function.func, weights | {"scales": scales}), *given)
    )
    assert agree(blind, blind[:, :, :1])

    one_step = [given[0][:, -1:], given[1][:, -1:], given[2][:, :0], *given[3:]]
    assert jax.eval_shape(function, *one_step).shape == futures.shape
    if architecture in ("d3pm", "maskgit"):
        assert not agree(call(model.traced(suite.task, {"steps": 1}), *given), futures)
        with pytest.raises(InputError, match="from 1 to 64"):
            model.traced(suite.task, {"steps": 0})


@pytest.mark.integration
def test_one_checkpoint_serves_two_layouts_and_remembers_a_hidden_ball(tmp_path):
    (tmp_path / "both.py").write_text(
        "from wamprobe_jax.toysim.gripper_catch import GripperCatch\n"
        "from wamprobe_jax.toysim.occluded_object import OccludedObject\n"
        "worlds = (GripperCatch(), OccludedObject())\n"
    )
    benchmark, options = f"{tmp_path}/both.py:worlds", {"members": 1, "unroll": 1}
    train(benchmark, steps=400, contexts=512, options=options, output=tmp_path / "out")
    model = checkpoint.load(tmp_path / "out")
    assert model.fingerprint(GripperCatch.task) == hash_of(model)
    with pytest.raises(UnsupportedCapabilityError):
        model.fingerprint(PointMass.task)

    suite = wp.suite(benchmark, task="occluded-object", contexts=512)
    suite = suite.take(np.flatnonzero(~suite.visible[:, -1, 2]))
    ball = np.asarray(call(model.traced(suite.task), *arguments(suite, [0])))[:, 0, 0, 0, 2]
    last_seen = suite.history[np.arange(len(suite)), suite.visible[:, :, 2].sum(1) - 1, 2]
    truth = suite.futures[:, 0, 0, 2]
    assert np.abs(ball - truth).mean() < np.abs(last_seen - truth).mean() / 3


@pytest.mark.integration
def test_the_video_predictor_follows_the_action(tmp_path):
    options = {"resolution": 16, "width": 16, "actions_per_frame": 4}
    train("pointmass", architecture="video", steps=400, options=options, output=tmp_path)
    result = wp.evaluate(tmp_path, "pointmass", contexts=16, metrics="cda")
    assert result.summary["results"]["pointmass"]["video"]["metrics"]["cda"]["ci"][0] > 0.2
    with pytest.raises(UnsupportedCapabilityError, match="predicts pixels"):
        checkpoint.load(tmp_path).traced(PointMass.task)


STOPPED_ON_FOUR = """
import sys, jax
from wamprobe_jax.training import train
assert jax.local_device_count() == 4

def interrupt(stage, done, total):
    if stage.startswith("Training"):
        raise KeyboardInterrupt

train("pointmass", output=sys.argv[1] + "/whole", **{settings})
try:
    train("pointmass", output=sys.argv[1] + "/stopped", progress=interrupt, **{settings})
except KeyboardInterrupt:
    pass
"""


@pytest.mark.integration
def test_what_four_devices_saved_opens_and_resumes_on_one(original, suite, tmp_path):
    command = [sys.executable, "-c", STOPPED_ON_FOUR.format(settings=SMALL), str(tmp_path)]
    subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}, check=True)
    assert (tmp_path / "stopped/resume/50").is_dir()
    resumed = train("pointmass", output=tmp_path / "stopped", **SMALL)
    expected = call(original[1].traced(suite.task), *arguments(suite))
    for model in (checkpoint.load(tmp_path / "whole"), resumed):
        # Devices add the gradient in another order, and 150 steps of Adam magnify that rounding.
        found = call(model.traced(suite.task), *arguments(suite))
        np.testing.assert_allclose(found, expected, atol=1e-3)
