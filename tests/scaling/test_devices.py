import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = Path(__file__).with_name("on_four_devices.py")


@pytest.mark.integration
def test_four_virtual_devices_share_the_work_and_agree_with_one(tmp_path):
    """JAX fixes its devices when it starts, so the checks run in another process."""
    shared = runpy.run_path(str(CHECKS))
    shared["evaluate"](output=tmp_path / "run")
    shared["plan"](output=tmp_path / "mpc")
    settings = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "4",
        "ONE_DEVICE_RESULTS": str(tmp_path),
    }
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", CHECKS]
    done = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, timeout=900, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
