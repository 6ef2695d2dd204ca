"""Each walk-through gives what it says, in an empty folder, from a wheel outside the checkout.

A page's fenced blocks are taken in order:

- one with `title="NAME"` is written to that file;
- any other `python` block is run as a script;
- a `bash` block is run with `bash -e`, less the lines that install or clone something;
- a `text` block holds lines that the block before it must print. Their spacing may differ, and
  so may the last digit of a decimal or a percentage.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
WALK_THROUGHS = [
    "tutorial",
    "how-to/own-environment",
    "how-to/video-model",
    "how-to/published-checkpoint",
    "how-to/saved-predictions",
    "how-to/publish-a-dataset",
    "how-to/many-hypotheses",
    "how-to/kernels-in-jax",
]
PAGES = [ROOT / "docs" / f"{name}.md" for name in WALK_THROUGHS]
# The folder that a page downloads, the variable that names a copy, and how deep in it that points.
DOWNLOADS = {
    "video-model": ("pusht", "WAMPROBE_PUSHT_PYTHON", 2),
    "published-checkpoint": ("lander", "WAMPROBE_LANDER", 0),
}
INSTALL = re.compile(r"^.*(pip install|git clone).*$", re.MULTILINE)
ROUNDED = re.compile(r"(?<![\d.])(-?\d+\.\d+|\d+(?=%))")
NEEDS_TORCH = re.compile(r"^(import torch|from torch|pip install.*torch)", re.MULTILINE)


def run(command, folder, environment):
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=900,
    )
    assert done.returncode == 0, f"{command[-1]}\nexited with {done.returncode}:\n{done.stdout}"
    return done.stdout


def shows(printed, line):
    """Whether the line is in the output, with each rounded number within 2 in its last place."""
    parts = ROUNDED.split(" ".join(line.split()))
    pattern = ROUNDED.pattern.join(map(re.escape, parts[::2]))
    return any(
        all(
            abs(float(real) - float(shown)) < 2.5 * 10 ** -len(shown.partition(".")[2])
            for real, shown in zip(match.groups(), parts[1::2], strict=True)
        )
        for match in re.finditer(pattern, " ".join(printed.split()))
    )


def follow(page, folder, environment):
    """Does what a page's blocks say, and returns how many lines of output were checked."""
    output, checked = None, 0
    for block in MarkdownIt().parse(page):
        if block.type != "fence":
            continue
        language = block.info.partition(" ")[0]
        printed, output = output, None
        if title := re.search(r'title="([^"]+)"', block.info):
            (folder / title[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / title[1]).write_text(block.content, encoding="utf-8")
        elif language == "python":
            # A real file, since a model's fingerprint reads the source that defines it.
            script = f"line_{block.map[0] + 1}.py"
            (folder / script).write_text(block.content, encoding="utf-8")
            output = run(["python", script], folder, environment)
        elif language == "bash":
            output = run(["bash", "-e", "-c", INSTALL.sub("", block.content)], folder, environment)
        elif language == "text":
            assert printed is not None, f"no block prints the text at line {block.map[0] + 1}"
            for line in filter(str.strip, block.content.splitlines()):
                assert shows(printed, line), f"{line!r} is not in:\n{printed}"
                checked += 1
    return checked


def environment_with(*commands, **settings):
    path = os.pathsep.join(map(str, [*commands, Path(sys.executable).parent, os.environ["PATH"]]))
    return {**os.environ, "PATH": path, "COLUMNS": "200", "PYTHONUTF8": "1", **settings}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that holds the installed wheel and nothing else."""
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    run([*pip, "wheel", "--no-deps", ROOT], folder, None)
    (wheel,) = folder.glob("*.whl")
    run([*pip, "install", "--no-deps", "--target", "site", wheel], folder, None)
    return folder / "site"


@pytest.mark.integration
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_how_to_gives_what_it_says(page, site, tmp_path):
    text = page.read_text(encoding="utf-8")
    if NEEDS_TORCH.search(text) and not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    if page.stem in DOWNLOADS:
        folder, variable, depth = DOWNLOADS[page.stem]
        copy = Path(os.environ.get(variable) or pytest.skip(f"{variable} is not set")).absolute()
        (tmp_path / folder).symlink_to([copy, *copy.parents][depth])
    environment = environment_with(site / "bin", PYTHONPATH=str(site))
    where = ["python", "-c", "import wamprobe_jax; print(wamprobe_jax.__file__)"]
    assert Path(run(where, tmp_path, environment).strip()).is_relative_to(site)
    assert Path(shutil.which("wamprobe-jax", path=environment["PATH"])).is_relative_to(site)
    assert follow(text, tmp_path, environment), "the page shows no output to check"


def fenced(*blocks):
    return "\n".join(f"```{info}\n{content}\n```" for info, content in blocks)


def test_blocks_are_written_run_and_checked_in_order(tmp_path):
    page = fenced(
        ('python title="mine/numbers.txt"', "1    2"),
        ("bash", "pip install --no-such-flag\ncat mine/numbers.txt"),
        ("text", "1 2"),
        ("python", "print('cda -0.00, 49%')"),
        ("text", "cda 0.01, 50%"),
    )
    assert follow(page, tmp_path, environment_with()) == 2


@pytest.mark.parametrize(
    ("blocks", "complaint"),
    [
        ([("bash", "echo yes"), ("text", "no")], "'no' is not in"),
        ([("bash", "echo old"), ("bash", "echo new"), ("text", "old")], "'old' is not in"),
        ([("bash", "echo cda 0.53"), ("text", "cda 0.50")], "'cda 0.50' is not in"),
        ([("bash", "echo cda -0.50"), ("text", "cda 0.50")], "'cda 0.50' is not in"),
        ([("bash", "echo 31 contexts"), ("text", "32 contexts")], "'32 contexts' is not in"),
        ([("bash", "false\ntrue")], "exited with 1"),
        ([("python", "raise SystemExit(3)")], "exited with 3"),
        ([("text", "a claim")], "no block prints"),
    ],
)
def test_a_page_that_is_wrong_fails(tmp_path, blocks, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(fenced(*blocks), tmp_path, environment_with())
