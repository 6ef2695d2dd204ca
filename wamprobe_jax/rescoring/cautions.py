"""What a reader must know before trusting a benchmark's rescored rates."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wamprobe_jax.rescoring.judging import LACKS_FIELD, Judged
from wamprobe_jax.storage.rescore_types import Reproduction

_NAMED = 3


def _some(judged: Sequence[Judged], flags: Sequence[np.ndarray]) -> tuple[int, str]:
    """How many episodes are flagged, and the first few by name."""
    count = sum(int(flagged.sum()) for flagged in flags)
    names: list[str] = []
    for episodes, flagged in zip(judged, flags, strict=True):
        for place in np.flatnonzero(flagged)[: _NAMED - len(names)].tolist():
            names.append(f"{episodes.rollouts.ids[place].as_py()} of {episodes.rollouts.group}")
    if count > len(names):
        names.append(f"and {count - len(names):,} more")
    return count, "; ".join(names)


def reproduction(judged: Sequence[Judged]) -> tuple[Reproduction | None, str]:
    """How the stored successes compare with the verdicts of the criterion that they were run by.

    Also names the first few episodes in which they differ.
    """
    checked, flags, count = [], [], 0
    for episodes in judged:
        rollouts, first = episodes.rollouts, next(iter(episodes.verdicts.values()))
        success = rollouts.task.success
        if rollouts.is_table or rollouts.recorded is None or success is None:
            continue
        if success.hash == first.rule.criterion.hash:
            checked.append(episodes)
            flags.append((first.outcomes != rollouts.recorded) & ~rollouts.unstable)
            count += int((~rollouts.unstable).sum())
    differing, names = _some(checked, flags)
    return ({"episodes": count, "differing": differing} if checked else None), names


def _time_limits(judged: Sequence[Judged]) -> Iterator[str]:
    """Warnings for tasks whose runs had different time limits."""
    limits: dict[str, dict[int, str]] = {}
    for run in (episodes.rollouts for episodes in judged):
        if run.time_limit:
            limits.setdefault(run.task.name, {}).setdefault(run.time_limit, run.group)
    for task, by_limit in limits.items():
        if len(by_limit) > 1:
            listed = "; ".join(f"{group} had {steps:,}" for steps, group in by_limit.items())
            yield (
                f"The runs of {task} differ in their number of steps, which can change a rate as a "
                f"tolerance does: {listed}."
            )


def warnings(judged: Sequence[Judged], groups: Mapping[str, Sequence[Judged]]) -> Iterator[str]:
    """Warn of early stops, unstable episodes, missing fields and unlike mixes of tasks."""
    total = sum(len(episodes.rollouts.ids) for episodes in judged)
    count, _ = _some(judged, [episodes.stopped for episodes in judged])
    if count:
        how = "end early, as they would if they stopped at their first success"
        if all(episodes.rollouts.recorded is not None for episodes in judged):
            how = "stop early, at their first success"
        remedy = "Run every episode to the time limit."
        if all(episodes.rollouts.terminated is not None for episodes in judged):
            how = "were ended early by the environment, with a success"
            remedy = "To judge one, have the environment play on after a success."
        yield (
            f"{count:,} of {total:,} episodes {how}. A stricter criterion cannot be judged on "
            "them: given the time, those that fail it might have met it, and a success might not "
            "have lasted. They are judged as they stand, and their failures are counted as cut "
            f"short. {remedy}"
        )
    count, names = _some(judged, [episodes.rollouts.unstable for episodes in judged])
    if count:
        yield f"{count:,} of {total:,} episodes went unstable, and are in no rate: {names}."
    for criterion in judged[0].verdicts:
        verdicts = [episodes.verdicts[criterion] for episodes in judged]
        if fields := sorted({name for verdict in verdicts for name in verdict.lacking}):
            count, names = _some(judged, [verdict.outcomes == LACKS_FIELD for verdict in verdicts])
            yield (
                f"{count:,} of {total:,} episodes lack {' or '.join(fields)}, which {criterion} "
                f"needs, and are left out of its rate: {names}."
            )
    yield from _time_limits(judged)
    mixes = set()
    for tasks in groups.values():
        sizes = {episodes.rollouts.task.name: len(episodes.rollouts.ids) for episodes in tasks}
        mixes.add(frozenset((name, size / sum(sizes.values())) for name, size in sizes.items()))
    if len(mixes) > 1:
        yield (
            "The models did not run the tasks in the same proportions, so their overall rates and "
            "ranks mix different tasks. Compare them task by task."
        )
