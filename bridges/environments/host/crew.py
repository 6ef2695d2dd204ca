"""The workers of one environment: it starts them, surveys and tests it, and shares out work."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from wamprobe_jax.bridges.environments.base import Survey
from wamprobe_jax.bridges.environments.description import action_spec
from wamprobe_jax.bridges.environments.host.actions import Actions
from wamprobe_jax.bridges.environments.host.choosing import choose, trial_episodes
from wamprobe_jax.bridges.environments.host.fingerprints import Fingerprint
from wamprobe_jax.bridges.environments.host.messages import FLAGS, Address, Plan, Spaces, Surveyed
from wamprobe_jax.bridges.environments.host.options import HostOptions
from wamprobe_jax.bridges.environments.host.policy import HostPolicy
from wamprobe_jax.bridges.environments.host.shipping import SUCCESS_KEYS, launch_of
from wamprobe_jax.bridges.workers.pool import MAX_PROCESSES, Pool
from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.placement import usable_cores

DEFAULT_STEPS, _LONGEST_DEFAULT = 1000, 10_000
# Each part of the survey is whole episodes. With only images there are no spreads to measure.
_SURVEY_PARTS, _IMAGE_SURVEY_PARTS, _SURVEY_STEPS = 8, 3, 128


class Crew:
    """The worker processes of one environment, and what they have found out about it.

    Making one does all the testing, so that a faulty environment is refused at once.
    """

    def __init__(self, source: Any, name: str | None, options: HostOptions) -> None:
        most = min(usable_cores(), MAX_PROCESSES)
        count = most if options.processes is None else options.processes
        self.pool, self.plan = Pool(launch_of(source, options), count), Plan()
        self.policy: HostPolicy | None = None
        try:
            self._describe(name, options)
            self.plan = Plan(*self.call("try_resets"))
            self._choose(self._rehearsed(options), options)
        except BaseException:
            self.pool.close()
            raise

    def map(self, operation: str, calls: Sequence[tuple[int, Any]], **shared: Any) -> list[Any]:
        """The result of each call, which is a number that picks a worker, and arguments."""
        rows: dict[int, list[int]] = {}
        for row, (number, _) in enumerate(calls):
            rows.setdefault(number % len(self.pool), []).append(row)
        request = {"operation": operation, "plan": self.plan, **shared}
        requests = {
            w: {**request, "calls": [calls[r][1] for r in assigned]} for w, assigned in rows.items()
        }
        policy = self.policy if shared.get("by_policy") else None
        with policy.playing() if policy else contextlib.nullcontext():
            replies = self.pool.assign(requests, self.policy)
        results: dict[int, Any] = {}
        for assigned, reply in zip(rows.values(), replies, strict=True):
            results.update(zip(assigned, reply, strict=True))
        return [results[row] for row in range(len(calls))]

    def call(self, operation: str, *arguments: Any) -> Any:
        """The result of one operation on the first worker."""
        return self.map(operation, [(0, arguments)])[0]

    def _describe(self, name: str | None, options: HostOptions) -> None:
        """Read the environment's spaces, cameras and identity from a worker."""
        # All that the survey will need are asked, so that they start side by side.
        first_few = range(min(len(self.pool), _SURVEY_PARTS))
        spaces: Spaces = self.map("describe", [(number, ()) for number in first_few])[0]
        self.own_name: str = name or spaces["name"].rpartition("/")[2]
        self.name: str = options.name or self.own_name
        self.parts: dict[str, int] = dict(spaces["parts"])
        self.cameras, self.observed_cameras = spaces["cameras"], spaces["observed_cameras"]
        self.observation_form = spaces["observation_form"]
        self.actions = actions = Actions(*spaces["actions"])
        self._bounds: dict[str, Any] = {"low": actions.low, "high": actions.high}
        if actions.is_discrete:
            self._bounds = {"choices": actions.choices}
        action_spec(self.name, **self._bounds)  # Refuses what no actions could be drawn from.
        self._control_rate = spaces["control_rate"]
        identity = self.call("identify")
        self.code, self.setter = Fingerprint(*identity["code"]), Fingerprint(*identity["setter"])
        self.packages, self.first_frame = identity["packages"], identity["frame"]
        limit = min(spaces["time_limit"] or DEFAULT_STEPS, _LONGEST_DEFAULT)
        self.episode_steps: int = options.episode_steps or limit
        if options.policy is not None:
            self.policy = HostPolicy(options.policy, actions)

    def _survey(self, options: HostOptions) -> list[Address]:
        """Play the survey's episodes, keep their steps as `survey`, and give their addresses."""
        numbers = range(_SURVEY_PARTS if self.parts else _IMAGE_SURVEY_PARTS)
        played: list[Surveyed] = self.map(
            "survey",
            [(number, (2 * _SURVEY_STEPS * number,)) for number in numbers],
            steps=_SURVEY_STEPS if self.parts else 1,
            limit=min(self.episode_steps, DEFAULT_STEPS),
            by_policy=self.policy is not None,
        )
        episodes = [Address.of(episode) for part in played for episode in part["episodes"]]
        rows = np.concatenate([part["rows"] for part in played])
        keys = {key for part in played for key in part["info_keys"]}
        if options.success and options.success not in keys:
            raise unknown_name(f"key in the info of {self.name}", options.success, keys)
        self.images = (
            digest([episode.checksum for episode in episodes]) if self.observed_cameras else None
        )
        flags = sorted(keys.intersection([options.success] if options.success else SUCCESS_KEYS))
        self.success, self.ends = flags, digest(rows[:, 1 - FLAGS :] != 0)
        self.survey = Survey(
            self.parts,
            self._bounds,
            rows[np.isfinite(rows).all(1), :-FLAGS].astype(np.float32),
            np.concatenate([episode.actions for episode in episodes]),
            rows[:, -FLAGS].round(6).astype(np.float32),  # Its last bits may not repeat.
            has_success=bool(flags),
            control_rate=self._control_rate,
        )
        return episodes

    def refresh(self, options: HostOptions) -> None:
        """Survey again if the policy has changed: a benchmark's identity follows from that."""
        if self.policy and self.policy.has_changed():
            self.policy = HostPolicy(options.policy, self.actions)
            self._survey(options)

    def _rehearsed(self, options: HostOptions) -> list[Address]:
        """Survey, and play some episodes again. That is a longer test of resets, across workers."""
        episodes = trial_episodes(self._survey(options))
        if not self.plan.repeats:
            return episodes
        pairs = zip(episodes, self.call("rehearse", episodes), strict=True)
        if options.restore_tolerance or all(
            episode.checksum in (None, checksum) for episode, checksum in pairs
        ):
            return episodes
        if self.plan.remake:
            self.plan = Plan(repeats=False, always_renders=self.plan.always_renders)
            return episodes
        self.plan = self.plan._replace(remake=True)
        return self._rehearsed(options)

    def _choose(self, episodes: list[Address], options: HostOptions) -> None:
        self.plan, self.restore_note = choose(
            self.name, self.plan, options, lambda method: self.call("try_method", method, episodes)
        )
