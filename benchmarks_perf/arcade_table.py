"""Trains the four starters on the eight games, and sets the benchmark's score beside `cda`.

    python benchmarks_perf/arcade_table.py runs/arcade           # stop it at will: it resumes
    python benchmarks_perf/arcade_table.py runs/arcade --print   # the table of the rows so far

Each game is recorded in AutoWorldModel-Bench's layout. A starter, and a twin that never sees the
action, are trained on `train`. `long_horizon_score` is taken on `test`, and `cda` on the game
itself, which can branch. Rows land in FOLDER/rows/, one JSON file for each game and starter.
"""

import argparse
import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

import wamprobe_jax as wp
from wamprobe_jax.catalog.benchmarks import ARCADE_GAMES
from wamprobe_jax.storage.atomic import write_json

Row = dict[str, Any]
EPISODES, HELD_OUT, TRAINING_WINDOWS, BRANCHED_CONTEXTS = 256, 256, 6000, 128
_TOKENS = {"batch_size": 16, "learning_rate": 0.01, "options": {"side_bins": 8}}
STARTERS: dict[str, dict[str, Any]] = {
    "rssm": {"steps": 1500, "batch_size": 32},
    "transformer": {"steps": 1500, "batch_size": 32},
    "d3pm": {"steps": 1200, **_TOKENS},
    "maskgit": {"steps": 1200, **_TOKENS},
}
QUICK_TO_COMPILE = "--xla_backend_optimization_level=1 --xla_cpu_use_fusion_emitters=false"
BASELINE, SCORE = "copy-last", "long_horizon_score"


@contextlib.contextmanager
def timed(row: Row, name: str) -> Iterator[None]:
    """Record the CPU seconds of all threads, and the wall seconds."""
    cpu, wall = time.process_time(), time.monotonic()
    yield
    row["seconds"][name] = {"cpu": time.process_time() - cpu, "wall": time.monotonic() - wall}


def scored(models: list[Any], game: str, data: Path) -> Row:
    """Each model's metrics and verdict, and the paired difference between two models' scores."""
    settings = {"bootstrap": 1000}
    recorded = wp.evaluate(models, data, metrics="long_horizon_*", **settings)
    branched = wp.evaluate(
        models, f"arcade-{game}", metrics="cda", contexts=BRANCHED_CONTEXTS, **settings
    )
    (on_files,), (on_game,) = (run.summary["results"].values() for run in (recorded, branched))
    by_model = {
        name: {
            "metrics": entry["metrics"] | on_game[name]["metrics"],
            "verdict": on_game[name]["verdict"],
            "failures": entry["failure_count"] + on_game[name]["failure_count"],
        }
        for name, entry in on_files.items()
    }
    differences = (test for test in recorded.comparisons["comparisons"] if test["metric"] == SCORE)
    return {"models": by_model, "difference": next(differences, None)}


def measured(game: str, starter: str, data: Path, *, has_twin: bool, share: float) -> Row:
    """Train one starter, and perhaps its twin, and score them. The baseline is only scored."""
    row: Row = {"game": game, "starter": starter, "seconds": {}, "cores": os.cpu_count()}
    models: list[Any] = [BASELINE] if starter == BASELINE else []
    if starter != BASELINE:
        settings = STARTERS[starter] | {"architecture": starter, "max_contexts": TRAINING_WINDOWS}
        settings["steps"] = max(1, round(share * settings["steps"]))
        row["settings"] = settings
        # The twin comes first in the list, so that the difference is what the action adds.
        for hide_action in (False, True) if has_twin else (False,):
            with timed(row, "twin" if hide_action else "training"):
                models.insert(0, wp.train(data, hide_action=hide_action, **settings))
    with timed(row, "scoring"):
        return row | scored(models, game, data)


def row_path(folder: Path, game: str, starter: str) -> Path:
    return folder / "rows" / f"{game}-{starter}.json"


def run(
    folder: Path, games: list[str], starters: list[str], twins: list[str], share: float
) -> None:
    """Measure each row that the folder does not hold yet."""
    # Compiling is much of so short a training. XLA reads these when it first compiles.
    os.environ.setdefault("XLA_FLAGS", QUICK_TO_COMPILE)
    # A twin then loads its starter's programs, and a resumed run those of the earlier one.
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    for game in games:
        data = folder / "data" / game
        if not (data / "meta.json").exists():
            sizes = {"episodes": EPISODES, "held_out": HELD_OUT, "scenario_episodes": 0}
            wp.write_game(game, data, **sizes, overwrite=True)
        for starter in (BASELINE, *starters):
            if not (path := row_path(folder, game, starter)).exists():
                row = measured(game, starter, data, has_twin=starter in twins, share=share)
                write_json(path, row)
                print(game, starter, row["seconds"], flush=True)
        jax.clear_caches()


def cell(value: float | None, interval: list[float | None], style: str = "z.3f") -> str:
    """A value with its interval, or nothing where it is undefined."""
    if value is None:
        return ""
    low, high = interval
    ends = "" if low is None or low == high else f" [{low:{style}}, {high:{style}}]"
    return f"{value:{style}}{ends}"


def table_line(row: Row) -> list[str]:
    """The cells of a starter and its twin, or of the baseline."""
    name, difference = row["starter"], row["difference"]

    def estimate(model: str, metric: str) -> str:
        if model not in row["models"]:
            return ""
        entry = row["models"][model]["metrics"][metric]
        return cell(entry["mean"], entry["ci"])

    windows = row["models"][name]["metrics"][SCORE]["n"]
    seconds = row["seconds"].get("training")
    return [
        f"{row['game']}, {windows:,} windows" if name == BASELINE else row["game"],
        f"`{name}`",
        estimate(name, SCORE),
        estimate(f"{name}-blind", SCORE),
        cell(difference["difference"], difference["ci"], "z.4f") if difference else "",
        estimate(name, "cda"),
        estimate(f"{name}-blind", "cda"),
        "{cpu:.0f} ({wall:.0f})".format(**seconds) if seconds else "",
    ]


def table(folder: Path) -> str:
    """The rows so far as Markdown, with 95% intervals, and then their totals."""
    names = (BASELINE, *STARTERS)
    paths = (row_path(folder, game, name) for game in ARCADE_GAMES for name in names)
    rows = [json.loads(path.read_text()) for path in paths if path.exists()]
    heads = ["Game", "Model", "Score", "Blind twin's score", "Score less the twin's"]
    heads += ["`cda`", "Twin's `cda`", "Training, CPU s (wall)"]
    lines = [heads, ["---"] * len(heads), *map(table_line, rows)]
    text = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    pairs = sum(row["starter"] != BASELINE for row in rows)
    minutes = sum(stage["cpu"] for row in rows for stage in row["seconds"].values()) / 60
    failures = sum(model["failures"] for row in rows for model in row["models"].values())
    return (
        f"{text}\n\n{pairs} pairs, in {minutes:.1f} CPU minutes with twins and scoring. "
        f"Failed contexts: {failures}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--print", action="store_true", help="Only print the rows so far.")
    parser.add_argument("--games", nargs="+", choices=ARCADE_GAMES, default=[*ARCADE_GAMES])
    parser.add_argument("--starters", nargs="+", choices=STARTERS, default=[*STARTERS])
    parser.add_argument("--twins", nargs="*", choices=STARTERS, default=[*STARTERS])
    parser.add_argument("--share", type=float, default=1.0, help="A factor on the training steps.")
    flags = parser.parse_args()
    if not flags.print:
        run(flags.folder, flags.games, flags.starters, flags.twins, flags.share)
    print(table(flags.folder))


if __name__ == "__main__":
    main()
