import csv
import json
import shutil

import pytest

import wamprobe_jax as wp
from wamprobe_jax.cli.main import invoke

NAME = "=<script>[red]a|b_%"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root, broken = tmp_path_factory.mktemp("compare"), {"source": "wrong-direction", "name": NAME}
    for name, models, seed in (
        ("good", "oracle", 0),
        ("bad", broken, 0),
        ("both", ["oracle", broken], 0),
        ("elsewhere", "oracle", 1),
    ):
        wp.evaluate(
            models, "pointmass", contexts=12, metrics="ade,cda,ads", seed=seed, output=root / name
        )
    return root


@pytest.fixture
def compare(runs, capsys):
    def compare(a, b, *options):
        with pytest.raises(SystemExit) as ended:
            invoke(["compare", str(runs / a), str(runs / b), *map(str, options)])
        printed = capsys.readouterr()
        return ended.value.code, printed.out + printed.err

    return compare


def test_two_runs_give_what_one_run_of_both_models_gives(compare, runs):
    code, printed = compare("good", "bad", "--paired", "--json")
    found = json.loads(printed)["pairs"][0]["comparisons"]
    expected = wp.Result.load(runs / "both").comparisons["comparisons"]
    assert code == 0
    assert [{key: row[key] for key in expected[0]} for row in found] == expected


def test_every_output_is_written_and_the_name_stays_text(compare, tmp_path):
    code, printed = compare("good", "bad", "--output", tmp_path)
    written = {path.suffix: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()}
    assert code == 0
    for said in (
        f"{NAME} (b) against oracle (a)",
        "Failed: 0 in a, and 0 in b",
        "-2.000",
        "-test-",
    ):
        assert said in printed
    assert json.loads(written[".json"])["schema_version"] == 1
    assert next(csv.DictReader(written[".csv"].splitlines()))["b"] == f"'{NAME}"
    assert "=&lt;script&gt;[red]a|b_%" in written[".html"]
    assert r"=&lt;script&gt;[red]a\|b\_%" in written[".md"]
    assert r"=\textless{}script\textgreater{}{[}red{]}a\textbar{}b\_\%" in written[".tex"]
    assert not any("<script>" in written[suffix] for suffix in (".html", ".md", ".tex"))


def test_another_comparison_is_replaced_only_when_asked(compare, tmp_path):
    assert compare("good", "bad", "--output", tmp_path)[0] == 0
    first = (tmp_path / "comparison.json").read_bytes()
    assert compare("good", "bad", "--output", tmp_path)[0] == 0
    assert compare("bad", "good", "--output", tmp_path)[0] == 2
    assert (tmp_path / "comparison.json").read_bytes() == first
    assert compare("bad", "good", "--output", tmp_path, "--overwrite")[0] == 0
    assert (tmp_path / "comparison.json").read_bytes() != first


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("good bad", 1, "cda changed by -2"),
        ("bad good", 0, "No regression"),
        ("good good", 0, "No regression"),
        ("good bad --margin cda=2.5 --margin 1", 0, "No regression"),
        ("good bad --margin 1", 1, "margin of 1"),
        ("good bad --margin 1 --metrics ade", 0, "No regression"),
        ("good bad --metrics ads", 2, "none can regress"),
        ("good bad --margin 5%", 2, "--margin takes a number"),
        ("good elsewhere", 2, "seed is 0 against 1"),
    ],
)
def test_the_gate(compare, arguments, code, said):
    ended, printed = compare(*arguments.split(), "--fail-on-regression")
    assert (ended, said in printed) == (code, True), printed


def test_latex_tells_two_models_of_one_name_apart_by_their_paths(cli, runs, tmp_path):
    for name in ("old", "new"):
        shutil.copytree(runs / "good/predictions", tmp_path / name)
    for _ in range(2):  # The same files give the same comparison, so none is overwritten.
        assert cli("compare", "old", "new", "--output", "out")[0] == 0
    assert "metric & old (a) & new (b) & b $-$ a" in (tmp_path / "out/comparison.tex").read_text()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("compare . .", "holds no saved predictions"),
        ("compare a b --output table.tex", "--output is a folder"),
        ("score --predictions a --predictions b", "compare A B"),
    ],
)
def test_usual_mistakes_are_named(cli, arguments, said):
    code, _, error = cli(*arguments.split())
    assert (code, said in error) == (2, True), error
