"""Trains a tiny LeWM and TD-MPC2 on blockpush, for configs/models/lewm.yaml and tdmpc2.yaml.

python examples/train_lewm_and_tdmpc2.py
"""

import json
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

import wamprobe_jax as wp
from wamprobe_jax.bridges.stable_worldmodel.building import Settings, build, upstream

# The two configs repeat these, because a checkpoint does not hold them.
ACTION_STD, STATE_MEAN, STATE_STD = 0.5, 0.5, 0.25
SIDE, SKIP, WIDTH = 32, 2, 32
PARTS = "stable_worldmodel.wm.lewm.module"
PROJECTOR = {
    "_target_": f"{PARTS}.MLP",
    "input_dim": WIDTH,
    "hidden_dim": 64,
    "norm_fn": {"_target_": "torch.nn.BatchNorm1d", "_partial_": True},
}
LEWM = {
    "_target_": "stable_worldmodel.wm.lewm.LeWM",
    "encoder": {
        "_target_": "stable_pretraining.backbone.utils.vit_hf",
        "image_size": SIDE,
        "patch_size": 8,
        "use_mask_token": False,
        "hidden_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 64,
    },
    "predictor": {
        "_target_": f"{PARTS}.Predictor",
        "num_frames": 3,
        "depth": 1,
        "heads": 2,
        "dim_head": 16,
        "mlp_dim": 64,
        "input_dim": WIDTH,
        "hidden_dim": WIDTH,
    },
    "action_encoder": {"_target_": f"{PARTS}.Embedder", "input_dim": 2 * SKIP, "emb_dim": WIDTH},
    "projector": PROJECTOR,
    "pred_proj": PROJECTOR,
}
TDMPC2 = {
    "encoding": {"state": 32},
    "enc_dim": 64,
    "mlp_dim": 64,
    "num_q": 2,
    "num_bins": 21,
    "vmin": -4,
    "vmax": 1,
    "tau": 0.01,
    "horizon": 3,
    "rho": 0.5,
    "discount": 0.9,
    "consistency_coef": 20,
    "reward_coef": 0.1,
    "value_coef": 0.1,
}


def by_branch(start, futures):
    """[N * K, 1 + F, ...] from [N, ...] and [N, K, F, ...]."""
    first = np.broadcast_to(start[:, None, None], futures[:, :, :1].shape)
    return torch.tensor(np.concatenate([first, futures], 2)).flatten(0, 1)


def fit(module, loss, rows, steps):
    optimiser = torch.optim.Adam(module.parameters(), lr=3e-3)
    # Batch norm's running statistics can only catch up once the weights settle.
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(torch.randint(rows, (64,))).backward()
        optimiser.step()
        schedule.step()
    return module.eval()


def train_lewm(data, steps, camera="front", skip=SKIP):
    size, shown = (SIDE, SIDE), range(skip, 3 * skip + 1, skip)
    start, futures = data.history_frames(camera, size), data.future_frames(camera, size, shown)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, None, None, None]
    pixels = ((by_branch(start[:, -1], futures) / 255 - mean) / std).movedim(-1, 2)
    actions = torch.tensor(data.actions[:, :, : 3 * skip]).reshape(len(pixels), 3, -1) / ACTION_STD
    config = LEWM | {"action_encoder": LEWM["action_encoder"] | {"input_dim": actions.shape[2]}}
    module, regulariser = build(config), upstream("wm.loss").SIGReg(num_proj=64)

    def loss(rows):
        seen = module.encode({"pixels": pixels[rows], "action": actions[rows]})
        error = module.predict(seen["emb"][:, :-1], seen["act_emb"]) - seen["emb"][:, 1:]
        return error.square().mean() + 0.09 * regulariser(seen["emb"].transpose(0, 1))

    return fit(module, loss, len(pixels), steps), config


def train_tdmpc2(data, steps):
    states = (by_branch(data.initial, data.futures) - STATE_MEAN) / STATE_STD
    rewards = data.task.layout.evaluate(data.task.reward, data.futures, np)
    actions, rewards = (torch.tensor(array).flatten(0, 1) for array in (data.actions, rewards))
    config = {"action_dim": 2, "extra_dims": {"state": states.shape[2]}, "wm": TDMPC2}
    module = upstream("wm.tdmpc2").TDMPC2(Settings(config))
    trainer = SimpleNamespace(model=module, log_dict=lambda *values, **options: None)

    def loss(rows):
        first = random.randrange(actions.shape[1] - 3)
        whole = {"state": states, "action": actions, "reward": rewards}
        batch = {key: value[rows, first : first + 4] for key, value in whole.items()}
        return upstream("wm.tdmpc2").tdmpc2_forward(trainer, batch, "train", module.cfg)["loss"]

    described = {"_target_": "stable_worldmodel.wm.tdmpc2.TDMPC2", "cfg": config}
    return fit(module, loss, len(states), steps), described


def save(module, config, folder):
    """Writes the files of upstream's `save_pretrained`."""
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(module.state_dict(), folder / "weights.pt")
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def main(output=Path("runs/checkpoints"), steps=200):
    """Trains and saves both, and returns the modules by name."""
    data, modules = wp.suite("blockpush", split="train", contexts=256), {}
    for name, train in (("lewm", train_lewm), ("tdmpc2", train_tdmpc2)):
        torch.manual_seed(0)
        random.seed(0)
        modules[name], config = train(data, steps)
        save(modules[name], config, output / name)
    return modules


if __name__ == "__main__":
    main()
