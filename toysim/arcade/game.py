"""Makes a World of a game's rules: its layout, rewards, ends, starts and scenario probes."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.limits import check_range
from wamprobe_jax.core.model import Transition
from wamprobe_jax.core.suite import Resolution
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.toysim.arcade import frames
from wamprobe_jax.toysim.arcade.entities import SCREEN, UNIT, Entities, Kind, Whole
from wamprobe_jax.toysim.base import Draws

SCENARIO_STEPS = 32
MAX_HISTORY = 32
_MOST_DRAWS = 36

Table = Any
"""A game's own named tuple: the Entities of each kind, and then its globals."""


class Scenario(NamedTuple):
    """A probe of one rule: a set start, and fixed actions that bring the rule's event about."""

    name: str
    rule: str
    event: str
    """A formula over the flat state. It turns true between steps 4 and 15."""
    start: Callable[[Table], Table]
    """Sets up a new game. What it leaves alone still differs from seed to seed."""
    actions: tuple[int, ...] = ()
    """The first buttons. After them none is pressed."""


class Moment(NamedTuple):
    """A table, and the steps since its episode began. Only a scenario's actions read those."""

    table: Table
    time: jax.Array


class _Replay(NamedTuple):
    """Where one playing of an episode ended, and the step at which the next is to stop."""

    end: Moment
    next_limit: jax.Array


class Dice(Draws):
    """The random whole numbers of a new game."""

    def roll(self, low: int, high: int, count: int = 1) -> Whole:
        """One number, or [count] of them, from `low` to `high` inclusive."""
        draws = jnp.stack([self.between(0, 1) for _ in range(count)]).squeeze()
        return low + (draws * (high - low + 1)).astype(np.int32)

    def sign(self, count: int = 1) -> Whole:
        """-1 or 1, or [count] of them."""
        return 2 * self.roll(0, 1, count) - 1


