"""Finds which of a log's columns are its actions, observations, states and marks of episodes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wamprobe_jax.bridges.environments.log_files import Columns
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.paths import natural_order
from wamprobe_jax.storage.array_files import Piece

Names = Mapping[str, str | Sequence[str] | Mapping[str, str] | None]
"""From our names to the user's. None leaves a column out."""

_INFO = r"(infos?/)?"
# What people call each column, in lower case and with `/` for a dot.
USUAL_NAMES = {
    "actions": r"actions?|acts?",
    "previous_actions": r"(?!)",
    "observations": r"observations?|obs",
    "next_observations": r"next_(observations?|obs)",
    "states": _INFO + r"((env_|sim_)?states?|physics)",
    "state": r"(?!)",
    "qpos": _INFO + "qpos",
    "qvel": _INFO + "qvel",
    "seed": _INFO + r"(episode_|env_|reset_)?seeds?",
    "rewards": r"(next/)?(rewards?|rews?)",
    "episodes": r"episodes?|(episode|ep|traj|trajectory)_(index|idx|ids?)",
    "steps": r"step_(idx|index)",
    "lengths": r"((episode|ep|traj)_)?(lens?|lengths?)",
    "starts": r"(episode|ep)_(starts?|offsets?)|offsets|is_first",
    "ends": r"(next/)?(terminals?|terminated|terminations?|timeouts?|truncated|truncations?|dones?)"
    r"|is_last|is_terminal|(meta/)?episode_ends",
    "valid": "valid",
}
# stable-worldmodel stores each part of a dictionary observation as a column of its own.
_OBSERVATION_PARTS = ("proprio", "pixels")


def _path(name: str) -> str:
    return name.replace(".", "/").strip("/")


def _listed(given: Any) -> list[str]:
    if isinstance(given, Mapping):
        return list(given.values())
    if isinstance(given, list | tuple):
        return list(given)
    return [] if given is None else [given]


def checked_names(columns: Names | None) -> Names:
    """The user's `columns`, once its keys and values have been checked."""
    if not isinstance(columns, Mapping | None):
        raise InputError("columns maps our names to yours, as in {'actions': 'ctrl'}.")
    for role, given in (columns or {}).items():
        if role not in USUAL_NAMES:
            raise unknown_name("key of columns", role, USUAL_NAMES)
        if not all(isinstance(name, str) for name in _listed(given)):
            raise InputError(f"columns[{role!r}] must name columns, and is {given!r:.80}.")
    return columns or {}


class Table:
    """The columns of one file, or of one group in it. `place` names it in errors."""

    def __init__(self, place: str, columns: Columns, names: Names) -> None:
        self.place, self.names = place, names
        self.columns = {_path(name): column for name, column in columns.items()}

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")

    def find(self, role: str, *, groups: bool = False) -> list[str]:
        """The columns that the user names for a role, or else those with its usual names."""
        known = dict.fromkeys(self.columns)
        if groups:
            parts = [name.split("/") for name in self.columns]
            known = {"/".join(path[: i + 1]): None for path in parts for i in range(len(path))}
        if role in self.names:
            given = [_path(name) for name in _listed(self.names[role])]
            for name in (name for name in given if name not in known):
                raise self.error(str(unknown_name(f"column for {role}", name, known)))
            return given
        taken = {_path(name) for given in self.names.values() for name in _listed(given)}
        usual = (name for name in known if re.fullmatch(USUAL_NAMES[role], name.lower()))
        return [name for name in usual if name not in taken]

    def one(self, role: str, *, groups: bool = False) -> str | None:
        """The only column for a role, or None. Several are an error."""
        candidates = self.find(role, groups=groups)
        if len(candidates) > 1:
            raise self.error(
                f"{' and '.join(candidates)} could each be its {role}. Choose one, as in "
                f"columns={{{role!r}: {candidates[0]!r}}}."
            )
        return candidates[0] if candidates else None

    def numbers(self, name: str) -> Piece:
        """The named column, which must hold numbers."""
        column = self.columns[name]
        if column.dtype.kind not in "biuf":
            what = "Python objects, never unpickled" if column.dtype.hasobject else column.dtype
            raise self.error(
                f"{name} must hold numbers, not {what}. Save each part as an array of its own, "
                "or leave it out by giving its key in `columns` the value None."
            )
        return column

    def parts(self, role: str, key: str) -> dict[str, str]:
        """The columns of a role by their keys: a group's by their own names, a lone one's `key`."""
        given = self.names.get(role)
        if isinstance(given, Mapping):
            return dict(zip(given, self.find(role), strict=True))
        if len(_listed(given)) > 1 or isinstance(given, list | tuple):
            return {name.rpartition("/")[2]: name for name in self.find(role)}
        name = self.one(role, groups=True)
        if name is None or name in self.columns:
            return {key: name} if name else {}
        inside = (column for column in self.columns if column.startswith(f"{name}/"))
        return {column.removeprefix(f"{name}/"): column for column in inside}

    def observations(self) -> dict[str, str]:
        """The columns of the observation, by the key of each part."""
        parts = self.parts("observations", "observation")
        if parts or "observations" in self.names:
            return parts
        return {name: name for name in _OBSERVATION_PARTS if name in self.columns}

    def states(self) -> dict[str, str]:
        """The columns of the simulator's state, by keys such as `qpos`."""
        parts = {} if "state" in self.names else self.parts("states", "state")
        for key in ("state", "qpos", "qvel"):
            if (key in self.names or "states" not in self.names) and (name := self.one(key)):
                parts[key] = name
        return parts


def _groups(paths: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The outermost groups, each ending in `/`, that hold a column with one of these names."""
    pattern = re.compile(f"((?:[^/]+/)*?)(?:{'|'.join(patterns)})", re.IGNORECASE)
    groups = {match[1] for path in paths if (match := pattern.fullmatch(path))}
    outermost = (group for group in groups if groups.isdisjoint(_prefixes(group.removesuffix("/"))))
    return [""] if "" in groups else sorted(outermost, key=natural_order)


def _prefixes(path: str) -> list[str]:
    return ["", *(path[: slash.end()] for slash in re.finditer("/", path))]


def tables(place: str, columns: Columns, names: Names) -> Iterator[tuple[str, Table]]:
    """Each group of a file that has actions, or failing that states, with the group's name."""
    columns = {_path(name): column for name, column in columns.items()}
    groups: list[str] = []
    for roles in (("actions", "previous_actions"), ("states", "state", "qpos"), ("observations",)):
        given = [re.escape(_path(name)) for role in roles for name in _listed(names.get(role))]
        usual = [USUAL_NAMES[role] for role in roles if role not in names]
        inside = "" if "actions" in roles else "(?:/.*)?"
        if not groups and (given or usual):
            groups = _groups(list(columns), [f"(?:{prefix}){inside}" for prefix in given or usual])
    members: dict[str, Columns] = {group: {} for group in groups or [""]}
    for path, column in columns.items():
        group = next((pattern for pattern in _prefixes(path) if pattern in members), None)
        if group is not None:
            members[group][path.removeprefix(group)] = column
        elif len(groups) == 1:  # As `meta/episode_ends` lies beside `data/action`.
            members[groups[0]].setdefault(path, column)
    for group, pattern in members.items():
        yield group[:-1], Table(f"{place}, {group[:-1]}" if group else place, pattern, names)
