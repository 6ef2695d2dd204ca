"""What a reader must know before trusting a benchmark's rescored rates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from wamprobe_jax.rescoring.judging import LACKS_FIELD, Judged

_NAMED = 3


def _some(judged: Sequence[Judged], flags: Sequence[np.ndarray]) -> tuple[int, str]:
    """How many episodes are flagged, and the first few by name."""
    count, names = sum(int(own.sum()) for own in flags), list[str]()
    for own, flagged in zip(judged, flags, strict=True):
        for place in np.flatnonzero(flagged)[: _NAMED - len(names)].tolist():
            names.append(f"{own.rollouts.ids[place].as_py()} of {own.rollouts.group}")
    return count, "; ".join(names) + f"; and {count - len(names):,} more" * (count > len(names))


def reproduction(judged: Sequence[Judged]) -> dict[str, Any] | None:
    """How the stored successes compare with the verdicts of the criterion that they were run by."""
    checked, flags, count = [], [], 0
    for own in judged:
        rollouts, first = own.rollouts, next(iter(own.verdicts.values()))
        success = rollouts.task.success
        if rollouts.is_table or rollouts.recorded is None or success is None:
            continue
        if success.hash == first.rule.criterion.hash:
            checked.append(own)
            flags.append((first.outcomes != rollouts.recorded) & ~rollouts.unstable)
            count += int((~rollouts.unstable).sum())
    differing, names = _some(checked, flags)
    return {"episodes": count, "differing": differing, "named": names} if checked else None


def _time_limits(judged: Sequence[Judged]) -> Iterator[str]:
    limits: dict[str, dict[int, str]] = {}
    for run in (own.rollouts for own in judged):
        if run.time_limit:
            limits.setdefault(run.task.name, {}).setdefault(run.time_limit, run.group)
    for task, own in limits.items():
        if len(own) > 1:
            said = "; ".join(f"{group} had {steps:,}" for steps, group in own.items())
            yield (
                f"The runs of {task} differ in their number of steps, which can change a rate as a "
                f"tolerance does: {said}."
            )


def warnings(judged: Sequence[Judged], groups: Mapping[str, Sequence[Judged]]) -> Iterator[str]:
    total = sum(len(own.rollouts.ids) for own in judged)
    count, _ = _some(judged, [own.stopped for own in judged])
    if count:
        how = "end early, as they would if they stopped at their first success"
        if all(own.rollouts.recorded is not None for own in judged):
            how = "stop early, at their first success"
        remedy = "Run every episode to the time limit."
        if all(own.rollouts.terminated is not None for own in judged):
            how = "were ended early by the environment, with a success"
            remedy = "To judge one, have the environment play on after a success."
        yield (
            f"{count:,} of {total:,} episodes {how}. A stricter criterion cannot be judged on "
            "them: given the time, those that fail it might have met it, and a success might not "
            "have lasted. They are judged as they stand, and their failures are counted as cut "
            f"short. {remedy}"
        )
    count, names = _some(judged, [own.rollouts.unstable for own in judged])
    if count:
        yield f"{count:,} of {total:,} episodes went unstable, and are in no rate: {names}."
    for criterion in judged[0].verdicts:
        verdicts = [own.verdicts[criterion] for own in judged]
        if fields := sorted({name for own in verdicts for name in own.lacking}):
            count, names = _some(judged, [own.outcomes == LACKS_FIELD for own in verdicts])
            yield (
                f"{count:,} of {total:,} episodes lack {' or '.join(fields)}, which {criterion} "
                f"needs, and are left out of its rate: {names}."
            )
    yield from _time_limits(judged)
    mixes = set()
    for tasks in groups.values():
        sizes = {own.rollouts.task.name: len(own.rollouts.ids) for own in tasks}
        mixes.add(frozenset((name, size / sum(sizes.values())) for name, size in sizes.items()))
    if len(mixes) > 1:
        yield (
            "The models did not run the tasks in the same proportions, so their overall rates and "
            "ranks mix different tasks. Compare them task by task."
        )
