"""`wamprobe-jax doctor`"""

from collections import defaultdict

import typer

from wamprobe_jax.cli import options
from wamprobe_jax.core.errors import UnsupportedCapabilityError


def doctor(
    config: options.Config = None,
    benchmark: options.Benchmarks = None,
    model: options.Models = None,
    contexts: options.Contexts = None,
    max_contexts: options.MaxContexts = None,
    branches: options.Branches = None,
    horizon: options.Horizon = None,
    split: options.Splits = None,
    backend: options.Backend = None,
    metrics: options.Metrics = None,
    tracker: options.Tracker = None,
    reward: options.Reward = None,
    features: options.Features = None,
    extractor: options.Extractor = None,
    ranking: options.Ranking = None,
) -> None:
    """Say which metrics `run` would score or skip, and why, without calling the model."""
    flags = {name: value for name, value in locals().items() if name != "config"}
    from wamprobe_jax.evaluation.config import resolve
    from wamprobe_jax.evaluation.provenance import software
    from wamprobe_jax.evaluation.run import plans

    settings, found = resolve(config, **flags), software()
    print(f"wamprobe-jax {found['version']}, JAX {found['libraries']['jax']} on {found['devices']}")
    refused = False
    for benchmark_name, model_name, plan in plans(settings):
        print(f"\n{model_name} on {benchmark_name}")
        if isinstance(plan, UnsupportedCapabilityError):
            print(f"  {plan}")
            refused = refused or bool(settings.model)
            continue
        print(f"  will run: {', '.join(metric.name for metric in plan.metrics) or 'nothing'}")
        by_reason = defaultdict(list)
        for name, reason in plan.skipped.items():
            by_reason[reason].append(name)
        for reason, names in by_reason.items():
            print(f"  skipped, as {reason}: {', '.join(names)}")
    if refused:
        raise typer.Exit(UnsupportedCapabilityError.exit_code)
