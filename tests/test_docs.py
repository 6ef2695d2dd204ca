"""The docs' code runs, their links hold, and what is generated is current."""

import importlib.util
import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import yaml

import wamprobe_jax as wp
from wamprobe_jax.catalog.benchmarks import BENCHMARKS

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
needs_mkdocs = pytest.mark.skipif(not importlib.util.find_spec("mkdocs"), reason="needs mkdocs")


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


def results(folder, benchmark):
    return json.loads(Path(folder, "summary.json").read_text())["results"][benchmark]


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.fixture(scope="module")
def generate():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(DOCS)
        return SimpleNamespace(**runpy.run_path(str(DOCS / "generate.py")))


def test_generated_pages_are_current(generate):
    for path, text in generate.pages().items():
        assert read(path) == text, "run python docs/generate.py"


def test_every_config_key_is_explained_where_the_reference_says(generate):
    for group in generate.reference.key_groups():
        text = read(DOCS / group.page.partition("#")[0])
        assert not [key for key in generate.reference.keys(group) if f"`{key}`" not in text], group


def test_every_benchmark_has_a_card_and_the_readme_lists_every_page():
    cards, readme = read(DOCS / "reference" / "benchmarks.md"), read(ROOT / "README.md")
    assert not [entry.name for entry in BENCHMARKS if f"`{entry.name}`" not in cards]
    paths = [page.relative_to(ROOT).as_posix() for page in DOCS.glob("**/*.md")]
    assert not [path for path in paths if f"({path})" not in readme]


def test_the_readme_opens_with_the_run_that_the_tutorial_checks():
    readme, tutorial = ROOT / "README.md", DOCS / "tutorial.md"
    assert blocks(readme) == blocks(tutorial, 'python title="pendulum.py"')
    flags = blocks(tutorial, "bash")[1].removeprefix("wamprobe-jax run")
    assert blocks(readme, "bash")[0].replace("examples/", "").endswith(flags)
    assert blocks(readme, "text")[0] in blocks(tutorial, "text")[0]


def test_the_citation_names_this_version():
    assert yaml.safe_load(read(ROOT / "CITATION.cff"))["version"] == wp.__version__


@each_page
def test_links_lead_somewhere_and_shown_files_are_the_real_ones(page):
    text = read(page)
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", text):
        assert (page.parent / target).exists(), target
    for name, code in re.findall(r"<!-- (examples/\S+) -->\n```python\n(.*?)```", text, re.DOTALL):
        assert code == (ROOT / name).read_text(), name


def test_shown_commands_use_only_flags_that_exist(generate):
    flags = {
        name: {"--help", "--traceback"}.union(*(own.opts + own.secondary_opts for own in it.params))
        for name, it in generate.reference.each_command()
        if name
    }
    shown = [
        (page.name, command, flag)
        for page in PAGES
        for command, rest in re.findall(
            rf"wamprobe-jax ({'|'.join(flags)}) ([^`\n|&#]*)", read(page).replace("\\\n", "")
        )
        for flag in re.findall(r"(?<!\S)--[\w-]+", rest)
    ]
    assert len(shown) > 100
    assert not [(page, name, flag) for page, name, flag in shown if flag not in flags[name]]


@pytest.mark.integration
def test_the_picture_is_current_and_shows_one_future_for_three_actions(generate):
    example = generate.example()
    effector = next(field for field in example["fields"] if field["name"] == "effector")
    assert len(np.unique(effector["truth"], axis=0)) == len(example["branches"]) == 3
    assert len(np.unique(effector["predicted"], axis=0)) == 1
    drawn, kept = (
        re.split(r"(\d+\.\d+)", text)
        for text in (generate.picture(example), read(generate.PICTURE))
    )
    assert drawn[::2] == kept[::2], "run python docs/generate.py"
    # Places are rounded to a tenth of a pixel, which another processor may do the other way.
    np.testing.assert_allclose(np.array(drawn[1::2], float), np.array(kept[1::2], float), atol=0.11)


@needs_mkdocs
@pytest.mark.integration
def test_the_site_builds_strictly_and_loads_nothing_from_elsewhere(generate, tmp_path):
    built = python("-m", "mkdocs", "build", "--strict", f"--site-dir={tmp_path}", cwd=ROOT)
    assert built.returncode == 0, built.stderr
    for page in tmp_path.glob("**/*.html"):
        assert not re.search(r'<(?!a )\w+ [^>]*(src|href)="(https?:)?//', read(page)), page
        assert not re.search(r"\|-{3}|\| -{3}|```", read(page)), f"{page} has raw Markdown"
    for style in tmp_path.glob("**/*.css"):
        assert not re.search(r"""(url\(|@import )["']?(https?:)?//""", read(style)), style
    api = read(tmp_path / "reference" / "api.html")
    for names in generate.reference.public_names().values():
        assert not [name for name in names if f"<code>{name}</code><a " not in api]


