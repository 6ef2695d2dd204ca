"""The cache, resuming, and damaged files. Nothing wrong may ever be reported as a result."""

import errno
import json
import os
import shutil
import subprocess
import sys

import jsonschema
import pytest

import wamprobe_jax as wp
from wamprobe_jax.storage.schemas import json_schema

RECHECKED = 9
"""Of 32 stored contexts in one batch, so many are predicted again before any is reused."""


@pytest.fixture
def hashed(integrator):
    def make(checkpoint="a", alter=None):
        return integrator(
            alter, batch_limit=8, provenance=wp.Provenance(checkpoint_hash=checkpoint)
        )

    return make


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_the_cache_answers_by_content(hashed, on_pointmass, tmp_path):
    first, again, edited, reseeded = hashed(), hashed(), hashed("b"), hashed()
    result, _ = on_pointmass(first, cache=tmp_path)
    repeated, _ = on_pointmass(again, cache=tmp_path, batch_size=7, output=tmp_path / "run")
    on_pointmass(edited, cache=tmp_path)
    on_pointmass(reseeded, cache=tmp_path, seed=1)
    assert [m.contexts_seen for m in (first, again, edited, reseeded)] == [32, 8, 32, 32]
    assert repeated.per_context.equals(result.per_context)
    assert wp.score(tmp_path / "run").per_context.equals(result.per_context)


def test_a_model_with_no_fingerprint_is_never_cached_or_silently_replaced(
    integrator, on_pointmass, tmp_path
):
    model, options = integrator(), {"cache": tmp_path / "cache", "output": tmp_path / "run"}
    on_pointmass(model, **options)
    with pytest.raises(wp.InputError, match="cannot be fingerprinted"):
        on_pointmass(model, **options)
    on_pointmass(model, overwrite=True, **options)
    assert model.contexts_seen == 64
    assert not (tmp_path / "cache").exists()


