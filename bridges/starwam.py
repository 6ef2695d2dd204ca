"""StarWAM's released LIBERO policies. docs/reference/video-action-models.md has the model card."""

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
from wamprobe_jax.bridges.video_action.model import PROMPT, Recipe, VideoActionModel
from wamprobe_jax.bridges.weights import load_whole, read_tensors
from wamprobe_jax.core.errors import InputError

MOT_RECIPE = "examples/libero/configs/recipes/starwam_libero_mot_wan22_5b.yaml"
_NEEDED = {
    "taxonomy.model_family": ("mot_wam", "shared_dit_wam"),
    "backbone.type": ("wan22_5b",),
    "framework.action_dim": (ACTION_SIZE,),
    "framework.proprio_dim": (PROPRIO_SIZE,),
    "data.video_keys": (["observation.images.image", "observation.images.wrist_image"],),
    "data.concat_multi_camera": ("horizontal",),
    "data.normalize_actions": (True,),
    "data.normalize_states": (True,),
    "data.action_norm_mode": ("minmax",),
    "data.state_norm_mode": ("minmax",),
}
_BACKBONE = {"config": "config.json", "autoencoder": "Wan2.2_VAE.pth"}
_TEXT = {"text encoder": "models_t5_umt5-xxl-enc-bf16.pth", "tokenizer": "google/umt5-xxl"}
_WRAPPERS = ("module.", "model.", "_orig_mod.")
_LEAST_RANGE = 1e-6


def _scaling(stats: Any, name: str, size: int, path: Path) -> Scaling:
    """The min-max scaling of the state or the action."""
    low, high = extremes(
        upstream.setting(stats, name, path), ("min", "max"), size, f"{name} in {path}"
    )
    reach = np.maximum(high - low, _LEAST_RANGE) / 2
    return Scaling(low + reach, reach)


def _recipe(path: Path, stats_path: Path) -> Recipe:
    """Read the recipe and the statistics, and refuse settings that we do not support."""
    document, stats = upstream.read_document(path), upstream.read_document(stats_path)
    for key, allowed in _NEEDED.items():
        upstream.setting(document, key, path, *allowed)
    horizon = upstream.setting(document, "framework.chunk_size", path)
    upstream.setting(document, "data.num_frames", path, horizon + 1)
    return Recipe(
        resolution=tuple(upstream.setting(document, "data.video_size", path)),
        horizon=horizon,
        actions_per_frame=upstream.setting(document, "data.action_freq_ratio", path),
        steps=upstream.setting(document, "inference.num_inference_steps", path),
        text_length=upstream.setting(document, "data.text_len", path),
        proprio=_scaling(stats, "state", PROPRIO_SIZE, stats_path),
        action=action_space(_scaling(stats, "action", ACTION_SIZE, stats_path)),
        trained_on=suites_in(document["data"].get("dataset_dirs")),
        clips_actions=True,
        prompt=document["data"].get("text_prompt_template") or PROMPT,
    )


def _weights(content: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors of a trainer's file, under the names that the bare network gives them."""
    inner = (content.get(key) for key in ("model_state_dict", "module", "state_dict"))
    tensors = next((part for part in inner if isinstance(part, Mapping)), content)

    def bare(name: str) -> str:
        return bare(name.partition(".")[2]) if name.startswith(_WRAPPERS) else name

    return {bare(str(name)): tensor for name, tensor in tensors.items()}


class StarWAM(VideoActionModel):
    """The MoT or the shared-DiT policy on a Wan2.2 backbone. Neither reads a given action.

    Args:
        upstream_path: A checkout of StarWAM.
        checkpoint_path: The policy's `.pt` file.
        stats_path: Its `action_stats.json`.
        backbone_path: The Wan2.2-TI2V-5B folder, for the autoencoder and the text encoder.
        recipe_path: The recipe that it was trained with. By default the released MoT's.
        text_cache_path: A folder of precomputed text embeddings, in place of the text encoder.
        video: False asks for the action alone, as upstream's own rollouts do.
        colours: Those of its training frames, in which a live LIBERO is then rendered.
    """

    name = "starwam"
    commit = "f6c771fc3be0a9bc271ea4f1531d8ea35efb0ec7"

    def __init__(
        self,
        *,
        upstream_path: str | Path,
        checkpoint_path: str | Path,
        stats_path: str | Path,
        backbone_path: str | Path,
        recipe_path: str | Path | None = None,
        text_cache_path: str | Path | None = None,
        video: bool = True,
        device: str | None = None,
        dtype: str | None = None,
        check_commit: bool = True,
        colours: str | None = None,
    ) -> None:
        checkout, backbone = upstream.existing(upstream_path, "checkout"), Path(backbone_path)
        paths = {
            "recipe": recipe_path or checkout / MOT_RECIPE,
            "checkpoint": checkpoint_path,
            "statistics file": stats_path,
            **{f"backbone {name}": backbone / file for name, file in _BACKBONE.items()},
        }
        text = {name: backbone / file for name, file in _TEXT.items()}
        paths |= {"text cache": text_cache_path} if text_cache_path else text
        files = {name: upstream.existing(path, name) for name, path in paths.items()}
        self._backbone = upstream.existing(backbone, "backbone")
        super().__init__(
            _recipe(files["recipe"], files["statistics file"]),
            checkout=checkout,
            files=files,
            video=video,
            device=device,
            dtype=dtype,
            check_commit=check_commit,
            colours=colours,
        )

    def load(self) -> Any:
        starwam = upstream.import_from(self.checkout, "starwam")
        configs = upstream.import_from(self.checkout, "starwam.config")
        config, (device, dtype) = configs.load_config(self.files["recipe"]), self.placement
        config.backbone.pretrained_model_id = str(self._backbone)
        config.backbone.load_text_encoder = "text cache" not in self.files
        config.backbone.tokenizer_max_len = self.recipe.text_length
        # That file only starts training: the checkpoint replaces all of it.
        config.framework.action_expert_init_from = None
        path = self.files["checkpoint"]
        tensors = _weights(read_tensors(path))
        with upstream.loading():
            network = starwam.build_framework(config, device=device, dtype=dtype).to(device)
        load_whole(network, tensors, path)
        return network

    def embed(self, prompt: str) -> tuple[Any, Any]:
        backbone = self.network.backbone
        if folder := self.files.get("text cache"):
            length, width = self.recipe.text_length, backbone.info.text_dim
            return upstream.cached_text(folder, prompt, length, width)
        if not backbone.has_text_encoder():
            raise InputError(
                "StarWAM loaded no text encoder, and would embed the instruction as random "
                "numbers. Complete backbone_path, or give text_cache_path."
            )
        return backbone.encode_text([prompt])

    def infer(self, arguments: dict[str, Any]) -> tuple[np.ndarray, np.ndarray | None]:
        from wamprobe_jax.bridges.pytorch import to_numpy

        arguments = {**arguments, "num_video_frames": self.recipe.frames}
        if not self.video:
            return to_numpy(self.network.infer_action(**arguments))[0], None
        output = to_numpy(self.network.infer_joint(**arguments))
        video = np.moveaxis(output["video"][0], 0, -1).astype(np.float32)
        if not np.isfinite(video).all():
            raise FloatingPointError("The predicted video is not finite.")
        return output["action"][0], np.round((video.clip(-1, 1) + 1) * 127.5).astype(np.uint8)
