"""The settings of a closed-loop run."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from pydantic import Field, PrivateAttr

from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.planning.settings import Planner
from wamprobe_jax.runtime.config import Names, RunConfig, Section, Whole, resolve
from wamprobe_jax.storage.documents import checked, read_yaml, shipped_configs

REFERENCES = ("random", "behaviour", "action-value", "oracle")
MAX_EPISODES, MAX_EPISODE_STEPS = 10_000_000, limits.MAX_EPISODE_STEPS
_GENERAL_PLANNERS = ("shooting", "cem", "mppi")
_GOAL_KEYS = ("goal_steps", "goal_tolerance")
_RUN_KEYS = (
    *("split", "seed", "backend", "bootstrap", "confidence", "interval", "ranking"),
    *("tracker", "reward", "features", "matmul_precision", "batch_size", "output", "overwrite"),
    *("policy", "columns"),
)


def load_planner(source: Any, **changes: Any) -> Planner:
    """A built-in's name, a YAML file or a mapping, with `changes` to its keys.

    >>> load_planner("cem", horizon=4).horizon
    4
    """
    if isinstance(source, Planner):
        source = source.model_dump()
    if isinstance(source, str | Path):
        shipped = shipped_configs("planners")
        if source not in shipped and not Path(source).exists() and not Path(source).suffix:
            raise unknown_name("planner", source, shipped)
        path = shipped.get(str(source), Path(source))
        source = checked(Planner, read_yaml(path), path).model_dump()
    if not isinstance(source, dict):
        raise InputError(f"A planner is a name, a YAML file or a mapping, not {source!r}.")
    return checked(Planner, {**source, **changes}, "The planner")


class GoalConfig(Section):
    """Goals from data: `steps` on in a recorded episode, and reached within `tolerance`."""

    steps: Whole = Field(25, ge=1, le=limits.MAX_HORIZON)
    tolerance: float | None = Field(None, gt=0, allow_inf_nan=False)


class MpcConfig(Section):
    episodes: Whole = Field(200, ge=1, le=MAX_EPISODES)
    steps: Whole | None = Field(None, ge=1, le=MAX_EPISODE_STEPS)
    references: Names = REFERENCES
    samples: Whole = Field(1, ge=1, le=limits.MAX_SAMPLES)
    compiled: bool = True
    goals: GoalConfig | None = None
    planner: Planner
    run: RunConfig
    """The models, the environments, and the keys that `run` has too."""
    _open_keys: frozenset[str] = PrivateAttr(frozenset())
    """Those of its own and of the planner's that the user left to the environment."""

    def sized(self, episodes: int, **planner: Any) -> "MpcConfig":
        """A copy with these defaults, for the keys that the user left open."""
        changes = {key: value for key, value in planner.items() if key in self._open_keys}
        episodes = episodes if "episodes" in self._open_keys else self.episodes
        chosen = load_planner(self.planner, **changes)
        sizes = {"contexts": episodes, "horizon": chosen.horizon}
        entries = tuple(entry.model_copy(update=sizes) for entry in self.run.benchmark)
        run = self.run.model_copy(update={**sizes, "benchmark": entries})
        return self.model_copy(update={"episodes": episodes, "planner": chosen, "run": run})

    def given(self, key: str) -> Any:
        """The user's value for a key of the planner, or None if it was left open."""
        return None if key in self._open_keys else getattr(self.planner, key)


def _open_keys(planner: Any) -> set[str]:
    """The planner's keys that an environment may set.

    A general planner takes its sizes from an environment, and any other only `knots`.
    """
    if isinstance(planner, str) and planner in _GENERAL_PLANNERS:
        sizes = {"candidates", "horizon", "execute", "iterations", "knots"}
        return {*sizes, "spread", "least_spread", "elite_share"}
    if isinstance(planner, Planner):
        return {"knots"} - planner.model_fields_set
    if not isinstance(planner, dict):
        planner = read_yaml(shipped_configs("planners").get(str(planner), Path(planner)))
    return {"knots"} - set(planner)


def _with_goals(options: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """The options with `goals` as a GoalConfig, and any file that the goals are from."""
    source = options.get("goals", False)
    given = {key.removeprefix("goal_"): options[key] for key in _GOAL_KEYS if key in options}
    options = {key: value for key, value in options.items() if key not in ("goals", *_GOAL_KEYS)}
    if source is False:
        if given:
            raise InputError(f"goal_{next(iter(given))} is for goals from data. Add --goals.")
        return options, None
    if source is not True and (not isinstance(source, str | Path) or not source):
        raise InputError(f"goals must be a file of episodes, or 'recorded', not {source!r:.80}.")
    for key in options.keys() & {"reward", "tracker"}:
        raise InputError(f"With --goals a model is scored by the goal, so leave out --{key}.")
    if options.get("ranking", "goal") not in ("auto", "goal"):
        raise InputError("With --goals a model is scored by the goal, so leave out --ranking.")
    goals = checked(GoalConfig, given, "The goals")
    usual = {"steps": 2 * goals.steps, "references": ("random", "behaviour")}
    file = None if source in (True, "recorded") else str(source)
    return usual | options | {"goals": goals, "ranking": "goal"}, file


def resolve_mpc(model: Any, benchmark: Any, planner: Any = "cem", **options: Any) -> MpcConfig:
    """Check the arguments of a closed-loop run, and return its config.

    `options` are keys of the planner, of this config or of `run`. None means not given.
    """
    options = {key: value for key, value in options.items() if value is not None}
    mpc_keys = set(MpcConfig.model_fields) - {"planner", "run"}
    known = {*mpc_keys, *Planner.model_fields, *_RUN_KEYS, *_GOAL_KEYS}
    for key in options:
        if key not in known:
            raise unknown_name("option", key, known)
    if not model or (isinstance(benchmark, str | list | tuple | dict | None) and not benchmark):
        raise InputError("A closed-loop run needs a world model and an environment.")
    options, log = _with_goals(options)

    def among(keys: Container[str]) -> dict[str, Any]:
        return {key: value for key, value in options.items() if key in keys}

    chosen = load_planner(planner, **among(Planner.model_fields))
    config = checked(MpcConfig, {**among(mpc_keys), "planner": chosen, "run": {}}, "Options")
    for name in config.references:
        if name not in REFERENCES:
            raise unknown_name("reference", name, REFERENCES)
    sizes: dict[str, Any] = {"contexts": config.episodes, "horizon": chosen.horizon}
    run = resolve(model=model, benchmark=benchmark, **sizes, **among(_RUN_KEYS))
    if log is not None:
        logged = (
            entry.model_copy(update={"options": {**entry.options, "episodes_path": log}})
            for entry in run.benchmark
        )
        run = run.model_copy(update={"benchmark": tuple(logged)})
    # Every gain is measured from `random`.
    references = tuple(name for name in REFERENCES if name in ("random", *config.references))
    config._open_keys = frozenset({"episodes", *_open_keys(planner)} - options.keys())
    return config.model_copy(update={"run": run, "references": references})
