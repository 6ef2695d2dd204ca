"""The policy-routing study's settings, and the problem and families that they name."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from wamprobe_jax.catalog.benchmarks import ENVIRONMENTS
from wamprobe_jax.core.errors import InputError, require, unknown_name
from wamprobe_jax.core.user_code import load_user_object
from wamprobe_jax.routing import blocks, writers
from wamprobe_jax.routing.calls import MAX_FAMILIES, Runner
from wamprobe_jax.routing.episodes import by_phase
from wamprobe_jax.routing.families import PHASES, Family
from wamprobe_jax.routing.manipulation import MANIPULATIONS
from wamprobe_jax.routing.modular import MODULAR
from wamprobe_jax.routing.pick_and_place import PICK_AND_PLACE
from wamprobe_jax.routing.problem import Problem, Weights
from wamprobe_jax.routing.proposers import Proposer
from wamprobe_jax.routing.scripts import ModelPolicy, model_family
from wamprobe_jax.routing.skills import CALLS, END_TO_END, Manipulation
from wamprobe_jax.routing.states import Ending
from wamprobe_jax.routing.tree import MAX_CONTINUATIONS
from wamprobe_jax.runtime.config import Section, Whole
from wamprobe_jax.storage.documents import checked
from wamprobe_jax.studies import base
from wamprobe_jax.studies.base import Progress
from wamprobe_jax.studies.subjects import Entries

BLOCKS_FILE = "blocks.json"
TOY = "pick-and-place"
Budget = Annotated[Whole, Field(ge=1, le=MAX_CONTINUATIONS)]


class ModelFamily(Section):
    """An entry of `families` that is a model. The keys are those of `model_family`."""

    model: Any
    name: str | None = None
    phases: tuple[str, ...] = PHASES
    max_steps: Whole = 30
    chunk: Whole = 1


class Settings(base.Settings):
    """docs/reference/routing.md describes each key."""

    problem: Any = TOY
    families: tuple[Any, ...] = Field(min_length=2, max_length=MAX_FAMILIES)
    hand_over: dict[str, str]
    weights: dict[Literal["perception", "manipulation", "success"], float] | None = None
    scenes: Literal["test", "validation"] = "test"
    episodes: Whole = Field(ge=2, le=1_000_000)
    training_seeds: Whole = Field(ge=1, le=100)
    roots: Whole = Field(ge=1, le=1_000_000)
    continuations: Budget = 20
    budgets: tuple[Budget, ...] = Field((), max_length=16)
    exploration: float = Field(1.0, ge=0)
    training_steps: Whole = Field(ge=1, le=10_000_000)
    demonstrations: Whole = Field(ge=1, le=100_000)
    cloning_steps: Whole = Field(ge=1, le=10_000_000)
    # The keys below are recorded only where they are used, so earlier studies keep their identity.
    training_scenes: Whole | None = Field(None, ge=1, le=1_000_000, exclude_if=lambda x: not x)
    model: Entries = Field((), max_length=1, exclude_if=lambda x: not x)
    chunk: Whole = Field(1, ge=1, exclude_if=lambda x: x == 1)
    writer: str | tuple[str, ...] | None = Field(None, exclude_if=lambda x: x is None)
    writer_seconds: float = Field(
        writers.WRITER_SECONDS, gt=0, exclude_if=lambda x: x == writers.WRITER_SECONDS
    )
    blocks_path: Path | None = Field(None, exclude_if=lambda x: x is None)
    run_blocks: bool = Field(False, exclude_if=lambda x: not x)
    block_seconds: float = Field(
        blocks.BLOCK_SECONDS,
        gt=0,
        le=blocks.MAX_BLOCK_SECONDS,
        exclude_if=lambda x: x == blocks.BLOCK_SECONDS,
    )

    def check(self) -> None:
        if self.writer is not None and self.blocks_path is not None:
            raise InputError("Give a writer or stored blocks, not both.")
        if (self.writer is not None or self.blocks_path) and not self.run_blocks:
            source = f"{self.blocks_path} holds" if self.blocks_path else "A writer's blocks are"
            raise InputError(
                f"{source} code, which would run with your rights. To run it, add --run-blocks, "
                "or `run_blocks: true` to the config."
            )
        if self.blocks_path is not None:
            writers.read_blocks(self.blocks_path)
        if self.training_scenes and self.training_scenes > self.roots:
            raise InputError(
                f"Each of the {self.training_scenes:,} training_scenes needs a root, and there are "
                f"{self.roots:,} roots."
            )


def shipped_variant(given: Mapping[str, Any]) -> str | None:
    """The shipped config whose sizes suit the chosen problem, if the toy's do not."""
    problem = given.get("problem")
    if not isinstance(problem, str) or problem not in MANIPULATIONS:
        return None
    return "policy-routing-libero" if problem.startswith("libero") else f"policy-routing-{problem}"