def test_a_cache_that_cannot_be_written_is_only_a_warning(hashed, on_pointmass, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert on_pointmass(hashed(), cache=tmp_path / "file")[1]["metrics"]["ade"]["n"] == 32
    assert caplog.text.count("without adding to the cache") == 1


def test_an_ablation_of_one_checkpoint_has_its_own_predictions(hashed, on_pointmass, tmp_path):
    whole = hashed()

    class Blind(type(whole)):
        def roll(self, request):
            return 0 * super().roll(request)

    on_pointmass(whole, cache=tmp_path)
    blind = Blind(batch_limit=8, provenance=whole.capabilities.provenance)
    assert on_pointmass(blind, cache=tmp_path)[1]["metrics"]["cda"]["mean"] == 0


def test_overwriting_a_finished_run_predicts_again(hashed, on_pointmass, tmp_path):
    model = hashed()
    for overwrite, seen in ((False, 32), (False, 32 + RECHECKED), (True, 64 + RECHECKED)):
        on_pointmass(model, output=tmp_path, overwrite=overwrite)
        assert model.contexts_seen == seen


def test_a_time_limit_gives_a_partial_result_that_resumes(hashed, on_pointmass, tmp_path):
    whole, _ = on_pointmass(hashed())
    model = hashed()
    for pending in (24, 16, 8, 0):
        result, found = on_pointmass(model, output=tmp_path, max_seconds=1e-6)
        assert result.metadata["models"]["pointmass"]["mine"]["predicted"] == 8
        assert (found["pending"], result.summary["partial"]) == (pending, pending > 0)
        assert (found["metrics"]["ade"]["n"], found["metrics"]["ade"]["undefined"]) == (
            32 - pending,
            0,
        )
        if pending:
            with pytest.raises(wp.InputError, match="Finish the run"):
                wp.score(tmp_path)
    assert result.summary["results"] == whole.summary["results"]


def test_failed_contexts_are_saved_as_failures_and_tried_again(hashed, on_pointmass, tmp_path):
    def flaky(request, future):
        assert "pointmass-test-5" not in request.context_ids
        return future

    failed, _ = on_pointmass(hashed(alter=flaky), output=tmp_path)
    assert failed.failure_count == 1
    assert wp.score(tmp_path).summary["results"] == failed.summary["results"]
    model = hashed()
    assert on_pointmass(model, output=tmp_path)[0].failure_count == 0
    assert model.contexts_seen == 1 + RECHECKED


@pytest.mark.parametrize("damage", [cut, flip, os.remove])
class TestDamage:
    def test_a_damaged_prediction_is_reported_and_made_again(
        self, hashed, on_pointmass, tmp_path, damage, caplog
    ):
        result, _ = on_pointmass(hashed(), cache=tmp_path)
        victim = next(tmp_path.rglob("part-*.npz"))
        damage(victim)
        model = hashed()
        assert on_pointmass(model, cache=tmp_path)[0].per_context.equals(result.per_context)
        assert model.contexts_seen == 8 + 8  # The lost part, and a check of the other 24.
        assert (victim.name in caplog.text) == (damage is not os.remove)

    @pytest.mark.parametrize("pattern", ["part-*.npz", "truth-*.npz", "manifest.json"])
    def test_damaged_saved_predictions_are_never_scored(
        self, hashed, on_pointmass, tmp_path, damage, pattern
    ):
        on_pointmass(hashed(), output=tmp_path)
        damage(next(tmp_path.rglob(pattern)))
        with pytest.raises(wp.InputError, match=r"damaged|lost|no whole set"):
            wp.score(tmp_path / "predictions")

    @pytest.mark.parametrize(
        "name", ["summary.json", "comparisons.json", "per_context.parquet", "per_branch.parquet"]
    )
    def test_a_damaged_result_is_never_loaded(self, hashed, on_pointmass, tmp_path, damage, name):
        result, _ = on_pointmass(hashed(), output=tmp_path)
        damage(tmp_path / name)
        with pytest.raises(wp.InputError, match=name):
            wp.Result.load(tmp_path)
        on_pointmass(hashed(), output=tmp_path)
        assert wp.Result.load(tmp_path).summary == result.summary


def test_another_models_predictions_are_not_believed(hashed, on_pointmass, tmp_path):
    on_pointmass(hashed("a", lambda request, future: future + 1), cache=tmp_path / "a")
    on_pointmass(hashed("b"), cache=tmp_path / "b")
    shutil.copytree(
        next((tmp_path / "a").iterdir()), next((tmp_path / "b").iterdir()), dirs_exist_ok=True
    )
    assert on_pointmass(hashed("b"), cache=tmp_path / "b")[1]["metrics"]["ade"]["mean"] < 1e-6


@pytest.mark.parametrize("writes", [0, 4, 7])
def test_a_full_disk_leaves_earlier_results_intact(
    hashed, on_pointmass, tmp_path, monkeypatch, writes
):
    result, _ = on_pointmass(hashed(), output=tmp_path)
    allowed = iter(range(writes))

    def full(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(wp.WamprobeError, match="No space left"):
            on_pointmass(hashed(), output=tmp_path)
    assert wp.Result.load(tmp_path).summary == result.summary
    assert not list(tmp_path.rglob("*.unfinished"))


def test_other_results_are_replaced_only_on_request(hashed, on_pointmass, tmp_path):
    result, _ = on_pointmass(hashed(), output=tmp_path / "run")
    (tmp_path / "run" / "notes.txt").write_text("mine")
    with pytest.raises(wp.InputError, match="other settings, models or data"):
        on_pointmass(hashed("b"), output=tmp_path / "run")
    with pytest.raises(wp.InputError, match="holds other files"):
        on_pointmass(hashed(), output=tmp_path)
    with pytest.raises(wp.InputError, match="holds the predictions"):
        wp.score(tmp_path / "run", output=tmp_path / "run", overwrite=True)
    assert wp.Result.load(tmp_path / "run").summary == result.summary
    on_pointmass(hashed("b"), output=tmp_path / "run", overwrite=True)
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"
    assert len(list(tmp_path.rglob("part-*.npz"))) == 4
    jsonschema.validate(
        json.loads((tmp_path / "run" / "capabilities.json").read_text()),
        json_schema("capabilities"),
    )


MODEL = """
import os, signal
import wamprobe_jax as wp

def step(state, action):
    return state.at[:2].add({gain} * action)

model = wp.from_jax(step, name="mine", batch_limit=8)

if "DIE_AT_WRITE" in os.environ:
    left = iter(range(int(os.environ["DIE_AT_WRITE"])))
    os.fsync = lambda _: next(left, None) is None and os.kill(os.getpid(), signal.SIGKILL)
"""


def command(output, *flags):
    options = [
        "--benchmark=pointmass",
        "--contexts=32",
        "--metrics=ade,cda",
        "--model=mine.py:model",
    ]
    return [sys.executable, "-m", "wamprobe_jax", "run", *options, f"--output={output}", *flags]


@pytest.mark.integration
@pytest.mark.parametrize("write", [0, 2, 4, 7, 9, 12, 16, 17])
def test_a_killed_run_resumes_to_the_same_numbers(tmp_path, cli, shared_traces, write):
    (tmp_path / "mine.py").write_text(MODEL.format(gain=0.05))
    killed = subprocess.run(
        command("run", "--no-cache"),
        env={**os.environ, **shared_traces, "DIE_AT_WRITE": str(write)},
    )
    assert killed.returncode == -9
    with pytest.raises(wp.InputError, match=r"did not finish|not a run folder"):
        wp.Result.load("run")
    finished_parts = len(list(tmp_path.rglob("part-*.npz")))
    assert (
        cli(*command("run", "--no-cache")[3:])[0]
        == cli(*command("whole", "--no-cache")[3:])[0]
        == 0
    )
    resumed = wp.Result.load("run")
    assert resumed.summary == wp.Result.load("whole").summary
    assert resumed.metadata["models"]["pointmass"]["mine"]["reused"] == 8 * finished_parts


@pytest.mark.integration
def test_two_runs_share_a_cache_and_an_edit_misses_it(tmp_path, cli):
    (tmp_path / "mine.py").write_text(MODEL.format(gain=0.05))
    runs = [subprocess.Popen(command(name)) for name in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    cli(*command("c")[3:])
    (tmp_path / "mine.py").write_text(MODEL.format(gain=0.06))
    cli(*command("d")[3:])
    a, b, c, d = map(wp.Result.load, "abcd")
    assert a.summary == b.summary == c.summary != d.summary
    assert [r.metadata["models"]["pointmass"]["mine"]["reused"] for r in (c, d)] == [32, 0]
