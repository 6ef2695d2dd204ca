"""A model that declares a checkpoint's hash is told apart by the object and file that build it."""

import functools
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from wamprobe_jax.bridges.remote.hosted import Hosted
from wamprobe_jax.evaluation.jobs import _fingerprint
from wamprobe_jax.evaluation.loading import load_model
from wamprobe_jax.runtime.config import ModelConfig
from wamprobe_jax.toysim.pointmass import PointMass

TASK = PointMass().task
PLAN = SimpleNamespace(setup=SimpleNamespace(info=SimpleNamespace(tasks=[TASK])))
NETWORK = """
import wamprobe_jax as wp

class Network(wp.Model):
    capabilities = wp.Capabilities("network", provenance=wp.Provenance("weights"))

    def __init__(self, gain):
        self.gain = gain
"""
BUILDER = """
from hashed_network import Network
from wamprobe_jax.core.converted_model import with_actions

def wrapped(model):
    space = dict(axes=["x", "y"], unit="normalised", frame="world")
    return with_actions(model, space) if {converts} else model

whole, blind = wrapped(Network({gain})), wrapped(Network(0))
"""


@pytest.fixture(autouse=True)
def _network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hashed_network.py").write_text(NETWORK)
    yield
    # An imported file is part of every later fingerprint.
    sys.modules.pop("hashed_network", None)


def fingerprint(name, served):
    loaded = load_model(ModelConfig(source=f"builder.py:{name}"))
    if served:
        return Hosted(loaded.model, source=loaded.config.source).fingerprint(TASK)
    return _fingerprint(loaded, PLAN)


@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize("converts", [False, True])
@pytest.mark.integration
def test_another_object_or_an_edit_to_its_file_is_another_model(converts, served):
    builder = functools.partial(BUILDER.format, converts=converts)
    Path("builder.py").write_text(builder(gain=1))
    whole, again, blind = (fingerprint(name, served) for name in ("whole", "whole", "blind"))
    Path("builder.py").write_text(builder(gain=2))
    assert whole == again
    assert len({None, whole, blind, fingerprint("whole", served)}) == 4
