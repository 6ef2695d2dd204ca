"""Studies by name. Each has a `Study` at its import path, and a config in `configs/studies/`."""

from wamprobe_jax.core.registry import Entry, Registry


def _study(name: str, question: str) -> Entry:
    return Entry(name, f"wamprobe_jax.studies.{name.replace('-', '_')}:STUDY", question)


STUDIES = Registry(
    "study",
    "wamprobe_jax.studies",
    [
        _study("video-vs-control", "Do better-looking frames mean better control?"),
        _study("offline-vs-closed-loop", "Which offline metric best predicts closed-loop gain?"),
        _study("checkpoints", "Which cheap score ranks a run's checkpoints as their outcomes do?"),
        _study("noise", "Does every accuracy metric worsen as noise rises?"),
        _study("budget", "What do a longer horizon, more candidates and more sampling steps buy?"),
        _study("robustness", "Do conclusions survive another split, horizon, features or camera?"),
        _study("policy-evaluation", "Does a world model rank policies as the simulator does?"),
        _study("policy-routing", "Which policy should act from this state?"),
    ],
)
