"""Random access to the frames of a LeRobot v3 folder."""

import functools
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import pydantic

from wamprobe_jax.bridges.lerobot import episode_rows, names, pictures
from wamprobe_jax.bridges.lerobot.tables import Kind, Rows, values
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import MAX_CAMERA_SIDE, MAX_TEXT_FILE_BYTES
from wamprobe_jax.core.rows import locate
from wamprobe_jax.core.suite import Resolution
from wamprobe_jax.storage.documents import checked, parse_json
from wamprobe_jax.storage.tables import reading

MAX_INFO_BYTES = 10 * MAX_TEXT_FILE_BYTES
_TEMPLATE = r"^([^{}]|\{(video_key|(chunk|file)_index(:0?\dd)?)\})*$"


class Feature(pydantic.BaseModel):
    """An entry of `features` in info.json."""

    dtype: str
    shape: tuple[pydantic.NonNegativeInt, ...]
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: Any = None
    """Where older datasets keep `info`."""

    @pydantic.model_validator(mode="after")
    def _bounded(self) -> "Feature":
        if self.resolution and not 1 <= min(self.resolution) <= max(self.shape) <= MAX_CAMERA_SIDE:
            raise ValueError(f"a camera's side is from 1 to {MAX_CAMERA_SIDE:,}")
        return self

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def is_numeric(self) -> bool:
        return bool(re.fullmatch(r"bool|float(16|32|64)|u?int(8|16|32|64)", self.dtype))

    @property
    def is_depth(self) -> bool:
        marks = (info.items() for info in (self.info, self.video_info) if isinstance(info, dict))
        return any(key.endswith("is_depth_map") and on for entries in marks for key, on in entries)

    @property
    def resolution(self) -> Resolution | None:
        """Height and width, if this is a colour camera. Datasets put channels first or last."""
        if self.dtype not in ("image", "video") or len(self.shape) != 3 or self.is_depth:
            return None
        if self.shape[2] == 3:
            return self.shape[0], self.shape[1]
        return (self.shape[1], self.shape[2]) if self.shape[0] == 3 else None


class Info(pydantic.BaseModel):
    """The parts of info.json that are read."""

    fps: float = pydantic.Field(gt=0, allow_inf_nan=False)
    features: dict[str, Feature]
    total_episodes: int | None = None
    data_path: str = pydantic.Field(names.DATA_PATH, pattern=_TEMPLATE)
    video_path: str | None = pydantic.Field(names.VIDEO_PATH, pattern=_TEMPLATE)
    splits: dict[str, str] | None = None


def read_info(folder: Path) -> Info:
    """Read info.json, and refuse any version or storage but v3's Parquet and MP4."""
    path = folder / names.INFO
    with reading(path):
        path.stat()
    data = parse_json(path, MAX_INFO_BYTES)
    version = ascii(data.get("codebase_version")).strip("'")[:40]
    if not re.match(r"v?3\.", version):
        is_older = re.match(r"v?[12]\.", version)
        remedy = " Convert it with LeRobot's convert_dataset_v21_to_v30 script." if is_older else ""
        raise InputError(
            f"{folder} is a LeRobot {version} dataset, and wamprobe-jax reads "
            f"{names.VERSION}.{remedy}"
        )
    storage = data.get("storage_format") or ("lance" if any(folder.glob("*.lance")) else "lerobot")
    if storage != "lerobot" and not any(folder.glob("data/*/*.parquet")):
        raise InputError(
            f"{folder} is a LeRobot dataset in {str(storage).title():.40} storage, and "
            "wamprobe-jax reads LeRobot's default one, of Parquet and MP4 files."
        )
    return checked(Info, data, path, extra="ignore")


def _episode_kind(column: str) -> Kind:
    if column == "tasks":
        return "lists of text"
    return "numbers" if column.endswith("_timestamp") else "whole numbers"


