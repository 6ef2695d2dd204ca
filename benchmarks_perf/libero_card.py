"""The tables of LIBERO-CF-Mini's card. Only --pilot needs LIBERO's environment."""

import argparse

import numpy as np
from timing import print_table

import wamprobe_jax as wp
from wamprobe_jax.bridges.libero import pilot, shipped_data
from wamprobe_jax.bridges.libero.processes import Workers
from wamprobe_jax.bridges.libero.tasks import TASKS
from wamprobe_jax.core.suite import Suite
from wamprobe_jax.datasets.manifest import read_manifest

METRICS = ("ads", "cda", "cda_objects", "shuffle_drop", "spearman", "noop_error")


def counts(suite: Suite) -> dict[str, int]:
    """Branch 1 is the expert's."""
    task, layout = suite.task, suite.task.layout

    def flag(name: str, states: np.ndarray) -> np.ndarray:
        return layout.evaluate(name, states, np) > 0

    sparse = flag("libero_success", suite.futures).any(-1)
    pairs = sparse[:, :, None] & ~sparse[:, None]
    ordered = suite.returns[:, :, None] > suite.returns[:, None]
    return {
        "contexts": len(suite),
        "touching at the start": flag("touching", suite.initial).sum(),
        "expert branch touches": flag("touching", suite.futures[:, 1]).any(-1).sum(),
        "defined ranking": (np.ptp(suite.returns, axis=1) > task.tolerance).sum(),
        "expert's return is best": (suite.returns.argmax(1) == 1).sum(),
        "branches": sparse.size,
        "unstable": (~suite.valid.all(-1)).sum(),
        "LIBERO successes": sparse.sum(),
        "formula misses": (sparse & ~suite.successes).sum(),
        "formula adds": (~sparse & suite.successes).sum(),
        "success-failure pairs": pairs.sum(),
        "pairs that the return orders": (pairs & ordered).sum(),
    }


def print_data() -> None:
    tasks = [counts(wp.suite("libero-cf-mini", task=name)) for name in TASKS]
    rows = (
        [key, *(task[key] for task in tasks), sum(task[key] for task in tasks)] for key in tasks[0]
    )
    print_table(("Count", *TASKS, "All"), rows)
    recipes = read_manifest(shipped_data())[0].recipe["simulators"]
    keys = ("scene_sha256", "problem_sha256", "initial_states_sha256")
    hashes = ([recipe[key][:16] for key in keys] for recipe in recipes)
    print_table(("Task", *keys), ([name, *row] for name, row in zip(TASKS, hashes, strict=True)))


def print_baselines() -> None:
    results = wp.evaluate(None, "libero-cf-mini", metrics=METRICS).summary["results"]
    rows = (
        [
            model,
            *(
                f"{scores['metrics'][m]['mean']:.3f}" if m in scores["metrics"] else ""
                for m in METRICS
            ),
        ]
        for model, scores in results["libero-cf-mini"].items()
    )
    print_table(("Model", *METRICS), rows)


def print_pilot() -> None:
    workers, rows = Workers(), []
    for case in pilot.PILOTS:
        figures = (*case.published, *pilot.repeat(workers, case))
        rows.append([case.scene.suite, *(f"{value:.10f}" for value in figures)])
    print_table(("Suite", "Published separation", "Published drift", "Separation", "Drift"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pilot", action="store_true", help="repeat WAMProbe's pilot instead")
    if parser.parse_args().pilot:
        print_pilot()
    else:
        print_data()
        print_baselines()