@needs_mkdocs
@pytest.mark.integration
def test_the_strict_build_names_each_kind_of_broken_link(tmp_path):
    (tmp_path / "docs").mkdir()
    shutil.copy(DOCS / "hooks.py", tmp_path / "docs")
    config = {**yaml.safe_load(read(ROOT / "mkdocs.yml")), "nav": ["index.md"]}
    (tmp_path / "mkdocs.yml").write_text(yaml.safe_dump(config))
    for page in ROOT.glob("*.md"):
        (tmp_path / page.name).write_text("# Title\n")
    links = "[a](gone.md) [b](../gone.py) [c](../README.md#no-heading) [d](../mkdocs.yml)"
    (tmp_path / "docs" / "index.md").write_text(links)
    built = python("-m", "mkdocs", "build", cwd=tmp_path)
    assert built.returncode == 1
    assert all(word in built.stderr for word in ("gone.md", "gone.py", "#no-heading"))
    assert "../mkdocs.yml" not in built.stderr


@pytest.mark.integration
def test_the_recipes_for_contributors_work_in_a_copy_of_the_package(tmp_path):
    package = shutil.copytree(ROOT / "wamprobe_jax", tmp_path / "wamprobe_jax")
    kernel, metric, world, adapter = blocks(ROOT / "CONTRIBUTING.md")
    (windy,) = [block for block in blocks(DOCS / "reference" / "toys.md") if "class Windy" in block]
    (package / "metrics" / "worst.py").write_text(kernel)
    (package / "toysim" / "windy.py").write_text(windy)
    (package / "bridges" / "linear.py").write_text(adapter)
    for name, entry in (("metrics/physics.py", metric), ("benchmarks.py", world)):
        before, bracket, after = read(package / "catalog" / name).rpartition("]")
        (package / "catalog" / name).write_text(before + entry + bracket + after)
    (tmp_path / "linear.yaml").write_text(*blocks(ROOT / "CONTRIBUTING.md", "yaml"))
    np.save(tmp_path / "matrix.npy", 0.075 * np.eye(2, 5, dtype=np.float32))

    flags = ["--benchmark=windy", "--model=linear.yaml", "--contexts=8"]
    for command in (
        ["benchmark", "validate", "windy"],
        ["doctor", *flags, "--probe"],
        ["run", *flags, "--model=oracle", "--metrics=ade,worst_error", "--output=out"],
    ):
        done = python("-m", "wamprobe_jax", *command, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    oracle, linear = (
        results(tmp_path / "out", "windy")[n]["metrics"] for n in ("oracle", "linear")
    )
    assert oracle["worst_error"]["mean"] == 0
    # The adapter knows nothing of the wind, so its error grows along each branch.
    assert linear["worst_error"]["mean"] > linear["ade"]["mean"] > 0


@pytest.mark.integration
@pytest.mark.parametrize(
    "page",
    [
        "docs/reference/toys.md",
        "docs/how-to/closed-loop.md",
        "docs/how-to/datasets.md",
        "docs/reference/statistics.md",
        "docs/how-to/runs-by-tasks.md",
        "docs/concepts/statistics.md",
    ],
)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert blocks(ROOT / page)
    with jax.numpy_rank_promotion("allow"):
        for block in blocks(ROOT / page):
            exec(block, {})


@pytest.mark.integration
def test_the_video_example(cli):
    model = f"{ROOT}/examples/video_model.py:Pan"
    flags = ["--benchmark=pointmass", "--contexts=16", "--metrics=cda_robot", "--output=video"]
    assert cli("run", *flags, f"--model={model}")[0] == 0
    assert results("video", "pointmass")["pan"]["metrics"]["cda_robot"]["mean"] > 0.5


@needs_torch
@pytest.mark.integration
def test_the_trained_torch_example_lands_between_the_oracle_and_the_jax_example(cli):
    import torch

    examples = [
        f"{ROOT}/examples/{name}" for name in ("torch_model.py:trained", "jax_model.py:model")
    ]
    flags = ["--benchmark=blockpush", "--contexts=128", "--metrics=ade,cda,cda_objects"]
    threads = torch.get_num_threads()
    torch.set_num_threads(
        1
    )  # On a busy machine, a small network's threads only wait for each other.
    try:
        code, *_ = cli(
            "run", *flags, *(f"--model={m}" for m in ["oracle", *examples]), "--output=out"
        )
    finally:
        torch.set_num_threads(threads)
    assert code == 0
    oracle, mlp, arm = results("out", "blockpush").values()
    assert arm["verdict"]["code"] == "arm_only"
    errors, cosines = (
        [model["metrics"][name]["mean"] for model in (oracle, mlp, arm)]
        for name in ("ade", "cda_objects")
    )
    assert errors[0] < errors[1] < errors[2]
    assert cosines[0] > cosines[1] > cosines[2]
