"""Predictions are saved only while they are small, and a run says when they are not."""

import dataclasses
import zipfile

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.evaluation import run, saving


class Still(wp.Model):
    """Repeats the last frame, as floats, or a latent of `width` zeros."""

    def __init__(self, width=0, **declared):
        self.width, self.capabilities = width, wp.Capabilities("still", history=1, **declared)

    def encode(self, observation):
        return np.zeros((*observation.states.shape[:2], self.width), np.float32)

    def predict_future(self, request):
        frame = (self.width,) if self.width else (*self.capabilities.resolution, 3)
        shape = (len(request.actions), 1, *request.actions.shape[1:3], *frame)
        return wp.Predictions(request.context_ids, request.branch_ids, np.zeros(shape, np.float32))


def pixels(side):
    return Still(future="pixels", inputs=("pixels",), resolution=(side, side))


class PlannedError(Exception):
    pass


def planned(monkeypatch, model, **options):
    """What a run would save and its estimated bytes. The run goes no further."""

    def stop(config, jobs, has_folder):
        decided = saving.decide_saving(config, jobs, has_folder=has_folder)
        raise PlannedError(decided, saving.saved_bytes(jobs))

    with monkeypatch.context() as patch, pytest.raises(PlannedError) as stopped:  # noqa: PT012
        patch.setattr(run, "decide_saving", stop)
        wp.evaluate(model, "pointmass", output="unused", **options)
    return stopped.value.args


@pytest.mark.parametrize(
    ("model", "true_bytes"),
    [(pixels(256), 256 * 256 * 3), (Still(196 * 384, future="latents"), 196 * 384 * 4)],
)
def test_a_default_run_of_a_large_model_saves_no_predictions_unless_asked(
    monkeypatch, caplog, model, true_bytes
):
    decided, size = planned(monkeypatch, model)
    assert size > 1000 * 8 * 12 * true_bytes
    assert (decided.predictions, decided.branches) == (False, True)
    assert "GB" in decided.notes[0]
    assert "save_predictions=True" in caplog.text
    assert planned(monkeypatch, model, save_predictions=True)[0] == (True, True, [])


@pytest.mark.parametrize(
    "make",
    [
        lambda integrator: integrator(),
        pytest.param(lambda _: pixels(32), marks=pytest.mark.integration),
        pytest.param(lambda _: Still(300, future="latents"), marks=pytest.mark.integration),
    ],
)
def test_the_estimate_is_near_what_is_written(make, integrator, monkeypatch, tmp_path):
    model, options = make(integrator), {"contexts": 32, "metrics": "ade,cda"}
    size = planned(monkeypatch, model, **options)[1]
    wp.evaluate(model, "pointmass", output=tmp_path, **options)
    # Ids and headers are not counted, and nor are the probe's training contexts.
    files = [path for path in tmp_path.glob("predictions/**/*.npz") if "train" not in path.name]
    stored = [member.file_size for path in files for member in zipfile.ZipFile(path).filelist]
    assert size == pytest.approx(sum(stored), rel=0.25)


def test_a_run_past_the_limit_says_so_and_writes_none(
    integrator, on_pointmass, monkeypatch, tmp_path
):
    monkeypatch.setattr(saving, "MAX_SAVED_BYTES", 32 * 8 * 12 * 5 * 4)
    result, _ = on_pointmass(integrator(), output=tmp_path / "run", cache=tmp_path / "cache")
    assert "only with --save-predictions" in result.summary["notes"][0]
    assert not list(tmp_path.rglob("*.npz"))


@pytest.mark.parametrize("asked", [None, False])
def test_a_folders_predictions_are_not_left_stale_by_a_run_that_would_save_none(
    integrator, on_pointmass, monkeypatch, tmp_path, asked
):
    predict, shift = integrator.predict_future, [0.0]

    def shifted(self, request):
        answer = predict(self, request)
        return dataclasses.replace(answer, future=answer.future + shift[0])

    # The fingerprint stays, as it does for a change that it cannot see.
    monkeypatch.setattr(integrator, "predict_future", shifted)
    monkeypatch.setattr(integrator, "fingerprint", lambda self, task: "unchanged", raising=False)
    before = on_pointmass(integrator(), output=tmp_path)[1]["metrics"]["ade"]["mean"]
    shift[0] = 5.0
    monkeypatch.setattr(saving, "MAX_SAVED_BYTES", 1)
    result, own = on_pointmass(integrator(), output=tmp_path, save_predictions=asked)
    (stored,) = wp.score(tmp_path, metrics="ade").summary["results"]["pointmass"].values()
    assert stored["metrics"]["ade"]["mean"] == own["metrics"]["ade"]["mean"] > before + 1
    assert not result.summary["notes"]
