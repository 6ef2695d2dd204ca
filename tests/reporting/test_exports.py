import csv
import io
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from wamprobe_jax.reporting import files
from wamprobe_jax.reporting.document import Document, Paragraph, Table
from wamprobe_jax.reporting.formats import latex
from wamprobe_jax.reporting.formats.markdown import escaped, render
from wamprobe_jax.reporting.text import Prose


def plain_blocks(markdown):
    """The cells, headings and paragraphs that an independent parser reads as nothing but text."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    inline = (token.children for token in tokens if token.type == "inline")
    return ["".join(c.content for c in own) for own in inline if all(c.type == "text" for c in own)]


@given(st.text("ab1_*`[]()<>&|\\!~:#$;-/", min_size=1))
def test_any_text_survives_a_markdown_cell(text):
    assert plain_blocks(f"| x |\n| --- |\n| {escaped(text)} |") == ["x", text]


@pytest.mark.parametrize("text", ["1. a", "2) a", "- a", "+ a", "---", "a `b` c", "0.5 [0.1, 0.9]"])
def test_a_paragraph_that_starts_with_a_name_is_no_list_and_has_no_code(text):
    written = render(Document([Paragraph(text)]))
    assert MarkdownIt("commonmark").render(written) == f"<p>{text}</p>\n"


def test_code_in_a_finding_stays_code():
    finding = Paragraph(Prose("`a.json`: `x < 1`, `{{ y }}`"), lead=Prose("It beats `one only`:"))
    assert MarkdownIt("commonmark").render(render(Document([finding]))) == (
        "<p><strong>It beats <code>one only</code>:</strong> "
        "<code>a.json</code>: <code>x &lt; 1</code>, `{{ y }}`</p>\n"
    )


@given(st.lists(st.sampled_from([*"```\\*-{ a\n", "1.", "<b>", "[a](b)"])).map("".join))
def test_a_name_in_our_prose_gives_no_markup_but_code(name):
    tokens = MarkdownIt("commonmark").parse(render(Document([Paragraph(Prose(f"{name} `b`."))])))
    assert [token.type for token in tokens] == ["paragraph_open", "inline", "paragraph_close"]
    assert {child.type for child in tokens[1].children} <= {"text", "code_inline"}


def test_a_caption_keeps_a_names_backticks():
    assert r"\caption{a{`}b.}" in latex.render(Document([Table("a`b", ["x"], [["1"]])]))


def test_names_stay_text_in_markdown_and_the_card(result, name):
    assert name in plain_blocks(files.render(result, "markdown"))
    assert f"Model card: {name}" in plain_blocks(files.render(result, "card"))


def test_the_csv_holds_exact_numbers_and_no_formula(result, models, name):
    rows = list(csv.DictReader(io.StringIO(files.render(result, "csv"))))
    assert len(rows) == sum(len(model["metrics"]) for model in models.values())
    cells = {(row["model"], row["metric"]): row for row in rows}
    own = cells["'=1+1" if name == "=1+1" else name, "cda"]
    assert float(own["worst_case_mean"]) == models[name]["metrics"]["cda"]["worst_case_mean"]
    low = cells["wrong-direction", "spearman"]["ci_low"]
    assert float(low) == models["wrong-direction"]["metrics"]["spearman"]["ci"][0] < 0


def test_latex_rows_keep_their_columns(result, name):
    headline = files.render(result, "latex").split(r"\toprule")[1].split(r"\bottomrule")[0]
    rows = [line for line in headline.splitlines() if line.endswith(r"\\")]
    assert [len(re.findall(r"(?<!\\)&", row)) for row in rows] == [5] * 4
    assert not re.search(r"(?<!\\)[%_]|[<|]|^\[", headline, re.MULTILINE)


def test_tables_never_hide_failures_or_a_partial_run(result, models):
    result.summary["partial"] = True
    for format_ in ("markdown", "latex", "card"):
        assert f"({models['mine']['failure_count']} failed)" in files.render(result, format_)
        assert "Partial result" in files.render(result, format_)


def test_only_the_users_model_gets_a_card(result):
    assert re.findall("^# .*", files.render(result, "card"), re.MULTILINE) == ["# Model card: mine"]


@pytest.mark.integration
def test_latex_compiles(result, name, tmp_path):
    pdflatex = shutil.which("pdflatex") or pytest.skip("No pdflatex is on PATH.")
    start = "\\documentclass{article}\\usepackage{booktabs,graphicx}\\begin{document}\n"
    source = f"{start}{files.render(result, 'latex')}\\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = [pdflatex, "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
