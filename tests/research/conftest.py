import json
import re
import shutil
from pathlib import Path

import pytest

from wamprobe_jax.research.new import new_task

STILL = """
def train(data, output, seconds):
    (output / "seconds.txt").write_text(str(seconds))

def load(output):
    import wamprobe_jax as wp
    return wp.from_jax(lambda state, action: state)
"""


class Driver:
    """Drives one task through the command, as an agent would."""

    still = STILL

    def __init__(self, cli, folder):
        self.cli, self.folder = cli, folder

    def run(self, command, *flags):
        """The exit code, what `--json` printed, and stderr."""
        code, out, err = self.cli("research", command, self.folder, "--json", *flags)
        return code, json.loads(out or "null"), err

    def attempt(self, code, *flags):
        (self.folder / "train.py").write_text(code)
        return self.run("try", *flags)

    @property
    def example(self):
        """The model that the instructions offer."""
        text = (self.folder / "instructions.md").read_text()
        return re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]

    def files_that_name(self, *paths):
        files = (own for own in self.folder.rglob("*") if own.is_file())
        return [own for own in files if any(bytes(Path(p)) in own.read_bytes() for p in paths)]


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    pytest.importorskip("flax")
    folder = tmp_path_factory.mktemp("made") / "task"
    new_task("pointmass", folder, starter="mlp", train_contexts=20, contexts=20)
    return folder


@pytest.fixture
def drive(cli):
    return lambda folder: Driver(cli, folder)


@pytest.fixture
def task(made, drive, tmp_path):
    """A small task that has been moved since it was made."""
    return drive(Path(shutil.copytree(made, tmp_path / "my task")))
