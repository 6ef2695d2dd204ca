"""One call of a family: closed loop, batched over episodes, until it hands over or fails."""

import functools
from collections.abc import Sequence
from dataclasses import astuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import check_range
from wamprobe_jax.routing import answers, stepping
from wamprobe_jax.routing.batches import BATCH, in_batches, put, take
from wamprobe_jax.routing.families import PHASES, BatchPolicy, Family, View, Window
from wamprobe_jax.routing.problem import Problem
from wamprobe_jax.routing.states import Ending, EpisodeStates, Past, scenes, split_past, with_past

MAX_FAMILIES = 16


@functools.partial(jax.jit, static_argnames="problem")
def _features(problem: Problem, observation: jax.Array, notes: jax.Array) -> jax.Array:
    if (describe := problem.features) is None:
        return jnp.concatenate([observation, notes], 1)
    return jax.vmap(lambda *row: jnp.ravel(describe(*problem.named(*row))))(observation, notes)


class Runner:
    """A problem with its families. A phase that allows none of them is refused.

    `endings[F, len(Ending)]` counts every call so far, `errors` describes each family's first
    exception, and `phase_errors[family][phase]` its first in each phase.
    """

    def __init__(self, problem: Problem, families: Sequence[Family]) -> None:
        self.problem, self.families = problem, tuple(families)
        check_range("The number of families", len(self.families), 1, MAX_FAMILIES)
        self.names = [family.name for family in self.families]
        if len(set(self.names)) < len(self.names):
            raise InputError(f"Each family needs a name of its own, but they are {self.names}.")
        self.allowed = np.array([[p in family.phases for family in self.families] for p in PHASES])
        for phase in problem.phases:
            if not self.allowed[PHASES.index(phase)].any():
                raise InputError(
                    f"The phase {phase!r} allows none of the families {self.names}. Add one that "
                    "lists it in `phases`."
                )
        self.endings = np.zeros((len(self.families), len(Ending)), np.int64)
        self.errors: dict[str, str] = {}
        self.phase_errors: dict[str, dict[str, str]] = {}
        self._untraceable: dict[Family, bool] = {}
        policies = [family.act for family in self.families if isinstance(family.act, BatchPolicy)]
        windows = [window for policy in policies if (window := policy.window(problem))]
        self._window = Window(*map(max, zip(*windows, strict=True))) if windows else None

    def scenes(
        self,
        split: str,
        count: int,
        *,
        seed: int = 0,
        stream: str = "",
        distinct: int | None = None,
    ) -> EpisodeStates:
        """The starts of `count` episodes: all in new scenes, or in turn in `distinct` scenes."""
        return scenes(
            self.problem, split, count, seed, stream, distinct=distinct, window=self._window
        )

    def returns(self, now: EpisodeStates) -> np.ndarray:
        """`[N]` reward earned so far."""
        return now.earned @ np.array(astuple(self.problem.weights), np.float32)

    def features(self, now: EpisodeStates) -> np.ndarray:
        """`[N, C]`: all that a coordinator gets. None of it is privileged."""
        problem, seen = self.problem, (now.observation, now.notes)
        described = in_batches(lambda batch, _: _features(problem, *batch), seen)
        if not np.isfinite(described).all():
            raise InputError("The problem's `features` gave NaN or infinity. Keep them finite.")
        clock = (now.steps / problem.max_steps, now.calls / problem.max_calls)
        phase = np.eye(len(PHASES))[now.phase]
        return np.column_stack([described, phase, *clock]).astype(np.float32)

    def call(self, now: EpisodeStates, chosen: np.ndarray) -> EpisodeStates:
        """Run family `chosen[n]` in open episode n. `now` stays as it is."""
        chosen = np.asarray(chosen)
        if (
            chosen.shape != now.phase.shape
            or chosen.dtype.kind not in "iu"
            or not np.isin(chosen, range(len(self.families))).all()
        ):
            raise InputError(f"Choose for each episode one index into the families {self.names}.")
        if len(barred := np.flatnonzero(~self.allowed[now.phase, chosen])):
            name, phase = self.names[chosen[barred[0]]], PHASES[now.phase[barred[0]]]
            raise InputError(f"The family {name!r} is not allowed in the phase {phase!r}.")
        if (now.ending != Ending.HANDED_OVER).any():
            raise InputError("An episode that has ended takes no more calls.")
        if not self._can_read(split_past(now.state)[1]):
            raise InputError("These scenes were drawn for other families. Use this runner's own.")
        after = jax.tree.map(np.array, now)
        for index in np.unique(chosen):
            run = functools.partial(self._run, self.families[index])
            for rows in self._waves(now, np.flatnonzero(chosen == index)):
                put(after, rows, in_batches(run, take(now, rows)))
        np.add.at(self.endings, (chosen, after.ending), 1)
        return after

    def branch(self, now: EpisodeStates) -> tuple[np.ndarray, np.ndarray, EpisodeStates]:
        """Every allowed family from each of the same states: the rows, families and outcomes."""
        rows, chosen = np.nonzero(self.allowed[now.phase])
        return rows, chosen, self.call(take(now, rows), chosen)

    def stored(self, now: EpisodeStates) -> EpisodeStates:
        """The episodes with snapshots in place of the simulator's states."""
        physics, past = split_past(now.state)
        return now._replace(state=with_past(self.problem.simulator.snapshot(physics), past))

    def restored(self, stored: EpisodeStates) -> EpisodeStates:
        """The inverse of `stored`."""
        snapshots, past = split_past(stored.state)
        return stored._replace(state=with_past(self.problem.simulator.restore(snapshots), past))

    def _can_read(self, past: Past | None) -> bool:
        """Whether these are the earlier steps and frames that the families need."""
        if past is None or self._window is None:
            return past is None and self._window is None
        has_steps = past.observations.shape[1] >= self._window.steps
        return has_steps and (past.poses is not None or not self._window.has_frames)

    def _waves(self, now: EpisodeStates, rows: np.ndarray) -> list[np.ndarray]:
        """The rows in groups that can be stepped together.

        An environment's worker keeps one state for each reset. Two episodes from one reset that
        took turns would each be replayed at every step.
        """
        if not hasattr(self.problem.simulator, "origins"):
            return [rows]
        visits: dict[object, int] = {}
        waves = np.zeros(len(rows), int)
        physics = take(split_past(now.state)[0], rows)
        for place, origin in enumerate(self.problem.simulator.origins(physics)):
            waves[place] = visits[origin] = visits.get(origin, -1) + 1
        return [rows[waves == wave] for wave in range(waves.max() + 1)]

    def _run(self, family: Family, now: EpisodeStates, active: np.ndarray) -> EpisodeStates:
        """One batch of calls, to their ends."""
        memory, steps = np.zeros((BATCH, family.memory), np.float32), np.zeros(BATCH, np.int32)
        calls = stepping.Calls(now._replace(calls=now.calls + 1), memory, steps, active)
        problem, is_compiled = self.problem, self.problem.is_traceable and self._window is None
        is_traced = family.traceable and not self._raises_when_traced(family, calls.view)
        if is_compiled and is_traced:
            return stepping.compiled_call(problem, family, calls)
        policy = family.act.begin(problem) if isinstance(family.act, BatchPolicy) else None
        step = stepping.compiled_step if is_compiled else stepping.host_step
        while len(rows := np.flatnonzero(calls.active)):
            view, failures = calls.view, dict[str, str]()
            if policy is not None:
                answer = policy(view, rows, split_past(calls.now.state)[1], failures)
            elif is_traced:
                answer = answers.traced_answers(problem, family, view)
            elif family.traceable:
                answer = answers.raised_answers(problem, view)
            else:
                answer = answers.python_answers(problem, family, view, rows, failures)
            for phase, cause in failures.items():
                self.errors.setdefault(family.name, cause)
                self.phase_errors.setdefault(family.name, {}).setdefault(phase, cause)
            calls = jax.device_get(step(problem, calls, answer, family.max_steps))
        return calls.now

    def _raises_when_traced(self, family: Family, view: View) -> bool:
        """Trace the family alone, so that a fault of the simulator is never put down to it."""
        if family not in self._untraceable:
            self._untraceable[family] = False
            try:
                answers.traced_answers.eval_shape(self.problem, family, view)
            except Exception as error:
                self._untraceable[family] = True
                self.errors[family.name] = answers.describe(error)
        return self._untraceable[family]
