"""The docs' code runs, their links hold, and what is generated is current."""

import importlib.util
import json
import re
import runpy
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


def results(folder, benchmark):
    return json.loads(Path(folder, "summary.json").read_text())["results"][benchmark]


def test_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run python docs/generate.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_shown_files_are_the_real_ones(page):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", text):
        assert (page.parent / target).exists(), target
    for name, code in re.findall(r"<!-- (examples/\S+) -->\n```python\n(.*?)```", text, re.DOTALL):
        assert code == (ROOT / name).read_text(), name


@pytest.mark.integration
@pytest.mark.parametrize(
    "page", ["README.md", "docs/closed-loop.md", "docs/metrics.md", "docs/saved-predictions.md"]
)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert blocks
    with jax.numpy_rank_promotion("allow"):
        for block in blocks:
            exec(block, {})


@pytest.mark.integration
def test_the_jax_and_video_examples(cli):
    model = f"{ROOT}/examples/jax_model.py:model"
    flags = ["--benchmark=blockpush", "--contexts=256", f"--model={model}", "--output=jax"]
    assert cli("run", *flags)[0] == 0
    assert results("jax", "blockpush")["arm-model"]["verdict"]["code"] == "arm_only"
    model = f"{ROOT}/examples/video_model.py:Pan"
    flags = ["--benchmark=pointmass", "--contexts=16", f"--model={model}", "--output=video"]
    assert cli("run", *flags)[0] == 0
    assert results("video", "pointmass")["pan"]["metrics"]["cda_robot"]["mean"] > 0.5


@needs_torch
@pytest.mark.integration
def test_the_trained_torch_example_lands_between_the_oracle_and_copy_last(cli):
    models = ["oracle", f"{ROOT}/examples/torch_model.py:trained", "copy-last"]
    flags = ["--benchmark=blockpush", "--contexts=256", *(f"--model={model}" for model in models)]
    assert cli("run", *flags, "--output=out")[0] == 0
    found = [model["metrics"] for model in results("out", "blockpush").values()]
    for name in ("ade", "top1_regret"):
        assert found[0][name]["mean"] < found[1][name]["mean"] < found[2][name]["mean"]
    for name in ("cda", "cda_objects", "spearman"):
        assert found[0][name]["mean"] > found[1][name]["mean"] > found[2][name]["mean"]
