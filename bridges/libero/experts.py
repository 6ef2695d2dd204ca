"""Scripted experts. Each is a generator of (phase, action) that reads the true state."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from wamprobe_jax.bridges.libero.tasks import BOWL_RIM, STOVE_FRONT

PHASES = ("reach", "grasp", "carry", "place", "push", "turn", "done")
OPEN, CLOSE = -1.0, 1.0
# The goal offsets that an action of 1 commands.
_METRES, _RADIANS = 0.05, 0.5
_UP = np.array([0.0, 0.0, 1.0])

Fields = Mapping[str, np.ndarray]
Script = Iterator[tuple[str, np.ndarray]]


def _rotation_to_upright(quaternion: np.ndarray, yaw: float) -> np.ndarray:
    """The world-frame rotation vector that points the hand straight down, turned by `yaw`."""
    goal = np.array([np.cos(yaw / 2), np.sin(yaw / 2), 0.0])
    real, vector = quaternion[0], quaternion[1:]
    return 2 * np.sign(goal @ vector) * (real * goal - np.cross(goal, vector))


def turn_upright(quaternion: np.ndarray, yaw: float) -> np.ndarray:
    """The action's three rotation axes that point the hand straight down, turned by `yaw`."""
    return np.clip(_rotation_to_upright(quaternion, yaw) / _RADIANS, -1, 1)


class Hand:
    """Proportional moves of the effector, at a pace and with a wobble drawn for each episode."""

    def __init__(self, look: Callable[[], Fields], random: np.random.Generator) -> None:
        self._look, self._random = look, random
        self._pace = random.uniform(0.7, 0.95)
        self.grip, self.yaw = OPEN, 0.0

    def __getitem__(self, field: str) -> np.ndarray:
        return self._look()[field]

    def toward(self, target: np.ndarray, pace: float = 1.0) -> np.ndarray:
        move = 1.5 * (target - self["effector"]) / _METRES
        move /= max(1.0, np.abs(move).max() / (pace * self._pace))
        turn = turn_upright(self["effector_rotation"], self.yaw)
        wobble = self._random.normal(0.0, 0.02, 3)
        return np.concatenate([np.clip(move + wobble, -1, 1), turn, [self.grip]])

    def go(
        self,
        phase: str,
        target: Callable[[], np.ndarray],
        within: float,
        *,
        steps: int = 70,
        pace: float = 1.0,
    ) -> Script:
        """Follow a target until it is `within` reach, or `steps` have passed."""
        for _ in range(steps):
            if np.linalg.norm(target() - self["effector"]) < within:
                return
            yield phase, self.toward(target(), pace)

    def set_grip(self, phase: str, grip: float, steps: int) -> Script:
        self.grip, here = grip, self["effector"]
        yield from self.go(phase, lambda: here, 0.0, steps=steps)

    def rise(self, phase: str, height: float) -> Script:
        above = np.append(self["effector"][:2], height)
        yield from self.go(phase, lambda: above, 0.03)


def _grasp(
    hand: Hand, item: str, offset: tuple[float, ...], hover: float, closing: int = 9
) -> Script:
    yield from hand.go("reach", lambda: hand[item] + offset + hover * _UP, 0.015)
    yield from hand.go("reach", lambda: hand[item] + offset, 0.007, steps=30)
    yield from hand.set_grip("grasp", CLOSE, closing)


def _deliver(hand: Hand, item: str, target: str, travel: float, release: float) -> Script:
    """Carry the held item `travel` above the target, and let go `release` above it."""

    def holding_it_at(height: float) -> np.ndarray:
        return hand[target] + height * _UP + hand["effector"] - hand[item]

    yield from hand.rise("carry", holding_it_at(travel)[2])
    yield from hand.go("carry", lambda: holding_it_at(travel), 0.015)
    yield from hand.go("place", lambda: holding_it_at(release), 0.006, steps=20, pace=0.6)
    yield from hand.set_grip("place", OPEN, 8)


def _turn_on_stove(hand: Hand) -> Script:
    yield from _grasp(hand, "stove", (0.0, 0.0, 0.03), hover=0.06)
    for _ in range(60):
        if hand["knob_angle"][0] > 0.8:
            break
        hand.yaw = hand["knob_angle"][0] + 0.2
        yield "turn", hand.toward(hand["stove"] + 0.03 * _UP)
    hand.grip = OPEN


def _push_plate(hand: Hand) -> Script:
    """Press the closed fingers into the plate, and slide it around the cream cheese."""
    hand.grip = CLOSE
    yield from hand.go("reach", lambda: hand["plate"] + 0.06 * _UP, 0.015)
    yield from hand.go("reach", lambda: hand["plate"] + 0.014 * _UP, 0.01, steps=15)
    for corner in ((0.03, 0.17), (STOVE_FRONT[0], STOVE_FRONT[1] + 0.015)):
        for _ in range(50):
            remaining = corner - hand["plate"][:2]
            distance = np.linalg.norm(remaining)
            if distance < 0.02:
                break
            heading = hand["plate"][:2] + 0.15 * remaining / distance - hand["effector"][:2]
            # A harder press pins the plate, and a lighter one rides up over its rim.
            push = np.append(0.03 * heading / np.linalg.norm(heading), -0.007)
            yield "push", hand.toward(hand["effector"] + push, pace=1.3)


def _soup_in_basket(hand: Hand) -> Script:
    yield from _grasp(hand, "soup", (0.0, 0.0, 0.012), hover=0.08)
    yield from _deliver(hand, "soup", "basket", travel=0.23, release=0.12)


def _bowl_on_plate(hand: Hand) -> Script:
    yield from _grasp(hand, "bowl", BOWL_RIM, hover=0.06, closing=14)
    yield from _deliver(hand, "bowl", "plate", travel=0.07, release=0.005)


def _two_in_basket(hand: Hand) -> Script:
    for item in ("cream_cheese", "butter"):
        yield from _grasp(hand, item, (0.0, 0.0, 0.002), hover=0.17)
        yield from _deliver(hand, item, "basket", travel=0.21, release=0.16)


_SCRIPTS = {
    "turn-on-stove": _turn_on_stove,
    "push-plate": _push_plate,
    "soup-in-basket": _soup_in_basket,
    "bowl-on-plate": _bowl_on_plate,
    "two-in-basket": _two_in_basket,
}


def expert(task: str, look: Callable[[], Fields], random: np.random.Generator) -> Script:
    """A task's script, and then a withdrawal upward that never ends. `look` gives the state."""
    hand = Hand(look, random)
    yield from _SCRIPTS[task](hand)
    above = hand["effector"] + 0.1 * _UP
    while True:
        yield "done", hand.toward(above, pace=0.5)
