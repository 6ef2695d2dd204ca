"""`wamprobe-jax run`"""

import functools
from typing import Annotated, Any

from wamprobe_jax.cli import options, process
from wamprobe_jax.core.caches import cache_folder

_NoCache = Annotated[bool, options.flag(options.RUNNING, "Use no prediction cache.", "--no-cache")]
_StopWhen = Annotated[
    list[str] | None,
    options.flag(
        options.RUNNING,
        "Stop early, with intervals that stay valid: verdict, or a half width as in cda=0.02. "
        "Repeatable.",
    ),
]


@options.shared(*options.SHARED)
def run(*, stop_when: _StopWhen = None, no_cache: _NoCache = False, **flags: Any) -> None:
    """Evaluate world models on counterfactual branches. Run it again to resume."""
    from wamprobe_jax.runtime.config import resolve

    settings = resolve(flags.pop("config"), stop_when=stop_when or None, **flags)
    folder = None if no_cache else settings.cache or cache_folder("predictions")
    from wamprobe_jax.evaluation.run import run as evaluate

    settings = settings.model_copy(update={"cache": folder})
    work = functools.partial(evaluate, settings, needs_folder=True)
    process.finish(process.on_every_host(work))
