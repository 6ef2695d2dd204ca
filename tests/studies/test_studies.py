import csv
import json

import numpy as np
import pytest
import yaml
from scipy import stats

import wamprobe_jax as wp
from wamprobe_jax.catalog.studies import STUDIES
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.storage.documents import checked, read_yaml, shipped_configs
from wamprobe_jax.studies import noise
from wamprobe_jax.studies.agreement import agreement
from wamprobe_jax.studies.base import Outcome, Settings
from wamprobe_jax.studies.run import run_study

PLANNER = {"kind": "shooting", "candidates": 16, "horizon": 3, "execute": 2, "warm_start": False}
CLOSED = {"benchmark": "pointmass", "episodes": 12, "steps": 15, "planner": PLANNER}
MODEL = """
import wamprobe_jax as wp
model = wp.from_jax(lambda x, a: x.at[:2].set((x[:2] + 0.075 * a).clip(0, 1)), name="=mine")
"""


def noisy(*levels):
    return [{"source": "noisy-linear", "name": f"n{x}", "options": {"noise": x}} for x in levels]


def tables(result):
    return result.document["tables"]


@pytest.mark.parametrize("entry", list(STUDIES), ids=lambda entry: entry.name)
def test_each_study_ships_a_valid_config_with_its_hypothesis(entry):
    path = shipped_configs("studies")[entry.name]
    assert (
        len(checked(import_object(entry.factory).settings, read_yaml(path), path).hypothesis) > 40
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nosie"], "Did you mean 'noise'"),
        (["noise", "--episodes=3"], "no setting 'episodes'"),
        (["noise", "--config=silent.yaml"], "needs a `hypothesis`"),
        (["noise", "--config=typo.yaml"], "Did you mean 'levels'"),
        (["offline-vs-closed-loop", "--model=orcale"], "Did you mean 'oracle'"),
    ],
)
def test_bad_input_is_named_before_any_work(cli, tmp_path, arguments, message):
    (tmp_path / "silent.yaml").write_text("contexts: 9")
    (tmp_path / "typo.yaml").write_text("hypothesis: x\nlevles: [0, 1]")
    code, _, error = cli("study", *arguments, "--output=out")
    assert (code, message in error) == (2, True), error


