"""The base of the baselines and controls, which are edits of the stored true futures.

So they run on any dataset, with no simulator. They declare that privilege.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax import __version__
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.model import Capabilities, Model, Predictions, Provenance, Request
from wamprobe_jax.core.suite import NO_OP, Array, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation import draws
from wamprobe_jax.simulation.pytrees import unlabelled


class Truth(NamedTuple):
    """One context and one sample, as an edit sees them."""

    futures: jax.Array
    """[K, H, D]. A branch that has ended stays in its last state."""
    initial: jax.Array
    actions: jax.Array
    no_op: jax.Array
    """[H, D]"""
    expert: jax.Array
    """[H, D]: the expert's future, or where there is no expert the best branch's."""
    seed: jax.Array
    context_seed: jax.Array
    """The same for all samples of the context."""

    def noise(self, size: int, *, shared: bool = False) -> jax.Array:
        """[K, H, size] standard normal draws, which follow from the actions up to each step.

        So they differ between branches, but not with the order of branches or with the horizon.
        """
        bits = jax.lax.bitcast_convert_type(self.actions.astype(jnp.float32), jnp.uint32)
        _, horizon, width = bits.shape
        odd = (2 * np.arange(horizon * width, dtype=np.uint32) + 1) * np.uint32(0x9E3779B1)
        mixed = (bits ^ (bits >> 15) ^ np.uint32(1)) * odd.reshape(1, horizon, width)
        words = jnp.cumsum(mixed.sum(2, jnp.uint32), axis=1)
        seed = ~self.context_seed if shared else self.seed
        normal = draws.normal(jnp.stack([seed, ~seed]), words.ravel(), size)
        # Without the barrier XLA repeats the cipher inside each of its consumers.
        return jax.lax.optimization_barrier(normal.reshape(*words.shape, size))


class TrueSteps(NamedTuple):
    """The [K, H] rewards and ends of one context, and the branches behind `no_op` and `expert`."""

    rewards: jax.Array
    terminated: jax.Array
    no_op: jax.Array
    expert: jax.Array


Edit = Callable[..., jax.Array]
StepsEdit = Callable[..., tuple[Array, Array]]


@Program
def _edited(
    suite: Suite,
    seeds: Array,
    *,
    edit: Edit,
    steps_edit: StepsEdit | None,
    horizon: int,
    options: tuple[tuple[str, Any], ...],
) -> dict[str, jax.Array]:
    """Apply the edits to every context and sample, and give the arrays of `Predictions`."""

    def context(
        one: Suite, no_op: jax.Array, expert: jax.Array, seeds: jax.Array
    ) -> dict[str, jax.Array]:
        last = jnp.maximum(one.valid.sum(1, keepdims=True) - 1, 0)
        steps = jnp.minimum(np.arange(horizon)[None], last)
        futures = jax.vmap(lambda branch, kept: branch[kept])(one.futures, steps)
        actions: Any = None if one.actions is None else one.actions[:, :horizon]
        # In a decision suite, effects measured from the best branch would give that branch away.
        initial: Any = one.initial
        still = futures[no_op] if one.values is None else jnp.tile(initial, (horizon, 1))
        known: Any = (futures, initial, actions, still, futures[expert])

        def sample(seed: jax.Array) -> dict[str, jax.Array]:
            truth = Truth._make((*known, seed, seeds[0]))
            future = edit(suite.task, truth, **dict(options))
            outputs = {"future": jnp.broadcast_to(future, futures.shape)}
            held = {name: getattr(one, name) for name in ("rewards", "terminated")}
            if steps_edit is not None and any(array is not None for array in held.values()):
                blank = jnp.zeros(steps.shape, np.float32)
                arrays = (blank if x is None else x[:, :horizon] + blank for x in held.values())
                true_steps = TrueSteps._make((*arrays, no_op, expert))
                edited = zip(held, steps_edit(truth, true_steps, **dict(options)), strict=True)
                outputs |= {name: x + blank for name, x in edited if held[name] is not None}
            return outputs

        return jax.vmap(sample)(seeds)

    reference = suite.reference_branch()
    # Where no branch holds still, effects are measured from the reference branch.
    has_still = suite.task.layout.action.no_op is not None and suite.values is None
    still = suite.marks(NO_OP).argmax(1) if has_still else reference
    return jax.vmap(context)(suite, still, reference, seeds)


def privileged(name: str, options: dict[str, Any], **declared: Any) -> Capabilities:
    """The capabilities of a baseline that reads the true futures."""
    provenance = Provenance(checkpoint_hash=digest([name, options]), adapter_version=__version__)
    declared = {"inputs": (), **declared}
    return Capabilities(name, privileged=True, compiled=True, provenance=provenance, **declared)


def privileged_suite(request: Request) -> Suite:
    """The suite with its true futures, which only a privileged model is given."""
    assert request.privileged is not None
    return request.privileged


class EditedTruth(Model):
    """Predicts `edit(task, truth, **options)`, an array that broadcasts to [K, H, D].

    Where a suite has rewards and ends, it predicts `steps_edit(truth, true_steps, **options)`.
    """

    reads_ids = False

    def __init__(
        self,
        name: str,
        edit: Edit,
        options: dict[str, Any] | None = None,
        *,
        steps_edit: StepsEdit | None = None,
        **declared: Any,
    ) -> None:
        self._edits: Any = {"edit": edit, "steps_edit": steps_edit}
        self._options = tuple((options or {}).items())
        self.capabilities = privileged(name, options or {}, **declared)

    def step_outputs(self, task: Task) -> tuple[str, ...]:
        return ("rewards", "terminated") if self._edits["steps_edit"] else ()

    def predict_future(self, request: Request) -> Predictions:
        static = {**self._edits, "horizon": request.horizon, "options": self._options}
        arrays: Any = _edited(unlabelled(privileged_suite(request)), request.seeds, **static)
        return Predictions(request.context_ids, request.branch_ids, **arrays)
