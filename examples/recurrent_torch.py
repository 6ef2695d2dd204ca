"""wamprobe-jax run --benchmark occluded-object --model examples/recurrent_torch.py:model"""

import torch

import wamprobe_jax as wp


class Tracker(torch.nn.Module):
    def observe(self, state, carry):
        ball, velocity, has_begun = carry
        error = torch.where(state[:, 4:5] > 0.5, 0, state[:, 2:4] - ball)
        return ball + error, velocity + has_begun * error, torch.ones_like(has_begun)

    def forward(self, state, action, carry):
        ball, velocity, has_begun = carry
        effector = (state[:, :2] + 0.075 * action).clip(0, 1)
        after = torch.cat([effector, ball + velocity, state[:, 4:]], dim=1)
        return after, (ball + velocity, velocity, has_begun)


module, first = Tracker(), (torch.zeros(2), torch.zeros(2), torch.zeros(1))
model = wp.from_torch(module, observe=module.observe, carry=first, name="torch-tracker")
