"""Brings an environment to any address, and keeps the latest state of each episode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.bridges.environments.host.messages import Address, Origin, Plan, Trace
from wamprobe_jax.bridges.environments.host.worker.instance import Instance
from wamprobe_jax.bridges.environments.host.worker.restoring import (
    SAVERS,
    Restorer,
    Result,
    forked,
    save,
)
from wamprobe_jax.core.errors import InputError

# A state that is not kept is reached by replay. An instance can be slow to make, so only a closed
# loop, which would replay at every step, leaves many of them standing.
MOST_KEPT, _FEW_STANDING = 1024, 16
Job = Callable[[Instance], Result]


class Kept(NamedTuple):
    """A saved state of an episode: the actions that led to it, and how to come back."""

    actions: np.ndarray
    instance: Instance
    back: Restorer
    witness: tuple[np.ndarray, Trace] | None = None
    """Some actions from there, and what they gave before anything was restored."""


class Keeper:
    """A worker's saved states, and the instances that it steps.

    `spare` instances may be reset at will. `patience` is the seconds that a fork gets.
    """

    def __init__(
        self, make: Callable[[], Instance], plan: Plan, *, verifies_checksums: bool, spare: Instance
    ) -> None:
        self.make, self.plan, self.verifies_checksums, self.spare = (
            make,
            plan,
            verifies_checksums,
            [spare],
        )
        self.saves, self.patience = plan.method in SAVERS, 0
        self.kept: dict[Any, Kept] = {}
        # Where a seed does not decide the episode, the state at the reset has to be kept too.
        self._firsts: dict[Any, Restorer] = {}
        self.forget()

    def reset(self, origin: Origin) -> Instance:
        """A spare instance at this origin."""
        if self.plan.alone and not self.saves:
            self.kept.clear()
        if self.plan.remake or not self.spare:
            self.spare = [self.make()]
        self.spare[-1].always_renders = self.plan.always_renders
        self.spare[-1].reset(origin)
        return self.spare[-1]

    def _save(self, instance: Instance) -> Restorer:
        if not self.saves and not self.plan.alone and instance in self.spare:
            self.spare.remove(instance)
        return save(self.plan.method, instance)

    def _release(self, key: Any) -> None:
        kept = self.kept.pop(key, None)
        if kept and not self.saves and not self.plan.alone:
            self.spare.append(kept.instance)

    def forget(self) -> None:
        """Drop every kept state."""
        self.room = MOST_KEPT if self.saves else _FEW_STANDING
        for key in list(self.kept):
            self._release(key)

    def keep(self, address: Address, instance: Instance) -> None:
        """Save the instance's state as this address.

        Unless the method `saves`, the instance must not be stepped afterwards.
        """
        if len(self.kept) >= self.room:
            self._release(next(reversed(self.kept)))  # In a cycle, the newest is needed last.
        self.kept[address.origin.key] = Kept(address.actions, instance, self._save(instance))

    def _begin(self, origin: Origin) -> Instance:
        if self.plan.repeats:
            return self.reset(origin)
        if origin.key in self._firsts:
            return self._firsts[origin.key]()
        if len(self._firsts) >= MOST_KEPT:
            del self._firsts[next(iter(self._firsts))]
        instance = self.reset(origin)
        self._firsts[origin.key] = self._save(instance)
        return instance

    def _arrive(self, address: Address, *, resumes: bool) -> Instance:
        """An instance at the address: from a kept state if it `resumes`, or else from the reset."""
        key, kept = address.origin.key, self.kept.get(address.origin.key) if resumes else None
        if kept and np.array_equal(kept.actions, address.actions[: len(kept.actions)]):
            instance = kept.back()
            if self.saves and len(kept.actions) == len(address.actions):
                return instance
            self._release(key)
        else:
            self._release(key if resumes else None)
            instance = self._begin(address.origin)
        instance.play(instance.actions.to_native(address.actions[instance.steps :]))
        if self.verifies_checksums and address.checksum not in (None, instance.checksum()):
            raise InputError(self._lost(address))
        return instance

    def _lost(self, address: Address) -> str:
        """The message for a state whose observation is not the recorded one."""
        cause = (
            "It was recorded in another environment or version, or a restore was wrong (choose "
            'restore="replay"), or the environment has randomness that is not from its np_random.'
            if self.plan.repeats
            else f"Its episodes do not follow from their seeds, so only the last {MOST_KEPT:,} of "
            "each worker can be restored. Draw all randomness from the environment's np_random."
        )
        return (
            f"Step {len(address.actions)} after reset(seed={address.origin.seed}) is not the state "
            f"that was recorded there. {cause}"
        )

    def visit(self, address: Address, job: Job[Result], *, resumes: bool = True) -> Result:
        """`job` on an instance at the address. Unless it `resumes`, that comes from the reset."""
        if self.plan.repeats or self.saves:
            return job(self._arrive(address, resumes=resumes))
        # The instance at the reset is all there is of this episode, so only forks may step it.
        self._begin(address.origin)
        return forked(lambda: job(self._arrive(address, resumes=False)), self.patience)

    def branch(self, address: Address, job: Job[Result]) -> Result:
        """`job` from an address that is kept, and stays so."""
        plan = self.plan
        if self.saves:
            return job(self.kept[address.origin.key].back())
        if plan.method == "replay" or len(address.actions) < plan.replay_below:
            return self.visit(address, job, resumes=False)
        instance = self.kept[address.origin.key].back()
        return forked(functools.partial(job, instance), self.patience)

    def branches(self, address: Address, jobs: Sequence[Job[Result]]) -> list[Result]:
        """Each job from the same address."""

        def run(instance: Instance) -> list[Result]:
            if address.origin.key not in self.kept:
                self.keep(address, instance)
            return [self.branch(address, job) for job in jobs]

        return self.visit(address, run)