def _named(entry: Any) -> Any:
    """A user's object for `file.py:object`. Built-in names and objects stay as they are."""
    if isinstance(entry, dict) and set(entry) == {"source"}:
        entry = entry["source"]
    return load_user_object(entry) if isinstance(entry, str) and ":" in entry else entry


def _problem(entry: Any) -> Problem | Manipulation:
    if isinstance(entry, str) and entry.partition(":")[0] in ENVIRONMENTS:
        raise InputError(
            f"{entry} is an environment, and a problem also needs its milestones. Wrap it in a "
            "wamprobe_jax.routing.Problem, and name that as file.py:object."
        )
    problem = _named(entry)
    if isinstance(problem, str):
        if problem != TOY and problem not in MANIPULATIONS:
            raise unknown_name("problem", problem, [TOY, *MANIPULATIONS])
        return PICK_AND_PLACE if problem == TOY else MANIPULATIONS[problem]()
    if not isinstance(problem, Problem | Manipulation):
        raise InputError(f"{entry!r} must name a wamprobe_jax.routing.Problem.")
    return problem


def _closed_at_end(model: Any, progress: Progress) -> Proposer:
    proposer = Proposer.load(model)
    progress.at_end.callback(getattr(proposer.loaded.model, "close", lambda: None))
    return proposer


def _family(entry: Any, progress: Progress) -> Family | str:
    """A user's family, or the name of a built-in one."""
    if isinstance(entry, dict) and set(entry) != {"source"}:
        keys = dict(checked(ModelFamily, entry, "An entry of families"))
        return model_family(_closed_at_end(keys.pop("model"), progress), **keys)
    family = _named(entry)
    if isinstance(family, str) and family not in CALLS:
        raise unknown_name("family", family, CALLS)
    if not isinstance(family, str | Family):
        raise InputError(
            f"{entry!r} must name a wamprobe_jax.routing.Family, or be {{model: NAME}}."
        )
    return family


def _blocks(
    settings: Settings, task: Manipulation, names: list[str], progress: Progress
) -> writers.Blocks:
    """Read or write the blocks of these families, and store them in the study's folder."""
    if settings.blocks_path is not None:
        written = writers.read_blocks(settings.blocks_path, task)
        for name in (name for name in names if not written.get(name)):
            raise InputError(f"{settings.blocks_path} has no block for the family {name}.")
        for phase, name in settings.hand_over.items():
            if name in names and phase not in written[name]:
                raise InputError(
                    f"{settings.blocks_path} has no block for {name} in {phase}, where hand_over "
                    "calls it."
                )
        covered = {phase for name in names for phase in written[name]}
        if len(names) == len(settings.families) and (bare := {*task.problem.phases} - covered):
            raise InputError(f"{settings.blocks_path} has no block for the phase {min(bare)}.")
    elif settings.writer is None:
        written = writers.write_blocks(task, families=names)
    else:
        command = writers.command_writer(settings.writer, seconds=settings.writer_seconds)
        steps = [(name, phase) for name in names for phase in writers.block_phases(task, name)]

        def write(request: writers.BlockRequest) -> str:
            done = steps.index((request["family"], request["phase"]))
            progress("writing blocks", done, len(steps))
            return command(request)

        # A stopped study resumes with the blocks that it has, as a writer may not repeat itself.
        kept = progress.work and progress.work / BLOCKS_FILE
        written = writers.write_blocks(task, write, families=names, path=kept)
    if progress.work is not None:
        writers.save_blocks(progress.work.parent / BLOCKS_FILE, task, written)
    return written


