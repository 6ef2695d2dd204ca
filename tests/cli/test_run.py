import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from wamprobe_jax.runtime.config import resolve

SMALL = ["--benchmark", "pointmass", "--contexts", "32", "--metrics", "ade,cda"]
ROOT = Path(__file__).parents[2]


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text(), parse_constant=pytest.fail)


def test_a_run_writes_its_whole_folder_and_its_config_repeats_it(cli):
    code, out, _ = cli("run", *SMALL)
    assert code == 0
    assert "ignores the action" in out
    assert "moves the wrong way" in out
    (folder,) = Path("runs").iterdir()
    assert {path.name for path in folder.glob("[!.]*")} == {
        "resolved_config.yaml",
        "run_metadata.json",
        "capabilities.json",
        "predictions",
        "per_branch.parquet",
        "per_branch.jsonl",
        "per_context.parquet",
        "per_context.jsonl",
        "per_step.parquet",
        "per_step.jsonl",
        "summary.json",
        "comparisons.json",
        "examples.json",
        "report.html",
        "environment.txt",
        "logs",
    }
    metadata = json.loads((folder / "run_metadata.json").read_text())
    assert {"version", "commit", "devices", "driver", "seed"} <= metadata.keys()
    assert metadata["models"]["pointmass"]["oracle"]["deterministic"] == (
        metadata["backend"] == "cpu"
    )
    for name in ("per_context", "per_branch"):
        lines = (folder / f"{name}.jsonl").read_text().splitlines()
        rows = pq.read_table(folder / f"{name}.parquet").to_pylist()
        assert len(lines) == len(rows) == 6 * 32 * (8 if name == "per_branch" else 1)
        for index in (33, -1):
            assert json.loads(lines[index]) == pytest.approx(rows[index])
    assert cli("run", "--config", folder / "resolved_config.yaml", "--output", "again")[0] == 0
    assert summary("again") == summary(folder)
    assert cli("score", "--predictions", folder / "predictions", "--output", "scored")[0] == 0
    assert summary("scored") == summary(folder)


