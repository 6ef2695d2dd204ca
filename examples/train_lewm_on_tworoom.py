"""Trains a tiny LeWM on TwoRoom, for configs/models/lewm_tworoom.yaml.

python examples/train_lewm_on_tworoom.py
"""

from pathlib import Path

import torch
from train_lewm_and_tdmpc2 import save, train_lewm

import wamprobe_jax as wp

# Upstream's frame skip. A training sequence is three skips long.
SKIP = 5

if __name__ == "__main__":
    data = wp.suite("swm:tworoom", split="train", contexts=256, horizon=3 * SKIP)
    torch.manual_seed(0)
    module, config = train_lewm(data, steps=2500, camera="render", skip=SKIP)
    save(module, config, Path("runs/checkpoints/lewm-tworoom"))
