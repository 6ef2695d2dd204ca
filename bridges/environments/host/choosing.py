"""Chooses how an environment is restored, from trials that a worker runs on it."""

from collections.abc import Callable, Mapping, Sequence

from wamprobe_jax.bridges.environments.host.messages import Address, Plan, Trial
from wamprobe_jax.bridges.environments.host.options import METHODS, HostOptions
from wamprobe_jax.core.errors import InputError, WamprobeError

_WORDS = {
    "given": "your get_state and set_state",
    "copy": "a full copy of its attributes",
    "setter": "its own setter",
    "deepcopy": "deepcopy",
    "fork": "a fork of its process",
    "replay": "replay from the reset",
}
_BRANCH_STEPS, _TRIAL_STEPS, _SHORT_EPISODE, _TRIAL_EPISODES = 12, 400, 100, range(3, 13)


def trial_episodes(surveyed: Sequence[Address]) -> list[Address]:
    """The episodes to test on: the longest whole, for its time limit, and the starts of others."""
    longest = max(surveyed, key=lambda episode: len(episode.actions))
    chosen = [longest]
    for episode in surveyed:
        if episode is longest:
            continue
        is_enough = sum(len(address.actions) for address in chosen) >= _TRIAL_STEPS
        if len(chosen) == _TRIAL_EPISODES[-1] or (is_enough and len(chosen) in _TRIAL_EPISODES):
            break
        if len(episode.actions) > _SHORT_EPISODE:
            episode = Address(episode.origin, episode.actions[:_SHORT_EPISODE])
        chosen.append(episode)
    return chosen


def _cost(method: str, trial: Trial) -> tuple[bool, float]:
    """A key to sort methods by: whether it is inexact, and then the seconds of one branch.

    A method that takes the environment's word for its state must be twice as quick, since it can
    pass by luck, as when no contact came up in the trial.
    """
    seconds = trial["restore_seconds"] + _BRANCH_STEPS * trial["step_seconds"]
    return trial["gap"] > 0, seconds * (2 if method in ("setter", "deepcopy") else 1)


def _refusal(name: str, trials: Mapping[str, Trial], options: HostOptions) -> InputError:
    lines = [
        f"\n  {_WORDS[method]}: " + (trial.get("failure") or f"off by {trial['gap']:.3g}")
        for method, trial in trials.items()
    ]
    remedy = "Give get_state(env) and set_state(env, state), which must cover all that it holds."
    if options.get_state or options.restore:
        remedy = "Mend that, or leave it out to have every method tested."
    return InputError(
        f"{name} cannot be restored, so its branches would not be its own. Against uninterrupted "
        f"episodes:{''.join(lines)}\n{remedy} To accept a small error, set restore_tolerance."
    )


def choose(
    name: str, plan: Plan, options: HostOptions, attempt: Callable[[str], Trial]
) -> tuple[Plan, str]:
    """The plan with the quickest method that passes, and a sentence that records it."""
    methods: Sequence[str] = METHODS
    if options.get_state:
        methods = ["given"]
    elif options.restore:
        methods = [options.restore]
    trials: dict[str, Trial] = {}
    passed: dict[str, tuple[bool, float]] = {}
    for method in methods:
        exact = [trials[other] for other in passed if not trials[other]["gap"]]
        # Nothing can be much quicker than a restore that costs less than a few steps.
        is_settled = any(
            timed["restore_seconds"] < max(4 * timed["step_seconds"], 1e-3) for timed in exact
        )
        if is_settled or (exact and method == "replay"):
            break
        try:
            trial = attempt(method)
        except WamprobeError as error:  # A wrong restore can crash a physics engine.
            trial = {"failure": str(error).partition(". ")[0]}
        trials[method] = trial
        if "restore_seconds" in trial and trial["gap"] <= options.restore_tolerance:
            passed[method] = _cost(method, trial)
    if not passed:
        raise _refusal(name, trials, options)
    method = min(passed, key=passed.__getitem__)
    plan, trial, words = plan._replace(method=method), trials[method], _WORDS[method]
    if method == "fork" and plan.repeats and not options.restore:
        saved = trial["restore_seconds"] - trial["reset_seconds"]
        plan = plan._replace(replay_below=saved / trial["step_seconds"])
        words += ", or by replay where that is quicker"
    how = f"within {options.restore_tolerance:g}" if trial["gap"] else "exactly"
    return plan, f"{name} is restored by {words}. That matched uninterrupted episodes {how}."