@dataclass(frozen=True)
class Game:
    """A game as a World. A subclass gives the class variables and the first four methods.

    Every table has the globals `score` and `lives`. An episode is won at `winning_score`, and lost
    with the last life. A step's reward is the change in their sum, and in `headway`.

    Args:
        history: Observed steps of a context, counting its start.
        scenario: The name of a probe. Contexts then begin at its set start, its fixed actions
            stand in for the scripted player, and its event is the success criterion.
        from_start: Whether contexts begin with their episode, and not anywhere along it.
    """

    history: int = 4
    scenario: str | None = None
    from_start: bool = False

    instruction: ClassVar[str]
    table: ClassVar[Any]
    """The class of its Table."""
    kinds: ClassVar[tuple[Kind, ...]]
    """In the table's order. The first is the player."""
    buttons: ClassVar[tuple[str, ...]]
    """The name of each action. The first presses nothing."""
    winning_score: ClassVar[int]
    episode_steps: ClassVar[int]
    """The time limit of an episode."""
    scenarios: ClassVar[tuple[Scenario, ...]]

    version: ClassVar[int] = 1
    noise_size: ClassVar[int] = 0
    gives: ClassVar[tuple[str, ...]] = ("rewards", "terminated")
    splits: ClassVar[tuple[str, ...]] = ("train", "test", "long_horizon")
    phases: ClassVar[tuple[str, ...]] = ("early", "middle", "late")
    cameras: ClassVar[Mapping[str, Resolution]] = {"front": (64, 64)}
    tracker: ClassVar[str | None] = None
    # Its settings are walls and floors, none of which the rules ignore, so none is worth a trial.
    has_plain_state: ClassVar[bool] = False

    def new_game(self, dice: Dice) -> Table:
        """The first table of an episode."""
        raise NotImplementedError

    def rules(self, table: Table, button: Whole) -> Table:
        """The table after one step."""
        raise NotImplementedError

    def scripted(self, table: Table) -> Whole:
        """The button that the scripted player presses."""
        raise NotImplementedError

    def headway(self, table: Table) -> Whole:
        """The potential that shapes the reward: how near the next point is, in 256ths of one.

        Without it most short branches would tie, and could not be ranked.
        """
        raise NotImplementedError

    def drawn(self, table: Table) -> list[Entities]:
        """What a frame shows, from back to front."""
        return list(table[: len(self.kinds)])[::-1]

    def __post_init__(self) -> None:
        check_range("history", self.history, 1, MAX_HISTORY)
        names = [probe.name for probe in self.scenarios]
        if self.scenario is not None and self.scenario not in names:
            raise unknown_name(f"scenario of {self.name}", str(self.scenario), names)

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def probe(self) -> Scenario | None:
        """The Scenario that `scenario` names."""
        return next((probe for probe in self.scenarios if probe.name == self.scenario), None)

    @property
    def at_episode_start(self) -> Self:
        return dataclasses.replace(self, from_start=True)

    @functools.cached_property
    def task(self) -> Task:
        name, count = f"arcade-{self.name}", len(self.buttons)
        fields = [field for kind in self.kinds for field in kind.fields]
        global_names = self.table._fields[len(self.kinds) :]
        fields += [Field(label, 1, "other", "scalar", "count", 0) for label in global_names]
        action = ActionSpec(name, ("button",), (0,), (count - 1,), unit="choice", choices=(count,))
        layout = Layout(tuple(fields), action, UNIT)
        if probe := self.probe:
            event = Criterion(probe.name, probe.event, "any")
            return Task(f"{name}-{probe.name}", layout, success=event, instruction=probe.rule)
        won = Criterion("won", f"score > {self.winning_score - 0.5}", "any")
        return Task(name, layout, success=won, instruction=self.instruction)

    def _typed(self, table: Table) -> Table:
        """Cast a table's globals to int32, since a loop's state must keep one type."""
        entities, numbers = table[: len(self.kinds)], table[len(self.kinds) :]
        return self.table(*entities, *(jnp.asarray(number, np.int32) for number in numbers))

    def first_moment(self, key: jax.Array) -> Moment:
        """The start of an episode, or of the scenario."""
        table = self._typed(self.new_game(Dice(key, _MOST_DRAWS)))
        return Moment(self._typed(self.probe.start(table)) if self.probe else table, jnp.int32(0))

    def is_over(self, table: Table) -> jax.Array:
        """Whether the game is won or lost."""
        return (table.lives <= 0) | (table.score >= self.winning_score)

    def reset(self, key: jax.Array, split: str) -> Moment:
        """Draw a step of the scripted player's episode, evenly from those that a history fits.

        The episode is played twice: to find its length, and then up to the step that is drawn.
        """
        start = self.first_moment(key)
        if self.from_start or self.probe:
            return start
        share = Draws(key, 1, stream=1).between(0, 1)

        def play_until(carry: _Replay, _: None) -> tuple[_Replay, None]:
            end = jax.lax.while_loop(
                lambda now: (now.time < carry.next_limit) & ~self.is_over(now.table),
                lambda now: self.step(now, self.expert(now)).next_state,
                start,
            )
            room = jnp.maximum(end.time - self.history + 1, 1)
            return _Replay(end, jnp.minimum((share * room).astype(np.int32), room - 1)), None

        # One scan, so that the game's step compiles once for both.
        unplayed = _Replay(start, jnp.int32(self.episode_steps))
        return jax.lax.scan(play_until, unplayed, length=2)[0].end

    def step(self, state: Moment, action: jax.Array, noise: jax.Array | None = None) -> Transition:
        def worth(table: Table) -> Whole:
            return SCREEN * (table.score + table.lives) + self.headway(table)

        after = self._typed(self.rules(state.table, action[0]))
        reward = (worth(after) - worth(state.table)).astype(np.float32) / SCREEN
        return Transition(Moment(after, state.time + 1), reward, self.is_over(after))

    def expert(self, state: Moment) -> jax.Array:
        if probe := self.probe:
            buttons = jnp.array([*probe.actions, 0], np.int32)
            return buttons[jnp.minimum(state.time, len(probe.actions))][None]
        return jnp.asarray(self.scripted(state.table), np.int32)[None]

    lead_in = expert

    def phase(self, state: Moment) -> jax.Array:
        """The index of the phase: which third of the winning score has been reached."""
        return jnp.minimum(3 * state.table.score // self.winning_score, 2)

    def observe(self, state: Moment) -> jax.Array:
        count = len(self.kinds)
        pieces = [piece for entities in state.table[:count] for piece in entities.numbers()]
        return jnp.concatenate([*pieces, jnp.stack(state.table[count:]).astype(np.float32)])

    pose = observe

    def table_of(self, observation: jax.Array) -> Table:
        """The inverse of `observe`, to the nearest pixel."""
        ends = np.cumsum([sum(field.size for field in kind.fields) for kind in self.kinds])
        *parts, rest = jnp.split(observation, ends)
        entities = (kind.from_numbers(part) for kind, part in zip(self.kinds, parts, strict=True))
        return self._typed(self.table(*entities, *rest.round()))

    def as_observed(self, state: Moment, observation: jax.Array) -> Moment:
        return state._replace(table=self.table_of(observation))

    def visible(self, state: Moment) -> jax.Array:
        return jnp.ones(self.task.layout.size, bool)

    def render(self, pose: jax.Array, camera: str, size: Resolution) -> jax.Array:
        if camera not in self.cameras:
            raise unknown_name("camera", camera, self.cameras)
        return frames.render(self.drawn(self.table_of(pose)), size)
