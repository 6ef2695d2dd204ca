"""Reads from the environment how this process was started: alone, by Slurm, in a pod or by hand."""

import math
import os
from collections.abc import Mapping, MutableMapping
from typing import Any

from wamprobe_jax import private_jax
from wamprobe_jax.core.errors import InputError

HOST_TIMEOUT = 120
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
    """The arguments for hosts that the user has numbered in the environment."""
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


def _take_cards(environment: MutableMapping[str, str]) -> list[int]:
    """Hide all but this Slurm task's cards from every library, and give their new numbers.

    With `--gres` a task sees all of the node's cards, and with `--gpus-per-task=1` only its own.
    """
    visible, requested = (
        environment.get(n) for n in ("CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS")
    )
    cards = (requested or environment["SLURM_LOCALID"]).split(",")
    try:
        numbers = [int(card) for card in cards]
        if visible is not None:
            seen = visible.split(",")
            cards = [seen[number if requested else number % len(seen)] for number in numbers]
    except (ValueError, IndexError):
        raise InputError(
            f"JAX_LOCAL_DEVICE_IDS must count from 0 within CUDA_VISIBLE_DEVICES. They are "
            f"{requested!r} and {visible!r}."
        ) from None
    environment["CUDA_VISIBLE_DEVICES"] = ",".join(cards)
    return list(range(len(cards)))


def prepare(environment: MutableMapping[str, str]) -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`, or None for a process that works alone.

    Call it before JAX or PyTorch opens a GPU: under Slurm it narrows `CUDA_VISIBLE_DEVICES`. Only
    on a machine with TPUs does JAX get to search, since that asks the cloud's metadata server.

    >>> prepare({"WAMPROBE_HOSTS": "1", "SLURM_NTASKS": "8"}) is None
    True
    """
    if environment.get(_COUNT) == "1":
        return None
    if environment.get(_COUNT) or environment.get(_INDEX):
        return _by_hand(environment)
    if all(name in environment for name in _SLURM):
        # A shell inside an allocation is a step of one task, whatever the job's size.
        if environment.get("SLURM_STEP_NUM_TASKS", environment["SLURM_NTASKS"]) == "1":
            return None
        return {"cluster_detection_method": "slurm", "local_device_ids": _take_cards(environment)}
    return {} if private_jax.has_tpu() else None
