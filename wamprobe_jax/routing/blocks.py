"""Policy families whose calls are blocks of code, run in a separate process under a time limit.

A block may wait on the simulator, and many episodes run at once. So the worker keeps nothing: it
runs a block from the top with the results of its calls so far, and stops it at the next one. A
block that hangs then costs a restart of the worker, and no other episode.
"""

import dataclasses
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wamprobe_jax.bridges.remote import wire
from wamprobe_jax.bridges.workers.pool import Launch, Pool, WorkerExitError
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import MAX_HORIZON
from wamprobe_jax.routing.answers import describe
from wamprobe_jax.routing.families import PHASES, BatchPolicy, BatchStep, Family, Window
from wamprobe_jax.routing.problem import Problem
from wamprobe_jax.routing.proposers import Proposer
from wamprobe_jax.routing.scripts import AskBlock, Episode, Script, ScriptedCalls, ScriptError
from wamprobe_jax.routing.skills import CALLS, END_TO_END, Manipulation, Skills

BLOCK_SECONDS, MAX_BLOCK_SECONDS = 5.0, 3600
MAX_CALLS_PER_BLOCK = 64
STRIKES = 3
"""After so many hangs at a point that a block has never got past, it is not run there again."""


class BlockProcess:
    """The process that runs blocks. Each gets `seconds` to reach its next call, or its end."""

    def __init__(self, seconds: float = BLOCK_SECONDS) -> None:
        if not 0 < seconds <= MAX_BLOCK_SECONDS:
            raise InputError(
                f"A block's time limit must be above 0 and at most {MAX_BLOCK_SECONDS:,} seconds."
            )
        launch = Launch(
            "block",
            sys.executable,
            "wamprobe_jax.bridges.workers.blocks",
            remedy="Check that this Python can import NumPy.",
            arguments=[str(seconds)],
            greeting={"calls": CALLS, "blocks": ()},
            folder_variable="WAMPROBE_BLOCK_FOLDER",
        )
        self._pool, self._seconds = Pool(launch, 1), seconds
        self._strikes = Counter[tuple[str, int]]()
        self._causes: dict[tuple[str, int], str] = {}
        self._passed: set[tuple[str, int]] = set()

    def next_calls(self, blocks: Sequence[AskBlock]) -> list[bytes | ScriptError | None]:
        """Each block's next call, None if it has ended, or why it failed.

        They go to the worker together. If that hangs or dies, they go singly, to find the cause.
        """
        results: dict[int, bytes | ScriptError | None] = {}
        points = [(block.code, len(block.history)) for block in blocks]
        together = len(blocks)
        while True:
            for place, point in enumerate(points):
                if self._strikes[point] >= STRIKES and point not in self._passed:
                    results.setdefault(place, ScriptError(self._causes[point]))
            sent = [place for place in range(len(blocks)) if place not in results][:together]
            if not sent:
                return [results[place] for place in range(len(blocks))]
            request = {"calls": CALLS, "blocks": [blocks[place] for place in sent]}
            try:
                replies = self._pool.within(request, self._seconds)
            except (TimeoutError, WorkerExitError) as error:
                together = 1
                if len(sent) == 1:
                    results[sent[0]] = self._struck(points[sent[0]], error)
                continue
            # The worker may answer only the first few, if they are slow.
            for place, (call, failure) in zip(sent, replies, strict=False):
                self._passed.add(points[place])
                results[place] = ScriptError(failure) if failure else call

    def _struck(self, point: tuple[str, int], error: Exception) -> ScriptError:
        self._strikes[point] += 1
        self._causes[point] = (
            f"SystemExit: the block's process ended with status {error.status}"
            if isinstance(error, WorkerExitError)
            else f"TimeoutError: the block ran past its limit of {self._seconds:g} s"
        )
        return ScriptError(self._causes[point])

    def close(self) -> None:
        self._pool.close()


@dataclasses.dataclass(frozen=True, eq=False)
class _BlockPolicy(BatchPolicy):
    task: Manipulation
    family: str
    blocks: Mapping[str, str]
    process: BlockProcess
    proposer: Proposer | None

    def window(self, problem: Problem) -> Window | None:
        if (problem.layout, problem.notes) != (self.task.problem.layout, self.task.problem.notes):
            raise InputError(f"The blocks of {self.family!r} are for {self.task.name} only.")
        return None if self.proposer is None else self.proposer.window(problem)

    def begin(self, problem: Problem) -> BatchStep:
        return ScriptedCalls(problem, self._script, self.proposer, self.process.next_calls)

    def _script(self, episode: Episode) -> Script[None]:
        code, skills = self.blocks[PHASES[episode.phase]], Skills(self.task, episode)
        variables = {name: note.tolist() for name, note in episode.notes.items()}
        history: list[tuple[bytes, object]] = []
        while call := (yield AskBlock(self.family, code, variables, history)):
            if len(history) == MAX_CALLS_PER_BLOCK:
                raise ScriptError(f"RuntimeError: the block made over {len(history)} calls")
            try:
                name, arguments, keywords = wire.unpack(call)
                if name not in CALLS[self.family]:
                    raise ScriptError(f"NameError: {self.family} has no call {name!r}")
                result = yield from getattr(skills, name)(*arguments, **keywords)
            except (TypeError, ValueError) as error:  # The block's arguments are wrong.
                raise ScriptError(describe(error).replace("Skills.", "")) from None
            history.append((call, result.tolist() if isinstance(result, np.ndarray) else result))


def block_family(
    task: Manipulation,
    family: str,
    blocks: Mapping[str, str],
    *,
    model: Any = None,
    chunk: int = 1,
    process: BlockProcess | None = None,
) -> Family:
    """The family "modular" or "end-to-end", with the code of a block for each of its phases.

    The blocks are run with your rights. `model` serves the call `policy`, `chunk` actions at a
    time, as in `model_family`.
    """
    if family not in CALLS:
        raise InputError(f"Blocks are for the families {' and '.join(CALLS)}, not {family!r}.")
    if (family == END_TO_END) != (model is not None):
        raise InputError(f"Give a model to the family {END_TO_END}, and to no other.")
    proposer = None if model is None else Proposer.load(model, chunk)
    policy = _BlockPolicy(task, family, dict(blocks), process or BlockProcess(), proposer)
    # Each call ends by itself, so only the episode's own limit applies.
    return Family(family, policy, tuple(blocks), max_steps=MAX_HORIZON)
