import json

import pytest
from typer.testing import CliRunner

from wamprobe_jax.cli import process
from wamprobe_jax.cli.benchmark import app
from wamprobe_jax.core.errors import InputError


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def manifest(folder):
    return json.loads((folder / "wamprobe_manifest.json").read_text())


def test_build_then_validate_then_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_SECONDS_BETWEEN_LINES", -1)
    built = command("build", "--benchmark", "pointmass", "--contexts", 9, "--output", tmp_path)
    assert built.stdout.startswith(f"{tmp_path}: 9 contexts, 8 branches, 12 steps")
    assert "9 of 9 contexts" in built.stderr
    checked = command("validate", tmp_path)
    assert (checked.exit_code, checked.stdout.splitlines()[-1]) == (0, "No faults.")

    (tmp_path / "snapshots.parquet").unlink()
    (tmp_path / "meta/tasks.parquet").write_bytes(b"PAR1")
    checked = command("validate", tmp_path)
    assert (checked.exit_code, checked.stdout.splitlines()[-1]) == (1, "2 faults.")


def test_flags_override_the_config_and_overwriting_is_asked_for(tmp_path):
    config, output = tmp_path / "mine.yaml", tmp_path / "out"
    config.write_text("source: pointmass\nname: mine\ncontexts: 50\nseed: 4\n", "utf-8-sig")
    flags = ("build", "--config", config, "--output", output, "--contexts", 4)
    command(*flags, "--split", "train", "--split", "test")
    found = manifest(output)
    assert (found["name"], found["contexts"], found["recipe"]["seed"]) == ("mine", 4, 4)
    assert found["recipe"]["splits"] == ["train", "test"]
    with pytest.raises(InputError, match="--overwrite"):
        command(*flags)
    command(*flags, "--overwrite")
    assert manifest(output)["recipe"]["splits"] == ["test"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "--output", "out"], "either --benchmark or --config"),
        (["build", "--output", "out", "--benchmark", "pointmas"], "Did you mean 'pointmass'"),
        (["build", "--output", "out", "--benchmark", "pointmass", "--horizon", "0"], "horizon"),
        (["build", "--output", "out", "--config", "absent.yaml"], "Cannot read"),
        (["validate", "./absent"], "no benchmark file or folder"),
        (["validate", "."], "not a dataset"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        command(*arguments)
    assert not list(tmp_path.iterdir())


def test_a_build_says_what_it_left_out(tmp_path):
    built = command("build", "--benchmark", "pointmass", "--contexts", 9, "--output", tmp_path)
    assert "Splits: test. Cameras: none (--frames stores them)." in built.stdout
    with pytest.raises(InputError, match="checked whole"):
        command("validate", tmp_path, "--contexts", 5)
    with pytest.raises(InputError, match="checked whole"):
        command("validate", "libero-cf-mini", "--contexts", 4)


def test_a_bare_scene_is_told_what_it_lacks(tmp_path):
    (tmp_path / "scene.xml").write_text("<mujoco/>")
    with pytest.raises(InputError, match="source: mjcf"):
        command("build", "--benchmark", tmp_path / "scene.xml", "--output", tmp_path / "out")


@pytest.mark.parametrize(("flags", "count"), [((), 100), (("--contexts", 9), 9)])
def test_a_generated_benchmark_is_validated_on_a_sample(flags, count):
    checked = command("validate", "pointmass", *flags)
    assert checked.exit_code == 0
    assert f"checked {count} generated contexts of test" in checked.stdout
    assert "ok: distinct context ids" in checked.stdout
    assert "not checked: splits, as a leak takes both" in checked.stdout
