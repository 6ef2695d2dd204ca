"""DINOv2 embeddings of frames, from `facebook/dinov2-small`."""

import functools
from typing import Any

import numpy as np

from wamprobe_jax.bridges.weights import IMAGENET_MEAN, IMAGENET_STD, usual_device
from wamprobe_jax.core.errors import WamprobeError, require

MODEL = "facebook/dinov2-small"
_SIDE, _BATCH = 224, 32


class Dinov2:
    """The class token of the whole frame, resized to 224 by 224 with no crop."""

    def __init__(self) -> None:
        self._torch = require("torch", extra="dinov2")
        transformers = require("transformers", extra="dinov2")
        transformers.utils.logging.disable_progress_bar()
        try:
            model = transformers.Dinov2Model.from_pretrained(MODEL, use_safetensors=True)
        except OSError as error:
            raise WamprobeError(f"Cannot download {MODEL} from Hugging Face: {error}") from error
        self._model = model.eval().to(usual_device())

    @functools.cached_property
    def identity(self) -> str:
        from wamprobe_jax.bridges.pytorch import tensors_digest

        return f"{MODEL}@{tensors_digest(self._model.state_dict())[:12]}"

    def __call__(self, frames: Any) -> np.ndarray:
        """[B, 384] from [B, height, width, 3] floats in [0, 1]."""
        from wamprobe_jax.bridges.pytorch import to_torch

        torch, device = self._torch, self._model.device
        mean, std = (
            torch.tensor(values, device=device)[:, None, None]
            for values in (IMAGENET_MEAN, IMAGENET_STD)
        )
        embeddings = []
        with torch.no_grad():
            for batch in to_torch(frames).permute(0, 3, 1, 2).split(_BATCH):
                resized = torch.nn.functional.interpolate(
                    batch.to(device), (_SIDE, _SIDE), mode="bicubic", antialias=True
                )
                embeddings.append(self._model((resized - mean) / std).pooler_output)
        return torch.cat(embeddings).cpu().numpy()
