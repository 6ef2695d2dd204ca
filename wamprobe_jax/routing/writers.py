"""Who writes the blocks: our templates, or any command. What they write is stored for replay."""

import json
import os
import re
import shlex
import tempfile
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict

from pydantic import Field

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.printable import printable
from wamprobe_jax.routing.families import PHASES
from wamprobe_jax.routing.skills import END_TO_END, MODULAR, Manipulation, describe_calls
from wamprobe_jax.runtime.config import Section
from wamprobe_jax.storage.atomic import write_json
from wamprobe_jax.storage.documents import checked, read_json

BLOCKS_VERSION = 1
MAX_BLOCK_BYTES = 100_000
WRITER_SECONDS = 600.0
_GOALS = {
    "perceive": "Find the item.",
    "propose": "Choose the pose from which to grasp the item.",
    "pre-manipulate": "Bring the open hand just above the item.",
    "perform": "Grasp the item and lift it. An earlier try may have left the hand closed.",
    "post-manipulate": "Carry the item to the target, put it down and let go.",
}
_TEMPLATES = {
    MODULAR: {
        "perceive": 'perceive("{item}")\n',
        "propose": 'propose(estimate, "pregrasp")\n',
        "pre-manipulate": 'gripper("open")\nplan(proposal)\n',
        "perform": (
            'gripper("open")\n'
            'pose = perceive("{item}")\n'
            'plan(propose(pose, "grasp"))\n'
            'gripper("close")\n'
            'plan(propose(pose, "lift"))\n'
        ),
        "post-manipulate": (
            'plan(propose(perceive("{target}"), "carry"))\n'
            'plan(propose(perceive("{target}"), "place"))\n'
            'gripper("open")\n'
        ),
    },
    # Its approach spans three phases, so it has nothing to do in `propose`.
    END_TO_END: dict.fromkeys((phase for phase in _GOALS if phase != "propose"), "policy()\n"),
}
_INSTRUCTIONS = (
    "Print one block of Python that does this phase of the robot's task, and nothing else. Use "
    "only these calls, with np and math. The variables estimate and proposal hold the poses from "
    "earlier blocks, or zeros. Lengths are in metres, and z is up. The block is run again from the "
    "top after each call, so it must make the same calls given the same results, and must not use "
    "a bare except."
)
_FENCED = re.compile(r"^ *```+ *(\w*)[^\n`]*\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_PYTHON_FENCES = ("", "py", "python", "python3")


class BlockRequest(TypedDict):
    """All that a writer is told. A command reads it as JSON."""

    instructions: str
    task: str
    description: str
    item: str
    target: str
    objects: list[str]
    phase: str
    goal: str
    family: str
    calls: list[dict[str, str]]


Writer = Callable[[BlockRequest], str]


def templates(request: BlockRequest) -> str:
    """The shipped writer, which fills the task's objects into a template."""
    return _TEMPLATES[request["family"]][request["phase"]].format(**request)


def command_writer(command: str | Sequence[str], *, seconds: float = WRITER_SECONDS) -> Writer:
    """A command that reads a request on its standard input, and prints a block.

    It runs in the current folder, through no shell. If it prints Markdown, the block is the first
    fenced one that is not marked as another language.
    """
    from wamprobe_jax.runtime.processes import run_limited  # It needs the `train` extra.

    try:
        words = shlex.split(command) if isinstance(command, str) else list(command)
    except ValueError as error:
        raise InputError(f"The writer {command!r} cannot be split into words: {error}.") from None
    if not words:
        raise InputError("The writer is empty. Name a command.")

    def write(request: BlockRequest) -> str:
        subject = f"Asked for {request['family']} in {request['phase']}, the writer {words[0]}"
        with tempfile.TemporaryDirectory() as scratch:
            given, printed, log = (Path(scratch, name) for name in ("in", "out", "log"))
            given.write_text(json.dumps(request, indent=1), encoding="utf-8")
            streams = {"input_path": given, "output_path": printed, "log": log}
            try:
                status = run_limited(
                    words, cwd=Path.cwd(), env=os.environ, seconds=seconds, **streams
                )
            except OSError as error:
                raise InputError(f"Cannot start the writer {words[0]}: {error.strerror}.") from None
            if status is None:
                raise InputError(f"{subject} took over {seconds:g} s. Raise writer_seconds.")
            if status:
                last = log.read_text(encoding="utf-8", errors="replace").strip()[-500:]
                raise InputError(f"{subject} exited with {status}: {last or 'it gave no reason.'}")
            if printed.stat().st_size > MAX_BLOCK_BYTES:
                raise InputError(f"{subject} printed over {MAX_BLOCK_BYTES:,} bytes.")
            text = printed.read_text(encoding="utf-8-sig", errors="replace")
        if not text.strip():
            raise InputError(f"{subject} printed nothing. The block goes to standard output.")
        fenced = (code for tag, code in _FENCED.findall(text) if tag.lower() in _PYTHON_FENCES)
        return textwrap.dedent(next(fenced, text))

    return write


class _Document(Section):
    """What `blocks.json` holds: the code, by family and phase."""

    schema_version: Literal[1]
    task: str
    blocks: dict[str, dict[str, str]] = Field(max_length=len(_TEMPLATES))


Blocks = dict[str, dict[str, str]]


def read_blocks(path: Path, task: Manipulation | None = None) -> Blocks:
    """Stored blocks as text, checked against the task if there is one. Nothing is run."""
    document = checked(_Document, read_json(path, version=BLOCKS_VERSION), path)
    if task is not None and document.task != task.name:
        raise InputError(f"{path} has blocks for {printable(document.task)}, not {task.name}.")
    known_phases = PHASES if task is None else task.problem.phases
    for family, phases in document.blocks.items():
        if family not in _TEMPLATES:
            raise unknown_name(f"family in {path}:", family, _TEMPLATES)
        for phase, code in phases.items():
            if phase not in known_phases:
                raise unknown_name(f"phase of {family} in {path}:", phase, known_phases)
            if len(code.encode(errors="replace")) > MAX_BLOCK_BYTES:
                raise InputError(f"{path}: {family} in {phase} has over {MAX_BLOCK_BYTES:,} bytes.")
    return document.blocks


def save_blocks(path: Path, task: Manipulation, blocks: Mapping[str, Mapping[str, str]]) -> None:
    write_json(path, {"schema_version": BLOCKS_VERSION, "task": task.name, "blocks": blocks})


def block_phases(task: Manipulation, family: str) -> list[str]:
    """The phases for which a family's blocks are written."""
    return [phase for phase in task.problem.phases if phase in _TEMPLATES[family]]


def write_blocks(
    task: Manipulation,
    writer: Writer = templates,
    *,
    families: Sequence[str] = (MODULAR, END_TO_END),
    path: Path | None = None,
) -> Blocks:
    """One block for each family and phase. The writer sees no scene, and nothing is run.

    With a `path`, each block is stored as it comes, and those already there are not asked for.
    """
    blocks = read_blocks(path, task) if path and path.exists() else {}
    for family in families:
        written = blocks.setdefault(family, {})
        for phase in (phase for phase in block_phases(task, family) if phase not in written):
            request = BlockRequest(
                instructions=_INSTRUCTIONS,
                task=task.name,
                description=task.problem.simulator.task.instruction,
                item=task.item,
                target=task.target,
                objects=task.objects,
                phase=phase,
                goal=_GOALS[phase],
                family=family,
                calls=describe_calls(family),
            )
            written[phase] = writer(request)
            if path:
                save_blocks(path, task, blocks)
    return blocks
