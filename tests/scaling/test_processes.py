"""Two real processes that meet through `jax.distributed` on the loopback interface."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import pytest

import wamprobe_jax as wp
from wamprobe_jax.runtime.result import Result

pytestmark = pytest.mark.integration
TIMEOUT = 5
MODEL = """
import os, pathlib, time
import wamprobe_jax as wp

class Slow(wp.Model):
    "Logs the contexts that it is asked about, and hangs on the one that HANG names."
    provenance = wp.Provenance(checkpoint_hash=os.environ.get("CHECKPOINT", "1"))
    capabilities = wp.Capabilities("slow", provenance=provenance)

    def predict_future(self, request):
        names = [name.split("/")[0] for name in request.context_ids]
        if os.environ.get("HANG") in names:
            pathlib.Path(f"hangs-{os.getpid()}").touch()
            time.sleep(600)
        with open(f"seen-{os.getpid()}", "a") as log:
            print(*names, file=log)
        start = request.observation.states[:, -1, None, None, None]
        future = start + 0 * request.actions[:, None, ..., :1]
        future[..., :2] += 0.02 * request.actions.cumsum(2)[:, None]
        return wp.Predictions(request.context_ids, request.branch_ids, future)

model = Slow()
"""
# Four splits make four chunks of 8 contexts, so each host saves a shard before its second.
SPLITS = ["test", "ood_action_scale", "ood_object", "ood_layout"]
RUN = ["run", "--benchmark", "pointmass", "--model", "slow.py:model", "--contexts", "32"]
RUN += ["--metrics", "ade,ads", "--no-save-predictions", *(f"--split={s}" for s in SPLITS)]
PLANNER = {"episodes": 6, "steps": 4, "candidates": 8, "horizon": 3, "iterations": 1}
MPC = ["mpc", "--env", "pointmass", "--model", "slow.py:model", "--references", "random"]
MPC += [f"--{name}={value}" for name, value in PLANNER.items()]


def by_hand(host, port):
    address = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{port}"}
    return address | {"WAMPROBE_HOSTS": "2", "WAMPROBE_HOST": str(host)}


def as_slurm(host, port):
    return {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": "2",
        "SLURM_PROCID": str(host),
        "SLURM_LOCALID": str(host),
        "JAX_COORDINATOR_PORT": str(port),
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
    }


@pytest.fixture
def launch(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    # gRPC would send even loopback traffic to a proxy.
    common = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    common |= {"WAMPROBE_HOST_TIMEOUT": str(TIMEOUT), "WAMPROBE_SHARD_SECONDS": "0"}
    command = [sys.executable, "-c", "from wamprobe_jax.cli.main import main; main()"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def start(arguments, settings, hangs=("", "")):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        processes = []
        for host, hang in enumerate(hangs):
            own = common | settings(host, port) | {"HANG": hang, "JAX_PLATFORMS": "cpu"}
            process = subprocess.Popen([*command, *arguments, "--output=out"], env=own, **pipes)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        return processes

    with contextlib.ExitStack() as stack:
        yield start


def wait_for(is_true, processes):
    deadline = time.monotonic() + 300
    while not is_true():
        for process in processes:
            assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.1)


def seen(folder, pid):
    return set((folder / f"seen-{pid}").read_text().split())


def kill_one(folder, processes, victim):
    """The other must end by itself, though its model's call never returns."""
    wait_for(lambda: len(list(folder.glob("hangs-*"))) == 2, processes)
    processes[victim].kill()
    survivor = processes[1 - victim]
    error = survivor.communicate(timeout=TIMEOUT + 30)[1]
    assert survivor.returncode == 2
    assert f"Error: Host {victim} was lost" in error


def finish(processes):
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    assert "slow" in outputs[0][0]
    assert "Gloo" not in outputs[0][0]
    assert not any(printed for printed, _ in outputs[1:])


def test_a_run_loses_a_host_and_resumes_on_two_under_slurm(launch, tmp_path, same_results):
    hangs = ("pointmass-ood_action_scale-0", "pointmass-ood_layout-0")
    kill_one(tmp_path, launch(RUN, by_hand, hangs), victim=1)
    assert not (tmp_path / "out" / "summary.json").exists()

    finish(processes := launch(RUN, as_slurm))
    for process, split, rechecked in zip(processes, SPLITS[1::2], (8, 0), strict=True):
        own = {f"pointmass-{split}-{n}" for n in range(8)}
        assert own <= seen(tmp_path, process.pid)
        assert len(seen(tmp_path, process.pid) - own) == rechecked
    result = Result.load(tmp_path / "out")
    assert (result.metadata["hosts"], result.metadata["resumed_contexts"]) == (2, 16)
    assert (tmp_path / "out" / "report.html").exists()
    options = {"contexts": 32, "metrics": "ade,ads", "split": SPLITS}
    same_results(result, wp.evaluate("slow.py:model", "pointmass", **options))


def test_planning_loses_its_leader_and_resumes_on_one_host(launch, tmp_path, same_results):
    arguments = [*MPC, "--batch-size=2"]
    hangs = ("pointmass-test-4", "pointmass-test-2")
    kill_one(tmp_path, launch(arguments, by_hand, hangs), victim=0)

    finish(processes := launch(arguments, lambda *_: {"WAMPROBE_HOSTS": "1"}, [""]))
    # Of the two stored episodes, the first is played again as a check.
    assert seen(tmp_path, processes[0].pid) == {f"pointmass-test-{n}" for n in (0, 2, 3, 4, 5)}
    alone = wp.mpc("slow.py:model", "pointmass", references="random", **PLANNER)
    same_results(Result.load(tmp_path / "out"), alone)

    finish(processes := launch([*MPC, "--overwrite"], by_hand))
    for process, numbers in zip(processes, (range(3), range(3, 6)), strict=True):
        assert seen(tmp_path, process.pid) == {f"pointmass-test-{n}" for n in numbers}
    same_results(Result.load(tmp_path / "out"), alone)


def errors_of(processes):
    errors = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [2, 2], errors
    return [error.splitlines()[-1] for error in errors]


def test_a_follower_repeats_the_leaders_error(launch, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.txt").touch()
    leader, follower = errors_of(launch(RUN, by_hand))
    assert "out holds other files" in leader
    assert follower == leader.replace("Error:", "Error: Host 0 stopped:")


def test_a_host_with_another_model_is_refused_and_the_leader_hears_why(launch):
    def settings(host, port):
        return by_hand(host, port) | {"CHECKPOINT": str(host)}

    leader, follower = errors_of(launch(RUN, settings))
    assert follower.startswith("Error: Host 1 has other settings, models or data than host 0.")
    assert leader == follower.replace("Error:", "Error: Host 1 stopped:")


def test_hosts_with_different_devices_agree_and_only_one_writes_the_compile_cache(launch, tmp_path):
    def settings(host, port):
        own = {
            "JAX_COMPILATION_CACHE_DIR": f"compiled-{host}",
            "JAX_NUM_CPU_DEVICES": f"{host + 1}",
        }
        return by_hand(host, port) | own

    finish(launch([*RUN, "--contexts=4"], settings))
    assert [any(tmp_path.glob(f"compiled-{host}/*-cache")) for host in (0, 1)] == [True, False]