def _block_families(
    settings: Settings, task: Manipulation, names: list[str], progress: Progress
) -> dict[str, Family]:
    from wamprobe_jax.routing.cloning import cloned_policy

    model: Any = None
    if settings.model:
        model = _closed_at_end(settings.model[0], progress)
        dataclasses.replace(model, chunk=settings.chunk).window(task.problem)
    written = _blocks(settings, task, names, progress)
    if END_TO_END in names and model is None:
        model = cloned_policy(
            task,
            demonstrations=settings.demonstrations,
            steps=settings.cloning_steps,
            progress=lambda done, total, _: progress("cloning the expert", done, total),
        )
    process = blocks.BlockProcess(settings.block_seconds)
    progress.at_end.callback(process.close)
    family = functools.partial(blocks.block_family, task, chunk=settings.chunk, process=process)
    return {
        name: family(name, written[name], model=model if name == END_TO_END else None)
        for name in names
    }


def _toy_families(settings: Settings, names: list[str], progress: Progress) -> dict[str, Family]:
    from wamprobe_jax.routing.end_to_end import end_to_end

    families = {MODULAR.name: MODULAR}
    if END_TO_END in names:
        families[END_TO_END] = end_to_end(
            demonstrations=settings.demonstrations,
            steps=settings.cloning_steps,
            progress=lambda done, total, _: progress("cloning the expert", done, total),
        )
    return families


def _refuse_unused(settings: Settings, has_blocks: bool, names: list[str]) -> None:
    if not has_blocks and (settings.writer is not None or settings.blocks_path):
        raise InputError(
            f"Blocks are for the families {' and '.join(CALLS)} on a manipulation problem: "
            f"{', '.join(MANIPULATIONS)}, or a Manipulation of your own."
        )
    if settings.model and not (has_blocks and END_TO_END in names):
        raise InputError(
            f"`model` serves the blocks of {END_TO_END} on a manipulation problem, such as "
            "mjx-grasp. Elsewhere, list it under `families` as {model: NAME}."
        )
    if settings.chunk != 1 and not settings.model:
        raise InputError("`chunk` is the number of actions to take from `model`, so give one.")


def build_runner(settings: Settings, progress: Progress) -> Runner:
    """The problem with its families. All is checked before anything is trained or written."""
    for module in ("flax", "optax", "orbax.checkpoint"):
        require(module, extra="train")
    from wamprobe_jax.routing.end_to_end import UNTRAINED

    task = _problem(settings.problem)
    problem = task.problem if isinstance(task, Manipulation) else task
    entries = [_family(entry, progress) for entry in settings.families]
    names = [entry for entry in entries if isinstance(entry, str)]
    _refuse_unused(settings, isinstance(task, Manipulation) and bool(names), names)
    if names and task is problem and problem.layout != PICK_AND_PLACE.layout:
        raise InputError(
            "The built-in families work only on pick-and-place and on manipulation problems. "
            "Name your own."
        )
    if settings.weights is not None:
        weights = dataclasses.asdict(problem.weights) | dict(settings.weights)
        problem = dataclasses.replace(problem, weights=Weights(**weights))

    def runner(built_in: Mapping[str, Family]) -> Runner:
        return Runner(problem, [built_in[e] if isinstance(e, str) else e for e in entries])

    # On every problem the built-in families have the names and phases of the toy's.
    untrained = runner({MODULAR.name: MODULAR, END_TO_END: UNTRAINED})
    try:
        by_phase(untrained, settings.hand_over)
    except InputError as error:
        raise InputError(
            f"hand_over: {error} With families of your own, set hand_over too, if only to {{}}."
        ) from None
    if isinstance(task, Manipulation):
        return runner(_block_families(settings, task, names, progress) if names else {})
    return runner(_toy_families(settings, names, progress))


def model_failures(settings: Settings, runner: Runner) -> int:
    """How many calls raised or gave a bad action, in the families that ask a user's model."""
    asks_a_model = [
        isinstance(family.act, ModelPolicy) or (bool(settings.model) and family.name == END_TO_END)
        for family in runner.families
    ]
    return int(runner.endings[asks_a_model][:, [Ending.RAISED, Ending.BAD_OUTPUT]].sum())
