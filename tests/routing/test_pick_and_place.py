"""The shipped families, on validation scenes."""

import re
from pathlib import Path

import numpy as np
import pytest

from wamprobe_jax.routing import Ending, Phase, Runner, play
from wamprobe_jax.routing.end_to_end import end_to_end
from wamprobe_jax.routing.episodes import preferring
from wamprobe_jax.routing.modular import MODULAR
from wamprobe_jax.routing.pick_and_place import PICK_AND_PLACE

pytestmark = pytest.mark.integration
PAGE = Path(__file__).parents[2] / "docs" / "how-to" / "policy-routing.md"


def column(scenes, name):
    return np.linalg.norm(scenes.truth[:, PICK_AND_PLACE.layout.columns(name)], axis=1)


def test_each_family_is_better_somewhere():
    runner = Runner(PICK_AND_PLACE, [MODULAR, end_to_end()])
    scenes = runner.scenes("train", 1024, stream="validation")
    modular, learned = (play(runner, scenes, preferring(family)) for family in (0, 1))
    rolls = column(scenes, "puck_velocity") > 0
    rates = [[own.successes[rows].mean() for own in (modular, learned)] for rows in (~rolls, rolls)]
    print("at rest, then rolling; modular, then end-to-end:", np.round(rates, 3))
    # With about 500 scenes of each kind, a difference's standard error is at most 0.032.
    assert rates[0][0] > rates[0][1] + 0.07
    assert rates[1][1] > rates[1][0] + 0.07
    assert Phase.PROPOSE in modular.edges.phase
    assert Phase.PROPOSE not in learned.edges.phase
    assert not runner.allowed[Phase.PROPOSE, 1]
    assert not runner.endings[:, [Ending.RAISED, Ending.BAD_OUTPUT]].any()


def test_the_end_to_end_family_owes_its_skill_to_training():
    runner = Runner(PICK_AND_PLACE, [MODULAR, end_to_end(demonstrations=8, steps=1)])
    scenes = runner.scenes("train", 128, stream="validation")
    assert play(runner, scenes, preferring(1)).successes.mean() < 0.05


def test_the_docs_code_runs():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    assert not names["runner"].errors
    assert names["runner"].endings[:, Ending.HANDED_OVER].all()
    assert names["played"].successes.mean() > 0.5
    assert not names["driver"].errors
    assert np.nanmax(names["routes"].returns) == pytest.approx(1)
