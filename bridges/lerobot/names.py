"""The paths and columns that LeRobot v3 fixes."""

from pathlib import Path, PurePosixPath

from wamprobe_jax.core.errors import InputError

VERSION = "v3.0"
INFO, STATS, TASKS = "meta/info.json", "meta/stats.json", "meta/tasks.parquet"
EPISODES = "meta/episodes/chunk-000/file-000.parquet"
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_PER_CHUNK = 1000
STATE, ACTION, CAMERA_PREFIX = "observation.state", "action", "observation.images."
ENVIRONMENT_STATE = "observation.environment_state"
COUNTERS = ("timestamp", "frame_index", "episode_index", "index", "task_index")
# What follows from a frame's action.
REWARD, DONE, SUCCESS = "next.reward", "next.done", "next.success"
SUCCESSES = (SUCCESS, "success", "next.is_success", "is_success")


def numbered(template: str, number: int, video_key: str = "") -> str:
    """The path of the data or video file with this running number.

    >>> numbered(DATA_PATH, 1002)
    'data/chunk-001/file-002.parquet'
    """
    chunk, file = divmod(number, FILES_PER_CHUNK)
    return template.format(chunk_index=chunk, file_index=file, video_key=video_key)


def inside(folder: Path, name: str) -> Path:
    """The file that a dataset names, which must lie within its folder."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or set(name) & set("\\:\0"):
        raise InputError(f"The dataset {folder} names the file {name!r}, which is outside it.")
    return folder / relative
