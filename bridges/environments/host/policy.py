"""The user's policy. It stays in this process, with its weights, and workers ask it for actions."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from wamprobe_jax.bridges.environments.host.actions import Actions
from wamprobe_jax.bridges.environments.host.fingerprints import fingerprint
from wamprobe_jax.bridges.environments.host.messages import decoded
from wamprobe_jax.bridges.environments.host.randomness import save_globals, seed_globals
from wamprobe_jax.core.errors import InputError

_ASKED_TWICE = 100


def _batch_of_one(observation: Any, like: Any) -> Any:
    """An observation as a batch of tensors, on the device and in the float type of `like`."""
    if isinstance(observation, Mapping):
        return {key: _batch_of_one(part, like) for key, part in observation.items()}
    if isinstance(observation, tuple):
        return tuple(_batch_of_one(part, like) for part in observation)
    tensor = sys.modules["torch"].as_tensor(np.asarray(observation)[None], device=like.device)
    return tensor.to(like.dtype) if tensor.is_floating_point() else tensor


class HostPolicy:
    """Calls the user's policy for the workers.

    `repeats` stays true while the same question gets the same answer.
    """

    def __init__(self, policy: Any, actions: Actions) -> None:
        if not callable(policy) and not hasattr(policy, "predict"):
            raise InputError(
                "policy must be a function of one observation, a torch module or an object with "
                f"predict, not a {type(policy).__name__}."
            )
        torch = sys.modules.get("torch")
        self._modules = (
            list(policy.modules()) if torch and isinstance(policy, torch.nn.Module) else []
        )
        self._policy, self._actions, self._lock = policy, actions, threading.Lock()
        self.repeats, self._first_answers = True, list[tuple[Any, int, np.ndarray]]()
        with self.playing():
            self.fingerprint = fingerprint(policy)

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        """Put a module in eval mode. Its mode and the global generators are restored afterwards."""
        restore_globals, modes = save_globals(), [module.training for module in self._modules]
        try:
            for module in self._modules[:1]:
                module.eval()
            yield
        finally:
            restore_globals()
            for module, mode in zip(self._modules, modes, strict=True):
                module.training = mode

    def _output(self, observation: Any) -> Any:
        policy = self._policy
        if hasattr(policy, "predict"):
            return policy.predict(observation, deterministic=True)[0]
        if not self._modules:
            return policy(observation)
        torch = sys.modules["torch"]
        with torch.no_grad():
            return policy(_batch_of_one(observation, next(policy.parameters(), torch.zeros(()))))

    def _action(self, sent: Any, seed: int) -> np.ndarray:
        """The policy's checked [1, A] action for an encoded observation, under this seed."""
        seed_globals(seed)
        try:
            output = self._output(decoded(sent))
            output = output.detach().cpu().double() if hasattr(output, "detach") else output
        except Exception as error:
            raise InputError(f"The policy failed:\n{traceback.format_exc(-2)}") from error
        try:
            values, actions = np.asarray(output, float).reshape(1, -1), self._actions
        except (TypeError, ValueError):
            raise InputError(
                f"The policy must return an action alone, not {output!r:.200}."
            ) from None
        is_single_choice = actions.is_discrete and len(actions.low) == 1
        if (
            is_single_choice
            and values.size == actions.choices[0] > 1
            and not np.isnan(values).any()
        ):
            values = values.argmax(1)[None] + actions.low  # They score the choices.
        row = actions.from_native(values, "The policy")
        return row if actions.is_discrete else row.clip(actions.low, actions.high).astype(row.dtype)

    def has_changed(self) -> bool:
        """Whether its code, its values or its first answers differ, as after more training."""
        with self.playing():
            if fingerprint(self._policy) != self.fingerprint:
                return True
            answers = self._first_answers if self.repeats else ()
            return any((self._action(sent, seed) != old).any() for sent, seed, old in answers)

    def __call__(self, question: tuple[Any, int, int]) -> np.ndarray:
        """The [1, A] action for an observation at a step of the episode with some seed."""
        sent, seed, step = question
        step_seed = (seed * 1_000_003 + step) % 2**32
        with self._lock:
            action = self._action(sent, step_seed)
            if self.repeats and len(self._first_answers) < _ASKED_TWICE:
                self._first_answers.append((sent, step_seed, action))
                self.repeats = np.array_equal(action, self._action(sent, step_seed))
        return action
