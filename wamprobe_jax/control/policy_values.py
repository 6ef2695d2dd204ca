"""Each policy's returns and successes, in the simulator and inside each world model."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.control.baseline_steppers import BaselineStepper
from wamprobe_jax.control.memory import is_pure
from wamprobe_jax.control.model_steppers import ModelStepper, TracedModelStepper, refuse_unable
from wamprobe_jax.control.policies import Form, Policies, ladder, users_policies
from wamprobe_jax.control.policy_episodes import PolicyPlayer, Simulated, Stepper, Values
from wamprobe_jax.control.policy_records import ValueRecords
from wamprobe_jax.control.scorers import has_episodes
from wamprobe_jax.control.starts import episode_starts
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.suite import repeats
from wamprobe_jax.evaluation.jobs import plan_job
from wamprobe_jax.evaluation.loading import LoadedModel
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.features.readouts import Readouts
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.simulation.generated import GeneratedBenchmark

_MOST_ROWS, _BATCH_BYTES = 4096, 2**28


class PolicySetup(NamedTuple):
    """The policies and the steppers of one task. `steppers` has the simulator under None."""

    form: Form
    policies: Policies
    steppers: Mapping[str | None, Stepper]
    keys: Mapping[str | None, str | None]
    """What identifies each stepper, if anything does."""


def _is_oracle(loaded: LoadedModel) -> bool:
    return loaded.config.source == "oracle"


def _stepper(loaded: LoadedModel, setup: ModelSetup, form: Form, seed: int) -> Stepper:
    refuse_unable(setup, form)
    declared = setup.capabilities
    info = dataclasses.replace(setup.info, history=declared.history or form.simulator.history)
    setup = dataclasses.replace(setup, info=info, samples=1)
    if declared.privileged:
        return BaselineStepper(loaded, setup, seed, form.simulator)
    can_trace = is_pure(loaded) and not setup.readouts.reward
    can_trace = can_trace and (declared.inputs, declared.future) == (("state",), "states")
    return (TracedModelStepper if can_trace else ModelStepper)(loaded, setup, seed)


def policy_setups(
    config: RunConfig,
    benchmark: GeneratedBenchmark,
    models: Sequence[LoadedModel],
    readouts: Readouts,
    policies: Mapping[str, Any],
    camera: str | None,
) -> dict[str, PolicySetup]:
    """Each task's policies and steppers.

    With no `policies` they are the ladder. The oracle is the simulator, run again.
    """
    if camera is not None and not policies:
        raise InputError("The default policies take states. With --camera, give your own.")
    others = [loaded for loaded in models if not _is_oracle(loaded)]
    # A model is asked for one step. One that skips steps must get as far as being told so.
    horizon = max(loaded.capabilities.actions_per_frame for loaded in models)
    planned = dataclasses.replace(benchmark, horizon=horizon)
    evaluated_models = (
        plan_job(config, planned, others, readouts).evaluated_models if others else ()
    )
    plans, by_task = {evaluated.name: evaluated.plan for evaluated in evaluated_models}, {}
    world = benchmark.info.identity if repeats(benchmark.info.recipe) else None
    keys: dict[str | None, str | None] = {
        evaluated.name: evaluated.key for evaluated in evaluated_models
    }
    for simulator in benchmark.simulators:
        form, task = Form(simulator, camera), simulator.task.name
        players = users_policies(policies, form) if policies else ladder(simulator)
        true = Simulated(simulator, {name: simulator.cameras[name] for name in form.cameras})
        steppers: dict[str | None, Stepper] = {None: true}
        for loaded in models:
            name = loaded.capabilities.name
            if _is_oracle(loaded):
                steppers[name] = true
            else:
                steppers[name] = _stepper(loaded, plans[name].setups[task], form, config.seed)
        by_task[task] = PolicySetup(
            form, players, steppers, {name: keys.get(name, world) for name in steppers}
        )
    return by_task


def _batch_size(task_setup: PolicySetup, episodes: int, steps: int) -> int:
    """The size of equal batches of episodes that fit in memory. All then share a program."""
    task, steppers = task_setup.form.simulator.task, task_setup.steppers.values()
    each = 4 * steps * (5 + (task.layout.size if task.success else 0))
    if any(isinstance(stepper, BaselineStepper) for stepper in steppers):
        each += 64 * steps * task.layout.size
    for stepper in steppers:
        pixels = sum(3 * height * width for height, width in stepper.cameras.values())
        each = max(each, 16 * (stepper.history + 3) * (pixels + task.layout.size))
    most = max(1, min(_MOST_ROWS, _BATCH_BYTES // each) // len(task_setup.policies.names))
    return math.ceil(episodes / math.ceil(episodes / most))


@dataclasses.dataclass
class _Rounds:
    """Plays episodes of one task and split. Steppers that play the same ones share their starts."""

    task_setup: PolicySetup
    players: Mapping[Stepper, PolicyPlayer]
    starts: Callable[[np.ndarray], Any]
    size: int
    _last: tuple[list[int], Any] = dataclasses.field(default_factory=lambda: ([], None))

    def play(self, name: str | None, episodes: Sequence[int]) -> Values:
        """Play these episodes with the stepper of this name.

        A range is a batch, padded to the size of the others. So is all that is compiled.
        """
        player = self.players[self.task_setup.steppers[name]]
        size = self.size if isinstance(episodes, range) or player.is_compiled else len(episodes)
        numbers = np.pad(np.array(episodes), (0, size - len(episodes)), "edge").tolist()
        if numbers != self._last[0]:
            self._last = numbers, self.starts(np.tile(numbers, len(self.task_setup.policies.names)))
        played = player.play(*self._last[1])
        return Values._make(None if array is None else array[: len(episodes)] for array in played)


@dataclasses.dataclass
class PolicyValues:
    """[N, P] values by stepper, where None is the simulator, and which steppers were compiled."""

    values: dict[str | None, Values]
    compiled: list[str | None]


def policy_values(
    benchmark: GeneratedBenchmark,
    by_task: Mapping[str, PolicySetup],
    *,
    steps: int,
    seed: int,
    compiled: bool,
    progress: Callable[[str, int, int], None],
    folder: Path | None = None,
) -> PolicyValues:
    """Play the benchmark's contexts as episodes, under every policy and with every stepper.

    With a `folder`, each batch is kept there, and those of an earlier attempt are reused.
    """
    pieces: dict[str | None, list[Values]] = {}
    done, were_compiled = 0, {}
    for simulator, split, episodes in benchmark.groups():
        task_setup = by_task[simulator.task.name]
        limit = getattr(simulator, "episode_steps", steps) if has_episodes(simulator) else steps
        if steps > limit:
            raise InputError(f"Episodes of {benchmark.name} stop after {limit:,} steps.")
        shared = (task_setup.policies, task_setup.form.cameras, steps, seed, compiled)
        players = {
            stepper: PolicyPlayer(simulator, stepper, *shared)
            for stepper in task_setup.steppers.values()
        }
        size = _batch_size(task_setup, episodes, steps)
        batches = [range(first, min(first + size, episodes)) for first in range(0, episodes, size)]
        starts = functools.partial(episode_starts, simulator, split, seed=benchmark.seed)
        play = _Rounds(task_setup, players, starts, size).play
        group = digest([simulator.task.name, split, task_setup.policies.names, steps, seed])
        records = ValueRecords(folder, group, task_setup.keys)
        stored = records.checked(batches, play)
        for batch in batches:
            for name, stepper in task_setup.steppers.items():
                kept = stored.get((name, batch))
                if kept is None:
                    kept = play(name, batch)
                    records.write(name, batch, kept)
                pieces.setdefault(name, []).append(kept)
                were_compiled[name], done = players[stepper].is_compiled, done + len(kept.returns)
                progress(name or "simulator", done, benchmark.contexts * len(task_setup.steppers))
    values = {name: _joined(batch_values) for name, batch_values in pieces.items()}
    return PolicyValues(
        values, [name for name, is_compiled in were_compiled.items() if is_compiled]
    )


def _joined(pieces: Sequence[Values]) -> Values:
    columns = zip(*pieces, strict=True)
    return Values._make(
        None if any(x is None for x in column) else np.concatenate(column) for column in columns
    )
