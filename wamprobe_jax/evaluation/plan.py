"""Decides, before any model runs, which metrics will be scored and why the others will not."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from wamprobe_jax.catalog.metrics import METRICS, entry_for
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError, unknown_name
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.needs import EXTRA_CALLS, ModelSetup, incompatibility, why_skipped
from wamprobe_jax.features.readouts import POOLED_CHANGE


def _for_each_field(metric: Metric, tasks: Iterable[Task]) -> list[Metric]:
    if metric.part != "*":
        return [metric]
    names = dict.fromkeys(name for task in tasks for name in task.layout.field_groups)
    return [entry_for(metric.name.replace("*", name)) for name in names]


def choose_metrics(names: Sequence[str], tasks: Sequence[Task]) -> tuple[Metric, ...]:
    """The entries for `default`, `all`, names, and prefixes such as `contact_*`."""
    known = [metric for entry in METRICS for metric in _for_each_field(entry, tasks)]
    chosen: set[str] = set()
    for name in names:
        if name in ("default", "all"):
            matches = [m.name for m in known if m.selection in ("default", name)]
        elif name.endswith("*"):
            matches = [m.name for m in known if m.name.startswith(name[:-1])]
        else:
            matches = [m.name for m in known if m.name == name]
        if not matches:
            raise unknown_name("metric", name, [*(m.name for m in known), "all", "default"])
        chosen.update(matches)
    return tuple(metric for metric in known if metric.name in chosen)


@dataclass(frozen=True)
class Plan:
    """Which metrics are scored for one model on one benchmark, and why the others are not.

    A metric runs on each task that can support it.
    """

    setups: dict[str, ModelSetup]
    by_task: dict[str, tuple[Metric, ...]]
    metrics: tuple[Metric, ...]
    skipped: dict[str, str]

    @property
    def setup(self) -> ModelSetup:
        """The first task's setup, for what all tasks share."""
        return next(iter(self.setups.values()))

    def with_setups(self, **changes: Any) -> "Plan":
        """With these changes to every task's setup, which must not affect what is scored."""
        changed = {task: dataclasses.replace(s, **changes) for task, s in self.setups.items()}
        return dataclasses.replace(self, setups=changed)

    def aggregated_by(self, aggregation: str) -> list[Metric]:
        """Its metrics with this `aggregation`."""
        return [metric for metric in self.metrics if metric.aggregation == aggregation]

    def needs(self, word: str) -> bool:
        """Whether any of its metrics has this need."""
        return any(word in metric.needs.split() for metric in self.metrics)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the arrays that predicting must give."""
        setup = self.setup
        is_pinned = self.needs("pinned") and any(other.pins for other in self.setups.values())
        of_candidates = {
            "future": setup.future != "none",
            "variance": setup.capabilities.gives_variance,
            "rewards": setup.capabilities.gives_rewards,
            "terminated": setup.capabilities.gives_termination,
            "scores": setup.capabilities.scores_actions,
            "true_future": setup.future in ("pixels", "latents"),
            "last_frame": setup.future == "pixels",
            "decoded": setup.states_from == "probe",
            "true_decoded": setup.states_from == "probe",
            **{name: self.needs(name) for name in EXTRA_CALLS},
            "forced": self.needs("forced"),
            "forced_terminated": self.needs("forced") and setup.capabilities.gives_termination,
            "pinned": is_pinned,
            "pinned_terminated": is_pinned and setup.capabilities.gives_termination,
            "is_changed": self.needs("changed"),
            "true_changed": self.needs("changed") and setup.future == "pixels",
            "changed_decoded": self.needs("changed") and setup.states_from == "probe",
            "true_changed_decoded": self.needs("changed") and setup.states_from == "probe",
        }
        wanted = of_candidates if setup.capabilities.takes_actions else {}
        wanted |= {name: self.needs(name) for name in ("proposal", "own_future", "executed")}
        wanted["proposal"] |= not (wanted.get("future") or wanted.get("scores"))
        wanted["blew_up"] = wanted["executed"]
        if wanted["executed"] and "rewards" in setup.info.holds:
            has_flags = "step_successes" in setup.info.holds
            wanted |= {
                "executed_valid": True,
                "executed_rewards": True,
                "executed_flags": has_flags,
            }
        if wanted["own_future"] and setup.future == "pixels":
            wanted |= {"executed_frames": True, "last_frame": True}
        return tuple(name for name, is_wanted in wanted.items() if is_wanted)

    def unit(self, metric: Metric) -> str:
        """A metric's unit for this model. Two models can be compared only in equal units."""
        setup = self.setup
        distance = "/".join(dict.fromkeys(t.layout.unit for t in setup.info.tasks))
        readouts = setup.readouts.identities()
        future = {
            "pixels": f"{readouts.get('features', POOLED_CHANGE)} features",
            "latents": f"latents of {setup.capabilities.name}",
        }.get(setup.future, distance)
        return metric.unit.format(distance=distance, future=future, **readouts)


def make_plan(first: ModelSetup, metrics: Sequence[Metric]) -> Plan:
    """The plan for every task of `first`'s benchmark."""
    setups = {task.name: dataclasses.replace(first, task=task) for task in first.info.tasks}
    if len(setups) < len(first.info.tasks):
        raise InputError(f"The benchmark {first.info.name!r} has two tasks with one name.")
    by_task, reasons = {}, {}
    for name, setup in setups.items():
        if problem := incompatibility(setup):
            raise UnsupportedCapabilityError(
                f"The model {first.capabilities.name!r} cannot run {first.info.name}: {problem}."
            )
        why = {metric.name: why_skipped(metric, setup) for metric in metrics}
        by_task[name] = tuple(metric for metric in metrics if why[metric.name] is None)
        reasons.update({key: reason for key, reason in why.items() if reason})
    running = {metric.name for chosen in by_task.values() for metric in chosen}
    return Plan(
        setups=setups,
        by_task=by_task,
        metrics=tuple(metric for metric in metrics if metric.name in running),
        skipped={name: reason for name, reason in reasons.items() if name not in running},
    )
