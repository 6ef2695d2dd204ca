"""Three processes on the loopback interface that only pass messages, and are lost in every way."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

import pytest

pytestmark = pytest.mark.integration
TIMEOUT = 6
HOST = f"""
import os, sys, time
from wamprobe_jax.runtime import cluster, launch

with cluster.together(launch.prepare(os.environ), {TIMEOUT}) as hosts:
    shared = hosts.share({{"from": hosts.index, "text": "é" * 3000}})
    assert shared == {{"from": 0, "text": "é" * 3000}}
    print("met", file=sys.stderr, flush=True)
    if hosts.index == 2:
        time.sleep(float(sys.argv[1]))
    gathered = hosts.gather(["x"] * hosts.index)
print(gathered)
"""


@pytest.fixture
def common():
    """The variables that all hosts have."""
    # gRPC would send even loopback traffic to a proxy.
    common = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        common["JAX_COORDINATOR_ADDRESS"] = f"127.0.0.1:{probe.getsockname()[1]}"
    return common | {"WAMPROBE_HOSTS": "3", "JAX_PLATFORMS": "cpu"}


@pytest.fixture
def start(common):
    """Starts the hosts. The last works for `seconds`, and the others wait for its message."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def started(seconds):
        processes = []
        for host in "012":
            own = common | {"WAMPROBE_HOST": host}
            process = subprocess.Popen([sys.executable, "-c", HOST, str(seconds)], env=own, **pipes)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        for process in processes:
            assert "met\n" in process.stderr
        return processes

    with contextlib.ExitStack() as stack:
        yield started


def test_a_host_that_is_slower_than_the_timeout_is_waited_for(start):
    processes = start(seconds=2 * TIMEOUT)
    printed = [process.communicate(timeout=120)[0] for process in processes]
    assert printed == ["[[], ['x'], ['x', 'x']]\n", "[['x']]\n", "[['x', 'x']]\n"]
    assert [process.returncode for process in processes] == [0, 0, 0]


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("fate", [signal.SIGTERM, signal.SIGSTOP], ids=["ended", "frozen"])
def test_busy_and_waiting_hosts_name_the_lost_one(start, victim, fate):
    survivors = start(seconds=600)
    survivors.pop(victim).send_signal(fate)
    for process in survivors:
        error = process.communicate(timeout=120)[1]
        assert (process.returncode, f"Error: Host {victim} was lost" in error) == (2, True), error


def test_a_host_whose_peers_never_start_exits_with_2(common):
    script = HOST.replace("\nwith", "cluster.MEETING_SECONDS = 2\nwith")
    own = common | {"WAMPROBE_HOST": "0"}
    done = subprocess.run([sys.executable, "-c", script], env=own, capture_output=True, timeout=120)
    assert (done.returncode, b"Error: The hosts could not meet" in done.stderr) == (2, True)
