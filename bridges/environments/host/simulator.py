"""A Gymnasium environment as a Simulator. Its state is an array of Positions."""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from wamprobe_jax.bridges.environments.base import Environment, Survey
from wamprobe_jax.bridges.environments.host import positions
from wamprobe_jax.bridges.environments.host.crew import Crew
from wamprobe_jax.bridges.environments.host.fingerprints import Fingerprint
from wamprobe_jax.bridges.environments.host.frames import camera_frames
from wamprobe_jax.bridges.environments.host.logged_contexts import logged_contexts
from wamprobe_jax.bridges.environments.host.messages import FLAGS, Address, Context, Origin, Trace
from wamprobe_jax.bridges.environments.host.observations import observation_of
from wamprobe_jax.bridges.environments.host.options import HostOptions
from wamprobe_jax.bridges.environments.host.positions import Position
from wamprobe_jax.bridges.environments.host.stored import Log
from wamprobe_jax.bridges.resizing import resized
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.suite import Array, Resolution
from wamprobe_jax.simulation.contexts import world_keys
from wamprobe_jax.simulation.simulator import EpisodeAdvanced, EpisodeRollout, Starts

# Raise this with any change to how episodes and contexts are drawn.
VERSION = 1
_MOST_CONTEXTS, _BATCH_BYTES = 256, 2**27
# A probe's training contexts are held with their frames, of which each has about so many.
_PROBE_BYTES, _USUAL_FRAMES, _LEAST_PROBE_CONTEXTS = 2**30, 100, 8
_CALLS_PER_WORKER, _FEWEST_BRANCHES = 4, 8


class LeadUp(NamedTuple):
    """The way to a context: `env.reset(seed=seed)`, and then `env.step` with each action."""

    seed: int
    actions: np.ndarray
    state: Any = None
    """The stored state that is set after the reset, where the context has one."""


