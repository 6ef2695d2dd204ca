"""A user's MP4 clip as an array of frames."""

from pathlib import Path

import numpy as np

from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.core.limits import MAX_HORIZON

MAX_CLIP_BYTES = 2**30


def read_clip(path: Path) -> np.ndarray:
    """[frames, height, width, 3] uint8 RGB: every frame, in the order in which they are shown."""
    av = require("av", extra="video")
    frames: list[np.ndarray] = []
    try:
        # A fixed format: a playlist saved under this name must not open other files or hosts.
        with av.open(str(path), format="mp4") as container:
            stream = container.streams.video[0]
            stream.codec_context.options = {"err_detect": "explode"}
            for frame in container.decode(stream):
                if frame.is_corrupt:
                    raise InputError(f"{path} is cut or damaged at frame {len(frames)}.")
                size = (len(frames) + 1) * frame.height * frame.width * 3
                # A clip may start with the observed frame.
                if len(frames) > MAX_HORIZON or size > MAX_CLIP_BYTES:
                    raise InputError(
                        f"{path} has over {MAX_HORIZON:,} steps, or over {MAX_CLIP_BYTES >> 30} "
                        "GiB of pixels. A clip shows one branch."
                    )
                frames.append(frame.to_ndarray(format="rgb24"))
        return np.stack(frames)
    except InputError:
        raise
    # A damaged stream may have no codec, no frames, or frames of several sizes.
    except (av.FFmpegError, IndexError, AttributeError, ValueError) as error:
        reason = getattr(error, "strerror", "it holds no video of one size")
        raise InputError(f"{path} is cut, damaged or not an MP4 clip: {reason}.") from None
