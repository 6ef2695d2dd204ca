"""LIBERO-CF-Mini as it is shipped. None of this needs LIBERO."""

from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.libero import shipped_data, simulator
from wamprobe_jax.bridges.libero.tasks import TASKS
from wamprobe_jax.catalog.models import MODELS
from wamprobe_jax.datasets.manifest import read_manifest
from wamprobe_jax.runtime.config import resolve

pytestmark = pytest.mark.usefixtures("no_libero")
CONFIGS = Path(__file__).parents[3] / "configs/benchmarks"
METRICS = ("ads", "cda", "shuffle_drop", "spearman", "noop_error")


@pytest.fixture(scope="module")
def suites():
    return [wp.suite("libero-cf-mini", task=name) for name in TASKS]


def flag(suites, name, array):
    return np.concatenate([s.task.layout.evaluate(name, getattr(s, array), np) > 0 for s in suites])


def test_it_is_small_and_credits_libero():
    assert sum(path.stat().st_size for path in shipped_data().rglob("*")) <= 5_000_000
    assert "Lifelong Robot Learning" in (shipped_data() / "NOTICE").read_text()


def test_it_was_built_by_this_code_from_the_committed_config():
    manifest, faults = read_manifest(shipped_data())
    (config,) = resolve(benchmark=CONFIGS / "libero_cf_mini.yaml").benchmark
    assert not faults
    assert [task.hash for task in manifest.tasks] == [own.task.hash for own in TASKS.values()]
    assert {own["version"] for own in manifest.recipe["simulators"]} == {simulator.VERSION}
    for key in ("contexts", "branches", "horizon", "seed"):
        assert manifest.recipe[key] == getattr(config, key)
    assert tuple(manifest.recipe["families"]) == config.families


@pytest.mark.parametrize(("suffix", "split"), [("train", "train"), ("language", "ood_language")])
def test_the_other_configs_build_their_own_split(suffix, split):
    (config,) = resolve(benchmark=CONFIGS / f"libero_cf_mini_{suffix}.yaml").benchmark
    assert (config.source, config.split, config.horizon) == ("libero", (split,), 16)


def test_it_has_200_whole_contexts_from_50_episodes(suites):
    assert np.concatenate([suite.valid for suite in suites]).sum() == 200 * 6 * 16
    assert len({episode for suite in suites for episode in suite.contexts.episodes}) == 50
    assert {split for suite in suites for split in suite.contexts.splits} == {"test"}


def test_most_contexts_start_in_contact_and_can_be_ranked(suites):
    assert flag(suites, "touching", "initial").mean() >= 0.5
    ranked = np.concatenate([np.ptp(s.returns, axis=1) > s.task.tolerance for s in suites])
    assert ranked.mean() >= 0.9


def test_the_success_formulas_agree_with_libero(suites):
    sparse = flag(suites, "libero_success", "futures").any(-1)
    formulas = np.concatenate([suite.successes for suite in suites])
    assert all(suite.successes.any() for suite in suites)
    assert (sparse & formulas).sum() >= 0.95 * (sparse | formulas).sum()


@pytest.mark.integration
def test_the_baseline_table_holds():
    six = [entry.name for entry in MODELS if entry.default]
    result = wp.evaluate(six, "libero-cf-mini", metrics=METRICS, bootstrap=200)
    models = result.summary["results"]["libero-cf-mini"]
    mean = {name: {k: v["mean"] for k, v in own["metrics"].items()} for name, own in models.items()}
    assert len(mean) == 6
    assert result.failure_count == 0
    oracle, noisy, wrong = mean["oracle"], mean["noisy-linear"], mean["wrong-direction"]

    def near(value):
        return pytest.approx(value, abs=1e-4)  # float32 sums

    assert oracle["ads"] > 0.3
    assert noisy["ads"] == pytest.approx(oracle["ads"], rel=0.2)
    for name in ("cda", "shuffle_drop", "spearman"):
        assert oracle[name] == near(1)
        assert 0 < noisy[name] < oracle[name]
        assert wrong[name] < 0
    for model in ("action-agnostic", "copy-last"):
        assert [mean[model][name] for name in METRICS[:4]] == near([0] * 4)
    assert [wrong["ads"], wrong["cda"]] == pytest.approx([oracle["ads"], -1], abs=1e-3)
    assert [oracle["noop_error"], wrong["noop_error"]] == near([0, 0])
    assert noisy["noop_error"] > 0
    # The arm is under way at each start, so it coasts, though far less than the expert moves it.
    assert 0 < mean["copy-last"]["noop_error"] < mean["action-agnostic"]["noop_error"]
    # Four standard errors of the mean of 200 rank correlations of 6 branches.
    assert abs(mean["random-scorer"]["spearman"]) < 4 / np.sqrt(200 * 5)
    assert set(models["random-scorer"]["skipped"]) >= set(METRICS) - {"spearman"}