def test_a_users_file_loads_and_its_failures_exit_with_4(cli):
    Path("mine.py").write_text(
        "import jax.numpy as jnp\n"
        "def step(state, action):\n"
        "    return jnp.where(state[0] > 0.7, jnp.nan, state)\n"
    )
    assert cli("run", *SMALL, "--model", "mine.py:step", "--output", "out")[0] == 4
    assert 0 < summary("out")["results"]["pointmass"]["step"]["failure_count"] < 32


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--benchmark", "blokpush"], "Did you mean 'blockpush'"),
        (["--model", "oracel"], "Did you mean 'oracle'"),
        (["--metrics", "spearmen"], "Did you mean 'spearman'"),
        (["--split", "tset"], "Did you mean 'test'"),
        (["--branches", "1"], "branches: Input should be greater than or equal to 2"),
        (["--contexts", "0"], "contexts"),
        (["--contexts", "99999999", "--metrics", "all", "--save-branches"], "GB"),
        (["--contexts", "5", "--max-contexts", "5"], "not both"),
        (["--model", "oracle", "--model", "oracle"], "Two models are named"),
        (["--model", "absent.py:model"], "no file absent.py"),
        (["--model", "json:__name__"], "not a model"),
        (["--model", "json:lods"], "Did you mean 'loads'"),
        (["--config", "absent.yaml"], "Cannot read absent.yaml"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(cli, flags, message):
    code, out, error = cli("run", *flags)
    assert (code, out) == (2, "")
    assert message in error
    assert not Path("runs").exists()


def test_two_experiments_keep_their_own_modules(cli):
    flags = [*SMALL, "--model=right/model.py:model", "--model=wrong/model.py:model"]
    for name, gain in (("right", 0.075), ("wrong", -0.075)):
        Path(name).mkdir()
        Path(name, "net.py").write_text(f"step = lambda s, a: s.at[:2].add({gain} * a)")
        text = f"import net, wamprobe_jax as wp\nmodel = wp.from_jax(net.step, name={name!r})\n"
        Path(name, "model.py").write_text(text)
    assert cli("run", *flags, "--output=out")[0] == 0
    verdicts = [m["verdict"]["code"] for m in summary("out")["results"]["pointmass"].values()]
    assert verdicts == ["follows", "wrong_way"]
    Path("wrong/model.py").write_text("def model():\n    import net\n")
    assert "imports net inside a function" in cli("run", *flags)[2]


def test_doctor_explains_without_calling_the_model(cli):
    Path("mine.py").write_text(
        "import wamprobe_jax as wp\n"
        "class Short(wp.Model):\n"
        "    capabilities = wp.Capabilities('short', max_horizon=4)\n"
    )
    flags = ["--benchmark", "pointmass", "--model", "mine.py:Short", "--metrics", "ade,cda_objects"]
    code, out, _ = cli("doctor", *flags, "--horizon", "4")
    assert code == 0
    assert "will run: ade" in out
    assert "skipped, as the layout has no scored objects: cda_objects" in out
    assert cli("doctor", *flags)[0] == cli("run", *flags)[0] == 3


def test_help_and_list_import_no_jax():
    script = """
import contextlib, sys
from wamprobe_jax.cli.main import invoke
for words in (["--help"], ["run", "--help"], ["list"], ["--version"]):
    with contextlib.suppress(SystemExit):
        invoke(words)
assert not {"jax", "numpy", "pyarrow"} & set(sys.modules)
"""
    out = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout
    assert all(
        name in out for name in ("blockpush", "wrong-direction", "cda_objects", "--contexts")
    )


def test_list_and_schema(cli):
    assert "arm-only" in cli("list", "models")[1]
    assert "spearman" in cli("list", "metrics")[1]
    for name in ("capabilities", "interventions", "results"):
        published = (ROOT / "docs" / "schemas" / f"{name}-v1.json").read_text(encoding="utf-8")
        assert json.loads(cli("schema", name)[1]) == json.loads(published)


class TestConfig:
    TEXT = "contexts: 1e2\nconfidence: 9e-1\nmodel: {source: oracle, options: {noise: 1e-3}}\n"

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_it_reads_as_people_save_it(self, tmp_path, encoding):
        (tmp_path / "run.yaml").write_bytes(self.TEXT.replace("\n", "\r\n").encode(encoding))
        config = resolve(tmp_path / "run.yaml")
        assert (config.benchmark[0].contexts, config.confidence) == (100, 0.9)
        assert config.model[0].options == {"noise": 0.001}

    def test_flags_beat_a_benchmarks_keys_which_beat_the_top_level(self, tmp_path):
        (tmp_path / "push.yaml").write_text("source: blockpush\ncontexts: 7\nhorizon: 5\n")
        (tmp_path / "run.yaml").write_text(
            "benchmark: [push.yaml, pointmass]\ncontexts: 9\nhorizon: 3\n"
        )
        found = resolve(tmp_path / "run.yaml", max_contexts=4).benchmark
        assert [(b.source, b.contexts, b.max_contexts, b.horizon) for b in found] == [
            ("blockpush", None, 4, 5),
            ("pointmass", None, 4, 3),
        ]

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("contxts: 5", "Did you mean 'contexts'"),
            ("seed: 1\nhorizon: 2\nseed: 2", "'seed' is on lines 1 and 3"),
            ("benchmark: {source: blockpush, horizn: 2}", "Did you mean 'horizon'"),
            ("benchmark: {source: blockpush, options: {noize: 1}}", "Did you mean 'noise'"),
            ("model: {source: noisy-linear, options: {noise: lots}}", "valid number"),
            ("contexts: yes", "a number is needed"),
            ("contexts: [", "line 1"),
            ("- a", "key: value"),
            ("seed: !!python/object/apply:os.getpid []", "not plain data"),
            ("a: " + "[" * 50 + "]" * 50, "nests deeper"),
            ("a: &a [*a]", "aliases are expanded"),
            ("benchmark: run.yaml", "Unknown key 'benchmark'"),
            ("#" * 2_000_000, "larger than the limit"),
        ],
        ids=lambda value: value[:20],
    )
    def test_a_wrong_one_is_named(self, cli, text, message):
        Path("run.yaml").write_text(text)
        code, _, error = cli("run", "--config", "run.yaml")
        assert code == 2
        assert message in error

    @pytest.mark.parametrize(
        "path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name
    )
    def test_the_examples_plan(self, cli, path):
        assert cli("doctor", "--config", path)[0] == 0
