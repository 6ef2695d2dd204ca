"""Lets several of Gymnasium's MuJoCo environments render in one process.

Each has an OpenGL context, but draws into whichever is current, and frees its buffers there too.
"""

from typing import Any

_current: list[Any] = []


def _viewer(env: Any) -> Any:
    return getattr(getattr(env.unwrapped, "mujoco_renderer", None), "viewer", None)


def make_current(env: Any) -> None:
    """Make the environment's OpenGL context the current one, if it has any."""
    if viewer := _viewer(env):
        viewer.make_context_current()
        _current[:] = [viewer]


def release(env: Any) -> None:
    """Free an environment's buffers in its own context, before it is dropped."""
    if viewer := _viewer(env):
        viewer.make_context_current()
        viewer.con.free()
        _current[:] = [other for other in _current if other is not viewer]
        for other in _current:
            other.make_context_current()
