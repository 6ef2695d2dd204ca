"""The page on limits states the code's limits, and each is enforced before any work starts."""

import importlib
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core import limits

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "tests" / "formats" / "v1"
# Each row of the page, and the constants that its numbers are, in order.
STATED = {
    "Contexts": "core.limits.MAX_CONTEXTS",
    "Branches, or": "core.limits.MAX_BRANCHES",
    "Horizon": "core.limits.MAX_HORIZON",
    "Branches times": "core.limits.MAX_STEPS_PER_CONTEXT",
    "Numbers in": "core.limits.MAX_STATE_SIZE",
    "Samples": "core.limits.MAX_SAMPLES",
    "Resamples": "core.limits.MAX_RESAMPLES",
    "Seed": "core.limits.MAX_SEED",
    "`mpc`": "control.config.MAX_EPISODES MAX_EPISODE_STEPS planning.settings.MAX_ITERATIONS "
    "control.sizes.MAX_STATE_NUMBERS",
    "`train`": "training.loop.MAX_STEPS MAX_BATCH training.examples.MAX_BYTES",
    "A reference model": "models.learned.base.MAX_WIDTH MAX_DEPTH",
    "`rescore`": "rescoring.criteria_files.MAX_CRITERIA rescoring.run.MAX_MODELS "
    "rescoring.table_fields.MAX_COMPONENTS",
    "A Gymnasium": "bridges.environments.host.options.MAX_EPISODE_STEPS MAX_RENDER_SIZE "
    "bridges.environments.host.worker.spaces.MAX_CHOICES bridges.workers.pool.MAX_PROCESSES",
    "`stats`": "comparing.table_groups.MAX_GROUPS comparing.task_scores.MAX_CELLS",
    "The statistics": "stats.inputs.MAX_ROWS MAX_RESAMPLES stats.correlations.MAX_KENDALL_ROWS",
    "A YAML": "core.limits.MAX_TEXT_FILE_BYTES MAX_NESTING MAX_YAML_VALUES",
    "A formula": "core.formulas.formula.MAX_LENGTH MAX_NESTING MAX_JOINS",
    "A scene's": "core.limits.MAX_FORMULA_LENGTH",
    "A scene": "mjx_branches.description.MAX_VARIANTS mjx_branches.scene.MAX_SUBSTEPS "
    "mjx_branches.description.MAX_IMAGE_SIDE",
    "A table": "storage.user_tables.table.MAX_ROWS MAX_COLUMNS MAX_TEXT_BYTES "
    "core.limits.MAX_JSON_NESTING",
    "A workbook": "storage.user_tables.workbooks.MAX_UNPACKED_BYTES MAX_CELLS",
    "A folder of Parquet": "storage.user_tables.arrow_files.MAX_FILES",
    "A clip": "core.limits.MAX_HORIZON storage.clips.MAX_CLIP_BYTES",
    "Predictions in HDF5": "storage.array_files.MAX_HDF5_EXPANSION ANY_EXPANSION_BYTES",
    "A JSON": "core.limits.MAX_JSON_BYTES MAX_JSON_NESTING",
    "A game's": "datasets.arcade.files.MAX_EPISODES MAX_EPISODE_STEPS MAX_ENTITIES "
    "MAX_TENSOR_BYTES datasets.arcade.states._MAX_META_BYTES",
    "A research": "core.limits.MAX_TEXT_FILE_BYTES research.loop.MAX_NOTE",
    "LeRobot": "bridges.lerobot.reader.MAX_INFO_BYTES",
    "A dataset's": "core.limits.MAX_CAMERA_SIDE",
    "A message": "bridges.remote.protocol.MAX_NESTING bridges.remote.wire.MAX_VALUES",
}
UNITS = {"": 1, "MB": 10**6, "GB": 10**9, "MiB": 2**20, "GiB": 2**30}


def constants(names):
    """A bare name is in the module of the one before."""
    home = None
    for module, _, name in (word.rpartition(".") for word in names.split()):
        home = module or home
        yield getattr(importlib.import_module(f"wamprobe_jax.{home}"), name)