@pytest.mark.integration
def test_noise_on_a_users_model_gives_the_error_of_a_random_walk(cli, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/mine.py").write_text(MODEL)
    config = {"hypothesis": "<i>up", "model": "mine.py:model", "benchmark": "pointmass"}
    config |= {"metrics": ["fde", "cda"], "levels": [0.1, 0.2], "contexts": 200}
    (tmp_path / "own/study.yaml").write_text(yaml.safe_dump(config))
    command = ["study", "noise", "--config=own/study.yaml", "--output=out"]
    code, out, _ = cli(*command)
    assert (code, "2 of 2 metrics worsen steadily" in out) == (0, True)
    with (tmp_path / "out/tables/noise.csv").open() as file:
        rows = {row["metric"]: row for row in csv.DictReader(file)}
    assert rows["fde"]["model"] == "'=mine"
    for level in (0.1, 0.2):
        # The mean of a Rayleigh distribution, after 12 steps.
        assert float(rows["fde"][f"noise {level}"]) == pytest.approx(
            level * (6 * np.pi) ** 0.5, 0.03
        )
    assert "&lt;i&gt;up" in (tmp_path / "out/report.html").read_text()
    assert json.loads((tmp_path / "out/study.json").read_text())["schema_version"] == 1
    assert len(list(tmp_path.glob("out/figures/*.svg"))) == 2
    assert cli(*command)[0] == 2
    assert cli(*command, "--overwrite", "--model=orcale")[0] == 2
    assert (tmp_path / "out/report.html").exists()


def test_a_finished_study_is_kept_and_no_model_is_blamed(tmp_path, monkeypatch):
    monkeypatch.setattr(noise, "STUDY", noise.STUDY._replace(conduct=lambda *_: Outcome()))
    run_study("noise", output=tmp_path)
    with pytest.raises(wp.InputError, match=r"since a finished study keeps no .* add --overwrite"):
        run_study("noise", output=tmp_path)
    run_study("noise", output=tmp_path, overwrite=True)


def test_failures_are_reported_and_a_users_object_is_closed_once_at_the_end():
    class Patchy(wp.Model):
        capabilities, closed = wp.Capabilities("patchy"), 0

        def predict_future(self, request):
            assert not self.closed
            start = request.observation.states[:, None, None, -1:]
            future = np.array(np.broadcast_to(start, (len(start), 1, 8, 12, 5)))
            future[np.strings.endswith(request.context_ids, "0")] = np.nan
            return wp.Predictions(request.context_ids, request.branch_ids, future)

        def close(self):
            self.closed += 1

    options = {"benchmark": "pointmass", "metrics": ["fde", "cda"], "levels": [0.1, 0.2]}
    result = wp.study("noise", model=(model := Patchy()), contexts=200, **options)
    assert (model.closed, result.failure_count) == (1, 2 * 20)
    assert result.outcome.findings[-1][0] == "patchy with noise 0.2 had 20 failed contexts."


def test_a_factor_lost_to_a_failing_model_counts_as_failures():
    class Fussy(wp.Model):
        capabilities = wp.Capabilities("fussy")

        def predict_future(self, request):
            if request.horizon == 2:
                raise ValueError("too short")
            start = request.observation.states[:, None, None, -1:]
            future = np.broadcast_to(start, (len(start), 1, 8, request.horizon, 5))
            return wp.Predictions(request.context_ids, request.branch_ids, future)

    variations = [
        {"factor": "horizon", "values": [12, 2]},
        {"factor": "split", "values": ["test", "ood_layout"]},
    ]
    options = {"baselines": [], "variations": variations, "metrics": ["fde"], "contexts": 4}
    result = wp.study("robustness", benchmark="pointmass", model=Fussy(), **options)
    assert result.failure_count == 4
    assert "fussy failed everywhere" in result.outcome.findings[0][1]
    assert [row["factor"] for row in tables(result)["survival"]] == ["split"]


@pytest.mark.integration
def test_two_trainings_of_one_architecture_go_by_their_names():
    small = {"architecture": "mlp", "at": [1], "contexts": 2}
    trained = [small | {"name": f"w{n}", "options": {"members": 1, "width": n}} for n in (4, 8)]
    options = {"baselines": [], "metrics": ["fde"], "levels": [0, 0.1], "contexts": 4}
    result = wp.study("noise", benchmark="pointmass", trained=trained, **options)
    assert [row["model"] for row in tables(result)["noise"]] == ["w4", "w8"]


@pytest.mark.integration
def test_agreement_is_spearmans_and_whole_families_widen_its_interval():
    random = np.random.default_rng(0)
    gain, error = np.repeat(random.normal(size=(2, 8)), 6, axis=1) + random.normal(0, 0.01, (2, 48))
    values = {"ade": list(error - gain), "cda": [None, *(gain + random.normal(size=48))[1:]]}
    settings = Settings(hypothesis="-", bootstrap=400)
    found = agreement(values, list(gain), settings)
    ade, cda = (
        -stats.spearmanr(values["ade"], gain)[0],
        stats.spearmanr(values["cda"][1:], gain[1:])[0],
    )
    assert [own["mean"] for own in found.correlations.values()] == pytest.approx(
        [ade, cda], abs=1e-5
    )
    assert found.differences["ade", "cda"]["mean"] == pytest.approx(ade - cda, abs=1e-5)
    by_family = agreement(values, list(gain), settings, np.repeat(list("abcdefgh"), 6))
    assert np.ptp(by_family.correlations["ade"]["ci"]) > 1.5 * np.ptp(
        found.correlations["ade"]["ci"]
    )


@pytest.mark.integration
def test_offline_errors_order_noise_levels_as_control_does(tmp_path, page_faults):
    options = {"trained": [], "baselines": noisy(0.0, 0.05, 0.2, 2.0), "metrics": ["ade", "cda"]}
    result = wp.study("offline-vs-closed-loop", **CLOSED, **options, contexts=32, output=tmp_path)
    assert [row["all 4 models"]["mean"] for row in tables(result)["correlations"]] == pytest.approx(
        [1, 1]
    )
    assert "not reported alone" in result.outcome.notes[-1]
    assert page_faults(tmp_path / "report.html") == []


@pytest.mark.integration
def test_wrong_colours_look_worse_and_control_better_than_ignoring_the_action(
    tmp_path, page_faults
):
    baselines = ["pixel-oracle", "pixel-dark", "pixel-action-agnostic"]
    result = wp.study(
        "video-vs-control", **CLOSED, contexts=8, baselines=baselines, output=tmp_path
    )
    _, dark, blind = tables(result)["models"]
    assert dark["psnr"]["mean"] < blind["psnr"]["mean"]
    assert dark["return"]["ci"][0] > blind["return"]["ci"][1]
    assert result.outcome.findings[0][0].startswith("In 1 of 3 pairs")
    assert page_faults(tmp_path / "report.html") == []


@pytest.mark.integration
def test_budget_varies_one_thing_at_a_time(tmp_path, page_faults):
    trained = [{"architecture": "d3pm", "at": [5], "contexts": 32, "sampling": {"steps": 1}}]
    sweeps = {"horizon": [], "candidates": [1, 16], "sampling_steps": [1, 2]}
    result = wp.study("budget", **CLOSED, **sweeps, trained=trained, output=tmp_path)
    one, many = (row for row in tables(result)["candidates"] if row["model"] == "oracle")
    assert one["utility_gain"]["mean"] == pytest.approx(0, abs=1e-5)
    change = many["return over the least value"]
    assert change["mean"] == pytest.approx(many["return"]["mean"] - one["return"]["mean"], abs=1e-4)
    assert change["ci"][0] > 0
    sampled = [row for row in tables(result)["sampling_steps"] if row["model"] == "d3pm"]
    assert sampled[0]["return"] != sampled[1]["return"]
    assert "`horizon` was not varied" in result.outcome.notes[0]
    assert page_faults(tmp_path / "report.html") == []


@pytest.mark.integration
def test_robustness_finds_a_model_that_fails_only_out_of_distribution(tmp_path, page_faults):
    def step(state, action):
        return state.at[:2].add(0.075 * action * (1 - 2 * (state[4] < 0.048)))

    variations = [{"factor": "split", "values": ["test", "ood_object"]}, {"factor": "camera"}]
    options = {"baselines": ["copy-last"], "variations": variations, "metrics": ["cda"]}
    model, options["output"] = wp.from_jax(step, name="brittle"), tmp_path
    result = wp.study("robustness", benchmark="pointmass", contexts=32, model=model, **options)
    [row] = tables(result)["survival"]
    assert (row["verdicts changed"], row["orderings reversed"]) == (1, 1)
    assert "brittle moves the wrong way" in result.outcome.findings[0][1]
    assert result.outcome.findings[1][0] == "`camera` was not varied."
    assert page_faults(tmp_path / "report.html") == []


class Counted(wp.Model):
    """Moves a point along its actions, by a gain that its checkpoint's hash does not show."""

    def __init__(self, gain):
        provenance = wp.Provenance(checkpoint_hash="1")
        self.capabilities = wp.Capabilities("counted", provenance=provenance)
        self.gain, self.contexts = gain, 0

    def predict_future(self, request):
        self.contexts += len(request.context_ids)
        moves = np.pad(self.gain * request.actions.cumsum(2), [(0, 0)] * 3 + [(0, 3)])
        future = request.observation.states[:, -1, None, None] + moves
        return wp.Predictions(request.context_ids, request.branch_ids, future[:, None])


def stopped_study(name, monkeypatch, **keys):
    """Stops it once all is measured, and before anything is reported."""

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("wamprobe_jax.studies.run.StudyResult", stop)
        with pytest.raises(KeyboardInterrupt):
            wp.study(name, **keys)


@pytest.mark.parametrize("first_gain", [0.075, 0.07])
def test_a_stopped_study_resumes_and_never_with_another_models_answers(
    first_gain, tmp_path, monkeypatch
):
    keys = {"benchmark": "pointmass", "contexts": 32, "metrics": ["ade"], "levels": [0, 0.1]}
    stopped_study("noise", monkeypatch, model=Counted(first_gain), output=tmp_path, **keys)
    resumed = wp.study("noise", model=(model := Counted(0.075)), output=tmp_path, **keys)
    assert tables(resumed) == tables(wp.study("noise", model=Counted(0.075), **keys))
    # At each level, 9 contexts are checked. A gap this small might be a smaller batch's rounding,
    # so the stored call is repeated before its 32 contexts are predicted anew.
    assert model.contexts == 2 * (9 if first_gain == 0.075 else 9 + 32 + 32)
    assert not (tmp_path / ".wamprobe-resume").exists()


@pytest.mark.integration
def test_a_stopped_study_keeps_its_trainings_and_its_episodes(tmp_path, monkeypatch, caplog):
    training = {"architecture": "mlp", "at": [20], "contexts": 16, "options": {"width": 8}}
    keys = CLOSED | {"trained": [training], "baselines": [], "horizon": [3], "candidates": []}
    stopped_study("budget", monkeypatch, output=tmp_path, **keys)
    monkeypatch.delattr("wamprobe_jax.training.loop.fit")
    wp.study("budget", output=tmp_path, **keys)
    assert "Reused the training of mlp" in caplog.text
    assert "Reused 24 stored episodes of mlp, random" in caplog.text
