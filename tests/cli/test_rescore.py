import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

COUNTS = {"plain": (4, 34), "detailed": (19, 47)}
CRITERIA = (
    "criteria: [{name: 1cm, value: error, within: 1 cm}, {name: 3cm, value: error, within: 3 cm}]"
)
FACTORS = ("--factor=wording", "--factor=criterion")


def write_errors(model="pi"):
    rows = [
        (model, wording, n, 0.5 if n < strict else 2 if n < loose else 9)
        for wording, (strict, loose) in COUNTS.items()
        for n in range(100)
    ]
    with Path("t.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("model", "wording", "episode", "error (cm)"), *rows])
    Path("c.yaml").write_text(CRITERIA)
    return "rescore", "t.csv", "--criteria=c.yaml", *FACTORS


def write_successes():
    rows = [
        f"{wording},{criterion},{n < count}"
        for wording, counts in COUNTS.items()
        for criterion, count in zip(("1cm", "3cm"), counts, strict=True)
        for n in range(100)
    ]
    Path("t.csv").write_text("\n".join(["wording,criterion,success", *rows]))
    return "rescore", "t.csv", *FACTORS


@pytest.mark.parametrize("write", [write_errors, write_successes])
def test_wording_by_criterion(cli, write):
    command = write()
    (analysis,) = json.loads(cli(*command, "--json")[1])["results"]["t"]["factorial"]
    points = [round(100 * own["difference"]) for own in analysis["effects"]]
    assert points == [15, 13, 14, 30, 28, 29, -2]
    code, out, _ = cli(*command)
    assert code == 0
    assert "cannot be told from noise: -2.0 [" in out


def test_files_keep_users_text_as_text(cli):
    code, out, _ = cli(*write_errors("=<b>[red]\x1b"), "--output=out")
    assert code == 0
    assert "=<b>[red]\\x1b" in out
    page = Path("out/rescore.html").read_text()
    assert "=&lt;b&gt;[red]" in page
    assert "=<b>" not in page
    assert (page.count("<figure>"), "tolerance (cm)" in page) == (1, True)
    assert "=<b>" not in Path("out/rescore.md").read_text()
    rows = list(csv.DictReader(Path("out/rescore.csv").read_text().splitlines()))
    assert [(row["model"][:2], row["criterion"], row["mean"]) for row in rows[:2]] == [
        ("'=", "1cm", "0.04"),
        ("'=", "3cm", "0.34"),
    ]
    assert pq.read_table("out/rescored_episodes.parquet")["flip"].null_count == 400 - 58


def test_another_rescoring_is_replaced_only_on_request(cli):
    command = (*write_errors(), "--output=out")
    assert cli(*command)[0] == cli(*command)[0] == 0
    before = Path("out/rescore.json").read_text()
    code, _, error = cli(*command, "--scale=2")
    assert (code, "--overwrite" in error, Path("out/rescore.json").read_text()) == (2, True, before)
    assert cli(*command, "--scale=2", "--overwrite")[0] == 0


def test_a_narrow_terminal_cuts_no_number(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    assert "47.0% [36.9, 57.2]" in cli(*write_errors())[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--factor=model"], "--factor twice"),
        (["--factor=model", "--factor=wordng"], "Did you mean 'wording'"),
        (["--by=wording", "--factor=model", "--factor=criterion"], "only the level 'pi'"),
        ([], "--by NAME"),
        (["--column=seed"], "ROLE=NAME"),
        (["--column=episod=x"], "Did you mean 'episode'"),
        (["--near=0.5"], "--near"),
        (["--confidence=95"], "such as 0.95"),
        (["--by=wording", "--scale=nan"], "A scale"),
        (["--by=wording", "--task=x"], "Unknown task"),
        (["--by=wording", "."], "no stored episodes"),
        (["--by=wording", "missing"], "Cannot read missing"),
    ],
)
def test_bad_usage(cli, flags, message):
    code, _, error = cli(*write_errors()[:3], *flags)
    assert code == 2
    assert message in error
