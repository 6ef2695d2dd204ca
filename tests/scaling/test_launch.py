"""How a process finds its place and its cards. No test here lets JAX connect to anything."""

from unittest.mock import Mock

import jax
import pytest

import wamprobe_jax as wp
from wamprobe_jax import private_jax
from wamprobe_jax.runtime import cluster, hardware, launch

SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_NODELIST": "127.0.0.1",
    "SLURM_NTASKS": "2",
    "SLURM_PROCID": "1",
    "SLURM_LOCALID": "0",
}
BY_HAND = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:9", "WAMPROBE_HOSTS": "2", "WAMPROBE_HOST": "1"}


@pytest.fixture(autouse=True)
def initialize(monkeypatch):
    """Stands in for JAX's meeting, whose search for a cluster would use the network."""
    monkeypatch.setattr(jax.distributed, "initialize", stand_in := Mock(side_effect=ValueError))
    monkeypatch.setattr(private_jax, "has_tpu", lambda: False)
    return stand_in


def test_jax_is_never_left_to_search_on_a_machine_with_no_tpu():
    for environment in (
        {},
        {"TPU_WORKER_HOSTNAMES": "a,b", "KUBERNETES_SERVICE_HOST": "c"},
        {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2"},
        {**SLURM, "SLURM_STEP_NUM_TASKS": "1"},
        {**SLURM, "WAMPROBE_HOSTS": "1"},
    ):
        assert launch.prepare(environment) is None
    assert launch.prepare({**SLURM})["cluster_detection_method"] == "slurm"
    by_hand = launch.prepare({**SLURM, **BY_HAND})
    assert by_hand["cluster_detection_method"] == "deactivate"
    assert by_hand["coordinator_bind_address"] == "127.0.0.1:9"


@pytest.mark.parametrize(
    "wrong",
    [
        {"WAMPROBE_HOST": "2"},
        {"WAMPROBE_HOSTS": "two"},
        {"JAX_COORDINATOR_ADDRESS": "127.0.0.1"},
        {"WAMPROBE_HOST_TIMEOUT": "nan"},
    ],
)
def test_bad_host_settings_are_named(wrong, cli, monkeypatch, initialize):
    for name, value in (BY_HAND | wrong).items():
        monkeypatch.setenv(name, value)
    code, _, error = cli("run")
    assert (code, next(iter(wrong)) in error) == (2, True)
    initialize.assert_not_called()


def test_tpus_that_are_part_of_no_pod_work_alone(monkeypatch, initialize):
    monkeypatch.setattr(private_jax, "has_tpu", lambda: True)
    monkeypatch.setattr(jax.config, "update", Mock())
    with cluster.together(launch.prepare({}), 2.5) as hosts:
        assert hosts.count == 1
    initialize.assert_called_once_with(initialization_timeout=300, heartbeat_timeout_seconds=3)


@pytest.mark.parametrize(
    ("given", "cards", "numbers"),
    [
        pytest.param({"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, "6", [0], id="gres"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "0"}, "0", [0], id="gpus-per-task"),
        pytest.param({"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}, "GPU-a", [0], id="shared"),
        pytest.param({"CUDA_VISIBLE_DEVICES": ""}, "", [0], id="hidden"),
        pytest.param({}, "2", [0], id="unmanaged"),
        ({"CUDA_VISIBLE_DEVICES": "4,5,6,7", "JAX_LOCAL_DEVICE_IDS": "1,3"}, "5,7", [0, 1]),
    ],
)
def test_the_third_slurm_task_of_a_node_sees_only_its_own_cards(given, cards, numbers):
    environment = {**SLURM, "SLURM_LOCALID": "2", **given}
    assert launch.prepare(environment)["local_device_ids"] == numbers
    assert environment["CUDA_VISIBLE_DEVICES"] == cards


@pytest.mark.parametrize("asked", ["1", "first"])
def test_a_card_that_the_task_cannot_see_is_refused(asked):
    with pytest.raises(wp.InputError, match="JAX_LOCAL_DEVICE_IDS must count from 0"):
        launch.prepare({**SLURM, "CUDA_VISIBLE_DEVICES": "3", "JAX_LOCAL_DEVICE_IDS": asked})


@pytest.mark.skipif(hardware.devices()[0].platform != "cpu", reason="JAX is on an accelerator")
def test_doctor_shows_the_devices_and_warns_of_an_idle_gpu(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "ROOT", tmp_path)
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    command = ("doctor", "--benchmark", "pointmass", "--model", "oracle")
    _, shown, warned = cli(*command)
    assert ("device 0: cpu" in shown, warned) == (True, "")
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev" / "nvidia0").touch()
    assert "NVIDIA GPU, but JAX is on the CPU. In the wamprobe-jax checkout" in cli(*command)[2]
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert "JAX_PLATFORMS='cpu' hides it" in cli(*command)[2]


@pytest.mark.skipif(hardware.devices()[0].platform != "cpu", reason="JAX is on an accelerator")
@pytest.mark.parametrize(
    ("module", "version", "is_old"),
    [
        ("x86_64 Kernel Module", "550.54.15", True),
        ("Open Kernel Module for x86_64", "575.57.08", True),
        ("Open Kernel Module for aarch64", "580.65.06", False),
    ],
)
def test_doctor_names_an_old_driver(module, version, is_old, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "ROOT", tmp_path)
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    described = f"NVRM version: NVIDIA UNIX {module}  {version}  Release Build\nGCC version: 12.3.0"
    for name in ("dev/nvidia0", "proc/driver/nvidia/version"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(described)
    cause = f"The NVIDIA driver is {version}, and the cuda extra needs 580 or later."
    warned = cli("doctor", "--benchmark", "pointmass", "--model", "oracle")[2]
    assert (cause in warned, "pip install" in warned) == (is_old, not is_old)

    monkeypatch.setattr(jax, "local_devices", Mock(side_effect=RuntimeError("No backend 'cuda'")))
    code, _, error = cli("doctor")
    assert (code, error.startswith("Error: JAX cannot start.")) == (2, True)
    assert (cause if is_old else "No backend 'cuda'") in error
