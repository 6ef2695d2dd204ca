"""Tells whether a model is scored in an environment that it was trained on, by their names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wamprobe_jax.bridges.libero.tasks import COLOURS
from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.core.model import Capabilities
from wamprobe_jax.core.suite import BenchmarkInfo

Recipe = Mapping[str, Any]
# The recipes of plain LeRobot folders and of users' arrays, which name no environment.
_UNNAMED = {"lerobot", "arrays"}
_SETS = {"scenario-": "scenarios", "arcade-": "arcade"}
# Our names of outside environments, where they are not spelt like the ids.
_IDS = {
    "swm:cube": "OGBCube-v0",
    **dict.fromkeys(("swm:reacher", "swm:reacher-hard"), "ReacherDMControl-v0"),
}
_MOST_LISTED = 4


def _stem_and_version(name: str) -> tuple[str, str | None]:
    bare = re.split(r"[:/]", _IDS.get(name.casefold(), name).casefold().rstrip("/"))[-1]
    match = re.fullmatch(r"(.+)-v(\d+)", bare)
    stem, version = match.groups() if match else (bare, None)
    return "".join(filter(str.isalnum, stem)), version


def is_same_environment(first: str, second: str) -> bool:
    """Whether two names are of one environment.

    Prefixes, namespaces, case and punctuation do not count. Versions do, if both give one.

    >>> is_same_environment("dmc:walker-walk", "dm_control/walker_walk-v0")
    True
    >>> is_same_environment("gym_pusht/PushT-v0", "swm/PushT-v1")
    False
    """
    (stem, version), (other_stem, other_version) = map(_stem_and_version, (first, second))
    return stem == other_stem and (version == other_version or None in (version, other_version))


def _original(recipe: Recipe) -> Recipe:
    """The recipe of the benchmark that a stored dataset or a kept suite came from."""
    while isinstance(inner := recipe.get("kept_from", recipe.get("source")), Mapping):
        recipe = inner
    return recipe


def _simulator_names(simulator: Recipe) -> Iterator[str]:
    """What a simulator's recipe calls it, and the built-in benchmarks that hold it."""
    world = str(simulator.get("world", ""))
    # LIBERO's worlds are SUITE/PROBLEM.
    yield from filter(None, world.split("/"))
    yield from (str(simulator[key]) for key in ("renamed_from", "id") if key in simulator)
    if simulator.get("backend") == "libero":
        yield from ("libero", "libero-cf-mini")
    for entry in BENCHMARKS:
        if entry.factory.endswith(f":{world}"):
            yield entry.name
            yield from (whole for part, whole in _SETS.items() if entry.name.startswith(part))


def _tasks_outside(trained_on: Sequence[str], info: BenchmarkInfo) -> Iterator[str]:
    """The names of the benchmark's tasks that are none of these environments."""
    recipe = _original(info.recipe)
    if recipe.keys() & _UNNAMED:
        return
    simulators = dict(zip(recipe.get("tasks", ()), recipe.get("simulators", ()), strict=False))
    for task in info.tasks:
        names = [task.name, info.name]
        # A task whose hash has changed since it was stored may be any of the recipe's.
        for simulator in (
            [simulators[task.hash]] if task.hash in simulators else simulators.values()
        ):
            names += _simulator_names(simulator)
        if not any(is_same_environment(trained, name) for trained in trained_on for name in names):
            yield task.name


def colours_of(model: Capabilities) -> str | None:
    """The colours of the LIBERO frames that it was trained on, if its provenance names them."""
    colours = model.provenance.preprocessing.get("libero_colours")
    return colours if isinstance(colours, str) else None


def _in_other_colours(model: Capabilities, info: BenchmarkInfo) -> str | None:
    wanted = colours_of(model)
    for simulator in _original(info.recipe).get("simulators", ()):
        shown = simulator.get("colours", COLOURS[0])
        if simulator.get("backend") == "libero" and wanted not in (None, shown):
            return f"trained on LIBERO in {wanted} colours, not in {shown}"
    return None


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def elsewhere(model: Capabilities, info: BenchmarkInfo) -> str | None:
    """Words such as "trained on a, not on b", if the benchmark has tasks that the model never saw.

    None too if the model or the data names no environment.
    """
    if model.trained_on and (outside := list(_tasks_outside(model.trained_on, info))):
        return f"trained on {_listed(model.trained_on)}, not on {_listed(outside)}"
    return _in_other_colours(model, info)


def with_elsewhere(verdict: Mapping[str, Any], words: str | None) -> dict[str, Any]:
    """A stored verdict with the words of `elsewhere`, if there are any."""
    return {**verdict, "elsewhere": words} if words else dict(verdict)
