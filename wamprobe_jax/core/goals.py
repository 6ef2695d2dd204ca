"""When a state counts as having reached a goal state."""

from collections.abc import Callable
from typing import Any, NamedTuple


class GoalCriterion(NamedTuple):
    """A named test of whether a state has reached a goal state."""

    name: str
    gap: Callable[[Any, Any], Any]
    """`(state - goal [..., D], array module) -> [...]`, which is under 1 at the goal."""
