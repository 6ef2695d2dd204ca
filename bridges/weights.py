"""Other projects' PyTorch checkpoints, read as data and loaded whole. It imports torch late."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import InputError, WamprobeError, require
from wamprobe_jax.storage import file_kinds

_KINDS = (file_kinds.PYTORCH, file_kinds.PICKLE, file_kinds.ZIP, file_kinds.TAR)

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""What pretrained vision models standardise each colour channel with."""


def usual_device() -> str:
    return "cuda" if require("torch", extra="torch").cuda.is_available() else "cpu"


@contextlib.contextmanager
def stopping_the_run(what: str) -> Iterator[None]:
    """Turn any failure into an InputError, which stops the run.

    Another error would fail one context, and the next context would load everything again.
    """
    try:
        yield
    except WamprobeError:
        raise
    except Exception as error:
        raise InputError(f"{what} raised {type(error).__name__}: {error}") from error


def read_tensors(path: Path) -> Mapping[str, Any]:
    """A `torch.save` file of tensors and plain data."""
    torch = require("torch", extra="torch")
    with file_kinds.expecting(path, "a PyTorch checkpoint", _KINDS):
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # The unpickler raises many kinds on a damaged file.
            raise InputError(
                f"{path} is damaged, or holds more than tensors and plain data, which could run "
                "code. If you trust it, load it yourself and save its tensors alone."
            ) from error
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}, not named tensors.")
    return content


def refuse_misfit(
    tensors: Mapping[str, Any],
    wanted: Mapping[str, tuple[int, ...]],
    path: Path,
    *,
    optional: Collection[str] = (),
    remedy: str = "Use the configuration that it was trained with.",
) -> None:
    """Refuse a checkpoint whose keys or shapes are not the `wanted` ones."""
    shapes = {name: tuple(getattr(tensor, "shape", ())) for name, tensor in tensors.items()}
    faults = [
        *(f"it lacks {name}" for name in wanted if name not in tensors and name not in optional),
        *(f"the model has no {name}" for name in tensors if name not in wanted),
        *(
            f"{name} is {shapes[name]}, not {shape}"
            for name, shape in wanted.items()
            if shapes.get(name, shape) != shape
        ),
    ]
    if faults:
        more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise InputError(f"{path} does not fit the model: {'; '.join(faults[:3])}{more}. {remedy}")


def load_whole(module: Any, tensors: Mapping[str, Any], path: Path) -> None:
    """Load every weight, or refuse. Upstream would leave those that are missing random.

    A tensor that the module holds under several names needs only one of them.
    """
    state = module.state_dict(keep_vars=True)
    given = {id(state[name]) for name in tensors if name in state}
    shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
    refuse_misfit(
        tensors, shapes, path, optional={name for name in state if id(state[name]) in given}
    )
    module.load_state_dict(tensors, strict=False)
