"""The time to build a decision suite in a new process: with empty caches, and from its cache.

python benchmarks_perf/bench_decisions.py [BENCHMARK ...]
"""

import argparse
import os
import sys
import tempfile

from timing import hardware_line, measure_process, print_table, verdict

TARGETS = {"blockpush": 30}
BUILD = """
import hashlib, sys
import wamprobe_jax as wp

suite = wp.suite(sys.argv[1], branching="decisions", cache=sys.argv[2])
continuation = suite.origin.info.recipe["decisions"]["guides"][0]["continuation"]
print(len(suite), continuation, hashlib.sha256(suite.values.tobytes()).hexdigest())
"""


def build(name, cache):
    """What it printed, its seconds, and its CPU seconds. It has no stored traces or programs."""
    environment = {"JAX_ENABLE_COMPILATION_CACHE": "false", "WAMPROBE_TRACES": ""}
    before = os.times()
    cost = measure_process([sys.executable, "-c", BUILD, name, cache], env=environment)
    after = os.times()
    cpu = after.children_user + after.children_system
    return cost.stdout, cost.seconds, cpu - before.children_user - before.children_system


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=[*TARGETS, "mjx-push", "gym:Pendulum-v1"])
    names, rows, is_met = parser.parse_args().benchmarks, [], True
    print(hardware_line(("jax", "mujoco", "gymnasium")), end="\n\n")
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            (built, seconds, cpu), (reused, again, _) = build(name, cache), build(name, cache)
        assert built == reused, f"The cached values of {name} differ."
        target = ""
        if name in TARGETS:
            target = verdict(f"{TARGETS[name]} s", seconds < TARGETS[name])
            is_met &= seconds < TARGETS[name]
        times = (f"{duration:.3g} s" for duration in (seconds, cpu, again))
        rows.append([f"`{name}`", *built.split()[:2], *times, target])
    header = ("Benchmark", "Contexts", "Continuation", "Cold", "Its CPU time", "Cached", "Target")
    print_table(header, rows)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
