"""`wamprobe-jax research`"""

import contextlib
import functools
import json
import shlex
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

from wamprobe_jax.cli.options import AsJson, flag, given
from wamprobe_jax.cli.process import progress_bar, say
from wamprobe_jax.core import exit_codes

app = typer.Typer(
    help="Improve a model in recorded tries under a time budget, and then score it once.",
    no_args_is_help=True,
)
_WHAT, _TIME, _SIZES = "The task", "Time", "Sizes"
Folder = Annotated[Path, typer.Argument(help="The task's folder.")]
_announce = functools.partial(say, err=True)


def _print_json(document: Mapping[str, object]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


@contextlib.contextmanager
def _terminating_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, since schedulers and coding agents stop a command with it."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


@app.command()
def new(
    benchmark: Annotated[
        str,
        flag(
            _WHAT,
            "A game such as arcade-pong, a folder in AutoWorldModel-Bench's layout, or any other "
            "benchmark with a train split.",
        ),
    ],
    output: Annotated[Path, flag(_WHAT, "The task's folder, which must be new or empty.")],
    starter: Annotated[
        str | None, flag(_WHAT, "rssm (the default), transformer, d3pm, maskgit or mlp.")
    ] = None,
    metric: Annotated[
        str | None, flag(_WHAT, "The score. Default: long_horizon_score for games, else ade.")
    ] = None,
    seed: Annotated[int | None, flag(_WHAT, "Seeds the data and the scoring. Default: 0.")] = None,
    training_seconds: Annotated[
        float | None, flag(_TIME, "The limit of one training. Default: 600.")
    ] = None,
    scoring_seconds: Annotated[
        float | None, flag(_TIME, "The limit of one try's scoring. Default: 600.")
    ] = None,
    budget_seconds: Annotated[
        float | None, flag(_TIME, "For all tries together. Default: 21600, which is 6 hours.")
    ] = None,
    episodes: Annotated[
        int | None,
        flag(_SIZES, "A game's training episodes. val and test get half as many. Default: 512."),
    ] = None,
    train_contexts: Annotated[
        int | None, flag(_SIZES, "The most to take of another benchmark's train. Default: 5000.")
    ] = None,
    contexts: Annotated[
        int | None, flag(_SIZES, "The most that one evaluation scores. Default: 1024.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a self-contained task folder, with data, instructions and a train.py to edit."""
    flags = given(locals(), "benchmark", "output", "as_json")
    from wamprobe_jax.research import views
    from wamprobe_jax.research.new import new_task
    from wamprobe_jax.research.records import INSTRUCTIONS

    with progress_bar() as progress, _terminating_as_interrupt():
        record = new_task(
            benchmark,
            output,
            **{name: value for name, value in flags.items() if value is not None},
            progress=functools.partial(progress, "Writing the data"),
        )
    if as_json:
        _print_json(views.as_json(record))
    else:
        say(views.heading(record))
        command = shlex.join(["wamprobe-jax", "research", "try", str(output)])
        say(f"Read {output / INSTRUCTIONS}, and then run: {command}")


@app.command("try")
def try_once(
    folder: Folder = Path(),
    note: Annotated[str, flag(None, "What this try changes, for the record.")] = "",
    as_json: AsJson = False,
) -> None:
    """Run train.py under the time limit, score it on the validation data, and record the try."""
    from wamprobe_jax.research import views
    from wamprobe_jax.research.loop import run_try
    from wamprobe_jax.research.records import try_folder

    with _terminating_as_interrupt():
        record = run_try(folder, note, _announce)
    last = record.tries[-1]
    if as_json:
        _print_json(views.as_json(record))
    else:
        say(views.last_try(record))
        if last.score is None:
            say(f"Its logs are in {folder / try_folder(last.number)}.")
        say(views.standing(record))
    codes = {"scored": 0, "edited": exit_codes.FAULT, "interrupted": exit_codes.INTERRUPTED}
    raise typer.Exit(codes.get(last.status, exit_codes.FAILED_CONTEXTS))


@app.command()
def status(folder: Folder = Path(), as_json: AsJson = False) -> None:
    """Check that nothing was edited, and show the tries, the budget and any final scores."""
    from wamprobe_jax.reporting.formats import terminal
    from wamprobe_jax.research import views
    from wamprobe_jax.research.integrity import refuse_edits
    from wamprobe_jax.research.records import read_record

    record = read_record(folder)
    if as_json:
        _print_json(views.as_json(record))
    else:
        terminal.show(views.status(record))
    chosen = record.tries[record.final.chosen - 1] if record.final else record.best()
    refuse_edits(folder, record, chosen)


@app.command()
def final(
    folder: Folder = Path(),
    number: Annotated[
        int | None, flag(None, "The try to score. Default: the best on validation.", "--try")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score one try on the held-out data, with the counterfactual metrics. No try may follow."""
    from wamprobe_jax.reporting.document import Document
    from wamprobe_jax.reporting.formats import terminal
    from wamprobe_jax.research import views
    from wamprobe_jax.research.loop import run_final

    with _terminating_as_interrupt():
        record = run_final(folder, number, _announce)
    scores = record.final
    assert scores is not None
    if as_json:
        _print_json(views.as_json(record))
    else:
        terminal.show(Document(list(views.final_blocks(record, scores))))
    parts = scores.test, scores.scenario, scores.counterfactual
    could_not_branch = record.settings.game and not scores.counterfactual
    if could_not_branch or any(part and part.failed for part in parts):
        raise typer.Exit(exit_codes.FAILED_CONTEXTS)


@app.command()
def compare(
    set_a: Annotated[Path, typer.Argument(help="A finished task, or a folder of them.")],
    set_b: Annotated[Path, typer.Argument(help="The same tasks, as another agent finished them.")],
    seed: Annotated[int, flag(None, "Seeds the resampling. Default: 0.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Compare two sets of finished tasks by a paired test, with their counts of tries."""
    from wamprobe_jax.reporting.formats import terminal
    from wamprobe_jax.research import views
    from wamprobe_jax.research.comparison import compare_sets

    result = compare_sets(set_a, set_b, seed=seed)
    if as_json:
        _print_json(result)
    else:
        terminal.show(views.comparison(result))
