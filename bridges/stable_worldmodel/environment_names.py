"""Tells a checkpoint's environment, which no config gives, from its dataset's or folder's name."""

import re

from wamprobe_jax.bridges.stable_worldmodel.control_tasks import DOMAINS, TASKS

TWO_ROOM, PUSHT = "swm:TwoRoom-v1", "swm:PushT-v1"
REACHER, CUBE = "swm:ReacherDMControl-v0", "swm:OGBCube-v0"

# Patterns for the `_words` of the names that upstream's scripts give their data.
_PATTERNS = {
    TWO_ROOM: r"two ?room",
    PUSHT: r"pusht|push t ",
    REACHER: r" reacher (random )?$",
    CUBE: r" cube single",
}


def _words(text: str) -> str:
    """The text's words in lower case, each between two spaces."""
    return f" {' '.join(re.findall('[a-z]+', text.lower()))} "


def _control_task(words: str) -> str | None:
    """The longest key of TASKS among these words. A domain with one task needs only its name."""
    matches = [
        name
        for name, (domain, _) in TASKS.items()
        if _words(name if len(DOMAINS[domain].tasks) > 1 else domain) in words
    ]
    return max(matches, key=len, default=None)


def environment_named(*names: str) -> str | None:
    """The benchmark that the first telling one of these names stands for, if any does.

    >>> environment_named("final", "pusht_expert_train"), environment_named("cube_single_expert")
    ('swm:PushT-v1', 'swm:OGBCube-v0')
    >>> environment_named("dmc/cheetah_run-backward_expert")
    'swm:cheetah-run-backward'
    >>> environment_named("walker", "tdmpc2_output", "push_two_blocks") is None
    True

    Upstream's trainer calls its cartpole `balance`, but swings it up with a sparse reward.

    >>> environment_named("cartpole_balance")
    'swm:cartpole-swingup_sparse'
    """
    for words in map(_words, names):
        if task := _control_task(words):
            return f"swm:{task}"
        for environment, pattern in _PATTERNS.items():
            if re.search(pattern, words):
                return environment
    return None
