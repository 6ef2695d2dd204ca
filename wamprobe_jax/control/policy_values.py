"""Each policy's returns and successes, in the simulator and inside each world model."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.control.baseline_stages import BaselineStage
from wamprobe_jax.control.memory import is_pure
from wamprobe_jax.control.model_stages import ModelStage, TracedModelStage, refuse_unable
from wamprobe_jax.control.policies import Form, Policies, ladder, users_policies
from wamprobe_jax.control.policy_episodes import PolicyPlayer, Simulated, Stage, Values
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


class Lineup(NamedTuple):
    """The policies and the stages of one task. `stages` has the simulator under None."""

    form: Form
    policies: Policies
    stages: Mapping[str | None, Stage]
    keys: Mapping[str | None, str | None]
    """What identifies each stage, if anything does."""


def _is_oracle(loaded: LoadedModel) -> bool:
    return loaded.config.source == "oracle"


def _stage(loaded: LoadedModel, setup: ModelSetup, form: Form, seed: int) -> Stage:
    refuse_unable(setup, form)
    declared = setup.capabilities
    info = dataclasses.replace(setup.info, history=declared.history or form.simulator.history)
    setup = dataclasses.replace(setup, info=info, samples=1)
    if declared.privileged:
        return BaselineStage(loaded, setup, seed, form.simulator)
    can_trace = is_pure(loaded) and not setup.readouts.reward
    can_trace = can_trace and (declared.inputs, declared.future) == (("state",), "states")
    return (TracedModelStage if can_trace else ModelStage)(loaded, setup, seed)


def lineups(
    config: RunConfig,
    benchmark: GeneratedBenchmark,
    models: Sequence[LoadedModel],
    readouts: Readouts,
    policies: Mapping[str, Any],
    camera: str | None,
) -> dict[str, Lineup]:
    """By task. With no `policies` they are the ladder. The oracle is the simulator, run again."""
    if camera is not None and not policies:
        raise InputError("The default policies take states. With --camera, give your own.")
    others = [own for own in models if not _is_oracle(own)]
    # A model is asked for one step. One that skips steps must get as far as being told so.
    horizon = max(own.capabilities.actions_per_frame for own in models)
    planned = dataclasses.replace(benchmark, horizon=horizon)
    evaluated_models = (
        plan_job(config, planned, others, readouts).evaluated_models if others else ()
    )
    plans, found = {evaluated.name: evaluated.plan for evaluated in evaluated_models}, {}
    world = benchmark.info.identity if repeats(benchmark.info.recipe) else None
    keys: dict[str | None, str | None] = {
        evaluated.name: evaluated.key for evaluated in evaluated_models
    }
    for simulator in benchmark.simulators:
        form, task = Form(simulator, camera), simulator.task.name
        players = users_policies(policies, form) if policies else ladder(simulator)
        true = Simulated(simulator, {name: simulator.cameras[name] for name in form.cameras})
        stages: dict[str | None, Stage] = {None: true}
        for own in models:
            name = own.capabilities.name
            if _is_oracle(own):
                stages[name] = true
            else:
                stages[name] = _stage(own, plans[name].setups[task], form, config.seed)
        found[task] = Lineup(
            form, players, stages, {name: keys.get(name, world) for name in stages}
        )
    return found


def _batch_size(lineup: Lineup, episodes: int, steps: int) -> int:
    """Equal batches of episodes, so that all share a program."""
    task, stages = lineup.form.simulator.task, lineup.stages.values()
    each = 4 * steps * (5 + (task.layout.size if task.success else 0))
    if any(isinstance(stage, BaselineStage) for stage in stages):
        each += 64 * steps * task.layout.size
    for stage in stages:
        pixels = sum(3 * height * width for height, width in stage.cameras.values())
        each = max(each, 16 * (stage.history + 3) * (pixels + task.layout.size))
    most = max(1, min(_MOST_ROWS, _BATCH_BYTES // each) // len(lineup.policies.names))
    return -(-episodes // -(-episodes // most))


@dataclasses.dataclass
class _Rounds:
    """Plays episodes of one task and split. Stages that play the same ones share their starts."""

    lineup: Lineup
    players: Mapping[Stage, PolicyPlayer]
    starts: Callable[[np.ndarray], Any]
    size: int
    _last: tuple[list[int], Any] = dataclasses.field(default_factory=lambda: ([], None))

    def play(self, name: str | None, episodes: Sequence[int]) -> Values:
        """A range is a batch, padded to the size of the others. So is all that is compiled."""
        player = self.players[self.lineup.stages[name]]
        size = self.size if isinstance(episodes, range) or player.is_compiled else len(episodes)
        numbers = np.pad(np.array(episodes), (0, size - len(episodes)), "edge").tolist()
        if numbers != self._last[0]:
            self._last = numbers, self.starts(np.tile(numbers, len(self.lineup.policies.names)))
        played = player.play(*self._last[1])
        return Values._make(None if own is None else own[: len(episodes)] for own in played)


@dataclasses.dataclass
class PolicyValues:
    """[N, P] values by stage, where None is the simulator, and the stages that were compiled."""

    values: dict[str | None, Values]
    compiled: list[str | None]


def policy_values(
    benchmark: GeneratedBenchmark,
    by_task: Mapping[str, Lineup],
    *,
    steps: int,
    seed: int,
    compiled: bool,
    progress: Callable[[str, int, int], None],
    folder: Path | None = None,
) -> PolicyValues:
    """Play the benchmark's contexts as episodes, under every policy and on every stage.

    With a `folder`, each batch is kept there, and those of an earlier attempt are reused.
    """
    pieces: dict[str | None, list[Values]] = {}
    done, were_compiled = 0, {}
    for simulator, split, episodes in benchmark.groups():
        lineup = by_task[simulator.task.name]
        own_limit = getattr(simulator, "episode_steps", steps) if has_episodes(simulator) else steps
        if steps > own_limit:
            raise InputError(f"Episodes of {benchmark.name} stop after {own_limit:,} steps.")
        shared = (lineup.policies, lineup.form.cameras, steps, seed, compiled)
        players = {own: PolicyPlayer(simulator, own, *shared) for own in lineup.stages.values()}
        size = _batch_size(lineup, episodes, steps)
        batches = [range(first, min(first + size, episodes)) for first in range(0, episodes, size)]
        starts = functools.partial(episode_starts, simulator, split, seed=benchmark.seed)
        play = _Rounds(lineup, players, starts, size).play
        group = digest([simulator.task.name, split, lineup.policies.names, steps, seed])
        records = ValueRecords(folder, group, lineup.keys)
        stored = records.checked(batches, play)
        for batch in batches:
            for name, stage in lineup.stages.items():
                if (kept := stored.get((name, batch))) is None:
                    records.write(name, batch, kept := play(name, batch))
                pieces.setdefault(name, []).append(kept)
                were_compiled[name], done = players[stage].is_compiled, done + len(kept.returns)
                progress(name or "simulator", done, benchmark.contexts * len(lineup.stages))
    values = {name: _joined(own) for name, own in pieces.items()}
    return PolicyValues(values, [name for name, is_so in were_compiled.items() if is_so])


def _joined(pieces: Sequence[Values]) -> Values:
    columns = zip(*pieces, strict=True)
    return Values._make(None if any(x is None for x in c) else np.concatenate(c) for c in columns)
