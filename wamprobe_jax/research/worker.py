"""The process that runs a try's train.py: to train it, to validate it, or for the final scores.

Its arguments are the stage, the task's folder, the try's number, the deadline as a Unix time, and
the file for its answer. It starts in the try's folder.
"""

import os
import sys
import time
import traceback
from pathlib import Path

from wamprobe_jax.core.blame import no_exit
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.user_code import load_user_object
from wamprobe_jax.research.records import CODE, DATA, MODEL, Final, Scores, read_record
from wamprobe_jax.runtime.processes import end_with_parent
from wamprobe_jax.storage.atomic import write_json


def _run(stage: str, folder: Path, number: int, deadline: float) -> Scores | Final | None:
    settings, output = read_record(folder).settings, Path(MODEL).resolve()
    # By its module's name, so that what a training pickles still loads once the task has moved.
    train, load = (load_user_object(f"{Path(CODE).stem}:{name}") for name in ("train", "load"))
    if stage == "train":
        train(folder / DATA, output, deadline - time.time())
        return None

    def loaded() -> object:
        if (model := load(output)) is None:
            raise InputError(f"load in {CODE} returned None, and not a model.")
        return model

    from wamprobe_jax.research import scoring

    if stage == "validate":
        return scoring.validate(loaded(), f"try-{number}", folder, settings)
    return scoring.score_held_out(loaded, number, folder, settings)


def main(stage: str, folder: str, number: str, deadline: str, answer: str) -> None:
    """Run the stage, and write its result or its error to the file `answer`."""
    end_with_parent()
    outcome: dict[str, object]
    try:
        with no_exit(InputError, CODE):
            outcome = {"result": _run(stage, Path(folder), int(number), float(deadline))}
    except Exception as error:
        traceback.print_exc()
        is_ours = isinstance(error, WamprobeError)
        outcome = {"error": str(error) if is_ours else f"{type(error).__name__}: {error}"}
    write_json(Path(answer), outcome)
    # Only a training that went well waits for its threads, which may still be saving the model.
    if stage != "train" or "error" in outcome:
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
