"""The summary's one pass, beside the statistics of each column and difference taken alone."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats as reference

from wamprobe_jax import stats
from wamprobe_jax.evaluation.summary.estimates import Resampling

SEED, RESAMPLES = 3, 199
# One size is padded to a shared shape. In the other, differences follow from their columns.
SMALL, LARGE = 40, 9000
slow = pytest.mark.integration


def columns_of(rows):
    rng = np.random.default_rng(0)
    skewed, other, noise = rng.lognormal(size=(3, rows)).astype(np.float32)
    gapped = np.where(np.arange(rows) % 7 == 1, np.nan, noise)
    arrays = {
        "skewed": skewed,
        "copy": skewed.copy(),
        "other": other,
        "far": 10 * other + 50,
        "near": skewed + (noise - noise.mean()) / 1000,
        "constant": np.full(rows, 0.3, np.float32),
        "gapped": gapped,
        "also gapped": gapped * other,
    }
    pairs = [("skewed", name) for name in arrays]
    pairs += [("constant", "other"), ("constant", "gapped"), ("gapped", "also gapped")]
    return arrays | {(a, b): (arrays[a], arrays[b]) for a, b in pairs}


def values_of(column):
    return column[1] - column[0] if isinstance(column, tuple) else column


@pytest.mark.parametrize(
    ("rows", "method", "cluster_size", "memory"),
    [
        (SMALL, "t", 1, ""),
        (LARGE, "t", 1, ""),
        pytest.param(LARGE, "t", 1, "2e6", marks=slow),
        pytest.param(LARGE, "bca", 1, "", marks=slow),
        pytest.param(LARGE, "t", 3, "", marks=slow),
        pytest.param(SMALL, "bca", 3, "", marks=slow),
        pytest.param(SMALL, "percentile", 1, "", marks=slow),
    ],
)
def test_shortcuts_change_no_interval_or_p_value(rows, method, cluster_size, memory, monkeypatch):
    columns, clusters = columns_of(rows), np.arange(rows) // cluster_size
    table = np.stack([values_of(column) for column in columns.values()], 1)
    options = {"resamples": RESAMPLES, "clusters": clusters}
    _, low, high, degenerate, _ = map(
        np.asarray, stats.bootstrap(SEED, table, method=method, **options)
    )
    p_values = np.asarray(stats.sign_flip_test(SEED, table, **options))
    monkeypatch.setenv("WAMPROBE_DEVICE_MEMORY", memory)
    found = Resampling(SEED, RESAMPLES, 0.95, method, clusters).estimates(columns)
    for place, (name, estimate) in enumerate(found.items()):
        ends = low[place], high[place]
        # Float32 rounding: of the ends themselves, and of sums of thousands of values.
        np.testing.assert_allclose(
            estimate.interval(), ends, 1e-6, 1e-3 * np.ptp(ends), err_msg=name
        )
        assert estimate.margins.degenerate == degenerate[place]
        if isinstance(name, tuple):
            assert estimate.p_value == pytest.approx(p_values[place]), name


def test_the_chosen_rows_are_described_as_numpy_does():
    gapped, rows = columns_of(2 * SMALL)["gapped"], np.arange(0, 2 * SMALL, 2)
    columns = {"gapped": gapped, "empty": gapped * np.nan}
    found = Resampling(SEED, RESAMPLES, 0.95, "t").estimates(columns, rows)
    fields, values = found["gapped"].fields(), gapped[rows].astype(float)
    assert fields["n"] == np.isfinite(values).sum()
    np.testing.assert_allclose(
        [fields["mean"], fields["sd"], fields["median"], *fields["quantiles"].values()],
        [
            np.nanmean(values),
            np.nanstd(values, ddof=1),
            *np.nanpercentile(values, [50, 5, 25, 75, 95]),
        ],
    )
    assert (found["empty"].fields()["mean"], found["empty"].paired_fields()) == (None, None)


@slow
def test_more_contexts_than_float32_can_count():
    rows = 2**24 + 1001
    values = np.random.default_rng(0).standard_normal(rows, np.float32)
    columns = {"mean": values, "change": (np.zeros_like(values), values)}
    found = Resampling(SEED, 15, 0.95, "t").estimates(columns)
    assert found["mean"].description.n == rows
    # The interval is never inside Student's, and 15 normal draws stay within twice that.
    student = reference.t.ppf(0.975, rows - 1) * values.std(dtype=float) / np.sqrt(rows)
    ratios = np.abs(found["mean"].margins[:2]) / student
    assert 0.999 < ratios.min() <= ratios.max() < 2
    assert 1 / 16 <= found["change"].p_value <= 1


def printed_by(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's record of peak memory")
def test_memory_does_not_follow_the_resamples():
    few, many = printed_by("""
import re, pathlib, numpy as np
from wamprobe_jax.evaluation.summary.estimates import Resampling
columns = dict(enumerate(np.random.default_rng(0).random((64, 4), np.float32)))
for resamples in (30_000, 300_000):
    Resampling(0, resamples, 0.95, "t").estimates(columns)
    print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
""")
    # Holding the replicates of all 64 columns would take 77 MB for each of about ten arrays.
    assert int(many) - int(few) < 150_000


@slow
def test_a_summary_with_whole_suite_metrics_compiles_five_programs():
    compiled = printed_by("""
import jax, wamprobe_jax as wp
from wamprobe_jax.evaluation.summary import benchmark
contrast_columns = benchmark.contrast_columns
def listen(event, seconds, **details):
    if event.endswith("backend_compile_duration"):
        print(details["fun_name"])
def announced(*arguments):
    jax.monitoring.register_event_duration_secs_listener(listen)
    return contrast_columns(*arguments)
benchmark.contrast_columns = announced
wp.evaluate(["noisy-linear", "oracle"], "blockpush", contexts=20, metrics="all", bootstrap=99)
""")
    assert 0 < len(compiled) <= 5, compiled
