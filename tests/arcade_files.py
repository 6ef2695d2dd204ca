"""Folders in AutoWorldModel-Bench's layout, made without the package's writer."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def recorded(frames, entities):
    """An episode's tensors, in which every entity is alive at the origin."""
    states = np.zeros((frames, entities, 23), np.float32)
    states[..., 2] = 1
    return {
        "registry": np.zeros((entities, 34), np.float32),
        "states": states,
        "actions": np.zeros((frames, 7), np.float32),
        "globals": np.zeros((frames, 17), np.float32),
        "mutable_mask": np.ones(entities, bool),
        "terminals": np.zeros(frames, bool),
    }


def write_folder(folder, splits, *, slots, game="pong", edit=None):
    """`splits` has a list of episodes for each file. `edit` may change each file's last row."""
    folder.mkdir(exist_ok=True)
    (folder / "meta.json").write_text(json.dumps({"max_entities": slots}))
    for split, episodes in splits.items():
        rows = []
        for number, tensors in enumerate(episodes):
            frames, entities, _ = tensors["states"].shape
            row = {"game_id": game, "episode_id": tensors.get("id", f"ep{number}")}
            row |= {"num_frames": frames, "num_entities": entities}
            for name, array in (own for own in tensors.items() if own[0] != "id"):
                row[name], row[f"{name}_dtype"] = array.tobytes(), str(array.dtype)
                row[f"{name}_shape"] = json.dumps(array.shape)
            rows.append(row)
        rows[-1] |= edit or {}
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{split}.parquet", row_group_size=2)
    return folder
