import json

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats as reference

from wamprobe_jax.comparing.run_comparison import compare
from wamprobe_jax.comparing.run_pairing import load_side
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.runtime.result import Result

N = 8
ADE = np.array([1.0, 4, 3, 9, 5, 2, 7, 6])
CHANGE = np.array([2.0, -1, 3, 2.5, 0, 4, -0.5, 1])
CDA = np.linspace(0.5, 0.85, N)
ENTRIES = {
    "ade": {"unit": "m", "better": "lower", "version": 1},
    "cda": {"unit": "", "better": "higher", "version": 1},
    "ads": {"unit": "", "better": None, "version": 1},
    "psnr": {"unit": "dB", "better": "higher", "version": 1},
    "feature_ade": {"unit": "latents of mine", "better": "lower", "version": 1},
    "plugged": {"unit": "", "better": "higher", "version": 3},
}


def made(*names, failed=(), episodes=range(N), order=range(N), **values):
    """A run of the benchmark `b`, in which each model has these values."""
    names, values = names or ["mine"], values or {"ade": ADE, "cda": CDA}
    is_failed = np.isin(np.arange(N), failed)
    columns = {
        "benchmark": ["b"] * N,
        "context_id": [f"c{index}" for index in range(N)],
        "episode": [str(episode) for episode in episodes],
        "status": np.where(is_failed, "failed", "scored"),
        **{key: pa.array(np.float32(own), mask=is_failed) for key, own in values.items()},
    }
    rows = [pa.table({**columns, "model": [name] * N}).take(list(order)) for name in names]
    task = {"reward": "-x", "success": {"name": "near", "condition": "x < 1", "hash": "h"}}
    suite = {"identity": "i" * 64, "horizon": 12, "tasks": {"t": task}, "recipe": {"seed": 0}}
    settings = {"seed": 0, "confidence": 0.95, "interval": "t", "primary": []}
    model = {"future": "states", "verdict": {}, "metrics": {key: ENTRIES[key] for key in values}}
    summary = {
        "schema_version": 1,
        "partial": False,
        "settings": settings | {"readouts": {}, "ranking": "auto"},
        "benchmarks": {"b": suite},
        "results": {"b": dict.fromkeys(names, model)},
    }
    empty = {"schema_version": 1}
    return Result(json.loads(json.dumps(summary)), empty, empty, pa.concat_tables(rows), None)


def rows(*sides, **options):
    return {row["metric"]: row for row in compare(*sides, **options).comparisons}


def faults(*sides, **options):
    return [(f["kind"], f["metric"]) for f in compare(*sides, **options).regressions]


def test_differences_are_b_minus_a_with_contexts_matched_by_id():
    b = made(ade=ADE + CHANGE, cda=CDA + 0.1, order=[3, 1, 7, 0, 2, 6, 5, 4])
    found = rows(made(), b)
    ade = found["ade"]
    assert (ade["mean_a"], ade["difference"], ade["n"]) == (ADE.mean(), CHANGE.mean(), N)
    assert ade["effect_size"] == pytest.approx(CHANGE.mean() / CHANGE.std(ddof=1))
    exact = reference.permutation_test((CHANGE,), np.mean, permutation_type="samples").pvalue
    assert ade["p"] == pytest.approx(exact)
    student = reference.ttest_1samp(CHANGE, 0).confidence_interval()
    assert ade["ci"][0] <= student.low + 1e-5 < student.high - 1e-5 <= ade["ci"][1]
    assert [row["q"] for row in found.values()] == pytest.approx(
        reference.false_discovery_control([row["p"] for row in found.values()])
    )
    assert [own["context_id"] for own in ade["changed_most"]] == ["c5", "c2", "c3", "c0", "c1"]
    assert ade["changed_most"][0] == {"context_id": "c5", "a": 2, "b": 6, "difference": 4}


def test_contexts_of_one_episode_are_resampled_together():
    episodes = np.arange(N) // 2
    found = compare(made(episodes=episodes), made(ade=ADE + 1, cda=CDA, episodes=episodes))
    assert found.document["pairs"][0]["resampled_by"] == "episode"
    assert found.comparisons[0]["p"] == 2 / 2**4