def _reset_seeds(keys: np.ndarray, split: str) -> list[int]:
    """Reset seeds under 2**31. The test split's are odd, so no training episode is among them."""
    return (np.asarray(keys)[:, 0] // 4 * 2 + (split == "test")).tolist()


class HostEnvironment(Environment):
    """A Gymnasium or dm_control environment as a Simulator.

    Its workers stay until `close`, or until nothing refers to it, and restart when needed.
    """

    options: HostOptions
    takes_any_batch = True

    def __init__(self, source: Any, name: str | None, options: HostOptions) -> None:
        self._crew = crew = Crew(source, name, options)
        super().__init__(crew.own_name, options)
        self._survey, self._branches_have_frames = crew.survey, bool(crew.cameras)
        self.episode_steps, self.poses_are_frames = crew.episode_steps, bool(crew.cameras)
        self.own_actions, self.observed_cameras = crew.actions, tuple(crew.observed_cameras)
        self._frame_bytes = sum(3 * math.prod(size) for size in crew.cameras.values())
        self.probe_contexts = (
            max(_LEAST_PROBE_CONTEXTS, _PROBE_BYTES // (_USUAL_FRAMES * self._frame_bytes))
            if self._frame_bytes
            else None
        )
        try:
            self.task  # noqa: B018 (so that wrong fields are refused now)
            self._log = (
                None if options.log is None else Log(options.log, options.columns, crew.actions)
            )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._crew.pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self.name} on {len(self._crew.pool)} workers>"

    @property
    def survey(self) -> Survey:
        return self._survey

    def refreshed(self) -> Self:
        """This environment with the policy as it is now. Each run begins with this."""
        self._crew.refresh(self.options)
        if self._survey is not self._crew.survey:
            self._survey = self._crew.survey
            vars(self).pop("task", None)
        return self

    @property
    def without_frames(self) -> Self:
        """This environment, with no frames rendered for its branches."""
        blind = copy.copy(self)
        blind._branches_have_frames = False
        return blind

    @property
    def cameras(self) -> Mapping[str, Resolution]:
        return self._crew.cameras

    @property
    def has_behaviour(self) -> bool:
        return super().has_behaviour or self.has_logged_goals

    @property
    def in_closed_loop(self) -> Self:
        """This environment without its log, since closed-loop episodes begin at the reset."""
        unlogged = copy.copy(self)
        unlogged._log = None
        return unlogged

    @property
    def has_logged_goals(self) -> bool:
        return bool(self._log and self._log.has_actions)

    def for_goals(self, steps: int, budget: int, seed: int) -> Self:
        """A copy with only the logged starts that have a goal `steps` on, and no history."""
        if self._log is None or not self.has_logged_goals:
            return self
        shorter = copy.copy(self)
        # A start that is reached by replay has used up some of its time limit.
        ahead = steps if self._log.has_states else max(steps, budget)
        shorter._log, shorter.history = self._log.with_steps_ahead(ahead, seed), 1
        return shorter

    @property
    def _fingerprints(self) -> dict[str, Fingerprint]:
        """Hashes of the user's code.

        Without a log, `set_state` only restores, and does not count.
        """
        crew = self._crew
        return {
            "code": crew.code,
            **({"policy": crew.policy.fingerprint} if crew.policy else {}),
            **({"set_state": crew.setter} if self._log else {}),
        }

    @property
    def recipe(self) -> Mapping[str, Any]:
        crew = self._crew
        return {
            **super().recipe,
            **{what: hashed.digest for what, hashed in self._fingerprints.items()},
            "version": VERSION,
            "backend": "gymnasium",
            "packages": crew.packages,
            "episode_steps": self.episode_steps,
            "cameras": dict(self.cameras),
            "images": crew.images,
            "first_frame": crew.first_frame,
            "success": crew.success,
            "ends": crew.ends,
            "log": self._log and self._log.digest,
            "restore_tolerance": self.options.restore_tolerance,
            **({} if self.options.first_seed is None else {"first_seed": self.options.first_seed}),
        }

    @property
    def doubts(self) -> tuple[str, ...]:
        notes, crew, name = list(super().doubts), self._crew, self.name
        if not crew.plan.repeats:
            notes.append(f"A seed does not decide the episodes of {name}, so runs will differ.")
        if crew.policy and not crew.policy.repeats:
            notes.append(
                f"The policy of {name} has its own memory or generator, so runs will differ."
            )
        hashes = self._fingerprints.items()
        return (*notes, *(self._unhashed(what, why) for what, (_, why) in hashes if why))

    @property
    def is_noisy(self) -> bool:
        return self._crew.plan.is_noisy or not self._crew.plan.repeats

    @property
    def notes(self) -> tuple[str, ...]:
        notes, name = [self._crew.restore_note, *self.doubts], self.name
        if self._log:
            notes.append(
                f"Only the test split of {name} is from the log. Training starts at resets."
            )
        if self._log and self._log.has_actions and not self._log.is_checked:
            notes.append(f"The log of {name} has no observations to check its contexts against.")
        return tuple(notes)

    def max_contexts(self, split: str) -> int | None:
        return self._log.count(self.history) if self._log and split == "test" else None

    def batch_size(self, branches: int, horizon: int) -> int:
        step_bytes = self._frame_bytes + 8 * (self.task.layout.size + FLAGS)
        fitting = _BATCH_BYTES // (step_bytes * (branches * horizon + self.history))
        return min(max(fitting, 1), _MOST_CONTEXTS)

    def _open(self, operation: str, numbers: Any, calls: Any, **sizes: Any) -> list[Context]:
        sizes = {"history": self.history, "by_policy": self._crew.policy is not None, **sizes}
        return self._crew.map(operation, list(zip(numbers, calls, strict=True)), **sizes)

    def starts(self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int) -> Starts:
        """One context from each of N episodes, or from the log."""
        if split not in self.splits:
            raise unknown_name("split", split, self.splits)
        seeds, numbers, episodes = _reset_seeds(keys, split), indices.tolist(), indices
        origins, log = list(map(Origin, seeds)), self._log if split == "test" else None
        limit = max(self.episode_steps, self.history)
        if log and log.has_actions:
            return self.logged_starts(keys, indices, horizon)
        if log:
            steps = log.steps(indices, self.history)
            episodes = np.array([number for number, _ in steps])
            origins = [log.origin(*place, seed) for place, seed in zip(steps, seeds, strict=True)]
            limit = self.history
        calls = zip(origins, np.asarray(keys)[:, 1].tolist(), strict=True)
        contexts = self._open(
            "context_along", numbers, calls, limit=limit, horizon=horizon, forget=True
        )
        return self._starts(contexts, indices, episodes)

    def logged_starts(
        self, keys: np.ndarray, indices: np.ndarray, horizon: int, *, later: int = 0
    ) -> Starts:
        """The contexts of a log with actions, or the states so many steps `later` than those."""
        assert self._log is not None
        places = self._log.steps(indices, self.history)
        steps = [(episode, step + later) for episode, step in places]
        seeds = _reset_seeds(keys, "test")
        contexts = logged_contexts(
            self._crew,
            self._log,
            steps,
            seeds,
            indices.tolist(),
            history=self.history,
            horizon=horizon,
            spreads=self.survey.observations.std(0),
            tolerance=self.options.log_tolerance,
        )
        return self._starts(contexts, indices, np.array([number for number, _ in steps]))

    def _episode_seeds(self, keys: np.ndarray, split: str, numbers: np.ndarray) -> list[int]:
        first = self.options.first_seed if split == "test" else None
        return _reset_seeds(keys, split) if first is None else (first + numbers).tolist()

    def episode_starts(
        self, keys: np.ndarray, split: str, indices: np.ndarray, horizon: int
    ) -> Starts:
        """The starts of episodes at their reset, and so with a history of one step."""
        calls = [
            (Address(Origin(seed), self._crew.actions.empty(0)),)
            for seed in self._episode_seeds(keys, split, indices)
        ]
        contexts = self._open(
            "context_at", indices.tolist(), calls, history=1, horizon=horizon, forget=True
        )
        return self._starts(contexts, indices, indices)

    def _starts(
        self, contexts: Sequence[Context], numbers: np.ndarray, episodes: np.ndarray
    ) -> Starts:
        addresses = [Address.of(context["address"]) for context in contexts]
        history = np.stack(
            [context["past"][0][:, :-FLAGS] for context in contexts], dtype=np.float32
        )
        steps = history.shape[1] - 1
        return Starts(
            state=positions.batch(map(Position, addresses, numbers.tolist())),
            history=history,
            visible=np.ones(history.shape, bool),
            past_actions=np.stack(
                [address.actions[len(address.actions) - steps :] for address in addresses]
            ),
            poses=np.stack([context["past"][1] for context in contexts])
            if self.cameras
            else history,
            expert_actions=np.stack([context["ahead"] for context in contexts]),
            phases=np.zeros(len(contexts), np.int32),
            episodes=episodes,
        )

    def _checked(self, state: np.ndarray, actions: Array, axes: str) -> np.ndarray:
        actions = np.asarray(actions)
        if actions.ndim != len(axes) or len(actions) != len(state) or not actions.size:
            raise InputError(
                f"Actions for {len(state)} states must be [{', '.join(axes)}], not {actions.shape}."
            )
        return self._crew.actions.checked(actions, "A branch")

    def _blank(self, shape: tuple[int, ...], *, frames: bool) -> Trace:
        """What an episode that has ended gives: it ends again at once."""
        rows = np.zeros((*shape, self.task.layout.size + FLAGS))
        rows[..., 0, 1 - FLAGS] = True
        return Trace(rows, np.zeros((*shape, self._frame_bytes), np.uint8) if frames else None)

    def _steps(self, trace: Trace) -> tuple[np.ndarray, ...]:
        """States, poses, and the four arrays of EpisodeSteps."""
        states = trace.rows[..., :-FLAGS].astype(np.float32)
        rewards, *flags = np.moveaxis(trace.rows[..., -FLAGS:], -1, 0)
        terminated, truncated, successes = (flag != 0 for flag in flags)
        poses = states if trace.frames is None else trace.frames
        task_successes: Any = successes if self.survey.has_success else None
        return states, poses, rewards.copy(), terminated, truncated, task_successes

    def rollout(self, state: np.ndarray, actions: Array) -> EpisodeRollout:
        """Run [N, K, H, A] actions.

        With too few states to keep every worker busy, several share the branches of each.
        """
        actions, workers = self._checked(state, actions, "NKHA"), len(self._crew.pool)
        rows, count = (
            [row for row, position in enumerate(state) if not position.has_ended],
            actions.shape[1],
        )
        wanted = math.ceil(_CALLS_PER_WORKER * workers / max(len(rows), 1))
        shares = (
            max(1, min(wanted, workers, count // _FEWEST_BRANCHES))
            if self._crew.plan.repeats
            else 1
        )
        places = [(row, slice(share, None, shares)) for row in rows for share in range(shares)]
        calls = [
            (state[row].number + branches.start, (state[row].address, actions[row, branches]))
            for row, branches in places
        ]
        frames = self._branches_have_frames
        whole = self._blank(actions.shape[:3], frames=frames)
        for place, part in zip(
            places, self._crew.map("branches", calls, frames=frames), strict=True
        ):
            whole.rows[place] = part[0]
            if whole.frames is not None:
                whole.frames[place] = part[1]
        states, poses, rewards, *flags = self._steps(whole)
        unstable = ~(np.isfinite(states).all((2, 3)) & np.isfinite(rewards).all(2))
        return EpisodeRollout(states, poses, unstable, rewards, *flags)

    def advance(self, state: np.ndarray, actions: Array) -> EpisodeAdvanced:
        """Run [N, H, A] actions, for closed-loop runs."""
        actions, after = self._checked(state, actions, "NHA"), state.copy()
        rows = [row for row, position in enumerate(state) if not position.has_ended]
        calls = [(state[row].number, (state[row].address, actions[row])) for row in rows]
        whole = self._blank(actions.shape[:2], frames=bool(self.cameras))
        for row, (part, steps, checksum, ended) in zip(
            rows, self._crew.map("advance", calls), strict=True
        ):
            whole.rows[row] = part[0][0]
            if whole.frames is not None:
                whole.frames[row] = part[1][0]
            origin, taken, _ = state[row].address
            address = Address(origin, np.concatenate([taken, actions[row, :steps]]), checksum)
            after[row] = Position(address, state[row].number, ended)
        states, *others = self._steps(whole)
        return EpisodeAdvanced(after, states, np.ones(states.shape, bool), *others)

    def expert_actions(self, state: np.ndarray, horizon: int) -> np.ndarray:
        """[N, H, A]: what the policy would do next, or random actions if there is none."""
        rows, crew = (
            [row for row, position in enumerate(state) if not position.has_ended],
            self._crew,
        )
        calls = [(state[row].number, (state[row].address, horizon)) for row in rows]
        actions = crew.actions.empty(len(state), horizon) + self.task.layout.action.centre
        if rows:
            actions[rows] = crew.map("expert_actions", calls, by_policy=crew.policy is not None)
        return actions

    def expert_actions_after(self, state: np.ndarray, actions: Array, horizon: int) -> np.ndarray:
        """[N, K, horizon, A]: what the policy would do after each of [N, K, H, A] actions.

        A worker keeps one state of an episode, so to `advance` K copies would replay it K times.
        """
        pairs = zip(state, self._checked(state, actions, "NKHA"), strict=True)
        calls = [(own.number, (own.address, branches, horizon)) for own, branches in pairs]
        return np.stack(self._crew.map("expert_actions_after", calls, by_policy=True))

    def origins(self, state: np.ndarray) -> list[tuple[int, int, int]]:
        """The reset of each state. Workers keep one state for each, and replay to any other."""
        return [position.address.origin.key for position in state]

    def snapshot(self, state: np.ndarray) -> np.ndarray:
        logged = self._log.longest if self._log else 0
        steps = max(self.episode_steps, self.history, logged)
        return positions.snapshots_of(state, self._crew.actions, steps)

    def restore(self, snapshots: np.ndarray) -> np.ndarray:
        def stored(episode: int, step: int, seed: int) -> Origin:
            if self._log is None:
                raise InputError("These snapshots begin in logged states. Give that log again.")
            return self._log.origin(episode, step, seed)

        return positions.positions_of(snapshots, self._crew.actions, stored)

    def render(self, poses: Array, camera: str, size: Resolution) -> np.ndarray:
        """One camera's frames at `size`. A pose is every camera's frame, flat and joined."""
        if camera not in self.cameras:
            raise unknown_name("camera", camera, self.cameras)
        frames = camera_frames(poses, self.cameras, camera)
        if tuple(size) != frames.shape[1:3]:
            frames = np.array([resized(frame, size) for frame in frames], np.uint8)
        return frames.reshape(*poses.shape[:-1], *size, 3)

    def as_observation(self, state: Array, frames: Mapping[str, Array]) -> Any:
        """The environment's own form of a [D] state and the frames of its `observed_cameras`."""
        return observation_of(self._crew.observation_form, state, frames)

    def _identified(self, name: str, seed: int) -> tuple[np.ndarray, str, np.ndarray]:
        """The keys, split and number behind a context's or an episode's id."""
        match = re.fullmatch(rf"{re.escape(self.name)}-(train|test)-(\d{{1,9}})", name)
        if not match:
            raise InputError(f"{name!r} is not an id such as '{self.name}-test-0'.")
        split, numbers = match[1], np.array([int(match[2])])
        return world_keys(self.task, split, numbers, seed)[:, :2], split, numbers

    def reset_seed(self, episode_id: str, seed: int = 0) -> int:
        """The seed of `env.reset` in this closed-loop episode, under a benchmark's `seed`."""
        return self._episode_seeds(*self._identified(episode_id, seed))[0]

    def lead_up(self, context_id: str, seed: int = 0) -> LeadUp:
        """How to reach this context in the plain environment, under a benchmark's `seed`."""
        origin, actions, _ = self.starts(*self._identified(context_id, seed), 1).state[0].address
        state = origin.stored_state() if origin.state else None
        return LeadUp(origin.seed, self._crew.actions.to_native(actions), state)
