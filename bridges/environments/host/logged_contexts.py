"""Brings an environment to steps of a log, and checks what it shows there against the log."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from wamprobe_jax.bridges.environments.host.crew import Crew
from wamprobe_jax.bridges.environments.host.frames import camera_frames
from wamprobe_jax.bridges.environments.host.messages import Context, Trace
from wamprobe_jax.bridges.environments.host.stored import Log, Seen
from wamprobe_jax.core.errors import InputError


def _seen(crew: Crew, past: Trace, spreads: np.ndarray) -> Seen:
    """A context's history, split into the observation's parts and cameras."""
    ends = list(itertools.accumulate(crew.parts.values()))
    spreads = np.where(spreads > 1e-6, spreads, 1)
    return Seen(
        dict(zip(crew.parts, np.split(past.rows, ends, axis=1), strict=False)),
        dict(zip(crew.parts, np.split(spreads, ends), strict=False)),
        {name: camera_frames(past.frames, crew.cameras, name) for name in crew.observed_cameras},
    )


def _unreachable(name: str, episode: int, step: int, context: Context, gap: float) -> InputError:
    if "refusal" in context:
        return InputError(context["refusal"])
    outcome = f"is off by {gap:.3g} of a spread" if "past" in context else "has ended"
    return InputError(
        f"Restored to step {step} of logged episode {episode}, {name} {outcome}. Check that the "
        "log is from this version, with the same wrappers. Give set_state if its own is not "
        "exact, or raise log_tolerance."
    )


def logged_contexts(
    crew: Crew,
    log: Log,
    steps: Sequence[tuple[int, int]],
    seeds: Sequence[int],
    numbers: Sequence[int],
    *,
    history: int,
    horizon: int,
    spreads: np.ndarray,
    tolerance: float,
) -> list[Context]:
    """The context at each (episode, step), by the first way that shows the logged observations.

    `numbers` pick the workers. `tolerance` is in units of the [D] `spreads` of the state.
    """
    ways = [log.ways_to(*place, history, seed) for place, seed in zip(steps, seeds, strict=True)]
    reached: dict[int, Context] = {}
    while rows := [row for row in range(len(steps)) if row not in reached]:
        calls = [(numbers[row], (ways[row].pop(0),)) for row in rows]
        contexts = crew.map(
            "context_at",
            calls,
            history=history,
            horizon=horizon,
            by_policy=False,
            forget=not reached,
        )
        for row, context in zip(rows, contexts, strict=True):
            (episode, step), gap = steps[row], math.inf
            if "past" in context:
                shown = slice(step + 1 - history, step + 1)
                gap = log.gap(episode, shown, _seen(crew, Trace(*context["past"]), spreads))
            if gap <= tolerance:
                actions = log.actions(episode)
                context["ahead"] = actions[(step + np.arange(horizon)) % len(actions)]
                reached[row] = context
            elif not ways[row]:
                raise _unreachable(crew.name, episode, step, context, gap)
    return [reached[row] for row in range(len(steps))]
