"""`wamprobe-jax doctor`"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wamprobe_jax.cli import options
from wamprobe_jax.cli.options import flag
from wamprobe_jax.cli.process import say
from wamprobe_jax.core import exit_codes
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError

if TYPE_CHECKING:
    from wamprobe_jax.checks.probe import Finding
    from wamprobe_jax.evaluation.plan import Plan

_PROBE = "Checking the model's claims"
_SHARED = ("config", "benchmark", "model", "metrics", "seed", "samples")


def _print_plan(plan: "Plan") -> None:
    say(f"  will run: {', '.join(metric.name for metric in plan.metrics) or 'nothing'}")
    by_reason = defaultdict(list)
    for name, reason in plan.skipped.items():
        by_reason[reason].append(name)
    # The ranking's reason comes first, since it holds the remedy that most users need.
    for reason, names in sorted(by_reason.items(), key=lambda item: "spearman" not in item[1]):
        say(f"  skipped, as {reason}: {', '.join(names)}")


def _print_findings(findings: Iterable["Finding"]) -> bool:
    """Print each finding as it comes, since a model may be slow. True if a claim is broken."""
    broken = False
    for task, of_task in itertools.groupby(findings, lambda finding: finding.task):
        say(f"  probed on {task}:")
        for finding in of_task:
            say(f"    {finding}")
            broken |= finding.status == "broken"
    return broken


@options.shared(*_SHARED, *options.SUITE, *options.READOUTS)
def doctor(
    *,
    probe: Annotated[bool, flag(_PROBE, "Call the model, and check it.", "--probe")] = False,
    probe_contexts: Annotated[
        int | None, flag(_PROBE, "How many to ask about. Default: 4.")
    ] = None,
    tolerance: Annotated[
        float | None, flag(_PROBE, "Relative, for equal answers. Default: 1e-4.")
    ] = None,
    **flags: Any,
) -> None:
    """Say which metrics `run` would score or skip, and why. With --probe, check the model too."""
    from wamprobe_jax.checks import probe as probing
    from wamprobe_jax.evaluation.benchmarks import load_benchmark
    from wamprobe_jax.evaluation.jobs import plan_model
    from wamprobe_jax.evaluation.loading import UNBUILT, is_checkpoint, load_readouts
    from wamprobe_jax.evaluation.run import benchmarks_for, loaded_models
    from wamprobe_jax.evaluation.trained_on import elsewhere
    from wamprobe_jax.runtime import hardware
    from wamprobe_jax.runtime.config import resolve
    from wamprobe_jax.runtime.provenance import software

    settings = resolve(flags.pop("config"), **flags)
    if probe and not settings.model:
        raise InputError("--probe needs a --model to check.")
    if not probe and (probe_contexts, tolerance) != (None, None):
        raise InputError("--probe-contexts and --tolerance are for --probe.")
    devices, versions = hardware.describe(), software()
    say(f"wamprobe-jax {versions['version']}, JAX {versions['libraries']['jax']}")
    say("\n".join(devices))
    if warning := hardware.unused_accelerator():
        say(f"Warning: {warning}", err=True)
    refused = broken = False
    sources = [load_benchmark(entry) for entry in settings.benchmark]
    for source in sources:
        for note in source.info.notes:
            say(f"Note: {note}" if len(sources) == 1 else f"Note on {source.info.name}: {note}")
    unbuilt = dict.fromkeys(range(len(settings.model)), UNBUILT)
    with loaded_models(settings, {} if probe else unbuilt, sources) as models:
        benchmarks = zip(settings.benchmark, benchmarks_for(sources, models), strict=True)
        readouts = load_readouts(settings, {})
        for (entry, source), loaded in itertools.product(benchmarks, models):
            say(f"\n{loaded.capabilities.name} on {source.info.name}")
            if words := elsewhere(loaded.capabilities, source.info):
                say(f"  Warning: it was {words}. Its verdict will say so.")
            try:
                tries_a_step = probe or "rewards" in source.info.holds
                plan = plan_model(settings, source, loaded, readouts, tries_a_step=tries_a_step)
                # A checkpoint answers from its description, but other models may run to answer.
                if probe or is_checkpoint(loaded.config.source):
                    probing.refuse_other_tasks(loaded, plan)
            except UnsupportedCapabilityError as error:
                say(f"  {error}")
                refused = bool(settings.model)
                continue
            _print_plan(plan)
            if probe:
                sizes: Any = {"contexts": probe_contexts, "tolerance": tolerance}
                broken |= _print_findings(probing.probe(loaded, entry, source, plan, **sizes))
    if refused or broken:
        raise typer.Exit(UnsupportedCapabilityError.exit_code if refused else exit_codes.FAULT)
