"""uint8 RGB frames to and from PNG and MP4."""

import contextlib
import io
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.core.suite import Resolution

# Lossless and in RGB, so that a stored frame gives the same score as a rendered one.
VIDEO_INFO = {"video.codec": "h264", "video.pix_fmt": "gbrp", "video.channels": 3}
_ENCODER, _ENCODER_OPTIONS = "libx264rgb", {"qp": "0", "preset": "veryfast"}
# Over a gap of more frames than this, a seek is taken to be quicker than decoding on.
_SEEK_GAP = 24
_LATEST_SECOND = 1e9


def resized(frame: np.ndarray, size: Resolution) -> np.ndarray:
    """[height, width, 3] at `size`, by antialiased bilinear interpolation."""
    if frame.shape[:2] == tuple(size):
        return frame
    return np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR))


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


def read_video(path: Path, times: np.ndarray, fps: float, size: Resolution) -> np.ndarray:
    """[len(times), height, width, 3]: the frames shown at these seconds, in any order."""
    av = require("av", extra="video")
    wanted, positions = np.unique(times, return_inverse=True)
    frames = np.empty((len(wanted), *size, 3), np.uint8)
    slack = 0.45 / fps
    if not (np.abs(wanted) < _LATEST_SECOND).all():
        raise InputError(f"The dataset's index gives a frame of {path} no possible time.")
    try:
        # A fixed format: a playlist saved under this name must not open other files or hosts.
        with av.open(str(path), format="mp4") as container:
            stream = container.streams.video[0]
            stream.codec_context.options = {"err_detect": "explode"}
            frame, decoder = None, iter(())
            for slot, time in enumerate(wanted):
                if frame is None or time - frame.time > _SEEK_GAP / fps:
                    container.seek(int(time / stream.time_base), stream=stream)
                    decoder = container.decode(stream)
                    frame = next(decoder, None)
                while frame is not None and frame.time < time - slack:
                    frame = next(decoder, None)
                if frame is None or frame.time > time + slack or frame.is_corrupt:
                    raise InputError(f"{path} is cut or damaged: it has no frame at {time:.3f} s.")
                frames[slot] = resized(frame.to_ndarray(format="rgb24"), size)
    except InputError:
        raise
    # A damaged stream may have no codec, and its frames no time.
    except (av.FFmpegError, IndexError, AttributeError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", "it holds no video")
        raise InputError(f"{path} is missing, cut or damaged: {reason}.") from None
    return frames[positions]
