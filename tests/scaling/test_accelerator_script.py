import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks_perf" / "accelerator.py"


@pytest.mark.integration
def test_the_small_mode_checks_every_part(tmp_path):
    output = tmp_path / "figures.json"
    subprocess.run([sys.executable, SCRIPT, "--small", "--output", output], check=True)
    parts = json.loads(output.read_text())["parts"]
    assert list(parts) == ["agreement", "dlpack", "toy", "mjx", "resampling"]
    assert all(part.get("passed") or "not installed" in part["skipped"] for part in parts.values())
    assert parts["toy"]["branch_steps_per_second"] > 0
    assert parts["toy"]["meets_aim"] is None