def test_failing_cannot_help():
    found = compare(made(), made(failed=[0, 1]))
    ade, cda = found.comparisons
    assert (ade["n"], ade["difference"]) == (N - 2, 0)
    assert (cda["n"], cda["difference"]) == (N, pytest.approx((-2 - CDA[:2].sum()) / N))
    assert found.document["pairs"][0]["failed"] == {"a": [0], "b": [2]}
    assert ("failures", None) in faults(made(), made(failed=[0]), margin=100)
    assert faults(made(failed=[0]), made()) == []
    assert ("failures", None) in faults(made(), made(failed=range(N)), metrics="ade")


def test_a_regression_follows_the_direction_and_the_margin():
    higher = made(ade=ADE + 0.5, cda=CDA + 0.1)
    assert faults(made(), higher) == [("worse", "ade")]
    assert faults(higher, made()) == [("worse", "cda")]
    assert faults(made(), higher, margin=0.6) == []
    assert faults(made(), higher, margin={"*": 0.6, "ade": 0.4}) == [("worse", "ade")]
    assert [row["outcome"] for row in rows(made(), made()).values()] == ["same", "same"]
    assert rows(made(), made(ade=ADE + CHANGE - 1))["ade"]["outcome"] == "unclear"


def test_a_gate_cannot_pass_by_losing_its_evidence():
    assert faults(made(), made(ade=ADE)) == [("missing", "cda")]
    assert faults(made("x", "y"), made("x")) == [("missing", None)]
    lone = np.where(np.arange(N), np.nan, 1)
    assert faults(made(ade=lone), made(ade=lone + 5)) == [("untested", "ade")]
    assert faults(made(ade=lone), made(ade=lone)) == [("untested", "ade")]


def test_training_seeds_widen_the_interval():
    a, b = ([made(ade=ADE + shift) for shift in own] for own in ((-1, 0, 1), (-0.5, 0.5, 1.5)))
    assert rows(a[1], b[1])["ade"]["ci"] == [0.5, 0.5]
    crossed = rows(a, b)["ade"]
    assert crossed["difference"] == pytest.approx(0.5)
    # The seeds' own standard error is sqrt(2 / 3), and no 95% interval is under 1.96 of those.
    assert crossed["ci"][0] < 0.5 - 1.6 < 0.5 + 1.6 < crossed["ci"][1]
    assert crossed["outcome"] == "unclear"


def test_each_way_of_naming_seeds_finds_the_same_runs(tmp_path):
    folders = [tmp_path / "seeds" / name for name in "01"]
    for folder in (*folders, tmp_path / "a,[b]"):
        made().save(folder)
    for side in (folders, ",".join(map(str, folders)), f"{tmp_path}/seeds/*", tmp_path / "seeds"):
        assert [run.label for run in load_side(side, "b")] == list(map(str, folders))
    assert rows(tmp_path / "a,[b]", folders[0])["ade"]["n"] == N
    with pytest.raises(InputError, match="twice"):
        compare(folders[0], [folders[1], folders[1]])
    with pytest.raises(InputError, match="matches no run folder"):
        compare(folders[0], f"{tmp_path}/absent*")


@pytest.mark.parametrize(
    ("a", "b", "options", "expected"),
    [
        (["x", "y", "copy-last"], ["y", "x", "copy-last"], {}, [("x", "x"), ("y", "y")]),
        (["old", "copy-last"], ["copy-last", "new"], {}, [("old", "new")]),
        (["oracle"], ["copy-last"], {}, [("oracle", "copy-last")]),
        (["x", "y"], ["x", "y"], {"model_a": "y", "model_b": "x"}, [("y", "x")]),
        (["x", "y"], ["x", "y"], {"model_a": "y"}, [("y", "y")]),
    ],
)
def test_models_are_matched(a, b, options, expected):
    found = compare(made(*a), made(*b), **options)
    assert [(pair["a"], pair["b"]) for pair in found.document["pairs"]] == expected
    assert found.regressions == []


