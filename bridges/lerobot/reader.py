"""Random access to the frames of a LeRobot v3 folder."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import pydantic

from wamprobe_jax.bridges.lerobot import names, pictures
from wamprobe_jax.bridges.lerobot.tables import Rows, reading, values
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import MAX_TEXT_FILE_BYTES
from wamprobe_jax.core.suite import Resolution

_TEMPLATE = r"^([^{}]|\{(video_key|(chunk|file)_index(:0?\dd)?)\})*$"


class Feature(pydantic.BaseModel):
    dtype: str
    shape: tuple[pydantic.NonNegativeInt, ...]
    names: Any = None
    info: dict[str, Any] | None = None

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def resolution(self) -> Resolution | None:
        """Height and width, if this is a colour camera. Datasets put channels first or last."""
        is_depth = any(key.endswith("is_depth_map") and on for key, on in (self.info or {}).items())
        if self.dtype not in ("image", "video") or len(self.shape) != 3 or is_depth:
            return None
        if self.shape[2] == 3:
            return self.shape[0], self.shape[1]
        return (self.shape[1], self.shape[2]) if self.shape[0] == 3 else None


class Info(pydantic.BaseModel):
    fps: float = pydantic.Field(gt=0, allow_inf_nan=False)
    features: dict[str, Feature]
    total_episodes: int | None = None
    data_path: str = pydantic.Field(names.DATA_PATH, pattern=_TEMPLATE)
    video_path: str | None = pydantic.Field(names.VIDEO_PATH, pattern=_TEMPLATE)
    splits: dict[str, str] | None = None


def read_info(folder: Path) -> Info:
    path = folder / names.INFO
    with reading(path):
        if path.stat().st_size > 10 * MAX_TEXT_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {10 * MAX_TEXT_FILE_BYTES:,} bytes.")
        content = path.read_bytes()
    try:
        data = dict(json.loads(content))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is cut or damaged: {error}.") from None
    version = str(data.get("codebase_version"))
    if not re.match(r"v?3\.", version):
        is_older = re.match(r"v?[12]\.", version)
        remedy = " Convert it with LeRobot's convert_dataset_v21_to_v30 script." if is_older else ""
        raise InputError(
            f"{folder} is a LeRobot {version} dataset, and wamprobe-jax reads "
            f"{names.VERSION}.{remedy}"
        )
    try:
        return Info.model_validate(data)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise InputError(f"{path}: {place}: {problem['msg']}.") from None


class LeRobotFolder:
    """A frame is addressed by its episode and its index there. Both are [frames] integers."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.info = folder, read_info(folder)
        paths = sorted((folder / "meta/episodes").glob("*/[!.]*.parquet"))
        self.episodes = Rows(*(paths or [folder / names.EPISODES]))
        count = len(self.episodes)
        if not count or self.info.total_episodes not in (None, count):
            raise InputError(
                f"{folder}/meta/episodes lists {count} episodes, and {names.INFO} says "
                f"{self.info.total_episodes}. The dataset is empty or incomplete."
            )
        self.lengths = self._numbers("length")
        self._first_rows = np.cumsum(self.lengths) - self.lengths
        self._episode_numbers = self._numbers("episode_index")
        self.data = Rows(*self._files("data", self.info.data_path)[0])
        if self.lengths.min() < 0 or len(self.data) != self.lengths.sum():
            raise InputError(
                f"The episodes of {folder} have {self.lengths.sum()} frames, but its data files "
                f"have {len(self.data)}."
            )
        self._videos: dict[str, tuple[list[Path], np.ndarray, np.ndarray]] = {}

    def vectors(self, key: str, episodes: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """[frames, width] values of a numeric feature."""
        if key not in self.info.features:
            raise InputError(f"{self.folder / names.INFO} has no feature {key!r}.")
        flat = values(self.data.take(key, self._checked_rows(episodes, frames)))
        width = self.info.features[key].width
        if flat.size != len(frames) * width or flat.dtype.kind not in "biuf":
            raise InputError(f"{self.folder}: {key} does not hold {width} numbers in each frame.")
        return flat.reshape(len(frames), width)

    def pixels(
        self, key: str, episodes: np.ndarray, frames: np.ndarray, size: Resolution
    ) -> np.ndarray:
        """[frames, height, width, 3] uint8. Only these images, or their runs of video, decode."""
        result = np.empty((len(frames), *size, 3), np.uint8)
        if self.info.features[key].dtype == "image":
            rows, positions = np.unique(self._checked_rows(episodes, frames), return_inverse=True)
            for slot, content in enumerate(self.data.take(key, rows).field("bytes")):
                result[slot] = pictures.decode_image(content.as_py(), size, self.folder / "data")
            return result[positions]
        paths, owners, starts = self._video_index(key)
        times = starts[episodes] + frames / self.info.fps
        for owner in np.unique(owners[episodes]):
            own = owners[episodes] == owner
            result[own] = pictures.read_video(paths[owner], times[own], self.info.fps, size)
        return result

    def all_frames(self, size: int = 100_000) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The episodes and frames of the whole dataset, `size` at a time."""
        for first in range(0, len(self.data), size):
            rows = np.arange(first, min(first + size, len(self.data)))
            episodes = np.searchsorted(self._first_rows, rows, side="right") - 1
            yield episodes, rows - self._first_rows[episodes]

    def instructions(self) -> dict[int, str]:
        """The text of each `task_index`."""
        path = self.folder / names.TASKS
        with reading(path):
            table = pq.read_table(path)
        # pandas gives an unnamed index the second of these names.
        found = [name for name in ("task", "__index_level_0__") if name in table.column_names]
        if not found or "task_index" not in table.column_names:
            raise InputError(f"{path} needs the columns task_index and task.")
        pairs = zip(table["task_index"].to_pylist(), table[found[0]].to_pylist(), strict=True)
        return {index: str(text) for index, text in pairs}

    def files(self, episodes: np.ndarray) -> list[Path]:
        """The data and colour video files that hold these episodes."""
        found = self.data.files(self._first_rows[episodes])
        for key, feature in self.info.features.items():
            if feature.dtype == "video" and feature.resolution:
                paths, owners, _ = self._video_index(key)
                found += [paths[owner] for owner in np.unique(owners[episodes])]
        return found

    def _checked_rows(self, episodes: np.ndarray, frames: np.ndarray) -> np.ndarray:
        exist = ((episodes >= 0) & (episodes < len(self.lengths))).all()
        if not exist or not ((frames >= 0) & (frames < self.lengths[episodes])).all():
            raise InputError(f"{self.folder} lacks an episode or a frame that its index lists.")
        rows = self._first_rows[episodes] + frames
        expected = {"episode_index": self._episode_numbers[episodes], "frame_index": frames}
        for name, numbers in expected.items():
            if not np.array_equal(values(self.data.take(name, rows)), numbers):
                raise InputError(f"{self.folder}: {name} in data disagrees with meta/episodes.")
        return rows

    def _video_index(self, key: str) -> tuple[list[Path], np.ndarray, np.ndarray]:
        if key not in self._videos:
            paths, owners = self._files(f"videos/{key}", self.info.video_path or names.VIDEO_PATH)
            starts = values(self.episodes.column(f"videos/{key}/from_timestamp"), empty=0)
            self._videos[key] = paths, owners, starts.astype(np.float64)
        return self._videos[key]

    def _files(self, prefix: str, template: str) -> tuple[list[Path], np.ndarray]:
        """The files of the data or of one camera, and each episode's index into them."""
        chunks, files = (self._numbers(f"{prefix}/{part}_index") for part in ("chunk", "file"))
        codes, owners = np.unique(chunks << 32 | files, return_inverse=True)
        key = prefix.removeprefix("videos/")
        found = (
            template.format(chunk_index=code >> 32, file_index=code & 0xFFFFFFFF, video_key=key)
            for code in codes.tolist()
        )
        return [names.inside(self.folder, name) for name in found], owners

    def _numbers(self, column: str) -> np.ndarray:
        return values(self.episodes.column(column), empty=-1).astype(np.int64)
