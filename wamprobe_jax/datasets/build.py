"""Writes a benchmark as a dataset, in steps that a kill cannot spoil.

Each chunk becomes a checksummed part in a hidden folder. The parts are then joined there, and the
finished files move into place, the manifest last.
"""

import contextlib
import functools
import shutil
import typing
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from wamprobe_jax.bridges.lerobot import names, tables, writer
from wamprobe_jax.core.errors import InputError, WamprobeError, require, unknown_name
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.core.recheck import suite_sketch
from wamprobe_jax.core.suite import Benchmark, BenchmarkInfo, Resolution
from wamprobe_jax.datasets import manifest as stored
from wamprobe_jax.datasets.manifest import MANIFEST, Frames, Manifest, StoredFile
from wamprobe_jax.datasets.parts import Part, Plan, Totals, stored_parts, video_paths, write_part
from wamprobe_jax.datasets.publishing import publish, strays
from wamprobe_jax.datasets.resuming import chunks_after, recheck_dataset, recheck_stage
from wamprobe_jax.runtime.claims import Conflict, claim
from wamprobe_jax.storage.atomic import UNFINISHED, write_json

Progress = Callable[[int, int], None]


def write_dataset(
    benchmark: Benchmark,
    output: str | Path,
    *,
    frames: Frames = "none",
    cameras: Mapping[str, Resolution] | None = None,
    snapshots: bool = True,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Manifest:
    """Write every context of a benchmark to `output`, or finish a build that was stopped.

    `frames` stores the `cameras` (by default all, at their own resolution) as PNG or as lossless
    MP4. `progress` is called with the contexts done and their total. The same dataset is left as
    it is. Another is replaced only with `overwrite`, and stays whole until the new one is ready.
    """
    folder, info = Path(output), benchmark.info
    plan = _plan(info, frames, cameras, snapshots)
    work = folder / UNFINISHED
    # Named after the plan, so that only the same build resumes it.
    stage = work / digest([stored.SCHEMA_VERSION, plan.identity])[:16]
    find_conflict = functools.partial(_conflict, folder, plan, stage)
    try:
        if not overwrite and (folder / MANIFEST).exists() and not find_conflict():
            manifest = stored.read_manifest(folder)[0]
            recheck_dataset(benchmark, plan, folder, manifest)
            return manifest
        # The lock goes with the working folder, so that a finished dataset holds only its files.
        with claim(folder, "build", find_conflict, overwrite=overwrite, lock=f"{UNFINISHED}/lock"):
            for other in [path for path in work.iterdir() if path.is_dir() and path != stage]:
                shutil.rmtree(other)
            recheck_stage(benchmark, plan, stage)
            stage.mkdir(exist_ok=True)
            if not (stage / "whole" / MANIFEST).exists():
                parts = _write_parts(benchmark, plan, stage, progress or (lambda done, total: None))
                _join(parts, plan, stage)
            publish(stage / "whole", folder)
        shutil.rmtree(work)
    except OSError as error:
        raise WamprobeError(
            f"Cannot write {folder}: {error.strerror or error}. Run the same build again to resume."
        ) from error
    manifest, faults = stored.read_manifest(folder)
    if faults:
        raise InputError(f"{faults[0]} Build the dataset again with --overwrite.")
    return manifest


def _plan(
    info: BenchmarkInfo, frames: Frames, cameras: Mapping[str, Resolution] | None, snapshots: bool
) -> Plan:
    """Check the options against what the benchmark holds."""
    if frames not in typing.get_args(Frames):
        raise unknown_name("frames", frames, typing.get_args(Frames))
    if len({task.name for task in info.tasks}) < len(info.tasks):
        raise InputError(f"Two tasks of {info.name} have the same name.")
    chosen: Mapping[str, Resolution] = {}
    if frames != "none":
        chosen = info.cameras if cameras is None else cameras
    if frames != "none" and not chosen:
        raise InputError(f"{info.name} has no cameras, so it has no frames to store.")
    if not chosen and info.cameras and "rewards" in info.holds and "futures" not in info.holds:
        raise InputError(
            f"All that {info.name} observes is frames. Store them with --frames images or video."
        )
    for camera in chosen:
        if camera not in info.cameras:
            raise unknown_name("camera", camera, info.cameras)
        if set(camera) & set("/\\:"):
            raise InputError(f"The camera name {camera!r} cannot be part of a file's name.")
    if frames == "video":
        require("av", extra="video")
    sizes = {camera: (int(height), int(width)) for camera, (height, width) in chosen.items()}
    return Plan(info, frames, sizes, snapshots and "snapshots" in info.holds)


def _conflict(folder: Path, plan: Plan, stage: Path) -> Conflict | None:
    """What the folder holds, other than this dataset or a stopped build of it in `stage`."""
    if (folder / MANIFEST).exists():
        if others := strays(folder):
            reason = f"holds {others[0]}, which no build wrote and LeRobot would take for episodes"
            return Conflict(reason, replaceable=False)
        try:
            manifest, faults = stored.read_manifest(folder)
        except InputError as error:
            faults = [str(error)]
        if faults:
            return Conflict(f"holds a dataset that cannot be read ({faults[0]})")
        held = [manifest.source_identity, manifest.name, manifest.frames, manifest.cameras]
        is_same = [*held, "snapshots" in manifest.holds] == plan.identity
        return None if is_same else Conflict("holds a different dataset")
    if not stage.parent.exists() and any(folder.glob("[!.]*")):
        return Conflict(f"holds other files and no {MANIFEST}", replaceable=False)
    if any(part.parent != stage for part in stage.parent.glob("*/*.json")):
        return Conflict("holds an unfinished build with other settings")
    return None


def _finished_parts(stage: Path) -> Iterator[Part]:
    """The parts of an earlier attempt, up to the first with a missing or damaged file."""
    for part in stored_parts(stage):
        if stored.file_faults(stage, part.files):
            return
        yield part


def _write_parts(benchmark: Benchmark, plan: Plan, stage: Path, progress: Progress) -> list[Part]:
    """Write each chunk that an earlier attempt has not finished, and return all the parts."""
    parts, totals = list(_finished_parts(stage)), Totals()
    for part in parts:
        totals.add(part)

    def advance(done: int) -> None:
        progress(done, plan.info.contexts)

    advance(totals.contexts)
    for suite in chunks_after(benchmark, len(parts), snapshots=plan.snapshots):
        with _part_files(stage, totals.chunks) as (append, written):
            part = write_part(suite, plan, totals, append, stage / "whole", advance)
        videos = [f"whole/{name}" for name in video_paths(plan, totals.chunks).values()]
        files = [*written.values(), *(name for name in videos if (stage / name).exists())]
        part.tables, part.files = written, {name: StoredFile.of(stage / name) for name in files}
        part.sketch = suite_sketch(suite, plan.cameras)
        stored.write_sealed(stage / f"{totals.chunks}.json", part)
        parts.append(part)
        totals.add(part)
    if totals.contexts != plan.info.contexts or not totals.episodes:
        raise InputError(
            f"{plan.info.name} declares {plan.info.contexts} contexts, but gave {totals.contexts} "
            f"with {totals.episodes} usable branches."
        )
    return parts


@contextlib.contextmanager
def _part_files(
    stage: Path, number: int
) -> Iterator[tuple[Callable[[str, pa.Table], None], dict[str, str]]]:
    """A function that appends rows to a part's named table, and the tables' files."""
    streams: dict[str, pa.ipc.RecordBatchStreamWriter] = {}
    written: dict[str, str] = {}
    with contextlib.ExitStack() as stack:

        def append(name: str, rows: pa.Table) -> None:
            if name not in streams:
                written[name] = f"{number}-{name}.arrow"
                sink = stack.enter_context((stage / written[name]).open("wb"))
                options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
                stream = pa.ipc.new_stream(sink, rows.schema, options=options)
                streams[name] = stack.enter_context(stream)
            streams[name].write_table(rows)

        yield append, written


def _rows(parts: list[Part], stage: Path, name: str) -> Iterator[pa.Table]:
    """One table's rows from every part, in a schema that fits every task."""
    paths = [stage / part.tables[name] for part in parts if name in part.tables]

    def opened() -> Iterator[pa.ipc.RecordBatchStreamReader]:
        for path in paths:
            with path.open("rb") as source:
                yield pa.ipc.open_stream(source)

    schema = pa.unify_schemas([stream.schema for stream in opened()], promote_options="permissive")
    for stream in opened():
        for batch in stream:
            both = [schema.empty_table(), pa.Table.from_batches([batch])]
            yield pa.concat_tables(both, promote_options="permissive")


def _column_names(info: BenchmarkInfo) -> dict[str, tuple[str, ...] | None]:
    """The names of the state's and the action's columns, where every task agrees on them."""
    states = {
        tuple(
            field.name if field.size == 1 else f"{field.name}.{index}"
            for field in task.layout.fields
            for index in range(field.size)
        )
        for task in info.tasks
    }
    actions = {task.layout.action.axes for task in info.tasks}
    options = {names.STATE: states, names.ACTION: actions}
    return {
        key: variants.pop() if len(variants) == 1 else None for key, variants in options.items()
    }


def _join(parts: list[Part], plan: Plan, stage: Path) -> None:
    """Join the parts into the dataset's files in `stage/whole`, and write its manifest last."""
    whole, info, totals = stage / "whole", plan.info, Totals()
    moments: dict[str, list[writer.Moments]] = {}
    for part in parts:
        totals.add(part)
        for key, pieces in part.moments.items():
            moments.setdefault(key, []).extend(pieces)
    schema = writer.write_episodes(
        whole, _rows(parts, stage, "frames"), _rows(parts, stage, "episodes")
    )
    tables.write_tables(whole / stored.CONTEXTS, _rows(parts, stage, "contexts"))
    interventions = _rows(parts, stage, "interventions")
    tables.write_tables(whole / stored.INTERVENTIONS, interventions, ["episode_index"])
    if plan.snapshots:
        tables.write_tables(whole / stored.SNAPSHOTS, _rows(parts, stage, "snapshots"))

    cameras = {names.CAMERA_PREFIX + camera: size for camera, size in plan.cameras.items()}
    features = writer.features(schema, _column_names(info), cameras, plan.fps)
    counts = {"episodes": totals.episodes, "frames": totals.frames}
    described = writer.info(features, fps=plan.fps, tasks=len(totals.instructions), **counts)
    write_json(whole / names.INFO, described)
    write_json(
        whole / names.STATS,
        {
            key: writer.statistics(pieces, is_camera=key in cameras)
            for key, pieces in moments.items()
        },
    )
    writer.write_tasks(whole, list(totals.instructions))
    if info.notes:
        write_json(whole / stored.NOTES, {"notes": info.notes})

    paths = sorted(path for path in whole.rglob("[!.]*") if path.is_file())
    manifest = Manifest(
        name=info.name,
        source_identity=info.identity,
        recipe=plain(dict(info.recipe)),
        tasks=info.tasks,
        arrays={part.task: part.arrays for part in parts},
        contexts=info.contexts,
        branches=info.branches,
        horizon=info.horizon,
        history=info.history,
        holds=tuple(name for name in info.holds if name != "snapshots" or plan.snapshots),
        families=info.families,
        frames=plan.frames,
        cameras=dict(plan.cameras),
        tracker=info.tracker if info.tracker in stored.KNOWN_TRACKERS else None,
        files={path.relative_to(whole).as_posix(): StoredFile.of(path) for path in paths},
    )
    stored.write_sealed(whole / MANIFEST, manifest)
