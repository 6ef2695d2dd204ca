"""What every scorer did on one environment."""

import dataclasses
import functools
from typing import Any

import numpy as np

from wamprobe_jax.control.goals import Floors
from wamprobe_jax.control.records import Score, pictured_fields
from wamprobe_jax.control.scorers import Scorer
from wamprobe_jax.core.entities import is_planar_game
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.layout import Field
from wamprobe_jax.core.suite import BenchmarkInfo
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.scenes import described_entities, scene

_RETURN = Field("return", kind="scalar", unit="")
# A whole game's paths would cover its screen, so only so many last steps leave a trail.
_TRAIL_STEPS = 12


@dataclasses.dataclass
class Contest:
    """Every scorer on one environment. `scores` has one entry for each of `batches`."""

    info: BenchmarkInfo
    steps: int
    left_out: dict[str, str]
    """The references that cannot play here, and why."""
    has_flag: bool
    """Whether success is the simulator's own flag."""
    batches: list[tuple[Task, str, np.ndarray]] = dataclasses.field(default_factory=list)
    """The task, the split and the episodes' ids."""
    scorers: dict[str, Scorer] = dataclasses.field(default_factory=dict)
    scores: dict[str, list[Score]] = dataclasses.field(default_factory=dict)
    goal_criterion: str | None = None
    """Where episodes head for goals from data. Then `floors` has one entry for each batch too."""
    floors: list[Floors] = dataclasses.field(default_factory=list)

    @property
    def has_ends(self) -> bool:
        """Whether the simulator ends episodes itself."""
        return "terminated" in self.info.holds

    def joined(self, scorer: str, field: str) -> np.ndarray:
        """One field of a scorer's `Score`, over all episodes."""
        return np.concatenate([getattr(score, field) for score in self.scores[scorer]])

    def floor(self, name: str) -> np.ndarray:
        """One field of `Floors`, over all episodes."""
        return np.concatenate([getattr(floors, name) for floors in self.floors])

    @functools.cached_property
    def labels(self) -> dict[str, np.ndarray]:
        """Each episode's id, task and split."""
        tasks, splits, ids = zip(*self.batches, strict=True)
        sizes = list(map(len, ids))
        return {
            "context_id": np.concatenate(ids),
            "task": np.repeat([task.name for task in tasks], sizes),
            "split": np.repeat(splits, sizes),
        }


def examples(contest: Contest) -> dict[str, Any]:
    """The paths of the first episodes, for a report. They are never picked for how they end."""
    task, _, ids = contest.batches[0]
    layout, firsts = task.layout, {name: scores[0] for name, scores in contest.scores.items()}
    has_ends = next(iter(firsts.values())).lengths is not None
    fields = pictured_fields(layout) or [_RETURN if has_ends else layout.fields[0]]

    def drawn(score: Score, row: int) -> dict[str, Any]:
        steps = contest.steps if score.lengths is None else score.lengths[row]
        shown = score.shown[row, : steps + 1].astype(float).round(4)
        if is_planar_game(layout):
            return {"scene": scene(layout, shown[-_TRAIL_STEPS - 1 :])}
        return {
            "paths": [
                shown if field is _RETURN else shown[:, layout.columns(field.name)][:, :2]
                for field in fields
            ]
        }

    return plain(
        {
            "fields": [
                {"name": field.name, "role": field.role, "unit": field.unit} for field in fields
            ],
            **({"entities": described_entities(layout)} if is_planar_game(layout) else {}),
            "episodes": {
                ids[row]: {
                    name: {
                        "return": score.returns[row],
                        "success": score.successes[row],
                        **drawn(score, row),
                    }
                    for name, score in firsts.items()
                }
                for row in range(len(next(iter(firsts.values())).shown))
            },
        }
    )
