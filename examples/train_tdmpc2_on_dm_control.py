"""Trains a small TD-MPC2 on random play in dm_control, for configs/models/tdmpc2_dm_control.yaml.

python examples/train_tdmpc2_on_dm_control.py

The environment, the network and the loss are stable-worldmodel's. As in its offline trainer's
default config, each observation has its episode's last one appended, and is then z-scored.
"""

import json
import random
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import torch

from wamprobe_jax.bridges.stable_worldmodel.building import Settings, upstream

EPISODE_STEPS = 100
WORLD_MODEL = {
    "encoding": {"observation": 64},
    **{"enc_dim": 64, "mlp_dim": 128, "simnorm_dim": 8, "num_q": 2},
    **{"num_bins": 51, "vmin": -5, "vmax": 5, "horizon": 3, "rho": 0.5, "tau": 0.01},
    **{"consistency_coef": 20.0, "reward_coef": 0.1, "value_coef": 0.1},
}


def play(episodes):
    """[episodes, steps, ...] of each column. A row's action and reward follow its observation."""
    env, rows = upstream("envs.dmcontrol.cheetah").CheetahDMControlWrapper(task="run"), []
    env.action_space.seed(0)
    for episode in range(episodes):
        observation, _ = env.reset(seed=2 * episode)  # The test split's seeds are odd.
        for _ in range(EPISODE_STEPS):
            action = env.action_space.sample()
            after, reward, *_ = env.step(action)
            rows.append((observation, action, reward))
            observation = after
    columns = (np.float32(column) for column in zip(*rows, strict=True))
    shaped = (own.reshape(episodes, EPISODE_STEPS, *own.shape[1:]) for own in columns)
    return dict(zip(("observation", "action", "reward"), shaped, strict=True))


def write_dataset(path, data):
    """In the layout of upstream's HDF5 files."""
    with h5py.File(path, "w") as file:
        for key, column in data.items():
            file[key] = np.concatenate(column)
        file["ep_len"] = np.full(len(data["reward"]), EPISODE_STEPS)
        file["ep_offset"] = np.arange(len(data["reward"])) * EPISODE_STEPS


def train(data, steps):
    data, code = {key: torch.tensor(own) for key, own in data.items()}, upstream("wm.tdmpc2")
    seen = data["observation"]
    seen = torch.cat([seen, seen[:, -1:].expand_as(seen)], 2)
    data["observation"] = (seen - seen.mean((0, 1))) / (seen.std((0, 1)) + 0.01)
    sizes = {"action_dim": data["action"].shape[2], "extra_dims": {"observation": seen.shape[2]}}
    config = sizes | {"wm": WORLD_MODEL}
    module = code.TDMPC2(Settings(config))
    trainer = SimpleNamespace(model=module, log_dict=lambda *values, **options: None)
    optimizer, window = torch.optim.Adam(module.parameters(), 2e-3), WORLD_MODEL["horizon"] + 1
    for _ in range(steps):
        episodes = torch.randint(len(seen), (64, 1))
        rows = torch.randint(EPISODE_STEPS - window + 1, (64, 1)) + torch.arange(window)
        batch = {key: column[episodes, rows] for key, column in data.items()}
        optimizer.zero_grad()
        code.tdmpc2_forward(trainer, batch, "train", module.cfg)["loss"].backward()
        optimizer.step()
    return module.eval(), {"_target_": "stable_worldmodel.wm.tdmpc2.TDMPC2", "cfg": config}


def main(output=Path("runs/checkpoints/tdmpc2_dm_control"), episodes=100, steps=600):
    """Saves the data, and the model as upstream's `save_pretrained` does."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    random.seed(0)
    output.mkdir(parents=True, exist_ok=True)
    write_dataset(output / "cheetah_run.h5", data := play(episodes))
    module, config = train(data, steps)
    torch.save(module.state_dict(), output / "weights.pt")
    (output / "config.json").write_text(json.dumps(config, indent=2))


if __name__ == "__main__":
    main()
