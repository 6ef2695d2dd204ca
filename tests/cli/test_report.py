import shutil
import subprocess
import sys

import pytest

import wamprobe_jax as wp
from wamprobe_jax.cli.main import invoke

FILES = {"report.html", "report.md", "metrics.csv", "tables.tex", "model_card.md"}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "run"
    wp.evaluate("wrong-direction", "pointmass", contexts=12, metrics="ade,cda", output=folder)
    return folder


@pytest.fixture
def run(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run")


def report(*arguments):
    with pytest.raises(SystemExit) as ended:
        invoke(["report", *map(str, arguments)])
    return ended.value.code


def test_every_format_goes_into_the_run_folder(run, capsys):
    page = (run / "report.html").read_bytes()
    (run / "report.html").write_text("damaged")
    assert report(run) == 0
    assert set(capsys.readouterr().out.splitlines()) == {str(run / name) for name in FILES}
    assert (run / "report.html").read_bytes() == page


def test_chosen_formats_go_to_a_folder_or_a_file(run, tmp_path):
    assert report(run, "--format", "csv", "--format", "card", "--output", tmp_path / "out") == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"metrics.csv", "model_card.md"}
    assert report(run, "--output", tmp_path / "paper.tex") == 0
    assert r"\begin{tabular}" in (tmp_path / "paper.tex").read_text(encoding="utf-8")


def test_another_file_is_replaced_only_when_asked(run, tmp_path, capsys):
    notes = tmp_path / "report.md"
    notes.write_text("my notes")
    assert report(run, "--output", tmp_path) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert notes.read_text() == "my notes"
    assert not (tmp_path / "report.html").exists()
    assert report(run, "--output", tmp_path, "--overwrite") == 0
    assert "moves the wrong way" in notes.read_text(encoding="utf-8")
    assert report(run, "--output", tmp_path) == 0


def test_bad_input_is_named(run, tmp_path, capsys):
    assert report(run, "--format", "latx") == 2
    assert report(run, "--format", "csv", "--output", tmp_path / "table.tex") == 2
    assert report(run, "--output", run / "summary.json") == 2
    assert report(tmp_path) == 2
    (run / "summary.json").write_text("{}")
    assert report(run) == 2
    causes = ["mean 'latex'", "only --format latex", "Cannot write", "not a run", "has changed"]
    for cause, line in zip(causes, capsys.readouterr().err.splitlines(), strict=True):
        assert cause in line


def test_an_error_cannot_drive_the_terminal(tmp_path, capsys):
    assert report(tmp_path / "a\x1b[2Jb") == 2
    assert r"a\x1b[2Jb" in capsys.readouterr().err


def test_reports_and_tables_need_no_jax(run):
    script = (
        "import sys, wamprobe_jax as wp; from wamprobe_jax.reporting import display, files;"
        "result = wp.Result.load(sys.argv[1]); files.write_reports(result, result.folder);"
        "display.print_result(result); print({'jax', 'scipy'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, run], text=True)
    assert printed.splitlines()[-1] == "set()"