def test_the_page_states_the_constants():
    page = (ROOT / "docs/reference/limits.md").read_text(encoding="utf-8").partition("## Sizes")[2]
    rows = re.findall(r"^\| (?!What)(.+) \| (.+) \|$", page, re.MULTILINE)
    for (label, cell), (start, names) in zip(rows, STATED.items(), strict=True):
        found = re.findall(r"(\d[\d,]*) ?(MB|GB|MiB|GiB)?", cell)
        assert label.startswith(start)
        assert [int(n.replace(",", "")) * UNITS[unit] for n, unit in found] == [*constants(names)]


def over(**most):
    return [({key: value + 1}, f"{value:,}") for key, value in most.items()]


SUITE = [
    *over(contexts=limits.MAX_CONTEXTS, branches=limits.MAX_BRANCHES, horizon=limits.MAX_HORIZON),
    ({"branches": 1000, "horizon": 2001}, "2,000,000"),
]
SEED, RESAMPLES = over(seed=limits.MAX_SEED), over(bootstrap=limits.MAX_RESAMPLES)
SCORING = [*SEED, *RESAMPLES, *over(permutations=limits.MAX_RESAMPLES)]
ARRAYS, RUN = SAMPLES / "arrays.npz", SAMPLES / "run"
# A command, the same from Python, and settings that are past a limit.
CALLS = {
    "run": (["run"], wp.evaluate, [*SUITE, *SCORING, *over(samples=limits.MAX_SAMPLES)]),
    "score": (["score", "--predictions", ARRAYS], lambda **o: wp.score(ARRAYS, **o), SCORING),
    "score a run": (["score", "--predictions", RUN], lambda **o: wp.score(RUN, **o), RESAMPLES),
    "score on a benchmark": (
        ["score", "--predictions", ARRAYS, "--benchmark", "pointmass"],
        lambda **o: wp.score(ARRAYS, benchmark="pointmass", **o),
        SUITE,
    ),
    "compare": (["compare", RUN, RUN], lambda **o: wp.compare(RUN, RUN, **o), SEED + RESAMPLES),
    "mpc": (
        ["mpc", "--model", "oracle", "--benchmark", "blockpush"],
        lambda **o: wp.mpc("oracle", "blockpush", **o),
        [
            *over(episodes=10**7, steps=10**5, iterations=1000, samples=limits.MAX_SAMPLES),
            *over(candidates=limits.MAX_BRANCHES, horizon=limits.MAX_HORIZON),
            ({"candidates": 1000, "horizon": 2001}, "2,000,000"),
            *SEED,
            *RESAMPLES,
        ],
    ),
    "train": (
        ["train", "--benchmark", "blockpush"],
        lambda **o: wp.train("blockpush", **o),
        [
            *over(contexts=limits.MAX_CONTEXTS, steps=10**8, batch_size=10**6),
            ({"contexts": 10**7}, "4 GB"),
            *SEED,
        ],
    ),
    # It would train its models first.
    "study": (
        ["study", "video-vs-control"],
        lambda **o: wp.study("video-vs-control", **o),
        [*over(contexts=limits.MAX_CONTEXTS, episodes=10**7), *SEED, *RESAMPLES],
    ),
    "benchmark build": (
        ["benchmark", "build", "--benchmark", "pointmass"],
        lambda output, **o: wp.write_dataset({"source": "pointmass", **o}, output),
        SUITE + SEED,
    ),
}


@pytest.fixture
def refused(cli, tmp_path):
    """The command exits with 2, Python raises, both name the limit, and neither writes."""

    def check(words, call, limit):
        code, _, said = cli(*words, "--output", "out")
        assert (code, limit in said) == (2, True), said
        with pytest.raises(wp.InputError, match=limit):
            call(output="out")
        assert not (tmp_path / "out").exists()

    return check


@pytest.mark.parametrize(
    ("name", "options", "limit"),
    [
        pytest.param(name, *case, id=f"{name}: {', '.join(case[0])}")
        for name, (_, _, cases) in CALLS.items()
        for case in cases
    ],
)
def test_a_setting_past_its_limit_is_refused(name, options, limit, refused):
    words, call, _ = CALLS[name]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    refused([*words, *flags], lambda output: call(output=output, **options), limit)


