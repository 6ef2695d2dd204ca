"""`wamprobe-jax run`"""

import functools

from wamprobe_jax.cli import options, process
from wamprobe_jax.cli.jax_settings import cache_home


def run(
    config: options.Config = None,
    benchmark: options.Benchmarks = None,
    model: options.Models = None,
    matmul_precision: options.MatmulPrecision = None,
    contexts: options.Contexts = None,
    max_contexts: options.MaxContexts = None,
    branches: options.Branches = None,
    horizon: options.Horizon = None,
    split: options.Splits = None,
    families: options.Families = None,
    backend: options.Backend = None,
    metrics: options.Metrics = None,
    primary: options.Primary = None,
    seed: options.Seed = None,
    samples: options.Samples = None,
    bootstrap: options.Bootstrap = None,
    confidence: options.Confidence = None,
    interval: options.Interval = None,
    permutations: options.Permutations = None,
    tracker: options.Tracker = None,
    reward: options.Reward = None,
    features: options.Features = None,
    extractor: options.Extractor = None,
    ranking: options.Ranking = None,
    output: options.Output = None,
    overwrite: options.Overwrite = None,
    cache: options.Cache = None,
    no_cache: options.NoCache = False,
    batch_size: options.BatchSize = None,
    timeout: options.Timeout = None,
    max_seconds: options.MaxSeconds = None,
    save_predictions: options.SavePredictions = None,
    save_branches: options.SaveBranches = None,
) -> None:
    """Evaluate world models on counterfactual branches. Run it again to resume."""
    flags = {name: value for name, value in locals().items() if name not in ("config", "no_cache")}
    from wamprobe_jax.runtime.config import resolve

    settings = resolve(config, **flags)
    folder = None if no_cache else settings.cache or cache_home() / "predictions"
    from wamprobe_jax.evaluation.run import run as evaluate

    settings = settings.model_copy(update={"cache": folder})
    work = functools.partial(evaluate, settings, needs_folder=True)
    process.finish(process.on_every_host(work))
