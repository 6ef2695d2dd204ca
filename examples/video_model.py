"""wamprobe-jax run --benchmark pointmass --contexts 16 --model examples/video_model.py:Pan"""

import numpy as np

import wamprobe_jax as wp


class Pan(wp.Model):
    """A video model that shifts the whole last frame by the summed action, every 4 steps."""

    capabilities = wp.Capabilities(
        "pan", future="pixels", inputs=("pixels",), history=1, actions_per_frame=4
    )

    def predict_future(self, request):
        last = request.observation.frames["front"][:, -1]  # [N, height, width, 3] uint8
        moved = 4 * np.cumsum(request.actions, axis=2)[:, :, 3::4]  # [N, K, F, 2] pixels
        right, up = np.moveaxis(moved.round().astype(int), -1, 0)[..., None, None]
        count, height, width, _ = last.shape
        rows = (np.arange(height)[:, None] + up) % height
        columns = (np.arange(width)[None, :] - right) % width
        frames = last[np.arange(count).reshape(-1, 1, 1, 1, 1), rows, columns]
        return wp.Predictions(request.context_ids, request.branch_ids, frames[:, None])
