import json
import subprocess
import sys

import numpy as np
import pytest
import typer
from scipy import stats as reference
from typer.testing import CliRunner

from wamprobe_jax.cli.stats import stats
from wamprobe_jax.core.errors import InputError

A = np.array([1.0, 4, 3, 9, 5, 2, 7, 6])
B = np.array([3.0, 3, 6, 11, 5, 6, 5, 9])
PAIRED = ("--by", "model", "--pair", "id")


def rows(**groups):
    return [
        (name, f"c{index}", index // 2, value)
        for name, values in groups.items()
        for index, value in enumerate(values)
    ]


@pytest.fixture
def run(tmp_path):
    app = typer.Typer()
    app.command()(stats)

    def run(table, *options):
        path = tmp_path / "results.csv"
        lines = ["model,id,episode,score", *(",".join(map(str, row)) for row in table)]
        path.write_text("\n".join(lines), encoding="utf-8")
        arguments = [str(path), "--value", "score", *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run


@pytest.fixture
def document(run):
    def document(table, *options):
        return json.loads(run(table, *options, "--json").stdout, parse_constant=pytest.fail)

    return document


def exact_paired_p(differences):
    return reference.permutation_test((differences,), np.mean, permutation_type="samples").pvalue


def test_paired_groups_are_matched_by_id_and_corrected_together(document):
    found = document(rows(old=A) + rows(new=B, far=A + 20)[::-1], *PAIRED, "--detect", "1")
    assert list(found) == ["schema_version", "groups", "comparisons"]
    assert found["schema_version"] == 1
    assert (found["groups"]["new"]["mean"], found["groups"]["new"]["n"]) == (B.mean(), 8)
    comparison = found["comparisons"][1]
    assert (comparison["a"], comparison["b"]) == ("old", "new")
    assert comparison["difference"] == (B - A).mean()
    assert comparison["p"] == pytest.approx(exact_paired_p(B - A))
    student = reference.ttest_rel(B, A).confidence_interval()
    np.testing.assert_allclose(comparison["ci"], student, atol=0.3)  # nearly symmetric data
    # The normal approximation, with Guenther's correction for the t-test.
    assert comparison["n_needed"] == np.ceil(7.849 * (B - A).var(ddof=1) + 1.96**2 / 2)
    p, q = ([row[field] for row in found["comparisons"]] for field in "pq")
    np.testing.assert_allclose(q, reference.false_discovery_control(p))


def test_row_order_and_a_large_offset_change_nothing(document):
    plain = document(rows(old=A))["groups"]["all"]
    shifted = document(rows(old=1e9 + A[::-1] / 1000))["groups"]["all"]
    # Float64 holds 1e9 to 1e-7, which is 1e-4 of these thousandths.
    np.testing.assert_allclose((np.array(shifted["ci"]) - 1e9) * 1000, plain["ci"], atol=2e-3)


def test_clusters_and_ranks_choose_their_tests(document):
    table = rows(old=A, new=B)
    clustered = document(table, *PAIRED, "--cluster", "episode")["comparisons"][0]
    assert clustered["p"] == pytest.approx(exact_paired_p((B - A).reshape(4, 2).sum(1)))
    ranked = document(table, *PAIRED, "--wilcoxon")["comparisons"][0]
    assert ranked["p"] == pytest.approx(
        reference.wilcoxon(B, A, method=reference.PermutationMethod()).pvalue
    )


def test_without_pairs_the_groups_are_independent(document):
    found = document(rows(old=A, new=B), "--by", "model")
    comparison = found["comparisons"][0]
    welch = reference.ttest_ind(B, A, equal_var=False)
    assert comparison["p"] == pytest.approx(welch.pvalue, abs=0.08)  # a discrete, sampled null
    old, new = (np.subtract(group["ci"], group["mean"]) for group in found["groups"].values())
    margins = np.hypot(new, old[::-1]) * [-1, 1]
    np.testing.assert_allclose(comparison["ci"], B.mean() - A.mean() + margins)


def test_successes_get_exact_intervals_and_tests(document):
    table = rows(old=["TRUE"] * 3 + ["FALSE"] * 7, new=["false"] + ["true"] * 9)
    found = document(table, *PAIRED)
    np.testing.assert_allclose(
        found["groups"]["old"]["ci"], reference.binomtest(3, 10).proportion_ci()
    )
    assert found["comparisons"][0]["p"] == pytest.approx(reference.binomtest(7, 8).pvalue)
    unpaired = document(table, "--by", "model")["comparisons"][0]
    assert unpaired["p"] == pytest.approx(reference.fisher_exact([[3, 7], [9, 1]]).pvalue)
    perfect = document(rows(new=[1] * 10), "--cluster", "episode")["groups"]["all"]
    np.testing.assert_allclose(perfect["ci"], reference.binomtest(5, 5).proportion_ci())


def test_missing_cells_and_unmatched_ids_are_reported(run):
    result = run(rows(old=[*A, 5], new=[*B, "n/a"], none=[""]), *PAIRED, "--json")
    found = json.loads(result.stdout, parse_constant=pytest.fail)
    assert [group["missing"] for group in found["groups"].values()] == [0, 1, 1]
    assert found["groups"]["none"]["ci"] == [None, None]
    first, second, _ = found["comparisons"]
    assert (first["n"], first["unmatched"], first["q"]) == (8, ["c8"], first["p"])
    assert second["p"] is None
    assert "2 row(s) with 'score' missing: line 19, line 20" in result.stderr
    assert "'c8'" in result.stderr


def test_names_are_printed_as_text(run):
    result = run(rows(**{"[/bold]:smile:": A, "\x1b[2Jx": B}), *PAIRED)
    assert "[/bold]:smile:" in result.stdout
    assert "\x1b" not in result.stdout
    assert "4.625" in result.stdout


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (rows(a=A, b=B) + rows(b=[1]), PAIRED, r"'b': 'c0' \(line 10 and line 18\)"),
        (rows(a=A), ("--pair", "id"), "needs --by"),
        (rows(a=A), ("--wilcoxon",), "needs --pair"),
        (rows(a=A), ("--confidence", "95"), "between 0 and 1"),
        (rows(a=["", ""]), (), "every cell"),
        (rows(a=range(51)), ("--by", "id"), "51 groups"),
        ([("a", 1, 1, 1), ("b", 1, 2, 1)], (*PAIRED, "--cluster", "episode"), "different clusters"),
    ],
)
def test_bad_requests_name_the_cause(run, table, options, message):
    with pytest.raises(InputError, match=message):
        run(table, *options)


def test_the_command_loads_nothing_heavy_until_it_runs():
    script = "import sys, wamprobe_jax.cli.stats; print({'jax', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
