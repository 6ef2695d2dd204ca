"""`research new`: makes a task's folder."""

import json
import math
import re
import string
import tempfile
from collections.abc import Callable
from pathlib import Path

from wamprobe_jax import __version__
from wamprobe_jax.catalog.metrics import entry_for
from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError, require, unknown_name
from wamprobe_jax.core.printable import printable
from wamprobe_jax.core.suite import BenchmarkInfo
from wamprobe_jax.datasets import open_dataset
from wamprobe_jax.research import data
from wamprobe_jax.research.integrity import fixed_files
from wamprobe_jax.research.records import (
    ARCADE_SCORE,
    BASELINE,
    CODE,
    DATA,
    HELD_OUT,
    INSTRUCTIONS,
    RECORD,
    Record,
    Scores,
    Settings,
    write_record,
)
from wamprobe_jax.research.scoring import validate
from wamprobe_jax.runtime.claims import claim
from wamprobe_jax.runtime.config import Selection
from wamprobe_jax.source import package_digest
from wamprobe_jax.storage.atomic import write_text

STARTERS = ("rssm", "transformer", "d3pm", "maskgit", "mlp")
TRAINING_SECONDS, SCORING_SECONDS, BUDGET_SECONDS = 600.0, 600.0, 6 * 3600.0
_LISTED_FIELDS = 12
# A task's folder has no copy of the manual.
_MANUAL_LINK = re.compile(r" See \[[^]]*\]\([^)]*\)\.")


def _filled(template: str, **values: object) -> str:
    text = (Path(__file__).parent / "templates" / template).read_text(encoding="utf-8")
    return string.Template(text).substitute(values)


def _starter_code(starter: str) -> str:
    """A train.py with every default of the starter written out."""
    require("flax", extra="train")
    from wamprobe_jax.models.learned.architectures import build

    architecture = build(starter, {})
    return _filled(
        "train.py.txt",
        starter=starter,
        options=json.dumps(architecture.model_dump()),
        steps=architecture.training_steps,
        contexts=architecture.training_contexts,
        batch_size=architecture.batch_size,
        learning_rate=architecture.learning_rate,
    )


def _described(info: BenchmarkInfo) -> str:
    """A line on each task's states and actions."""
    lines = []
    for task in info.tasks:
        fields, action = task.layout.fields, task.layout.action
        names = [f"{field.name} ({field.size})" for field in fields[:_LISTED_FIELDS]]
        rest = f", and {len(fields) - len(names)} more" if len(fields) > len(names) else ""
        ranges = ", ".join(f"0 to {count - 1}" for count in action.choices)
        values = f"whole numbers: {ranges}" if action.choices else "real numbers"
        lines.append(
            f"- {task.name}: a state has {task.layout.size} numbers: {', '.join(names)}{rest}. "
            f"An action has the shape [{action.size}], and holds {values}."
        )
    return "\n".join(map(printable, lines))


def _instructions(folder: Path, settings: Settings, baseline: Scores) -> str:
    info = open_dataset(folder / DATA, Selection.model_validate({"split": "val"})).info
    entry = entry_for(settings.metric)
    return _filled(
        "instructions.md.txt",
        benchmark=printable(settings.benchmark),
        starter=settings.starter,
        metric=settings.metric,
        meaning=printable(entry.meaning),
        formula=printable(_MANUAL_LINK.sub("", entry.card.formula)),
        better=settings.better,
        baseline=f"{baseline.score:.4g}",
        contexts=f"{baseline.contexts:,}",
        history=info.history,
        horizon=info.horizon,
        tasks=_described(info),
        training_seconds=f"{settings.training_seconds:g}",
        scoring_seconds=f"{settings.scoring_seconds:g}",
        budget_seconds=f"{settings.budget_seconds:g}",
    )


def _refuse_occupied(folder: Path) -> None:
    if (folder / RECORD).exists():
        raise InputError(f"{folder} already holds a research task. Choose another --output.")
    if any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files. Choose another --output.")


def new_task(
    benchmark: str,
    folder: Path,
    *,
    starter: str = STARTERS[0],
    metric: str | None = None,
    training_seconds: float = TRAINING_SECONDS,
    scoring_seconds: float = SCORING_SECONDS,
    budget_seconds: float = BUDGET_SECONDS,
    episodes: int | None = None,
    train_contexts: int | None = None,
    contexts: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> Record:
    """Make a task in an empty folder. The arguments are the flags of `research new`."""
    if starter not in STARTERS:
        raise unknown_name("starter", starter, STARTERS)
    times = {"training": training_seconds, "scoring": scoring_seconds, "budget": budget_seconds}
    for name, seconds in times.items():
        if not 1 <= seconds < math.inf:
            raise InputError(f"--{name}-seconds must be a finite number from 1, not {seconds:g}.")
    for name, count in (("--train-contexts", train_contexts), ("--contexts", contexts)):
        if count is not None:
            limits.check_range(name, count, 1, limits.MAX_CONTEXTS)
    limits.check_range("--seed", seed, 0, limits.MAX_SEED)
    is_game = data.is_game(benchmark)
    is_arcade = is_game or data.is_arcade_folder(benchmark)
    if episodes is not None and not is_game:
        raise InputError(f"--episodes is for one game, such as arcade-pong, and not {benchmark}.")
    if train_contexts is not None and is_arcade:
        raise InputError(f"{benchmark} is stored as whole episodes: it takes no --train-contexts.")
    entry = entry_for(metric or (ARCADE_SCORE if is_arcade else "ade"))
    if entry.better is None or not entry.has_context_values:
        raise InputError(
            f"{entry.name} cannot be a task's score, which must be a mean over contexts that "
            "ranks models, such as ade or cda."
        )

    with (
        claim(folder, "research command", lambda: _refuse_occupied(folder), overwrite=False),
        # Hidden until it is whole, so that after a failure the same command starts afresh.
        tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch,
    ):
        work, code = Path(scratch), _starter_code(starter)
        if is_game:
            count = data.EPISODES if episodes is None else episodes
            stored = data.store_game(benchmark, work, count, seed, progress)
        elif is_arcade:
            stored = data.store_episodes(Path(benchmark), work)
        else:
            contexts = contexts or data.SCORED_CONTEXTS
            count = train_contexts or data.TRAIN_CONTEXTS
            stored = data.store_benchmark(benchmark, work, count, contexts, seed, progress)
        settings = Settings(
            starter=starter,
            metric=entry.name,
            metric_version=entry.version,
            better=entry.better,
            seed=seed,
            contexts=contexts,
            training_seconds=training_seconds,
            scoring_seconds=scoring_seconds,
            budget_seconds=budget_seconds,
            is_arcade=is_arcade,
            **stored._asdict(),
        )
        # This also finds a metric that the data cannot give, before a training is spent on it.
        baseline = validate(BASELINE, BASELINE, work, settings)
        if baseline.score is None or baseline.failed:
            raise InputError(
                f"{entry.name} is undefined for {BASELINE} on the validation data of {benchmark}. "
                f"{baseline.first_failure or 'Choose another --metric, or more data.'}"
            )
        write_text(work / INSTRUCTIONS, _instructions(work, settings, baseline))
        write_text(work / CODE, code)
        record = Record(settings, __version__, package_digest(), fixed_files(work), baseline)
        for name in (DATA, HELD_OUT, INSTRUCTIONS, CODE):
            (work / name).rename(folder / name)
        write_record(folder, record)
    return record
