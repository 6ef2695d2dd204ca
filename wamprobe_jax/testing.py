"""The checks of `doctor --probe`, for an adapter's own tests."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wamprobe_jax.checks.probe import Finding, probe, refuse_other_tasks
from wamprobe_jax.core.python_calls import python_call
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.jobs import plan_model
from wamprobe_jax.evaluation.run import benchmarks_for, loaded_models
from wamprobe_jax.features.readouts import Readouts
from wamprobe_jax.runtime.config import resolve

__all__ = ["Finding", "check_model", "probe_model"]


@python_call
def probe_model(
    model: Any,
    benchmark: Any = "pointmass",
    *,
    probe_contexts: int | None = None,
    tolerance: float | None = None,
    sampling: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[Finding]:
    """What each check finds: its `task`, `check`, `status` and `detail`. The model is then closed.

    Args:
        model: A model, or what `--model` takes.
        benchmark: What `wp.evaluate` takes, such as a name, an environment or a Suite. One that
            the model's manifest rules out raises UnsupportedCapabilityError.
        probe_contexts: How many to ask about. The default is 4.
        tolerance: The share of the largest value within which answers agree. The default is 1e-4.
        sampling: Settings that reach the model with every request.
        options: Keys of a config, such as `horizon`, `branches`, `policy`, `samples` or `seed`.

    >>> [found.check for found in probe_model(lambda s, a: s) if found.status == "broken"]
    ['action']
    """
    is_named = isinstance(model, str | Path)
    entry: dict[str, Any] = {"source": str(model) if is_named else type(model).__name__}
    entry |= {} if sampling is None else {"sampling": dict(sampling)}
    config = resolve(model=[entry], benchmark=[benchmark], **options)
    (selection,) = config.benchmark
    with loaded_models(config, {} if is_named else {0: model}) as (loaded,):
        (source,) = benchmarks_for([load_benchmark(selection)], [loaded])
        plan = plan_model(config, source, loaded, Readouts())
        refuse_other_tasks(loaded, plan)
        findings = probe(
            loaded, selection, source, plan, contexts=probe_contexts, tolerance=tolerance
        )
        return list(findings)


def check_model(model: Any, benchmark: Any = "pointmass", **options: Any) -> list[Finding]:
    """`probe_model`, with an AssertionError that lists every broken claim.

    >>> len(check_model(lambda state, action: state.at[:2].add(0.075 * action)))
    7
    """
    __tracebackhide__ = True
    findings = probe_model(model, benchmark, **options)
    if broken := [f"{f.check} on {f.task}: {f.detail}" for f in findings if f.status == "broken"]:
        raise AssertionError("\n  ".join(["The model does not do what it declares.", *broken]))
    return findings
