"""Gymnasium and dm_control environments as benchmarks.

docs/reference/environments.md has the options.
"""

from collections.abc import Callable
from typing import Any

from wamprobe_jax.bridges.environments.host.options import HostOptions
from wamprobe_jax.bridges.environments.host.simulator import HostEnvironment
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.user_code import load_user_object


def from_gymnasium(env: str | Callable[..., Any], **options: Any) -> HostEnvironment:
    """A Gymnasium environment, for `evaluate`, `mpc` and `suite`. It runs on worker processes.

    Args:
        env: An id, as `gymnasium.make` takes, or a class or function that makes the environment,
            which may be named as `file.py:object`.
        **options: Such as `policy`, `history`, `spread`, `render`, `episodes_path`, `python`,
            and `make`, the keywords for `gymnasium.make` or the function.
    """
    is_id = isinstance(env, str) and ".py:" not in env
    if isinstance(env, str) and not is_id:
        env = load_user_object(env)
    if not is_id and not callable(env):
        raise InputError(
            "Each worker makes its own environment, so give an id or a function, such as "
            f"lambda: gymnasium.make('Hopper-v5'), and not a {type(env).__name__}."
        )
    return HostEnvironment(env, None, HostOptions.of(options))


def from_dm_control(domain: str, task: str, **options: Any) -> HostEnvironment:
    """A task of the DeepMind Control Suite, with the options of `from_gymnasium`.

    `make` holds the keywords of `dm_control.suite.load`, and the `camera_id` to render.
    """
    return HostEnvironment((domain, task), f"{domain}-{task}", HostOptions.of(options))


def dm_control_source(name: str, **options: Any) -> HostEnvironment:
    """The benchmark `dmc:DOMAIN-TASK`."""
    domain, _, task = name.partition("-")
    if not domain or not task:
        raise InputError(f"dmc:{name} must look like dmc:walker-walk.")
    return from_dm_control(domain, task, **options)
