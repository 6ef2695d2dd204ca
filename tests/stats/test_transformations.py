"""Every kernel gives one answer under JAX's transformations, and in each floating type."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wamprobe_jax import stats

FEW = {"resamples": 99}
LABELS = np.arange(24) % 7


def gap(x, y):
    return jnp.mean(y) - jnp.mean(x)


KERNELS = {
    "bootstrap": lambda key, a, b: stats.bootstrap(key, a, **FEW),
    "bca": lambda key, a, b: stats.bootstrap(key, a, method="bca", clusters=LABELS, **FEW),
    "strata": lambda key, a, b: stats.bootstrap(key, a, strata=LABELS, bounds=(-9, 9), **FEW),
    "statistic": lambda key, a, b: stats.bootstrap_statistic(key, gap, a, b, **FEW),
    "median": lambda key, a, b: stats.bootstrap_statistic(
        key, stats.median, a, method="bca", **FEW
    ),
    "interquartile_mean": lambda key, a, b: stats.interquartile_mean(a),
    "paired_test": lambda key, a, b: stats.paired_test(key, a, b, **FEW),
    "two_sample_test": lambda key, a, b: stats.two_sample_test(
        key, a, b[:20], clusters_a=LABELS, **FEW
    ),
    "crossed_test": lambda key, a, b: stats.crossed_test(
        key, a.reshape(3, 8), b.reshape(3, 8), **FEW
    ),
    "permutation_test": lambda key, a, b: stats.permutation_test(
        key, gap, a, b, kind="two-sample", **FEW
    ),
    "wilcoxon": lambda key, a, b: stats.wilcoxon(key, a, b, **FEW),
    "correlation": lambda key, a, b: stats.correlation(key, a, b, kind="spearman", **FEW),
    "effect_sizes": lambda key, a, b: (stats.hedges_g(a, b), stats.cliffs_delta(a, b)),
    "mcnemar": lambda key, a, b: stats.mcnemar(a > 0, b > 0),
    "clopper_pearson": lambda key, a, b: stats.clopper_pearson((a > 0).sum(), len(a)),
    "benjamini_hochberg": lambda key, a, b: stats.benjamini_hochberg(abs(a) / 8),
    "other_corrections": lambda key, a, b: (
        stats.holm(abs(a) / 128),
        stats.benjamini_yekutieli(abs(a) / 128),
    ),
    "max_t": lambda key, a, b: stats.paired_max_t(
        key, a.reshape(8, 3), b.reshape(8, 3), step_down=True, **FEW
    ),
    "cluster_mass": lambda key, a, b: stats.two_sample_cluster_mass_test(
        key, a.reshape(8, 3), b.reshape(8, 3) + 1, **FEW
    ),
}
QUICK = ("bootstrap",)
NAMES = [
    name if name in QUICK else pytest.param(name, marks=pytest.mark.integration) for name in KERNELS
]
# Values that bfloat16 holds exactly, so that every type sees the same sample.
A, B = np.random.default_rng(0).normal(size=(2, 2, 24)).astype(jnp.bfloat16).astype(np.float32)


def assert_same(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        # Float32 rounding, through sums of a few dozen values near 1.
        np.testing.assert_allclose(
            np.asarray(ours, float), np.asarray(theirs, float), rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize("name", NAMES)
def test_one_answer_direct_jitted_vmapped_and_in_every_type(name):
    kernel, keys = KERNELS[name], jax.random.split(jax.random.key(0))
    expected = kernel(keys[1], A[1], B[1])
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(expected))
    assert_same(
        jax.jit(kernel)(keys[1], A[1].astype(jnp.bfloat16), B[1].astype(jnp.bfloat16)), expected
    )
    assert_same(jax.tree.map(lambda leaf: leaf[1], jax.vmap(kernel)(keys, A, B)), expected)
    with jax.enable_x64():
        assert_same(kernel(keys[1], jnp.asarray(A[1], float), jnp.asarray(B[1], float)), expected)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["bootstrap", "paired_test", "permutation_test", "mcnemar"])
def test_one_answer_with_compilation_disabled(name):
    expected = KERNELS[name](0, A[0], B[0])
    with jax.disable_jit():
        assert_same(KERNELS[name](0, A[0], B[0]), expected)


@pytest.mark.integration
@pytest.mark.parametrize("name", KERNELS)
def test_kernels_lower_for_accelerators_without_float64(name):
    export = jax.export.export(jax.jit(KERNELS[name]), platforms=("cuda", "tpu"))
    assert "f64" not in export(jax.random.key(0), A[0], B[0]).mlir_module()


def test_seeds_and_both_styles_of_key_agree():
    expected = stats.sign_flip_test(jax.random.key(5), A.T)
    for key in (5, jax.random.PRNGKey(5)):
        np.testing.assert_array_equal(stats.sign_flip_test(key, A.T), expected)
    assert (stats.sign_flip_test(6, A.T) != expected).any()


@pytest.mark.integration
def test_cluster_labels_may_be_traced():
    def kernel(labels):
        return stats.paired_test(0, A.T, B.T, clusters=labels, **FEW)

    assert_same(jax.jit(kernel)(9 - LABELS), kernel(LABELS))


def test_a_cold_process_compiles_one_program_a_kernel_and_loads_nothing_heavy():
    script = """
import sys, jax, numpy as np
settings = dict(jax.config.values)
from wamprobe_jax import stats
assert settings.items() <= jax.config.values.items()
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiled.append(event.endswith("backend_compile_duration"))
)
for seed in range(2):
    values = np.random.default_rng(seed).random((50, 3), np.float32)
    values[seed, seed] = np.nan
    stats.bootstrap(seed, values, bounds=(0, 1))
    stats.benjamini_hochberg(np.asarray(stats.sign_flip_test(seed, values)))
heavy = {"scipy.stats", "torch", "mujoco", "pyarrow", "pydantic", "typer"}
print(sum(compiled), sorted(heavy & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "2 []", done.stderr
