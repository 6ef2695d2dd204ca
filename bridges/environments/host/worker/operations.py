"""What a worker does for the caller. A request calls one public method, once or many times."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from wamprobe_jax.bridges.environments.host.messages import (
    FLAGS,
    Address,
    Context,
    Origin,
    Plan,
    Setup,
    Spaces,
    Surveyed,
    Trace,
    Trial,
    encoded,
)
from wamprobe_jax.bridges.environments.host.worker import identity, trial
from wamprobe_jax.bridges.environments.host.worker.instance import Code, Instance
from wamprobe_jax.bridges.environments.host.worker.keeper import MOST_KEPT, Keeper
from wamprobe_jax.core.errors import InputError, WamprobeError

# For every so many steps of work, one more goes to replaying a branch from the reset.
_STEPS_PER_CHECKED_STEP = 32
_WITNESS_STEPS, _ATTEMPTS = 2, 100


def _record(actions: np.ndarray, instance: Instance, *, frames: bool = False) -> Trace:
    return instance.record(instance.actions.to_native(actions), len(actions), frames=frames)


def _control_rate(env: Any) -> float | None:
    """Steps a second. Where there is a `control_hz`, as in PushT, `dt` is only a substep."""
    seconds = getattr(env, "dt", None)
    by_step = 1 / seconds if isinstance(seconds, float) and seconds > 0 else None
    rate = getattr(env, "control_hz", None) or by_step or env.metadata.get("render_fps")
    return round(float(rate), 6) if isinstance(rate, (int, float)) and rate > 0 else None


class Operations:
    """The operations that a worker serves. `ask` reaches the caller's policy."""

    def __init__(self, code: Code, setup: Setup, ask: Callable[[Any], Any]) -> None:
        self._make, self._setup, self._ask = functools.partial(Instance, code, setup), setup, ask
        self._first = self._make()
        self._actions, self._credit = self._first.actions, 0
        self._keeper = self._new_keeper(Plan(), self._first)
        self._rehearsal: trial.Rehearsal | None = None

    def _new_keeper(self, plan: Plan, spare: Instance) -> Keeper:
        return Keeper(self._make, plan, verifies_checksums=not self._setup.tolerance, spare=spare)

    def follow(self, plan: Plan, *, forget: bool) -> None:
        """Take up the plan that a request carries."""
        if plan != self._keeper.plan:
            self._keeper = self._new_keeper(plan, self._first)
        if forget:
            self._keeper.forget()

    def describe(self) -> Spaces:
        first = self._first
        layers = list(first.layers())
        limits = [getattr(layer, "_max_episode_steps", None) for layer in layers]
        return {
            "name": getattr(layers[-1].spec, "id", None) or type(layers[-1]).__name__,
            "parts": [(part.name, part.size) for part in first.space.vectors],
            "cameras": first.cameras,
            "observed_cameras": list(first.space.cameras),
            "observation_form": first.space.form,
            "actions": first.actions,
            "time_limit": min(filter(None, limits), default=None),
            "control_rate": _control_rate(layers[-1]),
        }

    def identify(self) -> dict[str, Any]:
        return identity.identify(self._first)

    def try_resets(self) -> Plan:
        return trial.try_resets(self._first, self._make, self._setup.tolerance)

    def rehearse(self, episodes: Sequence[Any]) -> list[int]:
        """Play episodes without interruption, and give the checksum at the end of each."""
        self._rehearsal = trial.rehearse(
            self._keeper, [Address.of(episode) for episode in episodes]
        )
        return self._rehearsal.checksums

    def try_method(self, method: str, episodes: Sequence[Any]) -> Trial:
        """Test a way to restore, on new instances, since a wrong restore may break them."""
        plan, rehearsal = self._keeper.plan._replace(method=method), self._rehearsal
        if method == "replay" and not plan.repeats:
            return {"gap": trial.replay_gap(self._keeper, Address.of(episodes[0]))}
        keeper = self._new_keeper(plan, self._make())
        try:
            if rehearsal is None or not plan.repeats:
                rehearsal = trial.rehearse(keeper, [Address.of(episode) for episode in episodes])
            return trial.try_method(keeper, rehearsal, self._setup.tolerance)
        except Exception as error:
            return {"failure": str(error).strip().rpartition("\n")[2][:200] or repr(error)}

    def _moves(
        self, instance: Instance, seed: int, steps: int, by_policy: bool, taken: list[np.ndarray]
    ) -> Iterator[Any]:
        """The behaviour's next actions. `taken` gets at least those that are used, as rows."""
        if not by_policy:
            rng = np.random.default_rng([seed, instance.steps, 1])
            taken.append(self._actions.random(rng, steps))
            yield from self._actions.to_native(taken[-1])
            return
        for _ in range(steps):
            taken.append(self._ask((encoded(instance.observation), seed, instance.steps)))
            yield self._actions.to_native(taken[-1])[0]

    def _joined(self, taken: list[np.ndarray], steps: int) -> np.ndarray:
        return np.concatenate([self._actions.empty(0), *taken])[:steps]

    def survey(self, seed: int, steps: int, limit: int, by_policy: bool) -> Surveyed:
        """Whole episodes from seeds that count up in twos, until they have so many steps."""
        episodes, rows, keys = list[Address](), list[np.ndarray](), set[str]()
        while sum(map(len, rows)) < steps:
            origin, taken = Origin(seed + 2 * len(episodes)), list[np.ndarray]()
            instance = self._keeper.reset(origin)
            moves = self._moves(instance, origin.seed, limit, by_policy, taken)
            while instance.steps < limit and not instance.has_ended:
                rows.append(instance.record(moves, 1).rows)
                keys.update(map(str, instance.info))
            episodes.append(
                Address(origin, self._joined(taken, instance.steps), instance.checksum())
            )
        return {"episodes": episodes, "rows": np.concatenate(rows), "info_keys": sorted(keys)}

    def _behave(self, start: Address, steps: int, instance: Instance) -> tuple[np.ndarray, Trace]:
        """The policy's next actions and their trace.

        Past the end come the episode's first actions. A held one would show a model the end.
        """
        taken, seed = list[np.ndarray](), start.origin.seed
        trace = instance.record(self._moves(instance, seed, steps, True, taken), steps)
        whole = np.concatenate([start.actions, *taken])
        return whole[(len(start.actions) + np.arange(steps)) % len(whole)], trace

    def _random(self, address: Address, steps: int) -> np.ndarray:
        rng = np.random.default_rng([address.origin.seed, len(address.actions), 2])
        return self._actions.random(rng, steps)

    def _open(
        self,
        origin: Origin,
        step: int,
        known: np.ndarray | None,
        *,
        history: int,
        horizon: int,
        by_policy: bool,
    ) -> Context:
        """The context at this step, after the `known` actions or else the behaviour's.

        If the episode ends first, there is only an `address`.
        """
        keeper = self._keeper

        def job(instance: Instance) -> Context:
            taken = [] if known is None else [known]
            moves = self._moves(instance, origin.seed, step, by_policy, taken)
            moves = moves if known is None else iter(self._actions.to_native(known[:step]))
            instance.play(itertools.islice(moves, step + 1 - history))
            if not instance.has_ended:
                past = instance.present().then(instance.record(moves, history - 1, frames=True))
            address = Address(origin, self._joined(taken, instance.steps), instance.checksum())
            if instance.has_ended:
                return {"address": address}
            keeper.keep(address, instance)
            return {"address": address, "past": past, "ahead": look_ahead(address, instance)}

        def look_ahead(address: Address, instance: Instance) -> np.ndarray:
            behave = functools.partial(self._behave, address, horizon)
            if not keeper.saves:
                return (
                    keeper.branch(address, behave)[0]
                    if by_policy
                    else self._random(address, horizon)
                )
            if by_policy:
                ahead, trace = behave(instance)
            else:
                ahead = self._random(address, horizon)
                trace = _record(ahead[:_WITNESS_STEPS], instance)
            witness = ahead[:_WITNESS_STEPS], Trace(trace.rows[:_WITNESS_STEPS])
            keeper.kept[origin.key] = keeper.kept[origin.key]._replace(witness=witness)
            return ahead

        self._credit += step if known is not None else 0
        return keeper.visit(Address(origin, self._actions.empty(0)), job, resumes=False)

    def context_at(self, address: Any, **sizes: Any) -> Context:
        """The context at an address.

        If a stored state cannot be set, there is only a `refusal`: a seed may still serve.
        """
        origin, actions, _ = Address.of(address)
        try:
            return self._open(origin, len(actions), actions, **sizes)
        except InputError as error:
            if origin.state is None:
                raise
            return {"refusal": str(error)}

    def context_along(self, origin: Any, draw: int, limit: int, **sizes: Any) -> Context:
        """A context at a step that is uniform over one episode's, up to the `limit`.

        A step is drawn first, so that a long episode need not be played out. If the episode ends
        before it, a second draw among the steps that it did have keeps the whole uniform.
        """
        start, first, rng = Origin(*origin), sizes["history"] - 1, np.random.default_rng(draw)
        for _ in range(_ATTEMPTS):
            context = self._open(start, int(rng.integers(first, limit)), None, **sizes)
            actions = Address.of(context["address"]).actions
            self._credit += len(actions)
            if "past" not in context and len(actions) > first:
                context = self._open(
                    start, int(rng.integers(first, len(actions))), actions, **sizes
                )
            if "past" in context:
                return context
            start = start._replace(seed=2 * int(rng.integers(2**30)) + start.seed % 2)
        raise InputError(
            f"{_ATTEMPTS} episodes in a row ended before a history of {first + 1} steps. Lower "
            "history, or give a policy that lasts longer."
        )

    def _compare(self, address: Address, restored: Trace, truth: Trace) -> None:
        """Raise if a restored run is further from the uninterrupted one than the tolerance."""
        if (gap := truth.gap(restored)) > self._setup.tolerance:
            raise WamprobeError(
                f"Restoring by {self._keeper.plan.method!r} passed its test, but from step "
                f"{len(address.actions)} after reset(seed={address.origin.seed}) a branch is off "
                f"by {gap:.3g} from the uninterrupted episode. Discard this environment's results, "
                'and choose restore="fork" or "replay", or give get_state and set_state.'
            )

    def _audit(self, address: Address, job: Callable[..., Trace], seen: Trace, work: int) -> None:
        """Now and then, and always the first time, run the job again with no restore at all."""
        self._credit += work
        if self._credit >= 0:
            self._credit -= _STEPS_PER_CHECKED_STEP * (len(address.actions) + len(seen.rows))
            self._compare(address, seen, self._keeper.visit(address, job, resumes=False))

    def _padded(self, traces: Sequence[Trace], steps: int) -> Trace:
        """[K, H, ...]. After an episode's end its last state repeats, with no reward or frame."""
        rows = np.zeros((len(traces), steps, traces[0].rows.shape[1]))
        frames = traces[0].frames
        if frames is not None:
            frames = np.zeros((len(traces), steps, frames.shape[1]), np.uint8)
        for number, trace in enumerate(traces):
            count = len(trace.rows)
            rows[number, :count], rows[number, count:, :-FLAGS] = (
                trace.rows,
                trace.rows[-1, :-FLAGS],
            )
            if frames is not None:
                frames[number, :count] = trace.frames
        return Trace(rows, frames)

    def branches(self, address: Any, actions: np.ndarray, frames: bool) -> Trace:
        """Run [K, H, A] actions."""
        start, keeper = Address.of(address), self._keeper
        jobs = [functools.partial(_record, branch, frames=frames) for branch in actions]
        traces = keeper.branches(start, jobs)
        if (kept := keeper.kept.get(start.origin.key)) and kept.witness:
            ahead, truth = kept.witness
            self._compare(start, _record(ahead, kept.back()), truth)
        self._audit(start, jobs[-1], traces[-1], sum(len(trace.rows) for trace in traces))
        return self._padded(traces, actions.shape[1])

    def advance(self, address: Any, actions: np.ndarray) -> tuple[Trace, int, int, bool]:
        """Run [H, A] actions.

        It gives their trace, the steps taken, the new checksum, and whether the episode has ended.
        """
        start, run = Address.of(address), functools.partial(_record, actions, frames=True)
        self._keeper.room = MOST_KEPT

        def job(instance: Instance) -> tuple[Trace, int, bool]:
            trace = run(instance)
            if not instance.has_ended:
                path = np.concatenate([start.actions, actions])
                self._keeper.keep(Address(start.origin, path), instance)
            return trace, instance.checksum(), instance.has_ended

        trace, checksum, has_ended = self._keeper.visit(start, job)
        # A closed loop builds on every step, so its last one is always checked.
        debt = max(-self._credit, 0) if has_ended else 0
        self._audit(start, run, trace, len(actions) + debt)
        return self._padded([trace], len(actions)), len(trace.rows), checksum, has_ended

    def expert_actions(self, address: Any, horizon: int, by_policy: bool) -> np.ndarray:
        """[horizon, A]: what the policy does next, or random actions."""
        start = Address.of(address)
        if not by_policy:
            return self._random(start, horizon)
        behave = functools.partial(self._behave, start, horizon)
        return self._keeper.branches(start, [behave])[0][0]

    def expert_actions_after(
        self, address: Any, actions: np.ndarray, horizon: int, by_policy: bool
    ) -> np.ndarray:
        """[K, horizon, A]: what the policy does after each of [K, H, A] actions."""
        start = Address.of(address)

        def job(first: np.ndarray, instance: Instance) -> np.ndarray:
            instance.play(self._actions.to_native(first))
            reached = Address(start.origin, np.concatenate([start.actions, first]))
            return self._behave(reached, horizon, instance)[0]

        jobs = [functools.partial(job, branch) for branch in actions]
        return np.stack(self._keeper.branches(start, jobs))
