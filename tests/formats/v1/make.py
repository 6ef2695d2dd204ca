"""Writes the samples beside this file, from those in `inputs/`: `python tests/formats/v1/make.py`.

Never run it for a format that has been released. The samples are what that release wrote, and
every later one must open them. A new version of a format gets a folder of its own.
"""

import os
import shutil
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
COMMANDS = (
    "benchmark build --config inputs/benchmark.yaml --output dataset",
    *(
        "benchmark build --benchmark pointmass --contexts 1 --branches 2 --horizon 2 "
        f"--frames {frames} --output dataset-{frames}"
        for frames in ("images", "video")
    ),
    "train --config inputs/training.yaml --output checkpoint",
    "run --config inputs/run.yaml --cache cache --output run",
    "compare run run --model-a copy-last --model-b oracle --bootstrap 50 --output comparison",
    "mpc --model copy-last --benchmark blockpush --planner inputs/planner.yaml --references oracle "
    "--episodes 3 --steps 4 --bootstrap 50 --output mpc",
    "rescore mpc --criteria inputs/criteria.yaml --output rescoring",
)
# Nothing reads these again, and they are large or describe the machine.
LEFT_OUT = ("*.html", "*.md", "*.tex", ".lock", "environment.txt", "logs")


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_arrays():
    """A user's predictions, each 0.5 from the truth."""
    truth = np.arange(24, dtype=np.float32).reshape(2, 3, 4, 1)
    np.savez(
        "arrays.npz",
        predicted=truth + 0.5,
        truth=truth,
        initial=np.zeros((2, 1), np.float32),
        actions=truth / 24,
        valid=np.ones((2, 3, 4), bool),
        context_ids=np.array(["a", "b"]),
        families=np.array(["no_op", "expert", "reverse"]),
    )


def write_request():
    """The body that a served model gets for the dataset's test contexts."""
    import wamprobe_jax as wp
    from wamprobe_jax.bridges.remote import protocol

    class Recorder(wp.Model):
        capabilities = wp.Capabilities("recorder")

        def predict_future(self, request):
            Path("request.msgpack").write_bytes(protocol.dumps(request, "The request"))
            count, branches, horizon, _ = request.actions.shape
            future = np.zeros((count, 1, branches, horizon, request.task.layout.size))
            return wp.Predictions(request.context_ids, request.branch_ids, future)

    assert not wp.evaluate(Recorder(), "dataset", metrics="ade", bootstrap=50).failure_count


def main():
    from wamprobe_jax.cli.main import invoke

    os.chdir(HERE)
    for path in HERE.iterdir():
        if path.name not in ("inputs", "make.py"):
            remove(path)
    for command in COMMANDS:
        try:
            invoke(command.split())
        except SystemExit as stop:
            if stop.code:
                raise
    write_arrays()
    write_request()
    for path in [path for pattern in LEFT_OUT for path in HERE.rglob(pattern)]:
        remove(path)
    # A run names its inputs by absolute paths, so that it repeats from anywhere.
    for path in HERE.glob("*/resolved_config.yaml"):
        path.write_text(path.read_text().replace(str(HERE), ".."))


if __name__ == "__main__":
    main()
