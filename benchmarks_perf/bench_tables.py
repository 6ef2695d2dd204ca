"""Reading a user's table of 5 million rows, beside pyarrow alone.

    python benchmarks_perf/bench_tables.py [--rows N] [--cpu-time]

The table has a model, an episode, a score with 1% of its cells missing, and a success. Ours reads
all four columns, and turns the last two into checked numbers. To match ids, both sides also give
each label of the first two a code. Every result is checked against the arrays that were written.
"""

import argparse
import functools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from timing import Ratio, hardware_line, print_ratios

from wamprobe_jax.storage.tables import _json_lines
from wamprobe_jax.storage.user_tables import read_table
from wamprobe_jax.storage.user_tables.labels import read_labels
from wamprobe_jax.storage.user_tables.values import read_values

LABELS, VALUES, MODELS = ("model", "episode"), ("score", "success"), 4


def results(rows: int) -> pa.Table:
    random = np.random.default_rng(0)
    episodes, models = np.divmod(np.arange(rows), MODELS)
    return pa.table(
        {
            "model": pa.array([f"model-{number}" for number in range(MODELS)]).take(models),
            "episode": episodes,
            "score": pa.array(random.normal(size=rows), mask=random.random(rows) < 0.01),
            "success": random.random(rows) < 0.5,
        }
    )


def write_csv(table: pa.Table, path: Path) -> None:
    with pa.output_stream(path) as stream:
        pyarrow.csv.write_csv(table, stream)


def write_json_lines(table: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(map(_json_lines, table.to_batches(2**16)))


FORMATS = {
    "CSV": ("t.csv", write_csv, pyarrow.csv.read_csv),
    "gzipped CSV": ("t.csv.gz", write_csv, pyarrow.csv.read_csv),
    "JSON Lines": ("t.jsonl", write_json_lines, pyarrow.json.read_json),
    "Parquet": ("t.parquet", pq.write_table, pq.read_table),
}


def ours(path: Path, labels: tuple[str, ...]) -> dict:
    table = read_table(path, [*LABELS, *VALUES])
    columns = {name: read_values(table, name) for name in VALUES}
    return columns | {name: read_labels(table, name, is_id=True) for name in labels}


def theirs(read, path: Path, labels: tuple[str, ...]) -> list:
    table = read(path)
    return [table, *(table[name].dictionary_encode() for name in labels)]


def check(columns: dict, table: pa.Table) -> None:
    for name in VALUES:
        np.testing.assert_array_equal(columns[name], table[name].cast(pa.float64()).to_numpy())
    for name in LABELS:
        expected = table[name].cast(pa.large_string()).combine_chunks()
        assert columns[name].dictionary_decode().equals(expected)


def medians(calls, rounds: int, clock) -> list[float]:
    """Of interleaved rounds. No result is kept, so that each call has the same free memory."""
    samples = [[] for _ in calls]
    for _ in range(rounds):
        for call, durations in zip(calls, samples, strict=True):
            start = clock()
            call()
            durations.append(clock() - start)
    return list(map(statistics.median, samples))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--cpu-time", action="store_true", help="For a machine that is busy.")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    table, ratios = results(options.rows), []
    timed = ", in CPU seconds" if options.cpu_time else ""
    print(f"{hardware_line(('numpy', 'pyarrow'))}{timed}\n")
    for kind in options.formats:
        name, write, read = FORMATS[kind]
        with tempfile.TemporaryDirectory() as folder:
            write(table, path := Path(folder) / name)
            check(ours(path, LABELS), table)
            for labels, work, peer in (
                ((), f"Read {options.rows:,} rows of {kind}", "pyarrow"),
                (LABELS, "The same, and code the ids", "pyarrow, with `dictionary_encode`"),
            ):
                calls = [functools.partial(ours, path, labels)]
                calls.append(functools.partial(theirs, read, path, labels))
                ratios.append(Ratio(work, peer, *medians(calls, options.rounds, clock), 0.5))
    sys.exit(not print_ratios(ratios))


if __name__ == "__main__":
    main()