class LeRobotFolder:
    """A LeRobot v3 dataset on disk.

    A frame is addressed by its episode and its index there. Both are [frames] integers.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.info = folder, read_info(folder)
        paths = sorted((folder / "meta/episodes").glob("*/[!.]*.parquet"))
        self.episodes = Rows(*(paths or [folder / names.EPISODES]), kind_of=_episode_kind)
        count = len(self.episodes)
        if not count or self.info.total_episodes not in (None, count):
            raise InputError(
                f"{folder}/meta/episodes lists {count} episodes, and {names.INFO} says "
                f"{self.info.total_episodes}. The dataset is empty or incomplete."
            )
        self.lengths = self._numbers("length")
        self.frame_count: int = sum(self.lengths.tolist())
        if self.frame_count < 1:
            raise InputError(f"The episodes of {folder} have {self.frame_count} frames.")
        listed = self._files("data", self.info.data_path)[0]
        self.data = episode_rows.data_rows(folder, listed, self.frame_count, self._data_kind)
        numbers = self._numbers("episode_index")
        self._first_rows = episode_rows.first_rows(folder, self.data, numbers, self.lengths)
        self._videos: dict[str, tuple[list[Path], np.ndarray, np.ndarray]] = {}

    def _data_kind(self, column: str) -> Kind:
        feature = self.info.features.get(column)
        return "images" if feature and feature.dtype == "image" else "lists of numbers"

    def _feature(self, key: str) -> Feature:
        if key not in self.info.features:
            raise InputError(f"{self.folder / names.INFO} has no feature {key!r}.")
        return self.info.features[key]

    def width(self, key: str) -> int:
        """A numeric feature's stated width, once a frame has borne it out."""
        return self.vectors(key, *next(self.all_frames(1))).shape[1]

    def vectors(self, key: str, episodes: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """[frames, width] values of a numeric feature."""
        width = self._feature(key).width
        flat = values(self.data.take(key, self._checked_rows(episodes, frames)))
        if flat.size != len(frames) * width or flat.dtype.kind not in "biuf":
            raise InputError(f"{self.folder}: {key} does not hold {width} numbers in each frame.")
        return flat.reshape(len(frames), width)

    def pixels(
        self, key: str, episodes: np.ndarray, frames: np.ndarray, size: Resolution
    ) -> np.ndarray:
        """[frames, height, width, 3] uint8. Only these images, or their runs of video, decode."""
        result = np.empty((len(frames), *size, 3), np.uint8)
        if self._feature(key).dtype == "image":
            rows, positions = np.unique(self._checked_rows(episodes, frames), return_inverse=True)
            for slot, content in enumerate(self.data.take(key, rows).field("bytes")):
                result[slot] = pictures.decode_image(content.as_py(), size, self.folder / "data")
            return result[positions]
        paths, owners, starts = self._video_index(key)
        self._checked_rows(episodes, frames)
        if self.is_retimed:
            times = starts[episodes] + self.vectors("timestamp", episodes, frames)[:, 0]
        else:
            times = starts[episodes] + frames / self.info.fps
        for owner in np.unique(owners[episodes]):
            in_file = owners[episodes] == owner
            result[in_file] = pictures.read_video(paths[owner], times[in_file], self.info.fps, size)
        return result

    def all_frames(self, size: int = 100_000) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The episodes and frames of the whole dataset, `size` at a time."""
        starts = np.cumsum(self.lengths) - self.lengths
        for first in range(0, self.frame_count, size):
            yield locate(starts, np.arange(first, min(first + size, self.frame_count)))

    @functools.cached_property
    def is_retimed(self) -> bool:
        """Whether rows were dropped while the videos were kept, so that timestamps skip frames.

        LeRobot finds a row's picture by its timestamp. A wall clock, which falls between frames,
        or a placeholder that lags behind `frame_index`, cannot serve for that.
        """
        if "timestamp" not in self.info.features:
            return False
        skips = False
        for episodes, frames in self.all_frames():
            shown = self.vectors("timestamp", episodes, frames)[:, 0] * self.info.fps
            if not (np.isfinite(shown).all() and (abs(shown - np.rint(shown)) < 0.1).all()):
                return False
            if (np.rint(shown) < frames).any():
                return False
            skips |= bool((np.rint(shown) != frames).any())
        return skips

    def instructions(self) -> dict[int, str]:
        """The text of each `task_index`."""
        path = self.folder / names.TASKS
        with reading(path):
            columns = pq.read_schema(path).names
        # pandas gives an unnamed index the second of these names.
        text_columns = [name for name in ("task", "__index_level_0__") if name in columns]
        if not text_columns or "task_index" not in columns:
            raise InputError(f"{path} needs the columns task_index and task.")
        table = Rows(path, kind_of=lambda name: "text" if name in text_columns else "numbers")
        pairs = zip(
            *(table.column(name).to_pylist() for name in ("task_index", text_columns[0])),
            strict=True,
        )
        return {index: str(text) for index, text in pairs}

    def files(self, episodes: np.ndarray, cameras: Collection[str]) -> list[Path]:
        """The data files, and the video files of these features, that hold these episodes."""
        firsts = self._first_rows[episodes]
        data_files = self.data.files(np.append(firsts, firsts + self.lengths[episodes] - 1))
        keys = (key for key in self.info.features if key in cameras)
        return data_files + [path for key in keys for path in self.videos(key, episodes)]

    def videos(self, key: str, episodes: np.ndarray) -> list[Path]:
        """The files of a camera that hold these episodes. A camera of images has none."""
        if self._feature(key).dtype != "video":
            return []
        paths, owners, _ = self._video_index(key)
        return [paths[owner] for owner in np.unique(owners[episodes])]

    def _checked_rows(self, episodes: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """The data rows of these frames, once their own `frame_index` has confirmed them."""
        exist = ((episodes >= 0) & (episodes < len(self.lengths))).all()
        if not exist or not ((frames >= 0) & (frames < self.lengths[episodes])).all():
            raise InputError(f"{self.folder} lacks an episode or a frame that its index lists.")
        rows = self._first_rows[episodes] + frames
        if not np.array_equal(values(self.data.take("frame_index", rows)), frames):
            raise InputError(f"{self.folder}: frame_index in data disagrees with meta/episodes.")
        return rows

    def _video_index(self, key: str) -> tuple[list[Path], np.ndarray, np.ndarray]:
        """A camera's files, each episode's index into them, and the second at which it starts."""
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
        file_names = (
            template.format(chunk_index=code >> 32, file_index=code & 0xFFFFFFFF, video_key=key)
            for code in codes.tolist()
        )
        return [names.inside(self.folder, name) for name in file_names], owners

    def _numbers(self, column: str) -> np.ndarray:
        return values(self.episodes.column(column), empty=-1).astype(np.int64)
