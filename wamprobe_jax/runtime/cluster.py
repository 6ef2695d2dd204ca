"""Finds the other processes of a Slurm job, a TPU pod or a launch by hand, with `jax.distributed`.

They only meet there, and then disconnect. No array ever crosses hosts, and while they are connected
XLA aborts every process as soon as the first one dies, before it could say what to do.
"""

import importlib.util
import math
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.runtime.hosts import ALONE, Hosts
from wamprobe_jax.storage.run_folder import HOSTS_FOLDER

HOST_TIMEOUT, MEETING_SECONDS = 120, 300
_ADDRESS, _COUNT, _INDEX = "JAX_COORDINATOR_ADDRESS", "WAMPROBE_HOSTS", "WAMPROBE_HOST"
_SLURM = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


def seconds_from(name: str, default: float, *, least: float = 0) -> float:
    """An environment variable that holds a time."""
    try:
        seconds = float(os.environ.get(name) or default)
    except ValueError:
        seconds = math.nan
    if not least <= seconds < math.inf:
        raise InputError(f"{name} must be seconds, at least {least:g}, not {os.environ[name]!r}.")
    return seconds


def _by_hand(environment: Mapping[str, str]) -> dict[str, Any]:
    address, count, index = (environment.get(name, "") for name in (_ADDRESS, _COUNT, _INDEX))
    host, _, port = address.rpartition(":")
    if not (host and all(map(str.isdecimal, (port, count, index))) and int(index) < int(count)):
        raise InputError(
            f"Several hosts need {_ADDRESS} (host 0's name:port), {_COUNT} (how many) and "
            f"{_INDEX} (this one, from 0). They are {address!r}, {count!r} and {index!r}."
        )
    return {
        "coordinator_address": address,
        "num_processes": int(count),
        "process_id": int(index),
        "cluster_detection_method": "deactivate",
        # JAX would listen on every interface, even for processes of one machine.
        "coordinator_bind_address": address if host in _LOOPBACK else None,
    }


def _has_tpu() -> bool:
    """JAX found libtpu, and chips on the PCI bus. That takes no network."""
    if importlib.util.find_spec("libtpu") is None:
        return False
    from jax._src import cloud_tpu_init

    return cloud_tpu_init.running_in_cloud_tpu_vm


def launch(environment: Mapping[str, str]) -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`, or None for a process that works alone.

    Only on a machine with TPUs does JAX get to search, since that asks the cloud's metadata server.

    >>> launch({"WAMPROBE_HOSTS": "1", "SLURM_NTASKS": "8"}) is None
    True
    """
    if environment.get(_COUNT) == "1":
        return None
    if environment.get(_COUNT) or environment.get(_INDEX):
        return _by_hand(environment)
    if all(name in environment for name in _SLURM):
        # A shell inside an allocation is a step of one task, whatever the job's size.
        tasks = environment.get("SLURM_STEP_NUM_TASKS", environment["SLURM_NTASKS"])
        return None if tasks == "1" else {"cluster_detection_method": "slurm"}
    return {} if _has_tpu() else None


def meet(output: Path | None) -> Hosts:
    """Wait for the other hosts, if there are any. Call it before JAX computes anything."""
    arguments = launch(os.environ)
    if arguments is None:
        return ALONE
    # JAX has no public way to read these without starting a backend that spans the hosts.
    from jax._src.distributed import global_state as state

    # It would swallow the SIGTERM with which a scheduler ends a job.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**arguments, initialization_timeout=MEETING_SECONDS)
    except (ValueError, RuntimeError) as error:
        if not arguments and isinstance(error, ValueError):  # TPUs that are part of no pod
            return ALONE
        raise InputError(f"The hosts could not meet: {error}") from error
    index, count = state.process_id, state.num_processes
    assert state.client is not None
    if index == 0:
        state.client.key_value_set("wamprobe/launch", uuid.uuid4().hex)
    name = state.client.blocking_key_value_get("wamprobe/launch", 1000 * MEETING_SECONDS)
    jax.distributed.shutdown()
    state.process_id, state.num_processes = 0, 1
    return Hosts(index, count, (output or Path("runs")) / HOSTS_FOLDER / name)
