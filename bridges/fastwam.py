"""FastWAM's released LIBERO policy. docs/reference/video-action-models.md has the model card."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.bridges.video_action import upstream
from wamprobe_jax.bridges.video_action.conventions import (
    ACTION_SIZE,
    PROPRIO_SIZE,
    Scaling,
    action_space,
    extremes,
    suites_in,
)
from wamprobe_jax.bridges.video_action.model import Recipe, VideoActionModel
from wamprobe_jax.bridges.weights import load_whole, read_tensors
from wamprobe_jax.core.errors import InputError, require

MODEL_CONFIG, DATA_CONFIG = "configs/model/fastwam.yaml", "configs/data/libero_2cam.yaml"
AUTOENCODER = "DiffSynth-Studio/Wan-Series-Converted-Safetensors/Wan2.2_VAE.safetensors"
TEXT_ENCODER = AUTOENCODER.replace("Wan2.2_VAE", "models_t5_umt5-xxl-enc-bf16")
TOKENIZER = "Wan-AI/Wan2.1-T2V-1.3B/google/umt5-xxl"
_MODEL_NEEDS = {
    "_target_": "fastwam.runtime.create_fastwam",
    "video_dit_config.action_conditioned": False,
    "tokenizer_model_id": "Wan-AI/Wan2.1-T2V-1.3B",
    "redirect_common_files": True,
}
_DATA_NEEDS = {
    "train.concat_multi_camera": "horizontal",
    "train.processor.num_output_cameras": 2,
    "train.processor.action_output_dim": ACTION_SIZE,
    "train.processor.proprio_output_dim": PROPRIO_SIZE,
    "train.processor.action_state_transforms": None,
    "train.processor.use_stepwise_action_norm": False,
    "train.processor.norm_default_mode": "min/max",
    "train.processor.norm_exception_mode": None,
}
_STEPS = 10
_LEAST_RANGE = 1e-4


def _scaling(stats: Any, name: str, size: int, path: Path) -> Scaling:
    """The min-max scaling of the state or the action. An axis that never varied is only shifted."""
    entry = upstream.setting(stats, f"{name}.default", path)
    low, high = extremes(entry, ("global_min", "global_max"), size, f"{name}.default in {path}")
    varies = high - low >= _LEAST_RANGE
    return Scaling(np.where(varies, (low + high) / 2, low), np.where(varies, (high - low) / 2, 1))


def _recipe(path: Path, stats_path: Path) -> Recipe:
    """Read the data config and the statistics, and refuse settings that we do not support."""
    document, stats = upstream.read_document(path), upstream.read_document(stats_path)
    for key, needed in _DATA_NEEDS.items():
        upstream.setting(document, key, path, needed)
    height, both = upstream.setting(document, "train.video_size", path)
    return Recipe(
        resolution=(height, both // 2),
        horizon=upstream.setting(document, "train.num_frames", path) - 1,
        actions_per_frame=upstream.setting(document, "train.action_video_freq_ratio", path),
        steps=_STEPS,
        text_length=upstream.setting(document, "train.context_len", path),
        proprio=_scaling(stats, "state", PROPRIO_SIZE, stats_path),
        action=action_space(_scaling(stats, "action", ACTION_SIZE, stats_path)),
        trained_on=suites_in(document["train"].get("dataset_dirs")),
        clips_actions=False,
    )


class FastWAM(VideoActionModel):
    """The released policy, whose video expert is not conditioned on an action.

    Args:
        upstream_path: A checkout of FastWAM.
        checkpoint_path: The policy's `.pt` file.
        stats_path: Its `dataset_stats.json`.
        backbone_path: Upstream's `checkpoints` folder, with the autoencoder and the text encoder.
        model_config_path: By default the released `configs/model/fastwam.yaml`.
        data_config_path: By default the released `configs/data/libero_2cam.yaml`.
        text_cache_path: A folder of precomputed text embeddings, in place of the text encoder.
        video: False asks for the action alone, as upstream's own rollouts do.
        colours: Those of its training frames, in which a live LIBERO is then rendered.
    """

    name = "fastwam"
    commit = "45d8e1458921d83f8ad6cf9ce993d371208dabd0"

    def __init__(
        self,
        *,
        upstream_path: str | Path,
        checkpoint_path: str | Path,
        stats_path: str | Path,
        backbone_path: str | Path,
        model_config_path: str | Path | None = None,
        data_config_path: str | Path | None = None,
        text_cache_path: str | Path | None = None,
        video: bool = True,
        device: str | None = None,
        dtype: str | None = None,
        check_commit: bool = True,
        colours: str | None = None,
    ) -> None:
        checkout, backbone = upstream.existing(upstream_path, "checkout"), Path(backbone_path)
        paths = {
            "model config": model_config_path or checkout / MODEL_CONFIG,
            "data config": data_config_path or checkout / DATA_CONFIG,
            "checkpoint": checkpoint_path,
            "statistics file": stats_path,
            "autoencoder": backbone / AUTOENCODER,
        }
        text = {"text encoder": backbone / TEXT_ENCODER, "tokenizer": backbone / TOKENIZER}
        paths |= {"text cache": text_cache_path} if text_cache_path else text
        files = {name: upstream.existing(path, name) for name, path in paths.items()}
        self._backbone = upstream.existing(backbone, "backbone")
        self._config = upstream.read_document(files["model config"])
        for key, needed in _MODEL_NEEDS.items():
            upstream.setting(self._config, key, files["model config"], needed)
        super().__init__(
            _recipe(files["data config"], files["statistics file"]),
            checkout=checkout,
            files=files,
            video=video,
            device=device,
            dtype=dtype,
            check_commit=check_commit,
            colours=colours,
        )

    def load(self) -> Any:
        runtime = upstream.import_from(self.checkout / "src", "fastwam.runtime")
        # Hydra would fill these in, but it would also call whatever the file named.
        filled = {"action_dim": ACTION_SIZE, "use_gradient_checkpointing": False}
        settings = {key: value for key, value in self._config.items() if key != "_target_"}
        settings |= {
            key: settings[key] | filled for key in ("video_dit_config", "action_dit_config")
        }
        settings |= {
            "proprio_dim": PROPRIO_SIZE,
            "tokenizer_max_len": self.recipe.text_length,
            "load_text_encoder": "text cache" not in self.files,
            "mot_checkpoint_mixed_attn": False,
            "skip_dit_load_from_pretrain": True,
            "action_dit_pretrained_path": None,
        }
        path, (device, dtype) = self.files["checkpoint"], self.placement
        content = read_tensors(path)
        for part in ("mot", "proprio_encoder"):
            if not isinstance(content.get(part), Mapping):
                raise InputError(f"{path} lacks the weights of {part}. Use a whole checkpoint.")
        local = {
            "DIFFSYNTH_MODEL_BASE_PATH": str(self._backbone),
            "DIFFSYNTH_SKIP_DOWNLOAD": "true",
        }
        with upstream.loading(**local):
            network = runtime.create_fastwam(**settings, model_dtype=dtype, device=device)
        for part in ("mot", "proprio_encoder"):
            load_whole(getattr(network, part), content[part], path)
        return network

    def embed(self, prompt: str) -> tuple[Any, Any]:
        if not (folder := self.files.get("text cache")):
            return self.network.encode_prompt(prompt)
        length, width = self.recipe.text_length, self.network.text_dim
        context, mask = upstream.cached_text(folder, prompt, length, width)
        # It was trained with the padding zeroed, and not masked.
        return context * mask[..., None], require("torch", extra="torch").ones_like(mask)

    def infer(self, arguments: dict[str, Any]) -> tuple[np.ndarray, np.ndarray | None]:
        from wamprobe_jax.bridges.pytorch import to_numpy

        if not self.video:
            return to_numpy(self.network.infer_action(prompt=None, **arguments)["action"]), None
        output = self.network.infer_joint(
            prompt=None,
            num_video_frames=self.recipe.frames,
            # Its default infers a second time, to check itself.
            test_action_with_infer_action=False,
            **arguments,
        )
        return to_numpy(output["action"]), np.stack(list(map(np.asarray, output["video"])))
