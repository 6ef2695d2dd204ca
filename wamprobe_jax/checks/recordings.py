"""The checks of a LeRobot dataset that has no manifest, over every frame of every episode."""

from collections.abc import Iterator, Sequence

import numpy as np

from wamprobe_jax.bridges.lerobot.reader import LeRobotFolder
from wamprobe_jax.checks.findings import Findings
from wamprobe_jax.datasets import faults
from wamprobe_jax.datasets.windows import WindowedBenchmark

_FRAMES_AT_ONCE = 4096


def check_recording(benchmark: WindowedBenchmark, findings: Findings) -> None:
    """Name what was taken for the state, the action and the cameras, and check just those."""
    data, roles = benchmark.data, benchmark.roles
    findings.skip("files and their hashes", "it has no manifest")
    findings.skip("action bounds", "it declares none")
    for role, keys in (("state", roles.state), ("action", roles.actions)):
        if keys:
            findings.check(f"finite values of the {role} ({', '.join(keys)})", _gaps(data, keys))
        else:
            findings.skip(f"the {role}", "none was found or named")
    if not roles.actions:
        reason = benchmark.unfound.get("actions", "No action was found.")
        findings.add(f"{reason} No model can be asked without one.")
    if "state" in benchmark.unfound:
        findings.warnings.append(benchmark.unfound["state"])

    for name, key in roles.cameras:
        what = f"frames of the camera {name}" + ("" if key == name else f" ({key})")
        if name not in benchmark.lacking:
            findings.check(what, _undecodable(data, key))
            continue
        findings.skip(what, "its videos are not there")
        # People leave videos out on purpose, but all of a camera's and not some.
        if benchmark.has_some_videos(name):
            findings.add(benchmark.video_note(name))
        else:
            findings.warnings.append(benchmark.video_note(name))
    if not roles.cameras:
        findings.skip("frames", "no colour camera was found or named")
    for key, feature in data.info.features.items():
        if feature.dtype in ("image", "video") and not feature.resolution:
            findings.skip(key, "it is not a colour camera, and is never read")
    if spare := len(data.data) - data.frame_count:
        findings.warnings.append(
            f"{spare:,} rows of its data files belong to no episode that meta/episodes lists."
        )
    told = {*benchmark.unfound.values(), *map(benchmark.video_note, benchmark.lacking)}
    findings.notes += [note for note in benchmark.info.notes if note not in told]


def _gaps(data: LeRobotFolder, keys: Sequence[str]) -> Iterator[str]:
    for key in keys:
        places: list[str] = []
        for episodes, frames in data.all_frames():
            with np.errstate(over="ignore"):
                numbers = data.vectors(key, episodes, frames).astype(np.float32)
            rows = np.flatnonzero(~np.isfinite(numbers).all(1))
            places += [f"episode-{episodes[row]}-frame-{frames[row]}" for row in rows]
        yield from faults.listed(f"{key} is not finite", places)


def _undecodable(data: LeRobotFolder, key: str) -> Iterator[str]:
    """With no hashes, only decoding shows damage. A frame that fails raises, and is the fault."""
    for episodes, frames in data.all_frames(_FRAMES_AT_ONCE):
        data.pixels(key, episodes, frames, (1, 1))
    yield from ()
