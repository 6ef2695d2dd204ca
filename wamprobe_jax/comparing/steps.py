"""Reads the training step from the names of checkpoints, where they leave no doubt."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

_NUMBER = r"(?P<digits>\d+(?:_\d{3}(?!\d))*(?:\.\d+)?)(?P<factor>[kKM](?![A-Za-z]))?"
_FACTORS = {None: 1, "k": 1000, "K": 1000, "M": 1_000_000}
_BEFORE = r"(?<![A-Za-z])(?i:{})[-_=./ ]?"
# In order, so that `epoch=3-step=1200` is at step 1200.
_LABELS = ("steps?", "ckpt|checkpoints?|iter(?:ation)?s?|updates?", "epochs?")
_NO_STEP = re.compile(_BEFORE.format("seed|v|version|lr|width|depth|layers?|size|dim") + "$")
# The end of a default run folder's name.
_HASH = re.compile(r"-(?!\d{8})[0-9a-f]{8}(-\d+)?$")


class Reading(NamedTuple):
    """For each name, its step and what is left of it."""

    steps: list[int]
    stems: list[str]
    is_labelled: bool
    """A word such as `step` stands before the numbers."""


def _value(number: re.Match[str]) -> Decimal:
    return Decimal(number["digits"]) * _FACTORS[number["factor"]]


def _reading(numbers: Sequence[re.Match[str]], *, is_labelled: bool) -> Reading | None:
    """The steps that these matches spell, or None unless they are whole and differ."""
    values = list(map(_value, numbers))
    if len(set(values)) < 2 or any(value != int(value) for value in values):
        return None
    stems = [
        f"{number.string[: number.start('digits')]}N{number.string[number.end() :]}"
        for number in numbers
    ]
    return Reading(list(map(int, values)), stems, is_labelled)


def read_steps(names: Sequence[str], *, label: str | None = None) -> Reading | None:
    """The number after a word such as `step`, or else the only number that differs.

    A `label` is a word to try first.

    >>> read_steps(["resnet50-2k", "resnet50-500"])[:2]
    ([2000, 500], ['resnet50-N', 'resnet50-N'])
    >>> read_steps(["seed0/step_10", "seed1/step_20"]).steps
    [10, 20]
    >>> read_steps(["a1-10", "a2-20"]), read_steps(["seed-1", "seed-2"])
    (None, None)
    >>> read_steps(["epoch=1-step=50", "epoch=2-step=100"], label="epoch").steps
    [1, 2]
    """
    for word in (re.escape(label), *_LABELS) if label else _LABELS:
        by_name = [list(re.finditer(_BEFORE.format(word) + _NUMBER, name)) for name in names]
        has_one_each = all(len(set(map(_value, numbers))) == 1 for numbers in by_name)
        if has_one_each and (
            reading := _reading([numbers[-1] for numbers in by_name], is_labelled=True)
        ):
            return reading
    by_name = [list(re.finditer(_NUMBER, _HASH.sub("", name))) for name in names]
    if len(set(map(len, by_name))) != 1:
        return None
    places = [
        place
        for place in zip(*by_name, strict=True)
        if len(set(map(_value, place))) > 1
        and not any(_NO_STEP.search(number.string[: number.start()]) for number in place)
    ]
    return _reading(places[0], is_labelled=False) if len(places) == 1 else None
