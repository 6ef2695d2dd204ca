"""A model that has no use for sampling options refuses them, so no result is recorded under one."""

import pytest

import wamprobe_jax as wp

STILL = wp.from_jax(lambda state, action: state, name="still")


@pytest.mark.parametrize("source", [STILL, "oracle"], ids=["from_jax", "baseline"])
def test_a_run_refuses_them_by_name(source):
    entry = {"source": source, "sampling": {"steps": 2}}
    with pytest.raises(wp.InputError, match="takes no sampling options, but got steps"):
        wp.evaluate([entry], "pointmass", contexts=32, metrics="ade")


def test_a_compiled_planner_refuses_them_too():
    with pytest.raises(wp.InputError, match="still takes no sampling options, but got steps"):
        STILL.traced(None, {"steps": 2})
