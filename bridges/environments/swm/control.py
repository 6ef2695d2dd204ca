"""The benchmarks `swm:DOMAIN-TASK`: dm_control as stable-worldmodel's TD-MPC2 is trained on it."""

from typing import Any

from wamprobe_jax.bridges.environments.host.options import HostOptions
from wamprobe_jax.bridges.environments.host.simulator import HostEnvironment
from wamprobe_jax.bridges.stable_worldmodel.control_tasks import DOMAINS, TASKS, exact_task, stem
from wamprobe_jax.bridges.stable_worldmodel.upstream import VERSION
from wamprobe_jax.core.errors import InputError, require


class ControlTask(HostEnvironment):
    """Upstream's own wrapper of a task, with the options of `from_gymnasium`."""

    def __init__(self, task: str, /, **options: Any) -> None:
        self._key = key = exact_task(task)
        if "make" in options:
            raise InputError(f"swm:{key} is fixed by upstream, and takes no `make`. dmc: tasks do.")
        require("gymnasium", extra="dm-control")
        from wamprobe_jax.bridges.environments.swm.control_world import make

        super().__init__(make, key, HostOptions.of({**options, "make": {"name": key}}))

    @property
    def recipe(self) -> dict[str, Any]:
        domain, task = TASKS[self._key]
        # Upstream's id, with no keywords, makes its domain's first task.
        named = {"id": f"{stem(domain)}-v0"} if task == DOMAINS[domain].tasks[0] else {}
        return {**super().recipe, "stable_worldmodel": VERSION, **named}
