"""wamprobe-jax run --benchmark blockpush --model examples/torch_model.py:trained"""

import torch
from torch import nn

import wamprobe_jax as wp


class Dynamics(nn.Module):
    """Predicts how the effector and the block, which are the first four columns, will move."""

    def __init__(self, state_size, action_size):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(state_size + action_size + 2, 64),
            nn.SiLU(),
            nn.Linear(64, 64),
            nn.SiLU(),
            nn.Linear(64, 4),
        )

    def forward(self, state, action):
        offset = 10 * (state[:, 2:4] - state[:, :2])
        change = 0.05 * self.net(torch.cat([state, action, offset], dim=1))
        return torch.cat([state[:, :4] + change, state[:, 4:]], dim=1)


def trained(steps: int = 2000):
    data = wp.suite("blockpush", split="train", contexts=2000)
    states, actions, targets = map(torch.tensor, data.transitions()[:3])
    torch.manual_seed(0)
    module = Dynamics(states.shape[1], actions.shape[1])
    optimiser = torch.optim.Adam(module.parameters(), lr=3e-3)
    for _ in range(steps):
        rows = torch.randint(len(states), (256,))
        loss = ((module(states[rows], actions[rows]) - targets[rows]) / 0.05).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return wp.from_torch(module, name="torch-mlp")
