"""Rescoring a million stored episodes under 10 criteria, beside just reading them.

    python benchmarks_perf/bench_rescore.py [--episodes N] [--steps T]

The episodes have blockpush's layout, and take about 1.5 GB in a temporary folder. "Reading" is the
same reader with the same checksums, on just the columns that the criteria need. Every rate is
checked against plain NumPy on the arrays that were written.
"""

import argparse
import collections
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import Ratio, hardware_line, measure_process, print_ratios, print_table, time_rounds

MODELS, PART, MOST_BYTES = 4, 12_500, 2e9
CRITERIA = """
criteria:
  - {name: 1cm, distance: [block, goal], within: 1 cm}
  - {name: 3cm, distance: [block, goal], within: 3 cm}
  - {name: 10cm, distance: [block, goal], within: 10 cm}
  - {name: ever, own: true, when: any}
  - {name: held, own: true, when: held, steps: 5}
  - {name: box, box: [block, goal], within: {x: 2 cm, y: 4 cm}}
  - {name: let-go, all: [own: true, not: {contact: block}]}
  - {name: touched, contact: block, when: any}
  - name: either
    when: held
    steps: 3
    any: [{box: [block, goal], within: 2 cm}, {distance: [effector, goal], within: 3 cm}]
"""
NEEDED = ("effector", "block", "goal", "block_radius")


def plain_verdicts(states: np.ndarray) -> dict[str, np.ndarray]:
    from wamprobe_jax.toysim.blockpush import EFFECTOR_RADIUS, TOUCH_MARGIN

    effector, block, goal = (states[:, 1:, at : at + 2] for at in (0, 2, 4))
    away, offset = np.linalg.norm(block - goal, axis=-1), np.abs(block - goal)
    gap = np.linalg.norm(effector - block, axis=-1) - states[:, 1:, 6] - EFFECTOR_RADIUS
    either = (offset < 0.02).all(-1) | (np.linalg.norm(effector - goal, axis=-1) < 0.03)

    def held(met: np.ndarray, steps: int) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(met, steps, axis=1).all(-1).any(-1)

    return {
        "block-within-5cm": away[:, -1] < 0.05,
        **{f"{size}cm": away[:, -1] < size / 100 for size in (1, 3, 10)},
        "ever": (away < 0.05).any(-1),
        "held": held(away < 0.05, 5),
        "box": (offset[:, -1, 0] < 0.02) & (offset[:, -1, 1] < 0.04),
        "let-go": (away[:, -1] < 0.05) & (gap[:, -1] > TOUCH_MARGIN),
        "touched": (gap <= TOUCH_MARGIN).any(-1),
        "either": held(either, 3),
    }


def write(folder: Path, episodes: int, steps: int) -> None:
    """Blocks that close in on their goals with noise, and the successes that they should get."""
    from wamprobe_jax.storage.episodes import Episodes, write_episodes
    from wamprobe_jax.toysim.blockpush import BlockPush

    rng, expected = np.random.default_rng(0), collections.Counter[str]()
    left = np.linspace(1, 0, steps + 1, dtype=np.float32)[None, :, None] ** 2
    for model in range(MODELS):
        for part, start in enumerate(range(0, episodes // MODELS, PART)):
            count = min(PART, episodes // MODELS - start)
            goal, first, miss = rng.random((3, count, 1, 2), np.float32)
            noise = rng.random((2, count, steps + 1, 2), np.float32) - 0.5
            block = goal + left * (first - goal) + 0.04 * (model + 1) * (miss - 0.5)
            block += 0.02 * noise[0]
            settings = np.concatenate([goal, np.full_like(goal, 0.04)], -1).repeat(steps + 1, 1)
            states = np.concatenate([block + 0.5 * noise[1], block, settings], -1)
            verdicts = plain_verdicts(states)
            expected.update(
                {f"{model}/{name}": int(flags.sum()) for name, flags in verdicts.items()}
            )
            ids = np.strings.add("blockpush/test/", np.arange(start, start + count).astype(str))
            successes = verdicts["block-within-5cm"]
            made = Episodes(BlockPush.task, ids, states, noise[1, :, 1:], successes=successes)
            write_episodes(
                folder / "episodes", benchmark="b", model=str(model), part=part, episodes=made
            )
    (folder / "expected.json").write_text(json.dumps(expected))
    (folder / "criteria.yaml").write_text(CRITERIA)


def measure(folder: Path, rounds: int) -> bool:
    criteria = folder / "criteria.yaml"
    command = [sys.executable, "-m", "wamprobe_jax", "rescore", str(folder), "--json"]
    command += ["--criteria", str(criteria)]
    costs = {
        "The command": measure_process(command),
        "With `--output`": measure_process([*command, "--output", str(folder / "out")]),
    }

    from wamprobe_jax.rescoring.run import rescore
    from wamprobe_jax.storage.episodes import read_episodes, state_columns, stored_parts

    def read_columns() -> int:
        parts = stored_parts(folder / "episodes")
        fields = (field for field in parts[0].header.task.layout.fields if field.name in NEEDED)
        names = [
            "id",
            "unstable",
            "successes",
            *(n for field in fields for n in state_columns(field)),
        ]
        return sum(len(group["id"]) for part in parts for group in part.groups(names))

    timings = time_rounds(
        {
            "rescore": lambda: rescore(folder, criteria).document,
            "columns": read_columns,
            "whole": lambda: sum(len(part.ids) for *_, part in read_episodes(folder / "episodes")),
        },
        rounds=rounds,
    )
    result = timings["rescore"].result["results"]["b"]
    counts = {
        f"{model}/{name}": entry["successes"]
        for model, scores in result["models"].items()
        for name, entry in scores["criteria"].items()
    }
    assert counts == json.loads((folder / "expected.json").read_text()), "the rates differ"
    assert result["reproduced"] == {"episodes": timings["whole"].result, "differing": 0}

    print(hardware_line(("numpy", "pyarrow")), end="\n\n")
    work = f"Rescore {timings['whole'].result:,} episodes under {len(result['criteria'])} criteria"
    ours = timings["rescore"].seconds
    is_fast = print_ratios(
        [
            Ratio(work, "reading the episodes", ours, timings["whole"].seconds, 0.5),
            Ratio(work, "reading only the columns needed", ours, timings["columns"].seconds),
        ]
    )
    met = {True: "2 GB, met", False: "2 GB, MISSED"}
    rows = [
        (name, f"{seconds:.1f} s", f"{peak / 1e9:.2f} GB", met[peak < MOST_BYTES])
        for name, (seconds, peak, _) in costs.items()
    ]
    print_table(("Process", "Time", "Peak memory", "Target"), rows)
    return is_fast and all(cost.peak_bytes < MOST_BYTES for cost in costs.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write-only", type=Path, help="Leave the episodes in this folder.")
    options = parser.parse_args()
    if options.write_only:
        write(options.write_only, options.episodes, options.steps)
        return
    with tempfile.TemporaryDirectory() as folder:
        # In another process, because a child's peak memory starts from its parent's size.
        subprocess.run([sys.executable, *sys.argv, "--write-only", folder], check=True)
        is_met = measure(Path(folder), options.rounds)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
