"""uint8 RGB frames to and from PNG and MP4."""

import contextlib
import io
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wamprobe_jax.bridges.resizing import resized
from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.core.suite import Resolution

# Lossless and in RGB, so that a stored frame gives the same score as a rendered one.
VIDEO_INFO = {"video.codec": "h264", "video.pix_fmt": "gbrp", "video.channels": 3}
_ENCODER, _ENCODER_OPTIONS = "libx264rgb", {"qp": "0", "preset": "veryfast"}
# Over a gap of more frames than this, a seek is taken to be quicker than decoding on.
_SEEK_GAP = 24
_LATEST_SECOND = 1e9
# How far a frame's time may lie from the one that is asked for, in frames.
_SLACK = 0.45


def encode_png(frame: np.ndarray) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(frame).save(stream, "PNG", compress_level=3)
    return stream.getvalue()


def decode_image(content: bytes | None, size: Resolution, source: object) -> np.ndarray:
    """A PNG or JPEG as [height, width, 3]. `source` says where it is from."""
    try:
        with Image.open(io.BytesIO(content or b""), formats=("PNG", "JPEG")) as image:
            return resized(np.asarray(image.convert("RGB")), size)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise InputError(f"An image in {source} is not a whole PNG or JPEG.") from None


@contextlib.contextmanager
def video_writer(
    path: Path, size: Resolution, fps: float, key_interval: int
) -> Iterator[Callable[[np.ndarray], None]]:
    """A function that appends [frames, height, width, 3] to an MP4 file."""
    av = require("av", extra="video")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="mp4") as container:
        options = {**_ENCODER_OPTIONS, "g": str(key_interval), "threads": "1"}
        stream = container.add_stream(_ENCODER, Fraction(fps).limit_denominator(10_000), options)
        codec = stream.codec_context
        (codec.height, codec.width), codec.pix_fmt = size, "rgb24"

        def append(frames: np.ndarray) -> None:
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))

        yield append
        container.mux(stream.encode())


def _seek(container: Any, time: float, fps: float) -> tuple[Any, Iterator[Any]]:
    """A frame no later than `time` if there is one, and a decoder of those that follow it.

    In an open group of pictures, as HEVC has by default, a seek may land on a key frame that is
    shown after `time`. The frames just before it decode only from an earlier key frame.
    """
    stream, lead = container.streams.video[0], 0.0
    while True:
        container.seek(int(max(time - lead, 0) / stream.time_base), stream=stream)
        decoder = container.decode(stream)
        frame = next(decoder, None)
        if lead >= time or (frame is not None and frame.time <= time + _SLACK / fps):
            return frame, decoder
        lead = max(2 * lead, 4 / fps)


def _decoded(
    path: Path, times: np.ndarray, fps: float, size: Resolution, seek_gap: float
) -> np.ndarray:
    """The frames at these rising times. It seeks over gaps of more than `seek_gap` frames."""
    frames, slack = np.empty((len(times), *size, 3), np.uint8), _SLACK / fps
    # A fixed format: a playlist saved under this name must not open other files or hosts.
    with require("av", extra="video").open(str(path), format="mp4") as container:
        stream = container.streams.video[0]
        stream.codec_context.options = {"err_detect": "explode"}
        frame, decoder = None, container.decode(stream)
        for slot, time in enumerate(times):
            if time - (0 if frame is None else frame.time) > seek_gap / fps:
                frame, decoder = _seek(container, time, fps)
            elif frame is None:
                frame = next(decoder, None)
            while frame is not None and frame.time < time - slack:
                frame = next(decoder, None)
            if frame is None or frame.time > time + slack or frame.is_corrupt:
                raise InputError(f"{path} is cut or damaged: it has no frame at {time:.3f} s.")
            frames[slot] = resized(frame.to_ndarray(format="rgb24"), size)
    return frames


def read_video(path: Path, times: np.ndarray, fps: float, size: Resolution) -> np.ndarray:
    """[len(times), height, width, 3]: the frames shown at these seconds, in any order."""
    av = require("av", extra="video")
    wanted, positions = np.unique(times, return_inverse=True)
    if not (np.abs(wanted) < _LATEST_SECOND).all():
        raise InputError(f"The dataset's index gives a frame of {path} no possible time.")
    try:
        with contextlib.suppress(av.InvalidDataError):
            return _decoded(path, wanted, fps, size, _SEEK_GAP)[positions]
        # After a seek into an open group of H.264, the strict decoder misses earlier frames. Only
        # a pass from the start tells that from damage.
        return _decoded(path, wanted, fps, size, np.inf)[positions]
    except InputError:
        raise
    # A damaged stream may have no codec, and its frames no time.
    except (av.FFmpegError, IndexError, AttributeError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", "it holds no video")
        raise InputError(f"{path} is missing, cut or damaged: {reason}.") from None
