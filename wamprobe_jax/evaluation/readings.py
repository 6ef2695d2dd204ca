"""Runs the readouts: the trackers, rewards and feature maps that read a model's futures.

They may be any Python, so they run before `score`, which gets their readings as further outputs,
named as in `tracker/future`.
"""

import dataclasses
import functools

import numpy as np

from wamprobe_jax.catalog.metrics import ERROR_METRICS
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.core.suite import Array, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.needs import EXTRA_CALLS, ModelSetup
from wamprobe_jax.evaluation.predict.outputs import Outputs, has_samples
from wamprobe_jax.evaluation.signals import Scoring, arguments
from wamprobe_jax.evaluation.signals.futures import unit_range
from wamprobe_jax.evaluation.transition_rewards import transition_rewards
from wamprobe_jax.features.readouts import Readout
from wamprobe_jax.placement import array_module, gathered, sliceable

UNMOVED = "unmoved/"
"""Starts the name of an output as the user saved it, where metrics measure it from an origin."""
_COMPARED_AS_FEATURES = tuple(name for name in EXTRA_CALLS if name != "changed")
_FRAMES = ("future", "true_future", "own_future", "executed_frames", *_COMPARED_AS_FEATURES)
_REWARD_FORMS = " A reward takes (state, action, next_state), or whole (futures, initial)."
_READ_FOR = {
    "read_true_states": "tracker/true_future",
    "read_whole_states": "tracker/true_future",
    "still": "features/last_frame",
    "embeddings": "extractor/future",
    "last_embeddings": "extractor/future",
    "true_embeddings": "extractor/true_future",
    "true_last_embeddings": "extractor/true_future",
    "dinov2_embeddings": "dinov2/future",
    "true_dinov2_embeddings": "dinov2/true_future",
}
"""The readings that are made only for a metric that names one of these signals."""


@functools.cache
def _own_tracker(path: str, task: Task) -> Readout:
    return Readout(import_object(path)(task), path)


def readout_of(setup: ModelSetup, kind: str) -> Readout | None:
    """The readout of this kind that applies to the model's futures, if any."""
    given = getattr(setup.readouts, kind)
    if kind == "tracker" and setup.states_from == "tracker":
        return given or _own_tracker(setup.info.tracker, setup.task)
    if kind == "reward":
        return given if setup.scores_from == "reward" else None
    return given if kind != "tracker" and setup.future == "pixels" else None


@functools.lru_cache
def _wanted(scoring: Scoring) -> list[str]:
    """The names of the readings that this scoring uses."""
    named = {name for metric in scoring.metrics for name in arguments(metric.inputs).values()}
    needs = {need for metric in scoring.metrics for need in metric.needs.split()}
    # A planner has no metrics, and asks only for scores.
    ranks = "scores" in needs or scoring.with_branches or not scoring.metrics
    ranked_by, wanted = scoring.scores_from if ranks else None, set()
    # A report draws the tracked paths of the contexts that an error metric picks.
    is_pictured = any(metric.name in ERROR_METRICS for metric in scoring.metrics)
    if "states" in needs or ranked_by == "states" or is_pictured:
        wanted |= {"tracker/future", "tracker/own_future"}
    if ranked_by == "reward":
        wanted.add("reward/future")
    if needs & {"future", "own_future"} or ranked_by == "goal":
        wanted |= {f"features/{name}" for name in _FRAMES}
    wanted |= {_READ_FOR[name] for name in named & _READ_FOR.keys()}
    if "changed_states" in named:
        wanted |= {"tracker/changed", "tracker/true_changed", "tracker/true_future"}
    if scoring.is_judged:
        wanted |= {"tracker/future", "tracker/true_future"}
    if "true_scores" in named:
        wanted.add(f"{'tracker' if scoring.scores_from == 'states' else 'reward'}/true_future")
    return sorted(wanted)


def _read(setup: ModelSetup, kind: str, suite: Suite, futures: Array) -> Array:
    """Apply one readout to [N, K, F, ...] futures."""
    readout = readout_of(setup, kind)
    assert readout is not None
    futures = gathered(unit_range(futures) if setup.future == "pixels" else futures)
    if kind in ("tracker", "reward"):
        shape = futures.shape[:3]
        if kind == "tracker":
            shape = (*shape, suite.task.layout.size)
        hint = _REWARD_FORMS if kind == "reward" else ""
        read = readout(futures, gathered(suite.initial), shape=shape, hint=hint)
        return sliceable(read).astype(np.float32)
    flat = futures.reshape(-1, *futures.shape[-3:])
    return sliceable(readout(flat, shape=(len(flat), None))).reshape(*futures.shape[:-3], -1)


def readings(setup: ModelSetup, scoring: Scoring, suite: Suite, outputs: Outputs) -> Outputs:
    """What the readouts make of these outputs. Each is given one sample at a time."""
    read_outputs: Outputs = {}
    outputs = outputs | {k.removeprefix(UNMOVED): x for k, x in outputs.items() if UNMOVED in k}
    suite = dataclasses.replace(suite, initial=outputs.get("initial", suite.initial))
    for name in _wanted(scoring):
        kind, source = name.split("/")
        if source not in outputs or (readout := readout_of(setup, kind)) is None:
            continue
        if kind == "reward" and readout.reads_transitions:
            read_outputs |= transition_rewards(readout, suite, outputs[source])
            continue
        read, array = functools.partial(_read, setup, kind, suite), outputs[source]
        if has_samples(source):
            samples = [read(array[:, sample]) for sample in range(array.shape[1])]
            read_outputs[name] = array_module().stack(samples, 1)
        else:
            read_outputs[name] = read(array)
    return read_outputs
