"""Runs the benchmarks, and writes what they print into docs/evidence/performance.md.

    python benchmarks_perf/make_table.py [SCRIPT ...]

The page marks each script's place. With no names, all run. Exits with 1 if a target is missed.
Targets are printed, and left off the page.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "evidence" / "performance.md"
PLACE = re.compile(r"<!-- (bench_\w+\.py) -->\n.*?<!-- end -->", re.DOTALL)
TARGET_HEADS = ("| Target |", "| At most |")
LAST_CELL = re.compile(r"[^|\n]*\|$", re.MULTILINE)
# These pin OpenBLAS to a slower kernel on some machines.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def without_targets(tables):
    """The Markdown, less the last column of each table in which that holds the targets."""
    blocks = tables.split("\n\n")
    return "\n\n".join(
        LAST_CELL.sub("", block) if block.partition("\n")[0].endswith(TARGET_HEADS) else block
        for block in blocks
    )


def measured(script):
    """Runs a script. Returns its part of the page, and whether it met its targets."""
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    run = subprocess.run(
        [sys.executable, HERE / script], capture_output=True, text=True, env=environment
    )
    # A miss exits with 1 and still gives its table. A failed check of the answers raises.
    if run.returncode not in (0, 1) or "Traceback" in run.stderr:
        sys.exit(f"{script} failed:\n{run.stderr}")
    hardware, _, tables = run.stdout.strip().partition("\n\n")
    print(run.stdout, flush=True)
    parts = f"<!-- {script} -->", without_targets(tables), f"`{script}`: {hardware}."
    return "\n\n".join([*parts, "<!-- end -->"]), not run.returncode


def main():
    known = PLACE.findall(PAGE.read_text(encoding="utf-8"))
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"No place for {sorted(unknown)}. The scripts are {known}.")
    all_met = True
    for script in sys.argv[1:] or known:
        text, is_met = measured(script)
        all_met &= is_met
        page = PAGE.read_text(encoding="utf-8")
        (place,) = (match for match in PLACE.finditer(page) if match[1] == script)
        PAGE.write_text(page[: place.start()] + text + page[place.end() :], encoding="utf-8")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
