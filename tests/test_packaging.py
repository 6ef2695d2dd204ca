"""A wheel and a git URL each install whole, and run outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.integration


def pip(*arguments):
    command = [sys.executable, "-m", "pip", *map(str, arguments), "--no-deps", "--quiet"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_runs_beside_a_users_own_metrics_module(tmp_path, way):
    source = f"git+{ROOT.as_uri()}"
    if way == "wheel":
        assert pip("wheel", ROOT, "--wheel-dir", tmp_path).returncode == 0
        (source,) = tmp_path.glob("*.whl")
    site, work = tmp_path / "site", tmp_path / "work"
    assert pip("install", source, "--target", site).returncode == 0
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {
        "bin",
        "wamprobe_jax",
    }
    assert (site / "wamprobe_jax/configs/planners/cem.yaml").is_file()
    work.mkdir()
    (work / "metrics.py").write_text("raise RuntimeError('the metrics.py of a user')")
    flags = [
        "--benchmark=pointmass",
        "--benchmark=libero-cf-mini",
        "--max-contexts=32",
        "--metrics=ade,cda",
    ]
    script = f"import wamprobe_jax.cli.main as m; assert {str(site)!r} in m.__file__; m.main()"
    environment = {**os.environ, "PYTHONPATH": str(site)}
    subprocess.run(
        [sys.executable, "-c", script, "run", *flags], cwd=work, env=environment, check=True
    )
    assert "ignores the action" in next(work.glob("runs/*/report.html")).read_text(encoding="utf-8")


def test_a_checkout_that_lost_its_links_fails_and_says_why(tmp_path):
    subprocess.run(
        ["git", "clone", "--quiet", "-c", "core.symlinks=false", ROOT, tmp_path / "flat"],
        check=True,
    )
    built = pip("wheel", tmp_path / "flat", "--wheel-dir", tmp_path)
    assert built.returncode != 0
    assert "core.symlinks=true" in built.stderr
