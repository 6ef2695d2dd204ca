import csv
import json

import numpy as np
import pytest
import typer
from scipy import stats as reference
from typer.testing import CliRunner

from wamprobe_jax.cli.stats import stats
from wamprobe_jax.comparing.task_scores import Columns, read_task_scores
from wamprobe_jax.core.errors import InputError

SCORES = dict(
    zip(("old", "<new>"), np.random.default_rng(0).integers(9, size=(2, 3, 3)), strict=True)
)
ROWS = [
    (name, f"t{task}", run, score)
    for name, table in SCORES.items()
    for (run, task), score in np.ndenumerate(table)
]
COLUMNS = Columns("score", "task", "algorithm", "run")


def written(path, rows, header="algorithm,task,run,score"):
    path.write_text(
        "\n".join([header, *(",".join(map(str, row)) for row in rows)]), encoding="utf-8"
    )
    return path


def run(path, *options):
    app = typer.Typer()
    app.command()(stats)
    arguments = [path, "--value", "score", "--by", "algorithm", *options]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_command_gives_the_aggregates_in_every_format(tmp_path):
    table, folder = written(tmp_path / "runs.csv", ROWS), tmp_path / "report"
    shown = run(table, "--task", "task", "--run", "run", "--target", 5, "--output", folder).stdout
    stored = json.loads((folder / "stats.json").read_text(), parse_constant=pytest.fail)
    old, new = SCORES.values()
    found = stored["algorithms"]["<new>"]
    expected = {
        "iqm": reference.trim_mean(new, 0.25, axis=None),
        "median": np.median(new.mean(0)),
        "mean": new.mean(),
        "optimality_gap": 5 - np.minimum(new, 5).mean(),
        "profile": (new[..., None] > stored["thresholds"]).mean((0, 1)),
    }
    for key, value in expected.items():
        np.testing.assert_allclose(found[key]["estimate"], value, rtol=1e-12)
        assert np.all(
            (found[key]["ci"][0] <= value + 1e-12) & (value - 1e-12 <= found[key]["ci"][1])
        )
    chance = reference.mannwhitneyu(new, old).statistic.mean() / 9
    *_, last = csv.DictReader((folder / "stats.csv").read_text().splitlines())
    assert (last["algorithm"], last["against"]) == ("<new>", "old")
    assert float(last["estimate"]) == pytest.approx(chance)
    assert f"{chance:.3f}"[:4] in shown.partition("P(b > a)")[2]
    page = (folder / "stats.html").read_text()
    assert page.count("<svg") == len(list(folder.glob("figures/*.svg"))) == 6
    assert "<new>" not in page
    with pytest.raises(InputError, match="--overwrite"):
        run(table, "--task", "task", "--output", folder)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_mean_that_overflows_is_shown_as_missing_and_not_as_zero(tmp_path):
    spans = [("t0", 0, 1e-320), ("t1", 0, 1), ("t2", 0, 1)]
    references = written(tmp_path / "references.csv", spans, "task,low,high")
    table, folder = written(tmp_path / "runs.csv", ROWS), tmp_path / "report"
    shown = run(table, "--task", "task", "--normalise", references, "--output", folder).stdout
    stored = json.loads((folder / "stats.json").read_text())
    assert stored["algorithms"]["old"]["mean"]["estimate"] is None
    assert "n/a" in shown
    assert ">old<" in (folder / "figures" / "mean.svg").read_text()


def test_tasks_count_for_all_or_none_and_runs_may_be_unequal(tmp_path):
    rows = [*ROWS[1:], ("old", "t0", 0, "NA"), ("old", "extra", 0, 5)]
    notes = []
    found = read_task_scores(written(tmp_path / "runs.csv", rows[::-1]), COLUMNS, notes)
    assert (found.tasks, found.left_out) == (["t0", "t1", "t2"], {"extra": ["<new>"]})
    expected = SCORES["old"].astype(float)
    expected[0, 0] = np.nan
    np.testing.assert_array_equal(found.scores["old"], np.sort(expected, axis=0))
    assert "'extra' (not '<new>')" in notes[-1]


@pytest.mark.parametrize("header", ["task,low,high", "Task,Random,Human"])
def test_scores_are_normalised_by_references_or_by_their_range(tmp_path, header):
    table = written(tmp_path / "runs.csv", ROWS)
    rows = [("t2", 0, 4), ("t0", 1, 3), ("other", 0, 0), ("t1", 8, 0)]
    references = str(written(tmp_path / "references.csv", rows, header))
    old, both = np.sort(SCORES["old"], axis=0), np.concatenate(list(SCORES.values()))
    for normalise, low, span in (
        (references, [1, 8, 0], [2, -8, 4]),
        ("range", both.min(0), np.ptp(both, axis=0)),
    ):
        found = read_task_scores(table, COLUMNS, [], normalise=normalise)
        np.testing.assert_allclose(found.scores["old"], (old - low) / span)


@pytest.mark.parametrize(
    ("rows", "references", "message"),
    [
        ([*ROWS, ROWS[1]], None, r"run '0' of task 't1' has several scores \(line 3 and line 20"),
        ([ROWS[0], ROWS[-1]], None, "no task has a score of every algorithm"),
        ([*ROWS, ("third", "t0", 0, "")], None, "no score for 'third'"),
        (ROWS, [("t0", 0, 1), ("t1", 0, "")], "reference scores of 't1', 't2'"),
        (ROWS, [("t0", 0, 1), ("t0", 0, 2)], "line 3 repeats the task 't0'"),
        (ROWS, [("t0", 1, 1)], "line 2 has the same score"),
    ],
)
def test_bad_tables_are_explained(tmp_path, rows, references, message):
    normalise = references and str(written(tmp_path / "low.csv", references, "task,low,high"))
    with pytest.raises(InputError, match=message):
        read_task_scores(written(tmp_path / "runs.csv", rows), COLUMNS, [], normalise=normalise)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--run", "run"), "--run needs --task"),
        (("--target", 0), "--target needs --task"),
        (("--task", "task", "--pair", "run"), "--pair does not go with --task"),
        (("--task", "algorithm"), "different columns"),
        (("--task", "task", "--target", "nan"), "must be finite"),
        (("--task", "task", "--normalise", "minmax"), "takes 'range' or a table"),
        (("--task", "task", "--output", "page.html"), "is a folder"),
    ],
)
def test_options_that_cannot_apply_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run(written(tmp_path / "runs.csv", ROWS), *options)
