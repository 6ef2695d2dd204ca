"""`wamprobe-jax score`"""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_jax.cli import options, process
from wamprobe_jax.core.errors import InputError

_SHARED = (*options.SUITE, *options.SCORING, *options.READOUTS, "output", "overwrite")
_PREDICTIONS = (
    "A run's predictions/ folder; an .npz, HDF5 or safetensors file; or a folder of those, of .npy "
    "files or of MP4 clips."
)


@options.shared(*_SHARED, "batch_size", "save_branches", without=("samples",))
def score(
    predictions: Annotated[list[Path], typer.Option(help=_PREDICTIONS, metavar="<path>")],
    benchmark: Annotated[
        str | None, typer.Option(help="The benchmark that holds the truth, if the files do not.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The model's name. Default: the file's.")] = None,
    future: Annotated[
        str | None, typer.Option(help="states, pixels or latents. Default: by the arrays' shape.")
    ] = None,
    **flags: Any,
) -> None:
    """Score saved predictions, with no model and no simulator."""
    # Typer would otherwise keep the last, and say nothing.
    if len(predictions) > 1:
        raise InputError("Give one --predictions. `wamprobe-jax compare A B` takes two.")
    from wamprobe_jax.evaluation.saved import score_predictions

    flags |= {"benchmark": benchmark, "name": name, "future": future}
    work = functools.partial(score_predictions, predictions[0], needs_folder=True, **flags)
    process.finish(process.on_every_host(work))