def test_a_renamed_benchmark_pairs_by_its_identity():
    b = made()
    for key in ("benchmarks", "results"):
        b.summary[key] = {"moved": b.summary[key]["b"]}
    b.per_context = b.per_context.set_column(0, "benchmark", [["moved"] * N])
    assert rows(made(), b)["ade"]["n"] == N
    b.summary["benchmarks"]["moved"]["identity"] = "other"
    with pytest.raises(InputError, match="share no benchmark"):
        compare(made(), b)


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        ("", {"partial": True}, "partial run"),
        ("benchmarks b", {"horizon": 6}, "horizon is 12 against 6"),
        ("benchmarks b", {"identity": "j", "recipe": {"seed": 1}}, "identity.*seed is 0 against 1"),
        ("benchmarks b tasks t success", {"condition": "x < 2"}, "success criterion.*x < 2"),
        ("results b mine metrics cda", {"version": 2}, "version of cda is 1 against 2"),
        ("results b mine metrics ade", {"unit": "mm"}, "unit of ade is 'm' against 'mm'"),
    ],
)
def test_runs_that_do_not_pair_are_refused_with_the_difference(path, change, message):
    b = made()
    place = b.summary
    for key in path.split():
        place = place[key]
    place |= change
    for side in (b, [made(), b]):
        with pytest.raises(InputError, match=message):
            compare(made(), side)


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (made("x", "y"), {}, "Choose one with --model-b"),
        (made(), {"model_b": "mien"}, "Did you mean 'mine'"),
        (made(), {"metrics": "adee"}, "Did you mean 'ade'"),
        (made(), {"margin": {"cdaa": 1}}, "Did you mean 'cda'"),
        (made(), {"margin": float("nan")}, "margin must be"),
        (made(), {"bootstrap": 0}, "bootstrap"),
        (made(order=[0, 0, 2, 3, 4, 5, 6, 7]), {}, "context ids"),
        (made(ads=CDA), {}, "no metric to compare"),
        ([], {}, "names no run"),
    ],
)
def test_bad_choices_are_named(b, options, message):
    with pytest.raises(InputError, match=message):
        compare(made(), b, **options)


def test_only_ranked_metrics_are_compared_unless_named():
    run = made(ade=ADE, ads=CDA, psnr=ADE, feature_ade=ADE, plugged=ADE)
    run.summary["results"]["b"]["mine"]["future"] = "latents"
    found = compare(run, run)
    assert [row["metric"] for row in found.comparisons] == ["ade", "plugged"]
    assert all(row["exploratory"] for row in found.comparisons)
    assert "latent space: feature_ade" in found.document["notes"][0]
    named = rows(run, run, metrics="ad*,psnr")
    assert [row["outcome"] for row in named.values()] == ["same", "unranked", "unranked"]
    assert not any(row["exploratory"] for row in named.values())


def test_the_chosen_correction_gives_q():
    a, b = made(), made(ade=ADE + CHANGE, cda=CDA + 0.1)

    def found(correction, key="q"):
        return [row[key] for row in rows(a, b, correction=correction).values()]

    p = found("holm", "p")
    assert found("holm") == pytest.approx([p[0], 2 * p[1]])
    assert found("benjamini-yekutieli") == pytest.approx(
        reference.false_discovery_control(p, method="by")
    )
    # The constant change in cda is at its largest only with the observed signs, or their opposite.
    assert found("max-t") == pytest.approx([p[0], 2 / 2**N])
    with pytest.raises(InputError, match="Did you mean 'holm'"):
        found("hom")
    with pytest.raises(InputError, match="training seeds"):
        compare([a, made()], b, correction="max-t")


def test_too_few_resamples_for_the_correction_are_noted():
    a, b = made(), made(ade=ADE + 1, cda=CDA + 0.1)
    (note,) = compare(a, b, bootstrap=20, correction="holm").document["notes"]
    assert note.startswith("Too few resamples for 2 comparisons")
    assert "--bootstrap 40 or more" in note
    assert not compare(a, b, correction="holm").document["notes"]
