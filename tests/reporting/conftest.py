import copy

import jax.numpy as jnp
import pytest

import wamprobe_jax as wp

AWKWARD_NAMES = ("<script>", "=1+1", "a|b", "[red]x", "50%_\\x", "[x](y) *z* `c` &lt; {{ 7 }}")


def fails_on_the_right(state, action):
    return jnp.where(state[0] > 0.8, jnp.nan, state.at[:2].add(0.075 * action))


@pytest.fixture(scope="session")
def stored_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / "run"
    models = [wp.from_jax(fails_on_the_right, name="mine"), "oracle", "wrong-direction"]
    metrics = "ade,ads,cda,spearman,noop_error,psnr"
    wp.evaluate(models, "pointmass", contexts=12, metrics=metrics, primary="cda", output=folder)
    return wp.Result.load(folder)


@pytest.fixture
def result(stored_run):
    return copy.deepcopy(stored_run)


@pytest.fixture
def models(result):
    return result.summary["results"]["pointmass"]


@pytest.fixture
def multiply(result, models):
    """Adds copies of `mine` under other names, and copies of its task."""

    def add(names=(), tasks=()):
        mine, examples = models["mine"], result.examples["examples"]["pointmass"]
        described = result.summary["benchmarks"]["pointmass"]["tasks"]
        described |= dict.fromkeys(tasks, next(iter(described.values())))
        for model in models.values():
            model["by_task"] |= dict.fromkeys(tasks, model["metrics"])
        models.update(dict.fromkeys(names, mine))
        examples.update(dict.fromkeys(names, examples["mine"]))

    return add


@pytest.fixture(params=AWKWARD_NAMES)
def name(request, result):
    """The name that `mine` is given in `result`."""
    new = request.param
    for by_benchmark in (
        result.summary["results"],
        result.examples["examples"],
        result.metadata["models"],
    ):
        by_benchmark["pointmass"][new] = by_benchmark["pointmass"].pop("mine")
    for row in result.comparisons["comparisons"]:
        row["a"] = new if row["a"] == "mine" else row["a"]
    return new