def test_a_budget_past_the_limit_is_refused_before_any_training(refused):
    Path("s.yaml").write_text("{hypothesis: More helps., candidates: [8, 16385]}")
    call = lambda output: wp.study("budget", config="s.yaml", output=output)  # noqa: E731
    refused(["study", "budget", "--config", "s.yaml"], call, "16,384")


@pytest.mark.parametrize(
    ("shape", "limit"),
    [
        ((10**8 + 1, 2, 1, 1), "100,000,000"),
        ((1, 16_385, 1, 1), "16,384"),
        ((1, 2, 4097, 1), "4,096"),
        ((1, 1000, 2001, 1), "2,000,000"),
        ((1, 2, 1, 10**6 + 1), "1,000,000"),
    ],
)
def test_arrays_past_a_limit_are_refused(shape, limit, refused):
    array = np.broadcast_to(np.uint8(0), shape)
    with pytest.raises(wp.InputError, match=limit):
        wp.score(predicted=array, truth=array)
    if shape[0] == 1:
        np.savez("a.npz", predicted=array, truth=array)
        refused(["score", "--predictions", "a.npz"], lambda **o: wp.score("a.npz", **o), limit)


def criteria(*conditions):
    lines = (f"- {{name: c{n}, condition: '{text}'}}" for n, text in enumerate(conditions))
    return "criteria:\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * (10**6 + 1), "1,000,000 bytes"),
        ("a: " + "[" * 33 + "]" * 33, "32 levels"),
        (f"a: &a [{'1,' * 400}]\nb: [{'*a,' * 400}]", "100,000 values"),
        (criteria(*["block.x < 1"] * 65), "64"),
        (criteria("block.x <" + " " * 20_000 + "1"), "20,000"),
        (criteria("abs(" * 33 + "block.x" + ")" * 33), "32 levels"),
        (criteria(" or ".join(["block.x < 1"] * 202)), "200"),
    ],
    ids=lambda value: value[:12],
)
def test_criteria_past_a_limit_are_refused(text, limit, refused):
    Path("c.yaml").write_text(text)
    words = ["rescore", SAMPLES / "mpc", "--criteria", "c.yaml"]
    refused(words, lambda **o: wp.rescore(SAMPLES / "mpc", "c.yaml", **o), limit)


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def many_rows(path):
    pq.write_table(pa.table({"success": pa.nulls(10**7 + 1, pa.bool_())}), path)


@pytest.mark.parametrize(
    ("write", "limit"),
    [
        (lambda path: sparse(path, 2**30 + 1), "1 GiB"),
        (lambda path: path.write_text("success\n" + "1\n" * (10**7 + 100)), "10,000,000 rows"),
        (many_rows, "10,000,000 rows"),
        (lambda path: path.write_text("success" + ",x" * 10**5 + "\n1\n"), "100,000 columns"),
    ],
)
def test_a_table_past_a_limit_is_refused(write, limit, cli, refused):
    write(Path("table"))
    code, _, said = cli("stats", "table", "--value", "success")
    assert (code, limit in said) == (2, True)
    refused(["rescore", "table"], lambda **o: wp.rescore("table", **o), limit)


def test_too_many_groups_models_and_resamples_are_refused(cli, refused):
    Path("t.csv").write_text("model,success\n" + "".join(f"m{n},1\n" for n in range(201)))
    for flag, limit in (("--by=model", "50"), ("--bootstrap=1000001", "1000000")):
        code, _, said = cli("stats", "t.csv", "--value", "success", flag)
        assert (code, limit in said) == (2, True)
    refused(["rescore", "t.csv"], lambda **o: wp.rescore("t.csv", **o), "200")
    with pytest.raises(ValueError, match="16,777,216"):
        wp.stats.bootstrap(0, np.arange(4.0), resamples=2**24 + 1)


def test_a_stored_document_past_a_limit_is_refused(refused, tmp_path):
    (tmp_path / "old").mkdir()
    sparse(tmp_path / "old/run_metadata.json", 500 * 10**6 + 1)
    refused(["report", "old"], lambda **_: wp.Result.load("old"), "500,000,000")
    Path("old/run_metadata.json").write_text('{"a":' + "[" * 100 + "]" * 100 + "}")
    refused(["report", "old"], lambda **_: wp.Result.load("old"), "100 levels")
